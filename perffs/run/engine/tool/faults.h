/* Faults in the middle of a block: that they happen, and that what ran before them is counted.
 *
 * A block adds to the counts on its way out, which a fault never reaches. So each translation
 * keeps a note of what it owes before each instruction that can fault, and puts its own address
 * in the shadow when it runs, for the note to be found by.
 */
#pragma once

#include "decode.h"

typedef struct {
    UShort offset;   /* of the instruction, in its block */
    UShort accesses; /* that the end of the caches' backlog has yet to pass */
    Char owed[EXACT_KINDS];
} Debt;

typedef struct {
    Addr start; /* 0 for a careful block, which owes nothing */
    Int count;
    Debt debts[MOST_INSTRUCTIONS];
} Debts;

/* While translating: before an instruction that can fault, and after the block's last. */
void faults_note(Debts *block, IRSB *out, Addr ip, const Long owed[EXACT_KINDS], Int accesses);
void faults_keep(const Debts *block);

/* Has this statement's value computed here, with all registers up to date. The optimiser would
 * drop a load or a division whose result is not used, and its fault with it. */
void faults_pin(IRSB *out, const IRStmt *statement);

/* Whether a register must be up to date when an access faults: they all must, the shadow too.
 * Whatever its options, VEX's own function lets a load move past a write to any but rip, rsp and
 * rbp. So the linker puts this one in its place. */
Bool faults_need_register(Int first_byte, Int last_byte, VexRegisterUpdates updates) __asm__(
    "__wrap_guest_amd64_state_requires_precise_mem_exns");

/* The running block has been left by a fault at this instruction. */
void faults_settle(Addr ip);
