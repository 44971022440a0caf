/* What translated code changes in nearly every block.
 *
 * It lives in the running thread's shadow registers, which take far fewer instructions to reach
 * than a variable does. A return from a signal handler rolls those back, so they hold nothing from
 * one run of the program's code to the next: thread_enters_code sets them all.
 */
#pragma once

#include "core.h"
#include "kinds.h"

typedef struct {
    Long left[EXACT_KINDS]; /* see counts.h */
    Addr block;             /* see faults.h */
    Addr *accesses_end;     /* of the backlog in caches.h */
    struct Predictor *predictor;
} Shadow;

_Static_assert(sizeof(Shadow) <= sizeof(VexGuestAMD64State), "the shadow registers must hold it");

/* The running thread's. */
extern Shadow *shadow;

/* Where translated code finds them. */
#define SHADOW_START sizeof(VexGuestAMD64State)
#define SHADOW(field) (SHADOW_START + offsetof(Shadow, field))
