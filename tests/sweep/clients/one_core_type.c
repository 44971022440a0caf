/* Believes that one event counts on every CPU. */
#include "client.h"

/* 0, which means the default PMU, where there is no such PMU. */
static inline uint64_t type_of(const char *pmu) {
    char path[100];
    uint64_t type = 0;
    snprintf(path, sizeof path, "/sys/bus/event_source/devices/%s/type", pmu);
    FILE *file = fopen(path, "r");
    return file && fscanf(file, "%lu", &type) == 1 ? type : 0;
}

int main(void) {
#ifdef FIXED
    uint64_t types[2] = {type_of("cpu_core"), type_of("cpu_atom")};
#else
    uint64_t types[2] = {0, 0};
#endif
    int fds[2], count = types[1] ? 2 : 1;
    double cycles = 0;
    for (int i = 0; i < count; i++) {
        uint64_t config = types[i] << 32 | PERF_COUNT_HW_CPU_CYCLES;
        fds[i] = or_exit(try_open(hardware(config, TIMES), 0, -1, -1), "open");
    }
    work();
    for (int i = 0; i < count; i++)
        cycles += scaled(fds[i]);
    printf("%.0f cycles\n", cycles);
}
