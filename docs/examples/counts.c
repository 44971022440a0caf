/* Prints the cycles and instructions of a loop. It has a bug; see ../tutorial.md. */
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void fail(const char *call) {
    perror(call);
    exit(1);
}

static int start(int config) {
    struct perf_event_attr attr = {
        .size = sizeof attr,
        .type = PERF_TYPE_HARDWARE,
        .config = config,
        .exclude_kernel = 1,
    };
    int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
    if (fd < 0) fail("perf_event_open");
    return fd;
}

static void print(int fd, const char *name) {
    uint64_t value;
    if (read(fd, &value, sizeof value) < 0) fail("read");
    printf("%.0f %s\n", (double)value, name);
}

int main(void) {
    int cycles = start(PERF_COUNT_HW_CPU_CYCLES);
    int instructions = start(PERF_COUNT_HW_INSTRUCTIONS);
    for (volatile int i = 0; i < 1000000; i++) continue;
    print(cycles, "cycles");
    print(instructions, "instructions");
}
