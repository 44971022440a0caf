/* The modelled counts: two levels of data cache, and a branch predictor.
 *
 * Each thread has all of them to itself, so that its misses do not depend on how threads happen
 * to take turns. Caches are indexed by virtual address and replace the least recently used line.
 */
#pragma once

#include "core.h"
#include "kinds.h"

#define PATTERN_BITS 14
#define HISTORY_BITS 8
#define TARGETS 512

typedef struct {
    ULong history;                     /* of conditional branches; the latest is bit 0 */
    UChar patterns[1 << PATTERN_BITS]; /* two-bit counters: 2 and 3 predict "taken" */
    Addr targets[TARGETS];             /* where each indirect branch last went */
    ULong *l1, *ll;                    /* each set's lines, the most recently used first */
} Model;

/* The running thread's. */
extern Model *model;
extern Processor processor;

Model *model_new(void);
void model_free(Model *old);

/* Translated code calls these. An access to the most recent line of its set changes nothing, so
 * it tests for that itself. */
void model_load(Addr address, Addr ip);
void model_store(Addr address, Addr ip);
/* These return the kinds of miss that the branch was. */
Kinds model_conditional(Addr ip, ULong taken);
Kinds model_indirect(Addr ip, Addr target);
