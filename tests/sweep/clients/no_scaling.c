/* Takes the raw count for the whole count. */
#include "client.h"

int main(void) {
#ifdef FIXED
    int fd = or_exit(try_open(hardware(PERF_COUNT_HW_CPU_CYCLES, TIMES), 0, -1, -1), "open");
    work();
    printf("%.0f cycles\n", scaled(fd));
#else
    int fd = or_exit(try_open(hardware(PERF_COUNT_HW_CPU_CYCLES, 0), 0, -1, -1), "open");
    uint64_t count;
    work();
    or_exit(read(fd, &count, sizeof count), "read");
    printf("%lu cycles\n", count);
#endif
}
