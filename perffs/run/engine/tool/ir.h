/* Shorthand for appending flat IR to a block. Values are 64-bit words unless they are tests or
 * bytes. */
#pragma once

#include "core.h"
#include "shadow.h"

static inline IRExpr *word(ULong value)
{
    return IRExpr_Const(IRConst_U64(value));
}

static inline IRExpr *pointer(const void *address)
{
    return word((Addr)address);
}

static inline IRExpr *assign(IRSB *out, IRType type, IRExpr *value)
{
    IRTemp temporary = newIRTemp(out->tyenv, type);
    addStmtToIRSB(out, IRStmt_WrTmp(temporary, value));
    return IRExpr_RdTmp(temporary);
}

static inline IRExpr *compute(IRSB *out, IROp operation, IRExpr *left, IRExpr *right)
{
    return assign(out, Ity_I64, IRExpr_Binop(operation, left, right));
}

static inline IRExpr *plus(IRSB *out, IRExpr *value, Long constant)
{
    return compute(out, Iop_Add64, value, word(constant));
}

static inline IRExpr *shift(IRSB *out, IROp operation, IRExpr *value, UChar bits)
{
    return compute(out, operation, value, IRExpr_Const(IRConst_U8(bits)));
}

static inline IRExpr *test(IRSB *out, IROp operation, IRExpr *left, IRExpr *right)
{
    return assign(out, Ity_I1, IRExpr_Binop(operation, left, right));
}

static inline IRExpr *negate(IRSB *out, IRExpr *condition)
{
    return assign(out, Ity_I1, IRExpr_Unop(Iop_Not1, condition));
}

static inline IRExpr *widen(IRSB *out, IRExpr *condition)
{
    return assign(out, Ity_I64, IRExpr_Unop(Iop_1Uto64, condition));
}

static inline IRExpr *load(IRSB *out, IRExpr *address)
{
    return assign(out, Ity_I64, IRExpr_Load(Iend_LE, Ity_I64, address));
}

static inline IRExpr *load_byte(IRSB *out, IRExpr *address)
{
    return assign(out, Ity_I8, IRExpr_Load(Iend_LE, Ity_I8, address));
}

static inline void store(IRSB *out, IRExpr *address, IRExpr *value)
{
    addStmtToIRSB(out, IRStmt_Store(Iend_LE, address, value));
}

/* A register is known by its place in the guest's state. */
#define PLACE_OF(name) offsetof(VexGuestAMD64State, guest_##name)

static inline IRExpr *get(IRSB *out, Int place)
{
    return assign(out, Ity_I64, IRExpr_Get(place, Ity_I64));
}

static inline void put(IRSB *out, Int place, IRExpr *value)
{
    addStmtToIRSB(out, IRStmt_Put(place, value));
}

static inline void leave_if(IRSB *out, IRExpr *condition, IRJumpKind how, Addr target)
{
    addStmtToIRSB(out, IRStmt_Exit(condition, how, IRConst_U64(target), out->offsIP));
}

/* Tells the optimiser that the helper reads and writes that part of the guest's state. */
static inline IRDirty *uses_registers(IRDirty *call, Int start, Int end)
{
    Int at = call->nFxState++;
    VG_(memset)(&call->fxState[at], 0, sizeof call->fxState[at]);
    call->fxState[at].fx = Ifx_Modify;
    call->fxState[at].offset = start;
    call->fxState[at].size = end - start;
    return call;
}

/* Any helper may use the shadow. The caller can add a guard, a result or other effects. */
static inline IRDirty *call_named(IRSB *out, const HChar *name, void *helper, IRExpr **arguments)
{
    IRDirty *details = unsafeIRDirty_0_N(0, name, helper, arguments);
    addStmtToIRSB(out, IRStmt_Dirty(details));
    return uses_registers(details, SHADOW_START, SHADOW_START + sizeof(Shadow));
}

#define CALL(out, helper, arguments) call_named(out, #helper, helper, arguments)

static inline IRExpr *result_of(IRSB *out, IRDirty *call)
{
    call->tmp = newIRTemp(out->tyenv, Ity_I64);
    return IRExpr_RdTmp(call->tmp);
}
