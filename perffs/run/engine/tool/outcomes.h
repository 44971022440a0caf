/* The IR that notes, for the predictor, which way a conditional branch went.
 *
 * That is far cheaper than a call. The branch is a side exit, so the entry is set for leaving by
 * it, and set again if the block goes on.
 */
#pragma once

#include "core.h"

/* At the start of the block, where a call costs no saving of registers. */
void outcomes_make_room(IRSB *out);

/* Returns the address of the new entry. */
IRExpr *outcomes_add(IRSB *out);
void outcomes_set(IRSB *out, IRExpr *entry, Addr ip, Bool taken);
