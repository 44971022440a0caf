/* Valgrind's remarks on a program are none of the program's output, so its log is off. But when it
 * gives up, the user must hear why. */
#pragma once

/* Those so far have done no harm. */
void remarks_forget(void);
