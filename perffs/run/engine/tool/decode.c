#include "decode.h"

#define CONDITIONAL_BRANCH (BIT(BRANCHES) | BIT(CONDITIONAL))
#define JUMP (BIT(BRANCHES) | BIT(TAKEN))

static Bool is_rep(UChar byte)
{
    return byte == 0xF2 || byte == 0xF3;
}

static Bool is_prefix(UChar byte)
{
    switch (byte) {
    case 0x26: /* segments */
    case 0x2E:
    case 0x36:
    case 0x3E:
    case 0x64:
    case 0x65:
    case 0x40 ... 0x4F: /* REX */
    case 0x66 ... 0x67: /* operand and address size */
    case 0xF0:          /* lock */
        return True;
    default:
        return is_rep(byte);
    }
}

/* VEX tests only the even condition codes, and swaps the targets for the odd ones. */
static void decode_jcc(Instruction *instruction, UChar opcode)
{
    instruction->kinds |= CONDITIONAL_BRANCH;
    instruction->is_negated = opcode & 1;
}

static void decode_after_0f(Instruction *instruction, const UChar *code)
{
    switch (code[0]) {
    case 0x80 ... 0x8F:
        decode_jcc(instruction, code[0]);
        break;
    case 0xA3: /* bt, bts, btr and btc */
    case 0xAB:
    case 0xB3:
    case 0xBB:
        if (code[1] >> 6 == 3)
            instruction->form = IN_REGISTERS;
        break;
    case 0xA2:
        instruction->form = CPUID;
        break;
    case 0x33:
        instruction->form = RDPMC;
        break;
    case 0x06 ... 0x09: /* clts, sysret, invd and wbinvd */
    case 0x20 ... 0x23: /* moves of control and debug registers */
    case 0x30:          /* wrmsr and rdmsr */
    case 0x32:
        instruction->form = PRIVILEGED;
        break;
    case 0x0B: /* ud2, ud1 and ud0 */
    case 0xB9:
    case 0xFF:
        instruction->form = INVALID;
        break;
    }
}

static void decode_opcode(Instruction *instruction)
{
    const UChar *code = (const UChar *)instruction->ip;
    Bool has_rep = False;
    for (; is_prefix(*code); code++)
        has_rep |= is_rep(*code);

    switch (code[0]) {
    case 0x0F:
        decode_after_0f(instruction, code + 1);
        break;
    case 0x70 ... 0x7F:
        decode_jcc(instruction, code[0]);
        break;
    case 0xE0 ... 0xE3: /* loop and jrcxz */
        instruction->kinds |= CONDITIONAL_BRANCH;
        break;
    case 0xE8:
        instruction->kinds |= JUMP | BIT(CALLS);
        break;
    case 0xE9:
    case 0xEB:
        instruction->kinds |= JUMP;
        break;
    case 0xC2 ... 0xC3:
        instruction->kinds |= JUMP | BIT(RETURNS);
        break;
    case 0xFF: {
        UChar operation = code[1] >> 3 & 7;
        if (operation == 2)
            instruction->kinds |= JUMP | BIT(INDIRECT) | BIT(CALLS);
        else if (operation == 4)
            instruction->kinds |= JUMP | BIT(INDIRECT);
        break;
    }
    case 0x6C ... 0x6F: /* ins and outs */
    case 0xF4:          /* hlt */
    case 0xFA ... 0xFB: /* cli and sti */
        instruction->form = PRIVILEGED;
        break;
    case 0xE4 ... 0xE7: /* in and out, which VEX runs on the host */
    case 0xEC ... 0xEF:
        instruction->can_fault = True;
        break;
    case 0xA4 ... 0xA7: /* movs and cmps */
    case 0xAA ... 0xAF: /* stos, lods and scas */
        if (has_rep)
            instruction->form = REPEATED;
        break;
    }
}

Bool decode_is_load(const IRStmt *statement)
{
    return statement->tag == Ist_WrTmp && statement->Ist.WrTmp.data->tag == Iex_Load;
}

Bool decode_is_division(const IRStmt *statement)
{
    if (statement->tag != Ist_WrTmp || statement->Ist.WrTmp.data->tag != Iex_Binop)
        return False;
    switch (statement->Ist.WrTmp.data->Iex.Binop.op) {
    case Iop_DivModU64to32:
    case Iop_DivModS64to32:
    case Iop_DivModU128to64:
    case Iop_DivModS128to64:
        return True;
    default:
        return False;
    }
}

static Access access_of_helper(const IRDirty *helper)
{
    if (helper->mFx == Ifx_None)
        return (Access){0};
    Kinds loads = helper->mFx != Ifx_Write ? BIT(LOADS) : 0;
    Kinds stores = helper->mFx != Ifx_Read ? BIT(STORES) : 0;
    return (Access){helper->mAddr, helper->guard, loads | stores};
}

Access decode_access(const Instruction *instruction, const IRStmt *statement)
{
    if (instruction->form == IN_REGISTERS)
        return (Access){0};
    if (decode_is_load(statement))
        return (Access){statement->Ist.WrTmp.data->Iex.Load.addr, NULL, BIT(LOADS)};

    switch (statement->tag) {
    case Ist_Store:
        return (Access){statement->Ist.Store.addr, NULL, BIT(STORES)};
    case Ist_LoadG: {
        const IRLoadG *load = statement->Ist.LoadG.details;
        return (Access){load->addr, load->guard, BIT(LOADS)};
    }
    case Ist_StoreG: {
        const IRStoreG *store = statement->Ist.StoreG.details;
        return (Access){store->addr, store->guard, BIT(STORES)};
    }
    case Ist_CAS:
        return (Access){statement->Ist.CAS.details->addr, NULL, BIT(LOADS) | BIT(STORES)};
    case Ist_Dirty:
        return access_of_helper(statement->Ist.Dirty.details);
    default:
        return (Access){0};
    }
}

Int decode_block(const IRSB *block, Instruction instructions[MOST_INSTRUCTIONS])
{
    Int count = 0;
    for (Int at = 0; at < block->stmts_used; at++) {
        const IRStmt *statement = block->stmts[at];
        if (statement->tag == Ist_IMark) {
            tl_assert(count < MOST_INSTRUCTIONS);
            Addr ip = statement->Ist.IMark.addr;
            instructions[count] = (Instruction){
                .ip = ip,
                .next = ip + statement->Ist.IMark.len,
                .kinds = BIT(INSTRUCTIONS),
                .mark = at,
            };
            decode_opcode(&instructions[count++]);
        }
        if (count) {
            Instruction *instruction = &instructions[count - 1];
            Access access = decode_access(instruction, statement);
            instruction->kinds |= access.kinds;
            instruction->can_fault |= access.address || decode_is_division(statement);
            instruction->can_leave |= statement->tag == Ist_Exit;
            instruction->end = at + 1;
        }
    }
    return count;
}
