/* Needs all four counters at once, and believes that it always gets them. */
#include "client.h"

static const int CONFIGS[] = {PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS,
                              PERF_COUNT_HW_BRANCH_INSTRUCTIONS, PERF_COUNT_HW_BRANCH_MISSES};

int main(void) {
    int fds[4];
#ifdef FIXED
    for (int i = 0; i < 4; i++)
        fds[i] = or_exit(try_open(hardware(CONFIGS[i], TIMES), 0, -1, -1), "open");
    work();
    for (int i = 0; i < 4; i++)
        printf("%.0f\n", scaled(fds[i]));
#else
    uint64_t words[1 + 4];
    for (int i = 0; i < 4; i++) {
        struct perf_event_attr attr = hardware(CONFIGS[i], PERF_FORMAT_GROUP);
        attr.disabled = i == 0;
        fds[i] = or_exit(try_open(attr, 0, -1, i ? fds[0] : -1), "open");
    }
    ioctl(fds[0], PERF_EVENT_IOC_ENABLE, 0);
    work();
    or_exit(read(fds[0], words, sizeof words), "read");
    for (int i = 0; i < 4; i++)
        printf("%lu\n", words[1 + i]);
#endif
}
