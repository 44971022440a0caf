/* Showing a program its own mappings in /proc/self/maps, and not Valgrind's. */
#pragma once

#include "core.h"

/* An address in the program's first stack. */
extern Addr first_stack;

/* The program has opened this path as this descriptor. */
void maps_after_open(const HChar *path, Int fd);
