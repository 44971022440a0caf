/* The counts of the thread that is running. Valgrind runs one thread at a time.
 *
 * An exact kind counts down to its limit: its count is the limit less the shadow's `left`. So one
 * comparison tells a block whether it could reach the limit. The limits of modelled kinds cost
 * translated code nothing: a miss enforces them, by lowering the limit of instructions.
 */
#pragma once

#include "shadow.h"

#define NO_LIMIT (1ULL << 62)

/* What is known of the latest instruction. Only careful blocks and misses write it. */
typedef struct {
    Addr ip;
    Touch load, store;
    ULong store_first;
} Latest;

typedef struct {
    ULong limits[KINDS];
    ULong misses[KINDS]; /* of the modelled kinds but CYCLES */
    ULong penalties;     /* cycles beyond one for each instruction */
    Latest latest;
    ULong stopped_at_a_limit; /* and so between two instructions, with no system call due */
} Running;

extern Running running;

/* What the models are of. Translations depend on it, so a process keeps its first. */
extern Processor processor;

void counts_load(const ULong counts[KINDS], const ULong limits[KINDS]);
void counts_save(ULong counts[KINDS]);
ULong counts_of(Kind kind);

/* This instruction is a miss of each of these kinds, which costs `cycles`. */
void counts_miss(Addr ip, Kinds kinds, ULong cycles);

/* Before the next instruction, if blocks test any limit at all. */
void counts_stop_now(void);
