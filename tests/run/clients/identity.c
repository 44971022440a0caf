/* Asks what it runs on, in the way that its argument names, and prints the answer. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *print_model(void *unused)
{
    unsigned a, b, c, d;
    char vendor[13] = "";

    __cpuid(0, a, b, c, d);
    memcpy(vendor, &b, 4), memcpy(vendor + 4, &d, 4), memcpy(vendor + 8, &c, 4);
    __cpuid(1, a, b, c, d);
    printf("%s %x\n", vendor, a);
    fflush(stdout);
    return unused;
}

static void everywhere(void)
{
    pthread_t thread;

    print_model(NULL);
    pthread_create(&thread, NULL, print_model, NULL);
    pthread_join(thread, NULL);
    if (!fork()) {
        print_model(NULL);
        _exit(0);
    }
    wait(NULL);
}

static void features(void)
{
    unsigned a, b, c, d;

    __cpuid(1, a, b, c, d);
    printf("%x", c);
    __cpuid_count(7, 0, a, b, c, d);
    printf(" %x %x\n", b, c);
}

static void caught(int number)
{
    printf("caught %d\n", number);
    exit(0);
}

/* Linux would unblock the signal and reset its action at a cpuid that faults. */
static void masked(const char *how)
{
    struct sigaction action = {.sa_handler = strstr(how, "ignored") ? SIG_IGN : caught}, after;
    sigset_t mask;

    if (!strstr(how, "default"))
        sigaction(SIGSEGV, &action, NULL);
    sigemptyset(&mask);
    if (strstr(how, "all"))
        sigfillset(&mask);
    if (strstr(how, "one"))
        sigaddset(&mask, SIGSEGV);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    print_model(NULL);
    sigprocmask(SIG_SETMASK, NULL, &mask);
    sigaction(SIGSEGV, NULL, &after);
    printf("blocked %d kept %d\n", sigismember(&mask, SIGSEGV), after.sa_handler == action.sa_handler);
}

static void own_fault(void)
{
    signal(SIGSEGV, caught);
    print_model(NULL);
    __asm__ volatile("hlt; nop");
}

static void where(void)
{
    unsigned cpu, node, a, b, c, apic_id;

    getcpu(&cpu, &node);
    __cpuid_count(0xb, 0, a, b, c, apic_id);
    printf("%d %u %u %u\n", sched_getcpu(), cpu, node, apic_id);
}

int main(int argc, char **argv)
{
    const char *what = argc > 1 ? argv[1] : "";

    if (!strcmp(what, "everywhere"))
        everywhere();
    else if (!strcmp(what, "features"))
        features();
    else if (!strcmp(what, "masked"))
        masked(argv[2]);
    else if (!strcmp(what, "own-fault"))
        own_fault();
    else if (!strcmp(what, "where"))
        where();
    else
        print_model(NULL);
    return 0;
}
