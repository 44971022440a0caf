#include "repeats.h"
#include "ir.h"

#define FEWEST_ROUNDS 16
#define MOST_BYTES 4096 /* at a time, so that a time slice still ends soon */

enum { REP = 0xF3, REX_W = 0x48, MOVSB = 0xA4, MOVS = 0xA5, STOSB = 0xAA, STOS = 0xAB };

/* How many bytes from there on cannot fault. A fault has to come from translated code. */
static ULong safe_bytes(Addr address, Bool writes)
{
    const NSegment *segment = VG_(am_find_nsegment)(address);
    if (!segment || segment->kind != SkAnonC || !(writes ? segment->hasW : segment->hasR))
        return 0;
    return VG_MIN(segment->end + 1 - address, MOST_BYTES);
}

static void run_rounds(VexGuestAMD64State *state, ULong moves, ULong width)
{
    if (state->guest_DFLAG != 1)
        return; /* it goes downwards */
    Addr to = state->guest_RDI, from = state->guest_RSI;
    ULong bytes = safe_bytes(to, True);
    if (moves)
        bytes = VG_MIN(bytes, safe_bytes(from, False));
    ULong rounds = VG_MIN(bytes / width, state->guest_RCX - 1), value = state->guest_RAX;
    state->guest_RCX -= rounds;

#define REPEAT(instruction)                                                                        \
    __asm__ volatile("rep " instruction                                                            \
                     : "+D"(to), "+S"(from), "+c"(rounds)                                          \
                     : "a"(value)                                                                  \
                     : "memory")
    if (moves && width == 1)
        REPEAT("movsb");
    else if (moves)
        REPEAT("movsq");
    else if (width == 1)
        REPEAT("stosb");
    else
        REPEAT("stosq");
    state->guest_RDI = to;
    state->guest_RSI = from;
}

void repeats_before_round(IRSB *out, const Instruction *instruction)
{
    /* Only the forms that compilers and libc use: bytes or words, with no other prefix. */
    const UChar *code = (const UChar *)instruction->ip;
    Bool of_bytes = code[1] == MOVSB || code[1] == STOSB;
    Bool of_words = code[1] == REX_W && (code[2] == MOVS || code[2] == STOS);
    if (code[0] != REP || !(of_bytes || of_words))
        return;
    Bool moves = of_bytes ? code[1] == MOVSB : code[2] == MOVS;

    IRExpr *rounds = get(out, PLACE_OF(RCX));
    IRExpr *is_long = test(out, Iop_CmpLE64U, word(FEWEST_ROUNDS), rounds);
    IRExpr **arguments = mkIRExprVec_3(IRExpr_GSPTR(), word(moves), word(of_bytes ? 1 : 8));
    IRDirty *call = CALL(out, run_rounds, arguments);
    call->guard = is_long;
    uses_registers(call, PLACE_OF(RAX), PLACE_OF(R8));
    uses_registers(call, PLACE_OF(DFLAG), PLACE_OF(DFLAG) + sizeof(ULong));
}
