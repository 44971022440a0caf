/* Asks for the name and mappings of a process, a child of its own unless given a pid. */
#include <linux/perf_event.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct sideband { uint32_t pid, flags; };
#define PERF_EVENT_IOC_EMIT_SIDEBAND _IOW('$', 12, struct sideband *)
enum { EMIT_COMM = 4, EMIT_MMAP = 8, STATUS_ONLY = 1 << 11 };

static int start_cat(void)
{
	int in[2], out[2], pid;
	char byte;

	if (pipe(in) || pipe(out))
		exit(2);
	if (!(pid = fork())) {
		dup2(in[0], 0);
		dup2(out[1], 1);
		execlp("cat", "cat", NULL);
	}
	/* Once it echoes, it has loaded its libraries. */
	if (write(in[1], "x", 1) != 1 || read(out[0], &byte, 1) != 1)
		exit(2);
	return pid;
}

int main(int argc, char **argv)
{
	struct sideband request = {argc > 1 ? atoi(argv[1]) : start_cat(), EMIT_COMM | EMIT_MMAP};
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY,
		.exclude_kernel = 1, .comm = 1, .mmap = 1,
	};
	int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	struct perf_event_mmap_page *page =
		mmap(NULL, 9 * getpagesize(), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	char path[64], line[512];

	if (page == MAP_FAILED || ioctl(fd, PERF_EVENT_IOC_EMIT_SIDEBAND, &request))
		return perror("sideband"), 1;
	for (uint64_t at = 0; at < page->data_head;) {
		struct perf_event_header *header = (void *)page + page->data_offset + at;
		uint64_t *words = (void *)(header + 1);

		if (!(header->misc & STATUS_ONLY) || (uint32_t)words[0] != request.pid)
			return 3;
		if (header->type == PERF_RECORD_COMM)
			printf("comm %s\n", (char *)&words[1]);
		else
			printf("mmap %08lx-%08lx %s\n", words[1], words[1] + words[2], (char *)&words[4]);
		at += header->size;
	}
	sprintf(path, "/proc/%u/maps", request.pid);
	for (FILE *maps = fopen(path, "r"); maps && fgets(line, sizeof line, maps);)
		printf("proc %s", line);
	return 0;
}
