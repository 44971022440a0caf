#include "branches.h"
#include "counts.h"

Branches *branches;

void branches_configure(Branches *stack, const Request *request)
{
    Bool is_call_stack = request->call_stack != 0;
    if (stack->filter != request->branch_filter || stack->is_call_stack != is_call_stack)
        *stack = (Branches){.filter = request->branch_filter, .is_call_stack = is_call_stack};
}

static BranchKind kind_of(Kinds kinds)
{
    if (kinds & BIT(CALLS))
        return kinds & BIT(INDIRECT) ? BRANCH_IND_CALL : BRANCH_CALL;
    if (kinds & BIT(RETURNS))
        return BRANCH_RET;
    if (kinds & BIT(CONDITIONAL))
        return BRANCH_COND;
    return kinds & BIT(INDIRECT) ? BRANCH_IND : BRANCH_UNCOND;
}

void branches_note(Addr source, Addr target, Kinds kinds, ULong mispredicted, ULong unsettled)
{
    Branch branch = {source, target, kind_of(kinds), mispredicted, 0};
    if (branches->is_call_stack && branch.kind == BRANCH_RET) {
        if (branches->depth) {
            branches->depth--;
            branches->top--;
        }
    } else if (BIT(branch.kind) & branches->filter) {
        ULong now = counts_of(INSTRUCTIONS) + unsettled;
        branch.cycles = now - branches->noted_at;
        branches->noted_at = now;
        branches->entries[branches->top++ % MOST_BRANCHES] = branch;
        branches->depth += branches->depth < MOST_BRANCHES;
    }
}

ULong branches_copy(const Branches *stack, Branch *into)
{
    for (ULong age = 0; age < stack->depth; age++)
        into[age] = stack->entries[(stack->top - 1 - age) % MOST_BRANCHES];
    return stack->depth;
}
