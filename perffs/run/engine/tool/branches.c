#include "branches.h"

Branches *branches;

void branches_configure(Branches *stack, const Request *request)
{
    Bool is_call_stack = request->call_stack != 0;
    if (stack->filter != request->branch_filter || stack->is_call_stack != is_call_stack)
        *stack = (Branches){.filter = request->branch_filter, .is_call_stack = is_call_stack};
}

void branches_note(Addr source, Addr target, Kinds kinds)
{
    if (branches->is_call_stack && kinds & BIT(RETURNS)) {
        if (branches->depth) {
            branches->depth--;
            branches->top--;
        }
    } else if (kinds & branches->filter) {
        branches->entries[branches->top++ % MOST_BRANCHES] = (Branch){source, target, kinds};
        branches->depth += branches->depth < MOST_BRANCHES;
    }
}

ULong branches_copy(const Branches *stack, Branch *into)
{
    for (ULong age = 0; age < stack->depth; age++)
        into[age] = stack->entries[(stack->top - 1 - age) % MOST_BRANCHES];
    return stack->depth;
}
