/* Undoing what would tell a program that it runs under Valgrind. */
#pragma once

#include "core.h"

/* Valgrind puts the path that it loaded in argv[0]. So the daemon passes, after that path, the
 * thread's name, the path that was given to execve, and then the true arguments. This makes of
 * them the first stack that the kernel would have made. */
void disguise_start(ThreadId tid);

/* `variable` is NAME=VALUE, and the new name is as long as the old. */
void disguise_rename_variable(const HChar *variable, const HChar *name);

/* An event's SIGTRAP arrives as a WrappedTrap. The first of these comes before Valgrind builds a
 * handler's frame, and the second mends that frame before any thread runs. */
void disguise_before_signal(ThreadId tid, Int number);
void disguise_finish_signal(void);
