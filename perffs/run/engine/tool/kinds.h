/* Sets of the kinds that protocol.py lists. */
#pragma once

#include "protocol.h"

typedef ULong Kinds;

#define BIT(kind) (1ULL << (kind))
#define EXACT_KINDS BRANCH_MISSES /* how many: they come first */

#define EXACT (BIT(EXACT_KINDS) - 1)
#define OF_PREDICTOR (BIT(BRANCH_MISSES) | BIT(CONDITIONAL_MISSES))
#define OF_CACHES (BIT(CYCLES) - BIT(L1_MISSES))
