/* A thread of the program: its counts between runs, and what the daemon asks of it. */
#pragma once

#include "branches.h"
#include "caches.h"
#include "counts.h"
#include "predictor.h"

typedef struct {
    ThreadId tid;
    Slot *slot;
    ULong generation; /* of the request */
    Request request;
    ULong counts[KINDS];
    ULong limits[KINDS]; /* the earliest alarm of each kind */
    Latest latest;       /* when it left the program's code */
    Bool signal_due;
    Caches *caches; /* each is made once its model is on */
    Predictor *predictor;
    Branches branches;
} Thread;

/* The thread in the program's code, or the last one that was. */
extern Thread *current;

/* The core calls these. */
void thread_begins(ThreadId tid);
void thread_ends(ThreadId tid);
void thread_forked(ThreadId tid);
void thread_enters_code(ThreadId tid, ULong blocks);
void thread_leaves_code(ThreadId tid, ULong blocks);
void thread_gets_signal(ThreadId tid);
void thread_returns_from_call(ThreadId tid);

/* Brings the modelled counts of the running thread up to date. */
void thread_catch_up(void);

/* A call from within translated code, with the counts so far published. */
Long thread_call(Call call, ULong argument);
