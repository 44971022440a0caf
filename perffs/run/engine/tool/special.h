/* The instructions that the engine answers itself: cpuid, rdpmc and the privileged ones. */
#pragma once

#include "decode.h"

/* What cpuid is asked. It overwrites both. */
typedef struct {
    IRExpr *leaf, *subleaf;
} Question;

/* Where the dynamic loader is. It picks libc's routines, so it must see Valgrind's own CPU. */
extern Addr loader_base;

Question special_before_cpuid(IRSB *out);
void special_after_cpuid(IRSB *out, const Instruction *instruction, Question question);

/* Ends a block whose last instruction VEX does not know. Returns whether that now completes. */
Bool special_undecoded(IRSB *out, const Instruction *instruction);

/* The core calls this. Once libpfm is mapped, cpuid tells it the model in place of a variable. */
void special_after_mapping(Addr start, SizeT length, Bool reads, Bool writes, Bool executes,
                           ULong debug_info);
