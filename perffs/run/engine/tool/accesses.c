#include "accesses.h"
#include "caches.h"
#include "counts.h"
#include "ir.h"

static IRExpr *is_not_most_recent(Accesses *accesses, IRExpr *address)
{
    IRSB *out = accesses->out;
    if (!accesses->recent) {
        IRExpr *model = load(out, pointer(&caches));
        accesses->recent = load(out, plus(out, model, offsetof(Caches, recent)));
    }
    IRExpr *line = shift(out, Iop_Shr64, address, processor.line_bits);
    IRExpr *set = compute(out, Iop_And64, line, word(processor.l1.sets - 1));
    IRExpr *offset = shift(out, Iop_Shl64, set, 3);
    IRExpr *most_recent = load(out, compute(out, Iop_Add64, accesses->recent, offset));
    return test(out, Iop_CmpNE64, most_recent, line);
}

static void call_model(Accesses *accesses, Access access, Addr ip)
{
    IRSB *out = accesses->out;
    IRExpr *guard = is_not_most_recent(accesses, access.address);
    if (access.guard)
        guard = test(out, Iop_And1, guard, access.guard);
    IRExpr **arguments = mkIRExprVec_3(access.address, word(is_store(access)), word(ip));
    CALL(out, caches_access, arguments)->guard = guard;
}

void accesses_make_room(Accesses *accesses)
{
    if (accesses->at_once)
        return;
    IRSB *out = accesses->out;
    IRExpr *full = pointer(&backlog[BACKLOG_ENTRIES]);
    IRExpr *is_full = test(out, Iop_CmpLE64U, full, get(out, SHADOW(accesses_end)));
    CALL(out, caches_catch_up, mkIRExprVec_0())->guard = is_full;
}

static IRExpr *next_entry(const Accesses *accesses)
{
    return plus(accesses->out, accesses->end, accesses->appended * sizeof(Addr));
}

static void append(Accesses *accesses, Access access)
{
    IRSB *out = accesses->out;
    if (!accesses->end)
        accesses->end = get(out, SHADOW(accesses_end));
    tl_assert(accesses->appended < MOST_ACCESSES_IN_A_BLOCK);

    IRExpr *entry = access.address;
    if (is_store(access))
        entry = compute(out, Iop_Or64, entry, word(STORE_MARK));
    if (access.guard)
        entry = assign(out, Ity_I64, IRExpr_ITE(access.guard, entry, word(NO_ACCESS)));
    store(out, next_entry(accesses), entry);
    accesses->appended++;
}

void accesses_add(Accesses *accesses, Access access, Addr ip)
{
    if (accesses->at_once)
        call_model(accesses, access, ip);
    else
        append(accesses, access);
}

void accesses_settle(Accesses *accesses)
{
    if (accesses->settled < accesses->appended)
        put(accesses->out, SHADOW(accesses_end), next_entry(accesses));
    accesses->settled = accesses->appended;
}
