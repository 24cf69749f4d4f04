/* Tasks that C code submits and awaits together, with no interpreter involved.
 *
 * Tasks are cut from blocks, so a submit seldom allocates and shares no counter with the workers. A
 * block counts its slots that have not ended, unused ones included, and whoever ends the last frees
 * it. The group counts blocks. A waiter therefore first gives up the open block's unused slots, and
 * while anyone waits, each task gets a block of its own.
 *
 * `lock` guards a few assignments and the allocation. Submitters to different groups never meet.
 */
#ifndef PWQ_GROUP_H
#define PWQ_GROUP_H

#include "pool/pool.h"

typedef void (*pwq_callback)(void *argument);

/* Zero all but the first two fields. The group may be freed once a wait has returned true. */
typedef struct {
    pwq_pool *pool;
    pwq_callback on_unrun; /* may be NULL */

    pwq_mutex lock;
    struct pwq_block *open; /* guarded by lock, as are the next two */
    uint32_t unused, waiters;

    char apart[PWQ_CACHE_LINE];
    pwq_atomic_u32 blocks; /* twice their number. The low bit: a waiter may be asleep. */
    pwq_atomic_u64 unrun;  /* accepted tasks that were cancelled or dropped */
} pwq_group;

/* As pwq_pool_submit. */
pwq_status pwq_group_submit(pwq_group *group, pwq_callback function, void *argument);

/* Waits until no task is left. False at the deadline. */
bool pwq_group_wait(pwq_group *group, uint64_t deadline);

#endif
