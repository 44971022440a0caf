/* A client of perf_event_open. The first argument says which case to run. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <x86intrin.h>

#define TRAP_PERF 6
#define PAGES 64
#define REGISTER_CX 2 /* in perf_regs */

/* Two instructions a round, of which one is a branch. rcx says how many rounds are left. */
static __attribute__((noinline)) void spin(long rounds)
{
    __asm__ volatile("1: dec %0; jnz 1b" : "+c"(rounds) : : "cc");
}

static int open_event(struct perf_event_attr attr, pid_t pid)
{
    attr.size = sizeof attr;
    attr.exclude_kernel = 1;
    int fd = syscall(SYS_perf_event_open, &attr, pid, -1, -1, 0);
    if (fd < 0) {
        perror("perf_event_open");
        exit(1);
    }
    return fd;
}

static struct perf_event_attr every_nth_branch(long period)
{
    return (struct perf_event_attr){
        .config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
        .sample_period = period,
        .sample_type = PERF_SAMPLE_REGS_USER,
        .sample_regs_user = 1 << REGISTER_CX,
        .disabled = 1,
    };
}

static struct perf_event_mmap_page *map_ring(int fd)
{
    return mmap(NULL, (1 + PAGES) * 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

static long value_of(int fd)
{
    long value;
    return read(fd, &value, sizeof value) == sizeof value ? value : -1;
}

/* Prints rcx from each sample. */
static void print_samples(const struct perf_event_mmap_page *page)
{
    const unsigned long *words = (const unsigned long *)page + 512;
    for (unsigned long at = 0; at < page->data_head / 8; at += 3)
        printf("%lu ", words[at + 2]);
    puts("");
}

static long seen[1000];
static volatile int signals;

static void note_rcx(int number, siginfo_t *info, void *context)
{
    seen[signals++ % 1000] = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RCX];
}

static void signal_to(int fd, pid_t pid)
{
    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = note_rcx, .sa_flags = SA_SIGINFO}, 0);
    fcntl(fd, F_SETFL, O_ASYNC);
    fcntl(fd, F_SETSIG, SIGRTMIN);
    fcntl(fd, F_SETOWN, pid);
}

static void print_signals(void)
{
    for (int i = 0; i < signals; i++)
        printf("%ld ", seen[i]);
    puts("");
}

/* For each raw code, what 1,000 more rounds add. */
static void raw(char **codes)
{
    for (; *codes; codes++) {
        long counts[2], config = strtol(*codes, NULL, 0);
        int fd = open_event((struct perf_event_attr){PERF_TYPE_RAW, .config = config}, 0);
        for (int i = 0; i < 2; i++) {
            ioctl(fd, PERF_EVENT_IOC_RESET, 0);
            spin(1000 << i);
            counts[i] = value_of(fd);
        }
        printf("%ld ", counts[1] - counts[0]);
        close(fd);
    }
}

static void own_signals(void)
{
    int fd = open_event(every_nth_branch(10000), 0);
    struct perf_event_mmap_page *page = map_ring(fd);
    signal_to(fd, getpid());
    ioctl(fd, PERF_EVENT_IOC_REFRESH, 5);
    spin(100000);
    print_signals();
    print_samples(page);
    printf("%ld\n", value_of(fd));
}

static void note_trap(int number, siginfo_t *info, void *context)
{
    const unsigned long *fields = (const unsigned long *)&info->si_addr;
    if (info->si_code == TRAP_PERF && !info->si_errno && fields[1] == 1234)
        note_rcx(number, info, context);
}

static void own_traps(void)
{
    struct perf_event_attr attr = every_nth_branch(10000);
    attr.sigtrap = attr.remove_on_exec = 1;
    attr.sig_data = 1234;
    int fd = open_event(attr, 0);
    struct perf_event_mmap_page *page = map_ring(fd);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = note_trap, .sa_flags = SA_SIGINFO}, 0);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    spin(55000);
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    print_signals();
    print_samples(page);
}

/* The child waits for a byte before its loop, and gets the signals of its parent's event. */
static void signals_to_child(void)
{
    int go[2];
    char byte;
    signal_to(-1, 0);
    if (pipe(go))
        exit(1);
    pid_t child = fork();
    if (child == 0) {
        if (read(go[0], &byte, 1) == 1)
            spin(1000000);
        print_signals();
        exit(0);
    }
    int fd = open_event(every_nth_branch(10000), child);
    signal_to(fd, child);
    ioctl(fd, PERF_EVENT_IOC_REFRESH, 50);
    if (write(go[1], "", 1) == 1)
        wait(NULL);
}

/* The child never stops by itself. Prints its samples and its count, for two periods. */
static void running_child(void)
{
    volatile int *started = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = fork();
    if (child == 0) {
        long rounds = 1L << 60;
        __asm__ volatile("movl $1, %1; 1: dec %0; jnz 1b" : "+c"(rounds), "=m"(*started) : : "cc");
    }
    while (!*started)
        usleep(1000);
    int fd = open_event(every_nth_branch(1L << 40), child);
    volatile struct perf_event_mmap_page *page = map_ring(fd);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    for (long period = 70001, samples = 20; period > 0; period -= 40000) {
        ioctl(fd, PERF_EVENT_IOC_PERIOD, &period);
        while (page->data_head / 24 < (unsigned long)samples)
            usleep(1000);
        samples = page->data_head / 24 + 20;
    }
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    kill(child, SIGKILL);
    print_samples((struct perf_event_mmap_page *)page);
}

static long read_in_user_mode(volatile struct perf_event_mmap_page *page)
{
    unsigned sequence;
    long count;
    do {
        sequence = page->lock;
        if (!page->cap_user_rdpmc || !page->index)
            return -1;
        int spare_bits = 64 - page->pmc_width;
        count = page->offset + ((long)(__rdpmc(page->index - 1) << spare_bits) >> spare_bits);
    } while (page->lock != sequence);
    return count;
}

/* Prints what lies between two readings by rdpmc, and from the second to a read(). */
static void by_rdpmc(void)
{
    int fd = open_event((struct perf_event_attr){.config = PERF_COUNT_HW_INSTRUCTIONS}, 0);
    struct perf_event_mmap_page *page = map_ring(fd);
    for (long rounds = 1000; rounds <= 3000; rounds += 1000) {
        long before = read_in_user_mode(page);
        spin(rounds);
        long after = read_in_user_mode(page);
        printf("%ld %ld\n", after - before, value_of(fd) - after);
    }
}

static void identify(void)
{
    unsigned eax, ebx, ecx, edx;
    __cpuid(1, eax, ebx, ecx, edx);
    printf("%u ", (eax >> 4 & 0xf) | (eax >> 12 & 0xf0));
    __cpuid(0xa, eax, ebx, ecx, edx);
    printf("%u\n", eax >> 8 & 0xff);
}

int main(int argc, char **argv)
{
    if (!strcmp(argv[1], "raw"))
        raw(argv + 2);
    else if (!strcmp(argv[1], "own-signals"))
        own_signals();
    else if (!strcmp(argv[1], "own-traps"))
        own_traps();
    else if (!strcmp(argv[1], "signals-to-child"))
        signals_to_child();
    else if (!strcmp(argv[1], "running-child"))
        running_child();
    else if (!strcmp(argv[1], "rdpmc"))
        by_rdpmc();
    else if (!strcmp(argv[1], "cpuid"))
        identify();
    else
        return 2;
    return 0;
}
