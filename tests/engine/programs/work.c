/* Programs for perf to measure. The first argument says which. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))
/* Two instructions a round. The array gives the function a frame. */
#define SPIN(rounds)                                                                               \
    volatile char frame[200] = {0};                                                                \
    long left = (rounds);                                                                          \
    __asm__ volatile("1: sub $1, %0; jnz 1b" : "+r"(left) : "m"(frame) : "cc")

static long rounds;

KEEP void heavy(void)
{
    SPIN(3 * rounds);
}

KEEP void light(void)
{
    SPIN(rounds);
}

KEEP void *in_thread(void *unused)
{
    light();
    return unused;
}

/* One load from each line of 16 MiB, twice. */
KEEP long stride(void)
{
    const long size = 16 << 20;
    volatile char *data = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    long sum = 0;
    for (long at = 0; at < 2 * size; at += 64)
        sum += data[at % size];
    return sum;
}

/* Branches on the bits of a random number generator. */
KEEP void gamble(void)
{
    unsigned long state = 1;
    for (long round = 0; round < rounds; round++) {
        state = state * 6364136223846793005UL + 1442695040888963407UL;
        __asm__ volatile("bt $63, %0; jc 1f; nop; 1:" : : "r"(state) : "cc");
    }
}

/* Two ways into one function, taken in turn. */
KEEP void leaf(void)
{
    SPIN(3);
}

KEEP void by_left(void)
{
    leaf();
    __asm__ volatile("");
}

KEEP void by_right(void)
{
    leaf();
    __asm__ volatile("");
}

/* Eight times as large as the first-level cache, and in the file since it is initialised. */
/* Aligned, or its first line would be in the cache for the sake of a neighbour. */
_Alignas(64) volatile long table[1 << 15] = {1};

KEEP long walk(void)
{
    long sum = 0;
    for (long at = 0; at < rounds; at++)
        sum += table[at * 8 % (1 << 15)];
    return sum;
}

static void jit(void)
{
    static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3}; /* dec, jnz, ret */
    void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, loop, sizeof loop);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);

    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx made_at_run_time\n", (unsigned long)code, sizeof loop);
    fclose(map);
    puts(path);
    ((void (*)(long))code)(rounds);
}

int main(int argc, char **argv)
{
    const char *what = argv[1];
    rounds = atol(argv[2]);
    if (!strcmp(what, "split")) {
        heavy();
        light();
    } else if (!strcmp(what, "threads")) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            pthread_create(&threads[i], NULL, in_thread, NULL);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], NULL);
    } else if (!strcmp(what, "fork")) {
        if (fork() == 0) {
            light();
            execl("/proc/self/exe", "again", "split", argv[2], NULL);
        }
        wait(NULL);
    } else if (!strcmp(what, "misses")) {
        heavy();
        stride();
        gamble();
    } else if (!strcmp(what, "calls")) {
        for (long round = 0; round < rounds; round++) {
            by_left();
            by_right();
        }
    } else if (!strcmp(what, "walk")) {
        walk();
    } else if (!strcmp(what, "stack")) {
        volatile char *deep = alloca(rounds);
        for (long at = rounds - 1; at >= 0; at -= 4096)
            deep[at] = 1;
    } else if (!strcmp(what, "jit")) {
        jit();
    } else if (!strcmp(what, "clone")) {
        static char stack[4096];
        clone((int (*)(void *))getpid, stack + sizeof stack, CLONE_FILES | SIGCHLD, NULL);
    } else if (!strcmp(what, "int80")) {
        __asm__ volatile("mov $20, %%eax; int $0x80" : : : "rax"); /* getpid */
    } else if (!strcmp(what, "avx512")) {
        __asm__ volatile(".byte 0x62, 0xf1, 0x7d, 0x48, 0xef, 0xc0"); /* vpxord on zmm0 */
    }
    return 0;
}
