/* Estimates its cycles from its samples, and passes over the LOST records among them. */
#include "client.h"

enum { PERIOD = 1000000, PAGES = 2 };

int main(void) {
    struct perf_event_attr attr = hardware(PERF_COUNT_HW_CPU_CYCLES, 0);
    attr.sample_period = PERIOD;
    attr.sample_type = PERF_SAMPLE_IP;
    int fd = or_exit(try_open(attr, 0, -1, -1), "open");
    size_t page = getpagesize();
    char *ring = mmap(NULL, (1 + PAGES) * page, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    or_exit(ring == MAP_FAILED ? -1 : 0, "mmap");
    struct perf_event_mmap_page *control = (void *)ring;
    work();
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);

    /* The ring has never been emptied, so nothing in it wraps. */
    uint64_t head = __atomic_load_n(&control->data_head, __ATOMIC_ACQUIRE), samples = 0;
    for (uint64_t at = 0; at < head;) {
        struct perf_event_header *record = (void *)(ring + page + at);
        samples += record->type == PERF_RECORD_SAMPLE;
#ifdef FIXED
        if (record->type == PERF_RECORD_LOST)
            samples += ((uint64_t *)(record + 1))[1];
#endif
        at += record->size;
    }
    __atomic_store_n(&control->data_tail, head, __ATOMIC_RELEASE);
    printf("%lu cycles\n", samples * PERIOD);
}
