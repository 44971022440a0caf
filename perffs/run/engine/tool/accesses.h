/* The IR that feeds a block's accesses to the cache model.
 *
 * Mostly they are just appended to the model's backlog, which is far cheaper than a call.
 * Where a miss may have to stop the thread, the model must see each access at once.
 */
#pragma once

#include "decode.h"

typedef struct {
    IRSB *out;
    Bool at_once;
    IRExpr *recent; /* at once: the model's array of that name */
    IRExpr *end;    /* otherwise: the backlog's end when the block began */
    Int appended;   /* since then */
    Int settled;    /* how many of those the backlog's end has passed */
} Accesses;

/* At the start of a block that has any, where a call costs no saving of registers. */
void accesses_make_room(Accesses *accesses);

void accesses_add(Accesses *accesses, Access access, Addr ip);

/* Before a way out of the block. */
void accesses_settle(Accesses *accesses);
