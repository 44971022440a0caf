#include "instrument.h"
#include "accesses.h"
#include "branches.h"
#include "counts.h"
#include "decode.h"
#include "faults.h"
#include "ir.h"
#include "modes.h"
#include "predictor.h"
#include "repeats.h"
#include "special.h"

#define TOUCHES_MEMORY (BIT(LOADS) | BIT(STORES))
#define IF_TAKEN (BIT(TAKEN) | BIT(CONDITIONAL_TAKEN))

/* Valgrind does not tell a tool which of its two caches a translation is for. */
static Bool careful;

Bool ORIGINAL(translate)(ThreadId, Addr, Bool, Int, ULong, Bool);

Bool WRAPPED(translate)(ThreadId tid, Addr address, Bool debugging, Int verbosity, ULong blocks,
                        Bool may_redirect)
{
    careful = !may_redirect;
    return ORIGINAL(translate)(tid, address, debugging, verbosity, blocks, may_redirect);
}

typedef struct {
    const IRSB *in;
    IRSB *out;
    Long owed[EXACT_KINDS]; /* what has run by this point, and is not yet in the counts */
    Accesses accesses;
    Debts debts;
    Bool pins_loads;
} Translation;

/* Counting */

static void add(Long counts[EXACT_KINDS], Kinds kinds, Long amount)
{
    for (Kind kind = 0; kind < EXACT_KINDS; kind++)
        if (kinds & BIT(kind))
            counts[kind] += amount;
}

static void settle(Translation *t)
{
    for (Kind kind = 0; kind < EXACT_KINDS; kind++) {
        Int left = SHADOW(left[kind]);
        if (t->owed[kind] && modes.counted & BIT(kind))
            put(t->out, left, plus(t->out, get(t->out, left), -t->owed[kind]));
        t->owed[kind] = 0;
    }
    accesses_settle(&t->accesses);
}

/* Limits */

static IRExpr *is_within(Translation *t, Kind kind, Long count)
{
    return test(t->out, Iop_CmpLE64S, get(t->out, SHADOW(left[kind])), word(count));
}

static Kinds possible_kinds(const Instruction *instruction)
{
    Kinds either_way = instruction->kinds & BIT(CONDITIONAL) ? IF_TAKEN | BIT(NOT_TAKEN) : 0;
    return instruction->kinds | either_way;
}

static void turn_careful_near_a_limit(Translation *t, const Instruction *first, Int count)
{
    Long most[EXACT_KINDS] = {0};
    for (Int i = 0; i < count; i++)
        add(most, possible_kinds(&first[i]), 1);
    for (Kind kind = 0; kind < EXACT_KINDS; kind++)
        if (most[kind] && modes.tested & BIT(kind))
            leave_if(t->out, is_within(t, kind, most[kind]), Ijk_NoRedir, first->ip);
}

/* A miss has perhaps brought the limit of instructions into the rest of the block. */
static void look_again(Translation *t, const Instruction *next, Int remaining)
{
    settle(t);
    leave_if(t->out, is_within(t, INSTRUCTIONS, remaining), Ijk_NoRedir, next->ip);
}

static void stop_at_a_limit(Translation *t, Kinds grown, const Instruction *next)
{
    settle(t);
    for (Kind kind = 0; kind < EXACT_KINDS; kind++) {
        if (modes.tested & grown & BIT(kind)) {
            IRExpr *reached = is_within(t, kind, 0);
            store(t->out, pointer(&running.stopped_at_a_limit), widen(t->out, reached));
            leave_if(t->out, reached, Ijk_Yield, next->ip);
        }
    }
}

/* What a careful block notes for a record. A miss then corrects the level. */

static void note_instruction(Translation *t, const Instruction *instruction, Bool is_first)
{
    store(t->out, pointer(&running.latest.ip), word(instruction->ip));
    if (is_first)
        return; /* thread_enters_code has prepared the rest */
    store(t->out, pointer(&running.latest.load.level), word(LEVEL_NONE));
    store(t->out, pointer(&running.latest.store.level), word(LEVEL_NONE));
    store(t->out, pointer(&running.latest.store_first), word(False));
}

static void note_touch(Translation *t, Touch *touch, IRExpr *address)
{
    store(t->out, pointer(&touch->address), address);
    store(t->out, pointer(&touch->level), word(LEVEL_L1));
}

static void note_access(Translation *t, Access access, Kinds already_noted)
{
    if (access.kinds & ~already_noted & BIT(LOADS))
        note_touch(t, &running.latest.load, access.address);
    if (access.kinds & ~already_noted & BIT(STORES))
        note_touch(t, &running.latest.store, access.address);
}

/* Branches */

static IRDirty *remember_branch(Translation *t, Addr ip, IRExpr *target, Kinds kinds,
                                IRExpr *mispredicted)
{
    IRExpr *unsettled = word(t->owed[INSTRUCTIONS] + 1);
    IRExpr **arguments = mkIRExprVec_5(word(ip), target, word(kinds), mispredicted, unsettled);
    return CALL(t->out, branches_note, arguments);
}

static void before_conditional(Translation *t, const Instruction *branch, const IRStmt *exit)
{
    IRExpr *leaves = exit->Ist.Exit.guard;
    IRExpr *taken = branch->is_negated ? negate(t->out, leaves) : leaves;
    IRExpr *target = branch->is_negated ? t->in->next : IRExpr_Const(exit->Ist.Exit.dst);

    IRExpr *mispredicted = word(False);
    if (modes.predictor)
        mispredicted = predictor_conditional(t->out, branch->ip, widen(t->out, taken));
    if (modes.branches)
        remember_branch(t, branch->ip, target, branch->kinds, mispredicted)->guard = taken;
}

/* Returns are taken to be predicted, as with a return stack that is deep enough. */
static void before_jump(Translation *t, const Instruction *jump)
{
    IRExpr *mispredicted = word(False);
    if (modes.predictor && jump->kinds & BIT(INDIRECT))
        mispredicted = predictor_indirect(t->out, jump->ip, t->in->next);
    if (modes.branches)
        remember_branch(t, jump->ip, t->in->next, jump->kinds, mispredicted);
}

/* Instructions */

/* What the instruction counts as if the block is left by this side exit. */
static Kinds kinds_by_exit(const Instruction *instruction, const IRStmt *exit)
{
    if (instruction->kinds & BIT(CONDITIONAL))
        return instruction->kinds | (instruction->is_negated ? BIT(NOT_TAKEN) : IF_TAKEN);
    /* The end of a rep goes on to the next instruction, and so does an fldcw that Valgrind warns
     * of. Any other exit is a fault, or leads to another try. */
    return exit->Ist.Exit.dst->Ico.U64 == instruction->next ? instruction->kinds : 0;
}

/* What it counts as if no side exit is taken. */
static Kinds kinds_by_default(const Translation *t, const Instruction *instruction)
{
    if (instruction->kinds & BIT(CONDITIONAL))
        return instruction->kinds | (instruction->is_negated ? IF_TAKEN : BIT(NOT_TAKEN));
    const IRExpr *next = t->in->next;
    Bool goes_round = instruction->form == REPEATED && next->tag == Iex_Const &&
                      next->Iex.Const.con->Ico.U64 == instruction->ip;
    return goes_round ? 0 : instruction->kinds;
}

/* The counts are made right for leaving, and are taken back if the block goes on. That is
 * cheaper than to compute with the exit's condition. */
static void copy_exit(Translation *t, const Instruction *instruction, IRStmt *exit)
{
    Kinds kinds = kinds_by_exit(instruction, exit);
    Bool is_branch = (instruction->kinds & BIT(CONDITIONAL)) != 0;

    if (is_branch)
        before_conditional(t, instruction, exit);
    add(t->owed, kinds, 1);
    settle(t);
    addStmtToIRSB(t->out, exit);
    add(t->owed, kinds, -1);
    if (!is_branch)
        settle(t); /* the rest of the instruction may fault */
}

/* The debt must be right wherever the instruction faults. A side exit would settle it part of the
 * way through, so an instruction that has one starts with none. */
static void note_debt(Translation *t, const Instruction *instruction)
{
    if (instruction->can_leave)
        settle(t);
    Int unsettled = t->accesses.appended - t->accesses.settled;
    faults_note(&t->debts, t->out, instruction->ip, t->owed, unsettled);
}

static void copy_instruction(Translation *t, const Instruction *instruction)
{
    Question question = {0};
    if (instruction->form == CPUID)
        question = special_before_cpuid(t->out);

    IRExpr *previous = NULL;
    Kinds noted = 0;
    for (Int at = instruction->mark + 1; at < instruction->end; at++) {
        IRStmt *statement = t->in->stmts[at];
        if (statement->tag == Ist_Exit) {
            copy_exit(t, instruction, statement);
            continue;
        }
        addStmtToIRSB(t->out, statement);
        if (decode_is_division(statement) || (t->pins_loads && decode_is_load(statement)))
            faults_pin(t->out, statement);
        Access access = decode_access(instruction, statement);
        if (!access.address)
            continue;
        if (careful)
            note_access(t, access, noted);
        noted |= access.kinds;
        /* To the caches, the write of a read-modify-write is no access of its own. */
        if (modes.caches && !(previous && eqIRAtom(previous, access.address)))
            accesses_add(&t->accesses, access, instruction->ip);
        previous = access.address;
    }

    if (instruction->form == CPUID)
        special_after_cpuid(t->out, instruction, question);
    if (instruction->kinds & BIT(TAKEN))
        before_jump(t, instruction);
    add(t->owed, kinds_by_default(t, instruction), 1);
}

/* It ends its block, which raises SIGILL unless we say otherwise. */
static void copy_undecoded(Translation *t, const Instruction *instruction)
{
    for (Int at = instruction->mark + 1; at < instruction->end; at++)
        addStmtToIRSB(t->out, t->in->stmts[at]);
    settle(t);
    if (special_undecoded(t->out, instruction))
        add(t->owed, BIT(INSTRUCTIONS), 1);
}

/* The optimiser drops dead loads and stores, so it runs only once they are counted. */
static IRSB *optimise(IRSB *block, Addr address)
{
    vex_control.iropt_level = 2;
    block = do_iropt_BB(block, guest_amd64_spechelper, faults_need_register,
                        vex_control.iropt_register_updates_default, address, VexArchAMD64);
    vex_control.iropt_level = 0;
    return block;
}

static Bool any_is(Kinds kinds, const Instruction *first, Int count)
{
    for (Int i = 0; i < count; i++)
        if (first[i].kinds & kinds)
            return True;
    return False;
}

/* Whether a miss of this instruction may have to stop the thread. */
static Bool can_stop_by_a_miss(const Instruction *instruction)
{
    Kinds modelled = (modes.caches ? TOUCHES_MEMORY : 0) | (modes.predictor ? BIT(CONDITIONAL) : 0);
    return modes.misses_can_stop && instruction->kinds & modelled;
}

static IRSB *add_counting(const IRSB *block, Bool pins_loads)
{
    Instruction instructions[MOST_INSTRUCTIONS];
    Int count = decode_block(block, instructions);
    Translation t = {.in = block, .out = deepCopyIRSBExceptStmts(block), .pins_loads = pins_loads};
    t.accesses = (Accesses){.out = t.out, .at_once = careful || modes.misses_can_stop};
    t.debts.start = careful ? 0 : instructions[0].ip;

    /* Valgrind's own preamble, such as its check for modified code. */
    for (Int at = 0; at < instructions[0].mark; at++)
        addStmtToIRSB(t.out, block->stmts[at]);
    if (modes.caches && any_is(TOUCHES_MEMORY, instructions, count))
        accesses_make_room(&t.accesses);

    for (Int i = 0; i < count; i++) {
        const Instruction *instruction = &instructions[i];
        addStmtToIRSB(t.out, block->stmts[instruction->mark]);
        if (careful) {
            stop_at_a_limit(&t, i ? possible_kinds(&instructions[i - 1]) : EXACT, instruction);
            note_instruction(&t, instruction, i == 0);
        } else if (i == 0) {
            turn_careful_near_a_limit(&t, instructions, count);
        } else if (can_stop_by_a_miss(&instructions[i - 1])) {
            look_again(&t, instruction, count - i);
        }

        if (instruction->can_fault)
            note_debt(&t, instruction);
        if (i == 0 && instruction->form == REPEATED && !modes.caches) /* they see every round */
            repeats_before_round(t.out, instruction);
        if (i == count - 1 && block->jumpkind == Ijk_NoDecode)
            copy_undecoded(&t, instruction);
        else
            copy_instruction(&t, instruction);
    }
    settle(&t);
    faults_keep(&t.debts);

    /* To the CPU, the sequence with which a program asks for Valgrind's services does nothing. */
    if (t.out->jumpkind == Ijk_ClientReq)
        t.out->jumpkind = Ijk_Boring;
    return t.out;
}

static Int loads_in(const IRSB *block)
{
    Int loads = 0;
    for (Int at = 0; at < block->stmts_used; at++)
        loads += decode_is_load(block->stmts[at]);
    return loads;
}

IRSB *instrument(VgCallbackClosure *closure, IRSB *block, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                 IRType host_word)
{
    IRSB *counting = add_counting(block, False);
    Int loads = loads_in(counting);
    IRSB *optimised = optimise(counting, extents->base[0]);
    if (loads_in(optimised) == loads)
        return optimised;
    /* It has dropped a load, which may be there only to fault, as in Go's checks for nil. That is
     * rare, so only such a block pays for keeping them all. */
    return optimise(add_counting(block, True), extents->base[0]);
}
