/* Spends three quarters of its CPU time in heavy() and one in light(). The argument is in ms. */
#include <signal.h>
#include <stdlib.h>
#include <time.h>

/* Divisions, each waiting for the last, take the same time wherever the code lies. */
#define BURN(name, rounds) \
	double name(double x) { for (int n = rounds; n--;) x = 3 / x / x / x * x * x; return x; }

BURN(heavy, 90000)
BURN(light, 30000)

static void finish(int number) { _Exit(0); }

int main(int argc, char **argv)
{
	long ms = atol(argv[1]);
	struct itimerspec limit = {.it_value = {ms / 1000, ms % 1000 * 1000000}};
	timer_t timer;

	signal(SIGALRM, finish);
	if (timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer) || timer_settime(timer, 0, &limit, NULL))
		return 1;
	for (;;)
		light(heavy(1.7));
}
