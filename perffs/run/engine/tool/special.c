#include "special.h"
#include "counts.h"
#include "disguise.h"
#include "ir.h"
#include "thread.h"

#define RDPMC_BYTES 2

Addr loader_base;

/* rax, rcx, rdx and rbx lie in that order. */
static IRDirty *with_first_registers(IRDirty *call)
{
    return uses_registers(call, PLACE_OF(RAX), PLACE_OF(RSP));
}

static void answer_cpuid(VexGuestAMD64State *state, ULong leaf, ULong subleaf, ULong for_libpfm)
{
    ULong *answers[] = {&state->guest_RAX, &state->guest_RBX, &state->guest_RCX, &state->guest_RDX};
    const Processor *simulated = &current->slot->processor;
    const Leaves *leaves = for_libpfm ? &simulated->cpuid_for_libpfm : &simulated->cpuid;

    for (ULong i = 0; i < leaves->count; i++) {
        const Leaf *row = &leaves->rows[i];
        if (row->leaf != (UInt)leaf)
            continue;
        if (row->subleaf != ANY_SUBLEAF && row->subleaf != (UInt)subleaf)
            continue;
        for (UInt r = 0; r < LENGTH(answers); r++)
            *answers[r] = (*answers[r] & ~row->masks[r]) | (row->values[r] & row->masks[r]);
        return;
    }
}

static Bool is_in_loader(Addr ip)
{
    const NSegment *loader = loader_base ? VG_(am_find_nsegment)(loader_base) : NULL;
    const NSegment *code = VG_(am_find_nsegment)(ip);
    return loader && code && code->kind == SkFileC && code->dev == loader->dev &&
           code->ino == loader->ino;
}

/* Some builds of PAPI have libpfm inside. */
static Bool is_in_libpfm(Addr address)
{
    const NSegment *code = VG_(am_find_nsegment)(address);
    const HChar *path = code && code->kind == SkFileC ? VG_(am_get_filename)(code) : NULL;
    return path && (VG_(strstr)(path, "/libpfm.so") || VG_(strstr)(path, "/libpapi.so"));
}

void special_after_mapping(Addr start, SizeT length, Bool reads, Bool writes, Bool executes,
                           ULong debug_info)
{
    if (executes && processor.libpfm_variable[0] && is_in_libpfm(start))
        disguise_rename_variable(processor.libpfm_variable, "PERFFS_PFM_MODEL");
}

Question special_before_cpuid(IRSB *out)
{
    return (Question){
        .leaf = get(out, PLACE_OF(RAX)),
        .subleaf = get(out, PLACE_OF(RCX)),
    };
}

void special_after_cpuid(IRSB *out, const Instruction *instruction, Question question)
{
    if (is_in_loader(instruction->ip))
        return;
    IRExpr *for_libpfm = word(is_in_libpfm(instruction->ip));
    IRExpr **arguments = mkIRExprVec_4(IRExpr_GSPTR(), question.leaf, question.subleaf, for_libpfm);
    with_first_registers(CALL(out, answer_cpuid, arguments));
}

/* Negative if the program may not read that counter. */
static Long read_counter(UInt index)
{
    const Request *request = &current->request;
    thread_catch_up();
    for (ULong i = 0; i < request->counter_count; i++) {
        const Counter *counter = &request->counters[i];
        if (counter->index == index)
            return (counter->offset + counts_of(counter->kind)) & counter->mask;
    }
    return thread_call(CALL_RDPMC, index);
}

/* Returns whether the instruction faults. */
static ULong answer_rdpmc(VexGuestAMD64State *state)
{
    Long value = read_counter(state->guest_RCX);
    if (value < 0)
        return True;
    state->guest_RAX = (UInt)value;
    state->guest_RDX = value >> 32;
    return False;
}

static void run_rdpmc(IRSB *out, Addr ip)
{
    IRDirty *call = with_first_registers(CALL(out, answer_rdpmc, mkIRExprVec_1(IRExpr_GSPTR())));
    IRExpr *faults = test(out, Iop_CmpNE64, result_of(out, call), word(False));
    leave_if(out, faults, Ijk_SigSEGV, ip);
    out->next = word(ip + RDPMC_BYTES);
    out->jumpkind = Ijk_Boring;
}

static void report_undecoded(Addr ip)
{
    thread_call(CALL_UNDECODED, ip);
}

Bool special_undecoded(IRSB *out, const Instruction *instruction)
{
    switch (instruction->form) {
    case RDPMC:
        run_rdpmc(out, instruction->ip);
        return True;
    case PRIVILEGED:
        out->jumpkind = Ijk_SigSEGV; /* as from exc_general_protection */
        return False;
    case INVALID:
        return False;
    default:
        CALL(out, report_undecoded, mkIRExprVec_1(word(instruction->ip)));
        return False;
    }
}
