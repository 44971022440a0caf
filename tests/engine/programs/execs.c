/* Makes execs that the kernel refuses, and then one that passes on what it has set up. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static void handle(int number)
{
    puts("handled");
}

static void print_inheritance(void)
{
    sigset_t blocked, pending;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    sigpending(&pending);
    printf("blocked %d, ", sigismember(&blocked, SIGUSR1));
    printf("pending %d, ", sigismember(&pending, SIGUSR1));
    printf("ignored %d\n", signal(SIGSEGV, SIG_DFL) == SIG_IGN);

    struct rlimit stack, files;
    getrlimit(RLIMIT_STACK, &stack);
    getrlimit(RLIMIT_NOFILE, &files);
    printf("stack %lu, files %lu, %s\n", stack.rlim_cur, files.rlim_cur, environ[0]);
}

static void set_soft_limit(int resource, rlim_t value)
{
    struct rlimit limit;
    getrlimit(resource, &limit);
    limit.rlim_cur = value;
    setrlimit(resource, &limit);
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        print_inheritance();
        return 0;
    }
    signal(SIGUSR2, handle);
    execl(argv[1], "script", NULL);
    printf("%m\n");
    static char too_long[1 << 20];
    memset(too_long, 'x', sizeof too_long - 1);
    execl(argv[0], too_long, NULL);
    printf("%m\n");
    raise(SIGUSR2);
    fflush(stdout);

    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    raise(SIGUSR1);
    signal(SIGSEGV, SIG_IGN);
    set_soft_limit(RLIMIT_STACK, 3 << 20);
    set_soft_limit(RLIMIT_NOFILE, 900);
    execve(argv[0], (char *[]){"again", NULL}, (char *[]){"LD_LIBRARY_PATH=:mine:", NULL});
    return 1;
}
