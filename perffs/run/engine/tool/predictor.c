#include "predictor.h"
#include "counts.h"
#include "ir.h"
#include "modes.h"

#define FIELD(out, name) plus(out, get(out, SHADOW(predictor)), offsetof(Predictor, name))

static void mispredict(Addr ip, Kinds kinds)
{
    counts_miss(ip, kinds, processor.branch_miss_cycles);
}

/* A miss that may stop the thread is counted at once. Any other waits in the tally. */
static void count_if_wrong(IRSB *out, IRExpr *wrong, Addr ip, Kinds kinds, IRExpr *tally)
{
    if (modes.misses_can_stop) {
        IRExpr *is_wrong = test(out, Iop_CmpNE64, wrong, word(0));
        CALL(out, mispredict, mkIRExprVec_2(word(ip), word(kinds)))->guard = is_wrong;
    } else {
        store(out, tally, compute(out, Iop_Add64, load(out, tally), wrong));
    }
}

/* A counter goes up if the branch is taken and down if not, as far as it can. */
static IRExpr *next_counter(IRSB *out, IRExpr *counter, IRExpr *taken)
{
    static const UChar next[4][2] = {{0, 1}, {0, 2}, {1, 3}, {2, 3}};

    IRExpr *index = compute(out, Iop_Add64, taken, shift(out, Iop_Shl64, counter, 1));
    return load_byte(out, plus(out, index, (Addr)next));
}

/* gshare: the branch's address and the history together choose a counter. */
IRExpr *predictor_conditional(IRSB *out, Addr ip, IRExpr *taken)
{
    const ULong mask = (1 << PATTERN_BITS) - 1;
    IRExpr *history = load(out, FIELD(out, history));
    IRExpr *high_bits = shift(out, Iop_Shl64, history, PATTERN_BITS - HISTORY_BITS);
    IRExpr *mixed = compute(out, Iop_Xor64, high_bits, word(ip & mask));
    IRExpr *index = compute(out, Iop_And64, mixed, word(mask));
    IRExpr *place = compute(out, Iop_Add64, FIELD(out, patterns), index);
    IRExpr *counter = assign(out, Ity_I64, IRExpr_Unop(Iop_8Uto64, load_byte(out, place)));

    store(out, place, next_counter(out, counter, taken));
    IRExpr *older = shift(out, Iop_Shl64, history, 1);
    store(out, FIELD(out, history), compute(out, Iop_Or64, older, taken));

    IRExpr *wrong = compute(out, Iop_Xor64, shift(out, Iop_Shr64, counter, 1), taken);
    count_if_wrong(out, wrong, ip, OF_PREDICTOR, FIELD(out, conditional_misses));
    return wrong;
}

IRExpr *predictor_indirect(IRSB *out, Addr ip, IRExpr *target)
{
    IRExpr *place = FIELD(out, targets[ip % TARGETS]);
    IRExpr *wrong = widen(out, test(out, Iop_CmpNE64, load(out, place), target));
    store(out, place, target);
    count_if_wrong(out, wrong, ip, BIT(BRANCH_MISSES), FIELD(out, indirect_misses));
    return wrong;
}

/* Misses wait only while no modelled kind has a limit, so none is enforced here. */
void predictor_catch_up(void)
{
    Predictor *predictor = shadow->predictor;
    if (!predictor)
        return;
    ULong misses = predictor->conditional_misses + predictor->indirect_misses;
    running.misses[BRANCH_MISSES] += misses;
    running.misses[CONDITIONAL_MISSES] += predictor->conditional_misses;
    running.penalties += misses * processor.branch_miss_cycles;
    predictor->conditional_misses = predictor->indirect_misses = 0;
}
