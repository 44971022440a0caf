// "access" prints which guarded things it may do. "cgroup DIR" prints errnos of cgroup events.
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static int open_clock(int exclude_kernel, int pid, int cpu, int group, unsigned long flags) {
    struct perf_event_attr attr = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof attr, .exclude_kernel = exclude_kernel};
    return syscall(SYS_perf_event_open, &attr, pid, cpu, group, flags);
}

static int undumpable_child(void) {
    int ready[2], stay[2], child;
    char byte;
    if (pipe(ready) || pipe(stay)) return -1;
    if (!(child = fork())) {
        close(stay[1]);
        prctl(PR_SET_DUMPABLE, 0);
        _exit(write(ready[1], "", 1) + read(stay[0], &byte, 1));
    }
    return read(ready[0], &byte, 1) == 1 ? child : -1;
}

static void try_access(void) {
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0});
    if (open_clock(1, -1, 0, -1, 0) >= 0) puts("cpu");
    if (open_clock(0, 0, -1, -1, 0) >= 0) puts("kernel");
    size_t length = (1 + 4096) * getpagesize();
    if (mmap(0, length, PROT_READ, MAP_SHARED, open_clock(1, 0, -1, -1, 0), 0) != MAP_FAILED)
        puts("ring");
    if (open_clock(1, undumpable_child(), -1, -1, 0) >= 0) puts("undumpable");
}

static void try_cgroup(const char *path) {
    int directory = open(path, O_RDONLY), file = openat(directory, "cgroup.procs", O_RDONLY);
    int leader = open_clock(0, directory, 0, -1, PERF_FLAG_PID_CGROUP);
    printf("leader=%d\n", leader < 0 ? errno : 0);
    printf("sibling=%d\n", open_clock(0, -1, 0, leader, 0) < 0 ? errno : 0);
    printf("file=%d\n", open_clock(0, file, 0, -1, PERF_FLAG_PID_CGROUP) < 0 ? errno : 0);
}

int main(int argc, char **argv) {
    if (argc == 3 && !strcmp(argv[1], "cgroup")) try_cgroup(argv[2]);
    else try_access();
}
