/* Programs that keep perffs busy following them. usage: tasks WORK N */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int event;
static volatile long signals;
static pthread_barrier_t all_started;

static double seconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void rearm(int number)
{
    signals++;
    ioctl(event, PERF_EVENT_IOC_REFRESH, 1);
}

/* Prints the signals that a one-shot event of 1 ms gives in n ms of CPU time.
 */
static void profile(int n)
{
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .size = sizeof attr,
                                   .config = PERF_COUNT_SW_TASK_CLOCK,
                                   .sample_period = 1000000,
                                   .disabled = 1,
                                   .exclude_kernel = 1};
    event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    signal(SIGIO, rearm);
    fcntl(event, F_SETOWN, getpid());
    fcntl(event, F_SETFL, O_ASYNC);
    double end = seconds(CLOCK_THREAD_CPUTIME_ID) + n / 1e3;
    ioctl(event, PERF_EVENT_IOC_REFRESH, 1);
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 20000; i++) {
        }
    printf("%ld\n", signals);
}

static void start_processes(int n)
{
    while (n--) {
        if (!fork())
            _exit(execl("/bin/true", "true", NULL));
        wait(NULL);
    }
}

static void map_code(int n)
{
    int file = open("/bin/true", O_RDONLY);
    while (n--)
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
}

static void *wait_for_the_others(void *unused)
{
    pthread_barrier_wait(&all_started);
    return NULL;
}

static void start_threads(int n)
{
    pthread_t *threads = calloc(n, sizeof *threads);
    pthread_barrier_init(&all_started, NULL, n);
    for (int i = 0; i < n; i++)
        pthread_create(&threads[i], NULL, wait_for_the_others, NULL);
    for (int i = 0; i < n; i++)
        pthread_join(threads[i], NULL);
}

/* The rest print how long they took, which leaves out the launch. */
int main(int argc, char **argv)
{
    int n = atoi(argv[2]);
    double began = seconds(CLOCK_MONOTONIC);
    if (!strcmp(argv[1], "signals")) {
        profile(n);
        return 0;
    }
    if (!strcmp(argv[1], "processes"))
        start_processes(n);
    else if (!strcmp(argv[1], "mappings"))
        map_code(n);
    else
        start_threads(n);
    printf("%f\n", seconds(CLOCK_MONOTONIC) - began);
}
