/* Counting the instructions before a fault.
 *
 * A block adds to the counts on its way out, which a fault never reaches. So each translation
 * leaves a note of what it will owe at each access to memory, and says at its start that it is the
 * one running.
 */
#pragma once

#include "decode.h"

typedef struct {
    UShort offset; /* of the instruction, in its block */
    Char owed[EXACT_KINDS];
} Debt;

typedef struct {
    Addr start; /* 0 for a careful block, which owes nothing */
    Int count;
    Debt debts[MOST_INSTRUCTIONS];
} Debts;

/* While translating: before an instruction that touches memory, and after the last. */
void faults_note(Debts *block, IRSB *out, Addr ip, const Long owed[EXACT_KINDS]);
void faults_keep(const Debts *block);

/* The running block has been left by a fault at this instruction. */
void faults_settle(Addr ip);
