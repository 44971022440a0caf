/* Prints the microseconds that one rdpmc of a mapped counter takes. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

enum { CALLS = 1000000 };

static double microseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(void)
{
	struct perf_event_attr attr = {.config = PERF_COUNT_HW_INSTRUCTIONS, .exclude_kernel = 1};
	int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	volatile struct perf_event_mmap_page *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0);
	if (page == MAP_FAILED || !page->index)
		return fputs("no counter is offered to rdpmc\n", stderr), 1;

	double began = microseconds();
	for (int i = 0; i < CALLS; i++)
		__rdpmc(page->index - 1);
	printf("%f\n", (microseconds() - began) / CALLS);
	return 0;
}
