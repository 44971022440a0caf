/* Tracepoints, breakpoints, probes and BPF, all on this process. Each case prints one line,
 * which must be the same on Linux and under perffs run --host-events.
 *
 *     traced cases ID    ID is that of syscalls:sys_enter_write
 *     traced unprivileged ID
 *     traced touch N     writes `watched` N times
 *     traced spin MS
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS 1000000L
#define PAGE sysconf(_SC_PAGESIZE)

typedef struct perf_event_attr Attr;
extern char __executable_start;
volatile long watched, other;
static volatile long signals, late;
static int write_id, null;

/* Events */

static int open_on(Attr attr, int pid, int cpu, int group)
{
    attr.size = sizeof attr;
    return syscall(SYS_perf_event_open, &attr, pid, cpu, group, 0);
}

static int event(Attr attr)
{
    return open_on(attr, 0, -1, -1);
}

static const char *outcome(long result)
{
    return result < 0 ? strerrorname_np(errno) : "ok";
}

static long count(int fd)
{
    long value;
    return read(fd, &value, sizeof value) == sizeof value ? value : -1;
}

static Attr writes(void)
{
    return (Attr){.type = PERF_TYPE_TRACEPOINT, .config = write_id};
}

static Attr watch(volatile long *address, long period)
{
    return (Attr){.type = PERF_TYPE_BREAKPOINT, .bp_type = HW_BREAKPOINT_W, .bp_len = 8,
                  .bp_addr = (uintptr_t)address, .sample_period = period, .exclude_kernel = 1,
                  .exclude_hv = 1};
}

static Attr clock_of(long period)
{
    return (Attr){.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK,
                  .sample_period = period, .sample_type = PERF_SAMPLE_IP};
}

static struct perf_event_mmap_page *ring_of(int fd)
{
    return mmap(NULL, 17 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

/* The words of the next sample, or NULL. The ring never wraps. */
static uint64_t *next_sample(struct perf_event_mmap_page *ring)
{
    while (ring->data_tail < ring->data_head) {
        struct perf_event_header *header = (void *)ring + PAGE + ring->data_tail;
        ring->data_tail += header->size;
        if (header->type == PERF_RECORD_SAMPLE)
            return (uint64_t *)(header + 1);
    }
    return NULL;
}

static int samples_in(struct perf_event_mmap_page *ring)
{
    int samples = 0;
    while (next_sample(ring))
        samples++;
    return samples;
}

/* Work */

void touch(long value)
{
    watched = value;
}

static void touch_times(long times)
{
    for (long i = 1; i <= times; i++)
        touch(i);
}

static void write_times(long times, int size)
{
    while (times--)
        write(null, "12345678", size);
}

static void *write_ten(void *unused)
{
    write_times(10, 1);
    return NULL;
}

static void spin(long ms)
{
    for (clock_t end = clock() + ms * CLOCKS_PER_SEC / 1000; clock() < end;)
        for (volatile int i = 0; i < 50000; i++) {
        }
}

/* Tracepoints */

static void enabling(void)
{
    Attr attr = writes();
    attr.disabled = 1;
    int fd = event(attr);
    write_times(5, 1);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    write_times(7, 1);
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    write_times(11, 1);
    long first = count(fd);
    ioctl(fd, PERF_EVENT_IOC_RESET, 0);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    write_times(3, 1);
    printf("%ld %ld", first, count(fd));
}

static void inheritance(void)
{
    Attr attr = writes();
    int own = event(attr);
    attr.inherit = 1;
    int all = event(attr);
    pthread_t thread;
    pthread_create(&thread, NULL, write_ten, NULL);
    pthread_join(thread, NULL);
    if (!fork())
        write_times(100, 1), _exit(0);
    wait(NULL);
    write_times(1, 1);
    printf("%ld %ld", count(own), count(all));
}

static void filters(void)
{
    Attr attr = writes();
    attr.inherit = 1;
    int plain = event(attr), filtered = event(attr);
    const char *bad = outcome(ioctl(filtered, PERF_EVENT_IOC_SET_FILTER, "no_such_field == 1"));
    filtered = event(attr);
    ioctl(filtered, PERF_EVENT_IOC_SET_FILTER, "count == 3");
    write_times(4, 3);
    if (!fork())
        write_times(2, 3), write_times(9, 2), _exit(0);
    wait(NULL);
    printf("%s %ld %ld", bad, count(plain), count(filtered));
}

static void raw_samples(void)
{
    Attr attr = writes();
    attr.sample_period = 2;
    attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_RAW;
    int fd = event(attr);
    struct perf_event_mmap_page *ring = ring_of(fd);
    for (int size = 1; size <= 7; size++)
        write_times(1, size);
    for (uint64_t *words; (words = next_sample(ring));) {
        char *raw = (char *)&words[1] + 4;
        int is_ours = (int)words[0] == getpid() && *(short *)raw == write_id;
        printf("%d:%ld ", is_ours, *(long *)(raw + 32));
    }
}

static void leading_a_group(void)
{
    Attr attr = writes();
    attr.sample_period = 1;
    attr.sample_type = PERF_SAMPLE_READ;
    attr.read_format = PERF_FORMAT_GROUP;
    attr.disabled = 1;
    int fd = event(attr);
    open_on(clock_of(0), 0, -1, fd);
    struct perf_event_mmap_page *ring = ring_of(fd);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    for (int i = 0; i < 3; i++)
        spin(20), write_times(1, 1);
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    uint64_t before = 0;
    for (uint64_t *words; (words = next_sample(ring)); before = words[2])
        printf("%ld:%d ", words[1], words[2] - before > 5 * MS);
}

static void flood(void)
{
    Attr attr = writes();
    attr.sample_period = 1;
    int fd = event(attr);
    write_times(50000, 1);
    printf("%ld", count(fd));
}

/* However fast they come, each hit is either a sample or counted as lost. */
static void flood_from_a_child(void)
{
    int go[2], child;
    pipe(go);
    if (!(child = fork()))
        read(go[0], &child, 1), write_times(30000, 1), _exit(0);
    Attr attr = writes();
    attr.sample_period = 1;
    attr.sample_type = PERF_SAMPLE_RAW;
    attr.read_format = 1 << 4; /* PERF_FORMAT_LOST, which older headers lack */
    int fd = open_on(attr, child, -1, -1);
    struct perf_event_mmap_page *ring = ring_of(fd);
    write(go[1], "", 1);
    wait(NULL);
    long count_and_lost[2];
    read(fd, count_and_lost, sizeof count_and_lost);
    printf("%ld %ld", count_and_lost[0], samples_in(ring) + count_and_lost[1]);
}

/* Breakpoints and probes */

static void watchpoint(void)
{
    int fd = event(watch(&watched, 0));
    touch_times(1000);
    printf("%ld", count(fd));
}

static void watched_address(void)
{
    Attr attr = watch(&watched, 1);
    attr.sample_type = PERF_SAMPLE_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE;
    struct perf_event_mmap_page *ring = ring_of(event(attr));
    touch(1);
    uint64_t *words = next_sample(ring);
    printf("%d %d", words[0] == (uintptr_t)&watched, words[1] == PAGE);
}

static void bad_breakpoints(void)
{
    Attr attr = watch(&watched, 0);
    attr.bp_len = 64;
    printf("%s ", outcome(event(attr)));
    int opened = 0;
    while (opened < 64 && event(watch(&watched, 0)) >= 0)
        opened++;
    printf("%d %s", opened, outcome(-1));
}

static void one_for_each_cpu(void)
{
    int refused = 0;
    for (int cpu = 0; cpu < sysconf(_SC_NPROCESSORS_ONLN); cpu++)
        for (int i = 0; i < 2; i++)
            refused += open_on(watch(&watched, 0), 0, cpu, -1) < 0;
    printf("%d", refused);
}

static void modifying(void)
{
    Attr attr = watch(&other, 0), moved = watch(&watched, 0);
    int fd = event(attr);
    other = 1;
    touch_times(5);
    moved.size = sizeof moved;
    printf("%s ", outcome(ioctl(fd, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &moved)));
    other = 2;
    touch_times(20);
    moved.pinned = 1;
    printf("%ld ", count(fd));
    printf("%s", outcome(ioctl(fd, PERF_EVENT_IOC_MODIFY_ATTRIBUTES, &moved)));
}

static void on_time(int number, siginfo_t *info, void *context)
{
    late += watched != 10 * ++signals;
    late += number == SIGTRAP && info->si_addr != &watched;
}

static void signalled(int number)
{
    sigaction(number, &(struct sigaction){.sa_sigaction = on_time, .sa_flags = SA_SIGINFO}, NULL);
    Attr attr = watch(&watched, 10);
    attr.sigtrap = attr.remove_on_exec = number == SIGTRAP;
    int fd = event(attr);
    if (number == SIGIO) {
        fcntl(fd, F_SETOWN, getpid());
        fcntl(fd, F_SETFL, O_ASYNC);
        ioctl(fd, PERF_EVENT_IOC_REFRESH, 3);
    }
    touch_times(55);
    printf("%ld %ld %ld", signals, late, count(fd));
}

static void watchpoint_sigio(void)
{
    signalled(SIGIO);
}

static void watchpoint_sigtrap(void)
{
    sigset_t blocked; /* as perf does */
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGWINCH);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signalled(SIGTRAP);
}

static int probe_in(const char *path)
{
    Attr attr = {.uprobe_path = (uintptr_t)path,
                 .probe_offset = (char *)touch - &__executable_start};
    fscanf(fopen("/sys/bus/event_source/devices/uprobe/type", "r"), "%u", &attr.type);
    return event(attr);
}

static int probe_touch(void)
{
    return probe_in("/proc/self/exe");
}

static void bad_probes(void)
{
    static char too_long[5000];
    memset(too_long, 'a', sizeof too_long - 1);
    const char *paths[] = {"/no/such/file", "/", "", (char *)8, too_long};
    for (int i = 0; i < sizeof paths / sizeof *paths; i++)
        printf("%s ", outcome(probe_in(paths[i])));
}

static void uprobe(void)
{
    int fd = probe_touch();
    touch_times(30);
    printf("%ld", count(fd));
}

/* BPF */

static int bpf(int command, union bpf_attr attr)
{
    return syscall(SYS_bpf, command, &attr, sizeof attr);
}

/* A program that counts its runs in *runs, and returns the verdict. */
static int program(int type, int verdict, volatile long **runs)
{
    int map = bpf(BPF_MAP_CREATE,
                  (union bpf_attr){.map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = 8,
                                   .max_entries = 1, .map_flags = BPF_F_MMAPABLE});
    struct bpf_insn code[] = {
        {BPF_LD | BPF_DW | BPF_IMM, .dst_reg = 1, .src_reg = BPF_PSEUDO_MAP_VALUE, .imm = map},
        {0},
        {BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = 2, .imm = 1},
        {BPF_STX | BPF_DW | BPF_XADD, .dst_reg = 1, .src_reg = 2},
        {BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = 0, .imm = verdict},
        {BPF_JMP | BPF_EXIT},
    };
    *runs = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, map, 0);
    return bpf(BPF_PROG_LOAD,
               (union bpf_attr){.prog_type = type, .insns = (uintptr_t)code,
                                .insn_cnt = sizeof code / sizeof *code, .license = (uintptr_t) ""});
}

static void verdicts(void)
{
    for (int verdict = 0; verdict < 2; verdict++) {
        volatile long *runs;
        Attr attr = clock_of(MS);
        attr.disabled = 1;
        int fd = event(attr), code = program(BPF_PROG_TYPE_PERF_EVENT, verdict, &runs);
        struct perf_event_mmap_page *ring = ring_of(fd);
        printf("%s ", outcome(ioctl(fd, PERF_EVENT_IOC_SET_BPF, code)));
        printf("%s ", outcome(ioctl(fd, PERF_EVENT_IOC_SET_BPF, code)));
        spin(5);
        printf("%ld ", *runs);
        ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
        spin(30);
        ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
        long so_far = *runs;
        spin(5);
        printf("%d %d %d; ", so_far > 10, *runs == so_far, samples_in(ring) == verdict * so_far);
    }
}

static void linking(void)
{
    volatile long *runs;
    int fd = event(watch(&watched, 1)), code = program(BPF_PROG_TYPE_PERF_EVENT, 0, &runs);
    struct perf_event_mmap_page *ring = ring_of(fd);
    int link = bpf(BPF_LINK_CREATE, (union bpf_attr){.link_create = {
                       .prog_fd = code, .target_fd = fd, .attach_type = BPF_PERF_EVENT}});
    touch_times(8);
    close(link);
    usleep(50000);
    count(fd);
    touch_times(3);
    long hits = count(fd);
    printf("%ld %ld %d", *runs, hits, samples_in(ring));
}

static void program_on_a_probe(void)
{
    volatile long *runs;
    int fd = probe_touch(), wrong = program(BPF_PROG_TYPE_PERF_EVENT, 0, &runs);
    printf("%s ", outcome(ioctl(fd, PERF_EVENT_IOC_SET_BPF, wrong)));
    ioctl(fd, PERF_EVENT_IOC_SET_BPF, program(BPF_PROG_TYPE_KPROBE, 0, &runs));
    touch_times(12);
    printf("%ld", *runs);
}

static void querying(void)
{
    uint32_t query[66] = {64, -1};
    printf("%s ", outcome(ioctl(probe_touch(), PERF_EVENT_IOC_QUERY_BPF, query)));
    printf("%s ", outcome(ioctl(event(writes()), PERF_EVENT_IOC_QUERY_BPF, query)));
    printf("%u %d", query[0], query[1] <= 64);
}

static void output(void)
{
    Attr attr = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_BPF_OUTPUT,
                 .sample_period = 1, .sample_type = PERF_SAMPLE_RAW};
    int cpus = sysconf(_SC_NPROCESSORS_ONLN), stored = 0;
    int map = bpf(BPF_MAP_CREATE, (union bpf_attr){.map_type = BPF_MAP_TYPE_PERF_EVENT_ARRAY,
                                                   .key_size = 4, .value_size = 4,
                                                   .max_entries = cpus});
    for (int cpu = 0; cpu < cpus; cpu++) {
        int fd = open_on(attr, 0, cpu, -1);
        union bpf_attr update = {.map_fd = map, .key = (uintptr_t)&cpu, .value = (uintptr_t)&fd};
        stored += ring_of(fd) != MAP_FAILED && !bpf(BPF_MAP_UPDATE_ELEM, update);
    }
    printf("%d", stored == cpus);
}

/* Each case has a process of its own, so its events go with it. */
#define RUN(name)                                                                                  \
    if (!fork())                                                                                   \
        printf(#name ": "), name(), puts(""), exit(0);                                             \
    wait(NULL)

int main(int argc, char **argv)
{
    null = open("/dev/null", O_WRONLY);
    if (!strcmp(argv[1], "touch")) {
        touch_times(atol(argv[2]));
        return 0;
    }
    if (!strcmp(argv[1], "spin")) {
        spin(atol(argv[2]));
        return 0;
    }
    write_id = atoi(argv[2]);
    if (!strcmp(argv[1], "unprivileged")) {
        printf("%s ", outcome(event(writes())));
        printf("%s ", outcome(probe_touch()));
        watchpoint();
        return 0;
    }
    RUN(enabling);
    RUN(inheritance);
    RUN(filters);
    RUN(raw_samples);
    RUN(leading_a_group);
    RUN(flood);
    RUN(flood_from_a_child);
    RUN(watchpoint);
    RUN(watched_address);
    RUN(bad_breakpoints);
    RUN(one_for_each_cpu);
    RUN(modifying);
    RUN(watchpoint_sigio);
    RUN(watchpoint_sigtrap);
    RUN(uprobe);
    RUN(bad_probes);
    RUN(verdicts);
    RUN(linking);
    RUN(program_on_a_probe);
    RUN(querying);
    RUN(output);
}
