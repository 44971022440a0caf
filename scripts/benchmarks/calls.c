/* Prints the microseconds that one call takes: a counter's read, or a poll of stdout. */
#include <linux/perf_event.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { CALLS = 5000 };

static double microseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK, .exclude_kernel = 1,
	};
	struct pollfd out = {.fd = 1, .events = POLLOUT};
	int reads = argc > 1 && !strcmp(argv[1], "read");
	int fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
	unsigned long long value;
	double began = microseconds();

	for (int i = 0; i < CALLS; i++)
		if ((reads ? read(fd, &value, sizeof value) : poll(&out, 1, 0)) < 0)
			return perror(argv[1]), 1;
	printf("%f\n", (microseconds() - began) / CALLS);
	return 0;
}
