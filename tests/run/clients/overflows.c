/* Profilers that work in their signal handlers. Each case prints numbers for
 * the test to judge. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000L
#define SIG_DATA 0x1234567890
#define TRAP_PERF_CODE 6

static int fd;
static volatile long signals, wrong, total;
static __thread volatile long own_signals;

static long cpu_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 * MS + now.tv_nsec;
}

static void burn(long ns)
{
    for (long end = cpu_time() + ns; cpu_time() < end;)
        for (volatile int i = 0; i < 20000; i++) {
        }
}

static long count(void)
{
    long value;
    return read(fd, &value, sizeof value) == sizeof value ? value : -1;
}

static void start(struct perf_event_attr attr, int number,
                  void (*handler)(int, siginfo_t *, void *))
{
    attr.size = sizeof attr;
    attr.disabled = 1;
    fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    if (fd < 0) {
        perror("perf_event_open");
        exit(1);
    }
    sigaction(number, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL);
    if (!attr.sigtrap) {
        fcntl(fd, F_SETOWN, getpid());
        fcntl(fd, F_SETSIG, number);
        fcntl(fd, F_SETFL, O_ASYNC);
    }
}

static struct perf_event_attr task_clock(long period)
{
    return (struct perf_event_attr){
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK, .sample_period = period};
}

static void note(int number, siginfo_t *info, void *context)
{
    signals++;
}

static void stray(int number)
{
    abort();
}

static void rearm(int number, siginfo_t *info, void *context)
{
    signals++;
    wrong += info->si_code != POLL_HUP;
    ioctl(fd, PERF_EVENT_IOC_REFRESH, 1);
}

static void total_up(int number, siginfo_t *info, void *context)
{
    total += count();
    ioctl(fd, PERF_EVENT_IOC_RESET, 0);
    ioctl(fd, PERF_EVENT_IOC_REFRESH, 1);
}

static void toggle(int number, siginfo_t *info, void *context)
{
    signals++;
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
}

static void trapped(int number, siginfo_t *info, void *context)
{
    struct {
        uint64_t data;
        uint32_t type, flags;
    } perf; /* which older C libraries have no names for */
    memcpy(&perf, (char *)&info->si_addr + sizeof(void *), sizeof perf);
    own_signals++;
    wrong +=
        info->si_code != TRAP_PERF_CODE || perf.data != SIG_DATA || perf.type != PERF_TYPE_SOFTWARE;
}

static void *burn_and_report(void *out)
{
    burn(102 * MS);
    *(long *)out = own_signals;
    return NULL;
}

/* The number of children that fail, when each overflows just before its exec. */
static int fork_and_exec(int children)
{
    int status, failed = 0;
    while (children--)
        if (!fork()) {
            for (long seen = signals; signals == seen;) {
            }
            execlp("sleep", "sleep", "0.05", NULL);
            _exit(1);
        }
    for (pid_t child; (child = waitpid(-1, &status, 0)) > 0 || errno == EINTR;)
        failed += child > 0 && status != 0;
    return failed;
}

int main(int argc, char **argv)
{
    const char *name = argv[1];
    signal(SIGWINCH, stray); /* with which perffs stops the thread */
    if (!strcmp(name, "rearm")) {
        start(task_clock(MS), SIGRTMIN, rearm);
        ioctl(fd, PERF_EVENT_IOC_REFRESH, 1);
        burn(atol(argv[2]) * MS);
        printf("%ld %ld\n", signals, wrong);
    } else if (!strcmp(name, "total")) {
        start(task_clock(MS), SIGIO, total_up);
        ioctl(fd, PERF_EVENT_IOC_REFRESH, 1);
        burn(atol(argv[2]) * MS);
        printf("%ld\n", total / MS);
    } else if (!strcmp(name, "queued") || !strcmp(name, "plain")) {
        start(task_clock(atol(argv[2])), *name == 'q' ? SIGRTMIN : SIGIO, note);
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        burn(200 * MS);
        ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
        printf("%ld %ld\n", signals, count() / atol(argv[2]));
    } else if (!strcmp(name, "toggle")) {
        struct perf_event_attr instructions = {
            .config = PERF_COUNT_HW_INSTRUCTIONS, .sample_period = 10000, .exclude_kernel = 1};
        start(instructions, SIGIO, toggle);
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        for (volatile int i = 0; i < 10000000; i++) {
        }
        printf("%ld\n", signals);
    } else if (!strcmp(name, "sigtrap")) {
        struct perf_event_attr attr = task_clock(5 * MS);
        attr.sigtrap = attr.remove_on_exec = attr.inherit = attr.inherit_thread = 1;
        attr.sig_data = SIG_DATA;
        start(attr, SIGTRAP, trapped);
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        pthread_t thread;
        long in_thread;
        pthread_create(&thread, NULL, burn_and_report, &in_thread);
        pthread_join(thread, NULL);
        printf("%ld %ld %ld\n", in_thread, own_signals, wrong);
    } else if (!strcmp(name, "exec")) {
        struct perf_event_attr attr = task_clock(MS / 50);
        attr.sigtrap = attr.remove_on_exec = attr.inherit = 1;
        start(attr, SIGTRAP, note);
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        printf("%d\n", fork_and_exec(8));
    } else if (!strcmp(name, "flood")) {
        struct perf_event_attr attr = {
            .config = PERF_COUNT_HW_INSTRUCTIONS, .sample_period = 1000, .exclude_kernel = 1};
        attr.sigtrap = attr.remove_on_exec = 1;
        start(attr, SIGTRAP, note);
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        burn(100 * MS);
        printf("%ld\n", signals);
    }
    fflush(stdout);
    _exit(0);
}
