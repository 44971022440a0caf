/* What each instruction of a block is, from its opcode and from the IR that VEX made of it. */
#pragma once

#include "core.h"
#include "kinds.h"

#define MOST_INSTRUCTIONS 100 /* VEX's own limit for a block */

typedef enum {
    ORDINARY,
    REPEATED,     /* a string instruction with rep: it counts once, when its last round is over */
    IN_REGISTERS, /* VEX passes its operands through the stack, which the CPU does not */
    CPUID,
    RDPMC,
    PRIVILEGED, /* only the kernel may run it */
    INVALID,    /* on purpose, as ud2 is */
} Form;

typedef struct {
    Addr ip, next;
    Form form;
    Kinds kinds;     /* of a conditional branch, only those that do not depend on its outcome */
    Bool is_negated; /* a conditional branch that VEX leaves by a side exit when not taken */
    Bool can_fault;  /* on the host, in translated code: it touches memory or a port, or divides */
    Bool can_leave;  /* by a side exit: to test a rep's rcx or an operand's alignment, say */
    Int mark, end;   /* its statements, from its IMark on */
} Instruction;

typedef struct {
    IRExpr *address; /* NULL if the statement does not touch memory */
    IRExpr *guard;   /* NULL if it always does */
    Kinds kinds;     /* LOADS, STORES or both */
} Access;

/* To read, modify and write is one access, and it is the read that can miss. */
static inline Bool is_store(Access access)
{
    return !(access.kinds & BIT(LOADS));
}

/* Returns how many instructions the block has. */
Int decode_block(const IRSB *block, Instruction instructions[MOST_INSTRUCTIONS]);

Access decode_access(const Instruction *instruction, const IRStmt *statement);

Bool decode_is_load(const IRStmt *statement);
Bool decode_is_division(const IRStmt *statement);
