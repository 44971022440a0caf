/* Adding the counting to each block that Valgrind translates.
 *
 * A block has up to two translations. The quick one adds constants to the counts, once for each
 * way out. It begins by testing whether it could reach a limit, and if so jumps to its own
 * address "without redirection". Valgrind keeps the targets of such jumps in a cache of their
 * own, so it asks for a second translation. That is the careful one, which counts and tests
 * before every instruction, and so stops at exactly the right one.
 */
#pragma once

#include "core.h"

IRSB *instrument(VgCallbackClosure *closure, IRSB *block, const VexGuestLayout *layout,
                 const VexGuestExtents *extents, const VexArchInfo *host, IRType guest_word,
                 IRType host_word);
