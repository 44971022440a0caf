/* Believes that every possible CPU is online. */
#include "client.h"

int main(void) {
    int cpus = sysconf(_SC_NPROCESSORS_CONF);
    int **fds = calloc(cpus, sizeof *fds);
    for (int cpu = 0; cpu < cpus; cpu++) {
        int fd = try_open(hardware(PERF_COUNT_HW_CPU_CYCLES, TIMES), -1, cpu, -1);
        if (fd < 0 && errno == ENODEV)
            continue;
        fds[cpu] = malloc(sizeof(int));
        *fds[cpu] = or_exit(fd, "open");
    }
    for (int cpu = 0; cpu < cpus; cpu++) {
#ifdef FIXED
        if (!fds[cpu])
            continue;
#endif
        printf("CPU %d: %.0f cycles\n", cpu, scaled(*fds[cpu]));
    }
}
