#include "counts.h"

Running running;
Processor processor;

static void stop_by(ULong instructions)
{
    ULong limit = running.limits[INSTRUCTIONS];
    if (instructions < limit) {
        shadow->left[INSTRUCTIONS] -= limit - instructions;
        running.limits[INSTRUCTIONS] = instructions;
    }
}

/* If nothing else misses, the limit of cycles is reached at a known instruction. */
static void enforce_cycles(void)
{
    ULong limit = running.limits[CYCLES];
    if (limit != NO_LIMIT)
        stop_by(limit > running.penalties ? limit - running.penalties : 0);
}

void counts_load(const ULong counts[KINDS], const ULong limits[KINDS])
{
    for (Kind kind = 0; kind < EXACT_KINDS; kind++) {
        running.limits[kind] = limits[kind];
        shadow->left[kind] = limits[kind] - counts[kind];
    }
    for (Kind kind = EXACT_KINDS; kind < KINDS; kind++) {
        running.limits[kind] = limits[kind];
        running.misses[kind] = counts[kind];
        if (counts[kind] >= limits[kind])
            stop_by(0);
    }
    running.penalties = counts[CYCLES] - counts[INSTRUCTIONS];
    enforce_cycles();
}

ULong counts_of(Kind kind)
{
    if (kind == CYCLES)
        return counts_of(INSTRUCTIONS) + running.penalties;
    if (kind < EXACT_KINDS)
        return running.limits[kind] - shadow->left[kind];
    return running.misses[kind];
}

void counts_save(ULong counts[KINDS])
{
    for (Kind kind = 0; kind < KINDS; kind++)
        counts[kind] = counts_of(kind);
}

void counts_miss(Addr ip, Kinds kinds, ULong cycles)
{
    if (running.latest.ip != ip)
        running.latest = (Latest){.ip = ip};
    for (; kinds; kinds &= kinds - 1) {
        Kind kind = __builtin_ctzll(kinds);
        if (++running.misses[kind] >= running.limits[kind])
            stop_by(0);
    }
    running.penalties += cycles;
    enforce_cycles();
}

void counts_stop_now(void)
{
    stop_by(0);
}
