#include "outcomes.h"
#include "ir.h"
#include "predictor.h"

void outcomes_make_room(IRSB *out)
{
    IRExpr *full = pointer(&outcomes[OUTCOMES]);
    IRExpr *is_full = test(out, Iop_CmpLE64U, full, get(out, SHADOW(outcomes_end)));
    CALL(out, predictor_catch_up, mkIRExprVec_0())->guard = is_full;
}

IRExpr *outcomes_add(IRSB *out)
{
    IRExpr *entry = get(out, SHADOW(outcomes_end));
    put(out, SHADOW(outcomes_end), compute(out, Iop_Add64, entry, word(sizeof(Outcome))));
    return entry;
}

void outcomes_set(IRSB *out, IRExpr *entry, Addr ip, Bool taken)
{
    addStmtToIRSB(out, IRStmt_Store(Iend_LE, entry, word(outcome_of(ip, taken))));
}
