#include "faults.h"
#include "counts.h"
#include "ir.h"
#include "pub_tool_hashtable.h"

typedef struct {
    VgHashNode node; /* its key is the block's address */
    Int count;
    Debt debts[];
} Kept;

static VgHashTable *by_address;
static Addr running_block;

void faults_note(Debts *block, IRSB *out, Addr ip, const Long owed[EXACT_KINDS])
{
    if (!block->count)
        store(out, &running_block, word(block->start));
    Debt *debt = &block->debts[block->count++];
    debt->offset = ip - block->start;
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

void faults_settle(Addr ip)
{
    const Kept *kept = by_address ? VG_(HT_lookup)(by_address, running_block) : NULL;
    for (Int i = 0; kept && i < kept->count; i++)
        if (running_block + kept->debts[i].offset == ip)
            for (Kind kind = 0; kind < EXACT_KINDS; kind++)
                running.left[kind] -= kept->debts[i].owed[kind];
    running_block = 0; /* a signal that cannot be delivered comes here twice */
}
