/* What fair_gil.c needs of CPython's internals, where there is a GIL and gil_locate has found it.
 */
#ifndef PYWORKQ_GIL_CONTROL_H
#define PYWORKQ_GIL_CONTROL_H

#include "gil.h"

/* With the GIL. Returns false if the program has chosen its own switch interval. From now on
 * sys.getswitchinterval hides ours, and a successful sys.setswitchinterval calls `on_choice`. */
bool gil_take_charge(void (*on_choice)(void), void (*on_interruption)(void));

/* The rest need no GIL, but only one thread may call them at a time. */

/* False once the program has chosen an interval by any means, or finalization has begun. */
bool gil_is_ours_to_control(void);

/* The PyThreadState that has the GIL, or zero. It may be freed at any moment. */
uintptr_t gil_holder(void);

/* Whether a waiter has asked for the GIL. `holder` is a live thread, or NULL if it may not be. */
bool gil_drop_is_requested(PyThreadState *holder);

/* In nanoseconds. Zero restores CPython's default, and takes no lock: in a forked child, a vanished
 * thread may hold the GIL's mutex. */
void gil_set_interval(uint64_t interval);

/* Has a live thread call `on_interruption` with the GIL, where CPython could have switched threads.
 * Another thread may call it instead, or none. Returns false if a later attempt is more likely to
 * succeed.
 */
bool gil_interrupt(PyThreadState *thread);

#endif
