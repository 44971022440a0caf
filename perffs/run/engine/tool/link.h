/* The engine's end of the protocol: calls to the daemon, and the slot. */
#pragma once

#include "core.h"
#include "protocol.h"

#define EXIT_CANNOT_RUN 126

/* Without a daemon, the first thread's slot is this file. The self-test runs so. */
extern Int link_given_fd;

/* Returns the daemon's answer, or a negative errno. */
Long link_call(Call call, ULong argument);

/* HELLO. The slot is the calling thread's. */
Slot *link_open(void);
void link_close(Slot *slot);

/* SYNC. Returns whether a signal may be pending. */
Bool link_sync(Slot *slot);

void link_publish(Slot *slot, const ULong counts[KINDS], Addr ip);

/* Whether the daemon wants a SYNC before the thread runs on. */
Bool link_is_held(const Slot *slot);

/* Says that the thread enters the program's code. False if the daemon holds it back. */
Bool link_enter(Slot *slot);
void link_leave(Slot *slot);

/* Copies the request, if there is a whole one that is newer than `generation`. */
Bool link_take_request(Slot *slot, ULong *generation, Request *request);
