/* Believes that every machine counts cycles. */
#include "client.h"
#include <assert.h>

int main(void) {
    int fd = try_open(hardware(PERF_COUNT_HW_CPU_CYCLES, TIMES), 0, -1, -1);
#ifndef FIXED
    assert(fd >= 0 || errno == EACCES);
#endif
    or_exit(fd, "open");
    work();
    printf("%.0f cycles\n", scaled(fd));
}
