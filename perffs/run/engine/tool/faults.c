#include "faults.h"
#include "caches.h"
#include "counts.h"
#include "ir.h"
#include "pub_tool_hashtable.h"

typedef struct {
    VgHashNode node; /* its key is the block's address */
    Int count;
    Debt debts[];
} Kept;

static VgHashTable *by_address;

void faults_note(Debts *block, IRSB *out, Addr ip, const Long owed[EXACT_KINDS], Int accesses)
{
    if (!block->count)
        put(out, SHADOW(block), word(block->start));
    Debt *debt = &block->debts[block->count++];
    debt->offset = ip - block->start;
    debt->accesses = accesses;
    for (Kind kind = 0; kind < EXACT_KINDS; kind++)
        debt->owed[kind] = owed[kind];
}

void faults_keep(const Debts *block)
{
    if (!block->start || !block->count)
        return;
    if (!by_address)
        by_address = VG_(HT_construct)("perffs.debts");
    Kept *old = VG_(HT_remove)(by_address, block->start);
    if (old)
        VG_(free)(old);

    SizeT bytes = block->count * sizeof(Debt);
    Kept *kept = VG_(malloc)("perffs.debts", sizeof(Kept) + bytes);
    kept->node.key = block->start;
    kept->count = block->count;
    VG_(memcpy)(kept->debts, block->debts, bytes);
    VG_(HT_add_node)(by_address, kept);
}

void faults_pin(IRSB *out, const IRStmt *statement)
{
    static V256 unread;
    IRExpr *value = IRExpr_RdTmp(statement->Ist.WrTmp.tmp);
    if (typeOfIRExpr(out->tyenv, value) == Ity_I128) /* which cannot be stored whole */
        value = assign(out, Ity_I64, IRExpr_Unop(Iop_128to64, value));
    store(out, pointer(&unread), value);
}

Bool faults_need_register(Int first_byte, Int last_byte, VexRegisterUpdates updates)
{
    return True;
}

static void pay(const Debt *debt)
{
    for (Kind kind = 0; kind < EXACT_KINDS; kind++)
        shadow->left[kind] -= debt->owed[kind];
    shadow->accesses_end += debt->accesses;
}

void faults_settle(Addr ip)
{
    const Kept *kept = by_address ? VG_(HT_lookup)(by_address, shadow->block) : NULL;
    for (Int i = 0; kept && i < kept->count; i++)
        if (shadow->block + kept->debts[i].offset == ip)
            pay(&kept->debts[i]);
    shadow->block = 0; /* a signal that cannot be delivered comes here twice */
}
