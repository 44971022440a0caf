/* The model of a branch predictor. Each thread has its own. */
#pragma once

#include "decode.h"

#define PATTERN_BITS 14
#define HISTORY_BITS 8
#define TARGETS 512

typedef struct {
    ULong history;                     /* of conditional branches; the latest is bit 0 */
    UChar patterns[1 << PATTERN_BITS]; /* two-bit counters: 2 and 3 predict "taken" */
    Addr targets[TARGETS];             /* where each indirect branch last went */
} Predictor;

/* The running thread's. */
extern Predictor *predictor;

/* These return the kinds of miss that the branch was. */
Kinds predictor_conditional(Addr ip, ULong taken);
Kinds predictor_indirect(Addr ip, Addr target);

/* Conditional branches that the predictor has yet to see. `loop` does not end a block, so one may
 * add several. */
#define OUTCOMES 512

typedef ULong Outcome;

extern Outcome outcomes[OUTCOMES + MOST_INSTRUCTIONS];

/* Only the address's low bits matter, and a small constant is the quickest to store. */
static inline Outcome outcome_of(Addr ip, Bool taken)
{
    return ip % (1 << PATTERN_BITS) << 1 | taken;
}

/* Empties the outcomes. The counts of misses are right only after this. */
void predictor_catch_up(void);
