/* The model of a branch predictor. Each thread has its own.
 *
 * It is written as IR, which runs as part of the block that has the branch. There its work overlaps
 * with the program's, and no registers are saved for a call.
 */
#pragma once

#include "core.h"

#define PATTERN_BITS 14
#define HISTORY_BITS 8
#define TARGETS 512

typedef struct Predictor {
    ULong history;                             /* of conditional branches; the latest is bit 0 */
    ULong conditional_misses, indirect_misses; /* that are not yet in the counts */
    UChar patterns[1 << PATTERN_BITS];         /* two-bit counters: 2 and 3 predict "taken" */
    Addr targets[TARGETS];                     /* where each indirect branch last went */
} Predictor;

/* While translating. `taken` is 1 or 0, and so is the result: whether the prediction was wrong. */
IRExpr *predictor_conditional(IRSB *out, Addr ip, IRExpr *taken);
IRExpr *predictor_indirect(IRSB *out, Addr ip, IRExpr *target);

/* The counts of misses are right only after this. */
void predictor_catch_up(void);
