/* What the clients share. Each has one planted bug, which -DFIXED takes out. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

static inline struct perf_event_attr hardware(uint64_t config, uint64_t read_format) {
    return (struct perf_event_attr){.size = PERF_ATTR_SIZE_VER3, .config = config,
                                    .read_format = read_format, .exclude_kernel = 1};
}

static inline int try_open(struct perf_event_attr attr, int pid, int cpu, int group) {
    return syscall(SYS_perf_event_open, &attr, pid, cpu, group, 0);
}

/* To report a refusal and exit is no fault. */
static inline long or_exit(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

/* 30 ms of CPU time, however loaded the host is. */
static inline void work(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 100; clock() < end;)
        for (volatile int i = 0; i < 100000; i++)
            ;
}

/* The count of an event that was opened with TIMES, or 0 if it never ran. */
static inline double scaled(int fd) {
    uint64_t words[3];
    or_exit(read(fd, words, sizeof words), "read");
    return words[2] ? (double)words[0] * words[1] / words[2] : 0;
}
