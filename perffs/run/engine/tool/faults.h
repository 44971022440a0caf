/* Faults in the middle of a block: that they happen, and that what ran before them is counted.
 *
 * A block adds to the counts on its way out, which a fault never reaches. So each translation
 * keeps a note of what it owes before each instruction that can fault, and stores its own address
 * when it runs, for the note to be found by.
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

/* VEX asks this before it moves a load past a write to a register. Its own answer is True for only
 * three registers, whatever its options say. build.py has the linker put this one in its place. */
#define faults_need_register __wrap_guest_amd64_state_requires_precise_mem_exns
Bool faults_need_register(Int first_byte, Int last_byte, VexRegisterUpdates updates);

/* The running block has been left by a fault at this instruction. */
void faults_settle(Addr ip);
