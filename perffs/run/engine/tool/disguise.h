/* Undoing what would tell a program that it runs under Valgrind. */
#pragma once

#include "core.h"

/* Valgrind puts the path that it loaded in argv[0]. So the daemon passes, after that path, the
 * thread's name, the path that was given to execve, and then the true arguments. This makes of
 * them the first stack that the kernel would have made. */
void disguise_start(ThreadId tid);
