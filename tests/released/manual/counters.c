/*
 * A small perf_event client, which stands for your tool in the cookbook. It knows nothing of perffs.
 *
 *   counters [-a|-A] [-v] [-w] [-F HZ] [-c PERIOD] [-m PAGES] GROUP...
 *
 * A GROUP is events joined by commas, with :D at the end to pin it. They count user mode in this
 * process. It opens them all, enables them, reads them, and prints a line for each:
 * "VALUE TIME_ENABLED TIME_RUNNING", or the call that failed and its errno, as in "open ENODEV".
 *
 *   -a  open each group on every possible CPU     -A  the same, counting all processes
 *   -v  ask for the value alone
 *   -w  print "ready" once they are enabled, and read them only at the end of standard input;
 *       at each line before that, drain the first event's ring
 *   -F  sample at this frequency     -c  sample at this period     -m  map this many data pages
 */
#define _GNU_SOURCE
#include <errno.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MOST_EVENTS 256

static const char *const names[] = { /* in the order of enum perf_hw_id */
	"cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses",
};

static struct event {
	int fd, leads, error;
	const char *failed;
	struct perf_event_mmap_page *ring;
} events[MOST_EVENTS];
static int count;

static void die(const char *what)
{
	fprintf(stderr, "counters: %s\n", what);
	exit(2);
}

static void fail(struct event *event, const char *call)
{
	event->failed = call;
	event->error = errno;
}

static int possible_cpus(void)
{
	FILE *file = fopen("/sys/devices/system/cpu/possible", "r");
	int last = 0;

	if (!file || fscanf(file, "0-%d", &last) < 0)
		die("cannot read the possible CPUs");
	fclose(file);
	return last + 1;
}

static void open_group(struct perf_event_attr attr, const char *group, int pid, int cpu, long pages)
{
	char *words = strdupa(group), *name;
	int leader = -1;

	attr.pinned = strstr(words, ":D") != NULL;
	words = strsep(&words, ":");
	while ((name = strsep(&words, ","))) {
		struct event *event = &events[count];

		if (++count > MOST_EVENTS)
			die("too many events");
		for (attr.config = 0; strcmp(name, names[attr.config]);)
			if (++attr.config == sizeof names / sizeof *names)
				die("unknown event");
		attr.disabled = event->leads = leader < 0;
		event->fd = syscall(SYS_perf_event_open, &attr, pid, cpu, leader, 0);
		if (event->fd < 0) {
			fail(event, "open");
			continue;
		}
		if (leader < 0)
			leader = event->fd;
		attr.pinned = 0;
		if (pages) {
			void *ring = mmap(NULL, (pages + 1) * getpagesize(), PROT_READ | PROT_WRITE,
					  MAP_SHARED, event->fd, 0);
			if (ring == MAP_FAILED)
				fail(event, "mmap");
			else
				event->ring = ring;
		}
	}
}

/* Prints "OFFSET SIZE TIME" for each sample, and then "ready". */
static void drain(struct perf_event_mmap_page *ring)
{
	uint64_t head = __atomic_load_n(&ring->data_head, __ATOMIC_ACQUIRE), tail = ring->data_tail;
	const char *data = (char *)ring + ring->data_offset;

	while (tail < head) {
		struct {
			struct perf_event_header header;
			uint64_t ip, pid_tid, time, period;
		} sample;

		for (size_t at = 0; at < sizeof sample; at++)
			((char *)&sample)[at] = data[(tail + at) % ring->data_size];
		if (sample.header.type == PERF_RECORD_SAMPLE)
			printf("%" PRIu64 " %u %" PRIu64 "\n", (uint64_t)(tail % ring->data_size),
			       sample.header.size, sample.time);
		tail += sample.header.size;
	}
	__atomic_store_n(&ring->data_tail, tail, __ATOMIC_RELEASE);
	puts("ready");
}

static void report(struct event *event)
{
	uint64_t words[3];
	ssize_t length = event->failed ? -1 : read(event->fd, words, sizeof words);

	if (length < 0 && !event->failed)
		fail(event, "read");
	if (event->failed)
		printf("%s %s", event->failed, strerrorname_np(event->error));
	for (ssize_t at = 0; at < length / 8; at++)
		printf("%s%" PRIu64, at ? " " : "", words[at]);
	puts(length ? "" : "read EOF");
}

int main(int argc, char **argv)
{
	struct perf_event_attr attr = {
		.size = sizeof attr,
		.type = PERF_TYPE_HARDWARE,
		.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_PERIOD,
		.exclude_kernel = 1,
	};
	int option, pid = 0, cpus = 0, wait = 0;
	long pages = 0;

	setlinebuf(stdout);
	while ((option = getopt(argc, argv, "aAvwF:c:m:")) != -1) {
		switch (option) {
		case 'a': cpus = possible_cpus(); break;
		case 'A': cpus = possible_cpus(); pid = -1; break;
		case 'v': attr.read_format = 0; break;
		case 'w': wait = 1; break;
		case 'F': attr.freq = 1; attr.sample_freq = atol(optarg); break;
		case 'c': attr.sample_period = atol(optarg); break;
		case 'm': pages = atol(optarg); break;
		default: return 2;
		}
	}
	for (; optind < argc; optind++)
		for (int cpu = cpus ? 0 : -1; cpu < cpus; cpu++)
			open_group(attr, argv[optind], pid, cpu, pages);
	for (struct event *event = events; event < events + count; event++)
		if (event->leads && !event->failed && ioctl(event->fd, PERF_EVENT_IOC_ENABLE, 0))
			fail(event, "ioctl");
	if (wait) {
		puts("ready");
		for (int got; (got = getchar()) != EOF;)
			if (got == '\n' && events->ring)
				drain(events->ring);
	}
	for (struct event *event = events; event < events + count; event++)
		report(event);
	return 0;
}
