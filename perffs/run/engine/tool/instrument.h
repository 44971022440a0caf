/* Adding the counting to each block that Valgrind translates.
 *
 * A block has up to two translations. The quick one adds constants to the counts, once for each
 * way out. It begins by testing whether it could reach a limit, and if so jumps to its own
 * address "without redirection". Valgrind keeps the targets of such jumps in a cache of their
 * own, so it asks for a second translation. That is the careful one, which counts and tests
 * before every instruction, and so stops at exactly the right one.
 */
#pragma once

#include "core.h"
#include "kinds.h"

/* What translations do. It is off until a request needs it, and then stays on. */
typedef struct {
    Kinds counted; /* the exact kinds */
    Kinds tested;  /* the exact kinds that can have a limit */
    Bool caches;
    Bool predictor;
    Bool misses_can_stop; /* a modelled kind can have a limit */
    Bool branches;
} Modes;

extern Modes modes;

/* Discards all translations if the request needs more than they do. */
void instrument_for(const Request *request);

IRSB *instrument(VgCallbackClosure *closure, IRSB *block, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                 IRType host_word);
