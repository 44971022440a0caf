/* Making the program's execve ourselves.
 *
 * Valgrind takes itself apart before its own, and so dies if the kernel then refuses: for a script
 * whose interpreter is missing, say. It also edits the environment, drops pending signals, and
 * forgets the limits that the program has set.
 */
#pragma once

#include "core.h"

/* Comes before every system call. */
void execs_before_call(ThreadId tid, UInt number, const UWord *arguments);
