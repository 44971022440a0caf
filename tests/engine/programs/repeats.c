/* Long string instructions, over pages and overlapping. Prints what they leave behind. */
#include <stdio.h>
#include <sys/mman.h>

#define SIZE 65536
#define TRY(instruction, to_offset, from_offset, count)                                            \
    do {                                                                                           \
        unsigned char *to = memory + (to_offset), *from = memory + (from_offset);                  \
        long rounds = (count);                                                                     \
        __asm__ volatile(instruction "; cld"                                                       \
                         : "+D"(to), "+S"(from), "+c"(rounds)                                      \
                         : "a"(0x0123456789abcdef)                                                 \
                         : "memory");                                                              \
        printf("%td %td %ld %lx\n", to - memory, from - memory, rounds, hash(memory));             \
    } while (0)

static unsigned long hash(const unsigned char *memory)
{
    unsigned long sum = 0;
    for (int at = 0; at < SIZE; at++)
        sum = sum * 31 + memory[at];
    return sum;
}

int main(void)
{
    unsigned char *memory = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    for (int at = 0; at < SIZE; at++)
        memory[at] = at * at >> 3;
    TRY("rep movsb", 30001, 7, 20000);
    TRY("rep movsb", 103, 100, 9000);
    TRY("rep movsq", 20000, 20011, 1500);
    TRY("std; rep movsb", 50000, 49990, 5000);
    TRY("rep stosb", 4090, 0, 17);
    TRY("rep stosq", SIZE - 8 * 1000, 0, 1000);
    TRY("rep stosl", 1, 0, 1000);
    return 0;
}
