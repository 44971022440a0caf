/* A short cut through `rep movs` and `rep stos`.
 *
 * To Valgrind each round is a block of its own. But the instruction counts once however many
 * rounds it has, so all but the last can be left to the host's CPU.
 */
#pragma once

#include "decode.h"

/* Only at the start of a block, as from the second round on. Further in, VEX has already put the
 * values of the registers in place of reading them. */
void repeats_before_round(IRSB *out, const Instruction *instruction);
