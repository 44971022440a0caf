/* Prints the microseconds that one question takes: an open, sched_getcpu or cpuid. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { TIMES = 3000 };

static void ask(const char *what)
{
	if (!strcmp(what, "open"))
		close(open("/dev/null", O_RDONLY));
	else if (!strcmp(what, "sched_getcpu"))
		sched_getcpu();
#ifdef __x86_64__
	else
		__asm__ volatile("xor %%eax, %%eax; cpuid" ::: "eax", "ebx", "ecx", "edx");
#endif
}

static double microseconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

int main(int argc, char **argv)
{
	double began = microseconds();

	for (int i = 0; i < TIMES; i++)
		ask(argv[argc - 1]);
	printf("%f\n", (microseconds() - began) / TIMES);
	return 0;
}
