/* Writing down where a thread is when an alarm rings. */
#pragma once

#include "thread.h"

/* Whether the buffer can take the largest record that there is. */
Bool record_has_room(const Thread *thread);
void record_append(Thread *thread);
