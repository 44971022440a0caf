/* Prints the microseconds that one round of calls takes:
 *
 *     calls read       a counter's read
 *     calls reads      a read of one of four counters, in turn
 *     calls measure    a counter's reset, enable, disable and read
 *     calls poll       a poll of stdout
 */
#include <linux/perf_event.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 5000, MOST_COUNTERS = 4 };

static double microseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int read_count(int fd)
{
	unsigned long long value;
	return read(fd, &value, sizeof value);
}

static int measure(int fd)
{
	ioctl(fd, PERF_EVENT_IOC_RESET, 0);
	ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
	ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
	return read_count(fd);
}

static int poll_stdout(int unused)
{
	return poll(&(struct pollfd){.fd = 1, .events = POLLOUT}, 1, 0);
}

int main(int argc, char **argv)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK, .exclude_kernel = 1,
	};
	int counters = strcmp(argv[1], "reads") ? 1 : MOST_COUNTERS, fds[MOST_COUNTERS];
	int (*round)(int) = read_count;

	if (!strcmp(argv[1], "measure"))
		round = measure;
	if (!strcmp(argv[1], "poll"))
		round = poll_stdout;
	for (int i = 0; i < counters; i++)
		fds[i] = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);

	double began = microseconds();

	for (int i = 0; i < ROUNDS; i++)
		if (round(fds[i % counters]) < 0)
			return perror(argv[1]), 1;
	printf("%f\n", (microseconds() - began) / ROUNDS);
	return 0;
}
