/* What translations do. Each thing is off until a request needs it, and then stays on. */
#pragma once

#include "core.h"
#include "kinds.h"

typedef struct {
    Kinds counted; /* the exact kinds */
    Kinds tested;  /* the exact kinds that can have a limit */
    Bool caches;
    Bool predictor;
    Bool misses_can_stop; /* a modelled kind can have a limit */
    Bool branches;
} Modes;

extern Modes modes;

/* Discards all translations if the request needs more than they do. */
void modes_meet(const Request *request);
