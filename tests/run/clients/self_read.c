/* Reads branch counters through their control pages: self_read EVENTS READS [traceme | cpu-wide] */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

struct reading { uint64_t count, enabled, running; };

static struct reading read_page(volatile struct perf_event_mmap_page *page, unsigned *index)
{
	struct reading got;
	uint32_t lock;

	do {
		lock = page->lock;
		got = (struct reading){page->offset, page->time_enabled, page->time_running};
		*index = page->cap_user_rdpmc ? page->index : 0;
		if (page->cap_user_time) {
			uint64_t delta = page->time_offset +
				(uint64_t)((unsigned __int128)__rdtsc() * page->time_mult >> page->time_shift);

			got.enabled += delta;
			got.running += *index ? delta : 0;
		}
		if (*index) {
			int unused = 64 - page->pmc_width;

			got.count += (int64_t)(__rdpmc(*index - 1) << unused) >> unused;
		}
	} while (page->lock != lock);
	return got;
}

int main(int argc, char **argv)
{
	struct perf_event_attr attr = {
		.size = sizeof attr,
		.config = PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
		.exclude_kernel = 1,
	};
	void *page = NULL;
	unsigned index;
	const char *how = argc > 3 ? argv[3] : "";
	int cpu = strcmp(how, "cpu-wide") ? -1 : sched_getcpu();

	for (int events = atoi(argv[1]); events--;) {
		int fd = syscall(SYS_perf_event_open, &attr, cpu < 0 ? 0 : -1, cpu, -1, 0);

		if (!page && (page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, fd, 0)) == MAP_FAILED)
			return perror("mmap"), 1;
	}
	if (!strcmp(how, "traceme"))
		ptrace(PTRACE_TRACEME, 0, 0, 0);
	for (int reads = atoi(argv[2]); reads--;) {
		for (volatile int i = 0; i < 1000000; i++)
			;
		struct reading got = read_page(page, &index);

		printf("%u %lu %lu %lu\n", index, got.count, got.enabled, got.running);
	}
	return 0;
}
