/* The model of two levels of data cache.
 *
 * Each thread has both to itself, so that its misses do not depend on how threads happen to take
 * turns. They are indexed by virtual address and replace the least recently used line.
 */
#pragma once

#include "core.h"
#include "kinds.h"

#define HINTS 4096

/* A place in the first level. A hit only writes the time there, so none waits for another. */
typedef struct {
    ULong line;
    ULong used_at;
} Way;

typedef struct {
    ULong now; /* counts accesses */
    Way *l1;
    Way *hints[HINTS]; /* by a line's low bits: the way of the latest line that had them */
    ULong *recent;     /* for each set of l1, its latest line or 0; to use that changes nothing */
    ULong *ll;         /* each set's lines, the most recently used first */
} Caches;

/* The running thread's. */
extern Caches *caches;

Caches *caches_new(void);
void caches_free(Caches *old);

void caches_access(Addr address, ULong is_store, Addr ip);

/* Accesses that the caches have yet to see. Each is an address, which is marked for a store. */
#define BACKLOG_ENTRIES 4096
#define MOST_ACCESSES_IN_A_BLOCK 4096
#define STORE_MARK (1ULL << 63)
#define NO_ACCESS (1ULL << 62) /* which is no address */

extern Addr backlog[BACKLOG_ENTRIES + MOST_ACCESSES_IN_A_BLOCK];

/* Empties the backlog. The counts of misses are right only after this. */
void caches_catch_up(void);
