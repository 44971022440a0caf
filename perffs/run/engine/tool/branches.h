/* The latest taken branches, as a last branch record has them. */
#pragma once

#include "core.h"
#include "kinds.h"

typedef struct {
    ULong filter; /* a set of BranchKinds */
    Bool is_call_stack;
    ULong top;      /* the next entry, modulo their number */
    ULong depth;    /* how many are valid */
    ULong noted_at; /* the thread's count of instructions at the latest */
    Branch entries[MOST_BRANCHES];
} Branches;

/* The running thread's. */
extern Branches *branches;

void branches_configure(Branches *stack, const Request *request);

/* Translated code calls this for each taken branch. `unsettled` instructions, up to and with the
 * branch, are not yet in the counts. */
void branches_note(Addr source, Addr target, Kinds kinds, ULong mispredicted, ULong unsettled);

/* Copies them, the latest first. Returns how many. */
ULong branches_copy(const Branches *stack, Branch *into);
