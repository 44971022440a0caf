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
    ULong *recent; /* the first line of each set of l1; to use it again changes nothing */
} Model;

/* The running thread's. */
extern Model *model;
extern Processor processor;

Model *model_new(void);
void model_free(Model *old);

/* Accesses that the caches have yet to see. A store is the complement of its address. */
#define BACKLOG_ENTRIES 1024
#define MOST_ACCESSES_IN_A_BLOCK 4096
#define NO_ACCESS 0

typedef struct {
    Addr *end;
    Addr entries[BACKLOG_ENTRIES + MOST_ACCESSES_IN_A_BLOCK];
} Backlog;

extern Backlog backlog;

/* Empties the backlog. The counts of misses are right only after this. */
void model_catch_up(void);

void model_access(Addr address, ULong is_store, Addr ip);

/* These return the kinds of miss that the branch was. */
Kinds model_conditional(Addr ip, ULong taken);
Kinds model_conditional_without_limits(Addr ip, ULong taken); /* quicker */
Kinds model_indirect(Addr ip, Addr target);
