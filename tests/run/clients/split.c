/* Spends three quarters of its CPU time in heavy() and one in light(). The argument is in ms. */
#include <signal.h>
#include <stdlib.h>
#include <time.h>

/* Divisions, each waiting for the last, take the same time wherever the code lies. */
#define BURN(name) \
	double name(double x, int rounds) { while (rounds--) x = 3 / x / x / x * x * x; return x; }

BURN(heavy)
BURN(light)

static void finish(int number) { _Exit(0); }

int main(int argc, char **argv)
{
	long ms = atol(argv[1]);
	struct itimerspec limit = {.it_value = {ms / 1000, ms % 1000 * 1000000}};
	timer_t timer;

	signal(SIGALRM, finish);
	if (timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer) || timer_settime(timer, 0, &limit, NULL))
		return 1;
	for (;;) {
		/* Turns of one length could keep step with a sampling period. */
		int rounds = 15000 + rand() % 30000;

		light(heavy(1.7, 3 * rounds), rounds);
	}
}
