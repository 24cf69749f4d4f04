#include "native/group.h"

#include <stdlib.h>

enum { SLOTS_PER_BLOCK = 64, SLOTS_AHEAD = 3 };
enum { ASLEEP = 1, ONE_BLOCK = 2 };

typedef struct {
    pwq_native native; /* first, so that a native task is its member */
    pwq_task task;
    pwq_callback function;
    void *argument;
    struct pwq_block *block;
} member;

typedef struct pwq_block {
    pwq_atomic_u32 unended;
    pwq_group *group;
    char apart[PWQ_CACHE_LINE];
    member slots[];
} pwq_block;

static pwq_spin group_spin;

static void end_slots(pwq_block *block, uint32_t count) {
    if (pwq_sub(&block->unended, count) != count)
        return;
    pwq_atomic_u32 *blocks = &block->group->blocks;
    free(block);
    /* The last touch of the group: a waiter may free it from here on. */
    uint32_t before = pwq_load(blocks);
    while (!pwq_cas(blocks, &before, before < 2 * ONE_BLOCK ? 0 : before - ONE_BLOCK)) {
    }
    if (before == (ONE_BLOCK | ASLEEP))
        pwq_os_wake_all(blocks);
}

static void run(pwq_native *native) {
    member *self = (member *)native;
    self->function(self->argument);
}

static void release(pwq_task *task) {
    member *self = (member *)task->native;
    if (!(pwq_task_state(task) & PWQ_NATIVE_RAN)) {
        pwq_group *group = self->block->group;
        pwq_add(&group->unrun, 1);
        if (group->on_unrun)
            group->on_unrun(self->argument);
    }
    end_slots(self->block, 1);
}

static void open_block(pwq_group *group) {
    uint32_t slots = group->waiters ? 1 : SLOTS_PER_BLOCK;
    pwq_block *block = (pwq_block *)malloc(sizeof *block + slots * sizeof(member));
    if (!block)
        return;
    pwq_store_relaxed(&block->unended, slots);
    block->group = group;
    pwq_add(&group->blocks, ONE_BLOCK);
    group->open = block;
    group->unused = slots;
}

pwq_status pwq_group_submit(pwq_group *group, pwq_callback function, void *argument) {
    pwq_hazards *mine = pwq_hazards_mine();
    if (!mine)
        return PWQ_NO_MEMORY;
    pwq_mutex_lock(&group->lock);
    if (!group->unused)
        open_block(group);
    pwq_block *block = group->open;
    member *self = group->unused ? &block->slots[--group->unused] : NULL;
    pwq_mutex_unlock(&group->lock);
    if (!self)
        return PWQ_NO_MEMORY;

    /* A worker last wrote this memory, and the submit's CAS would wait for each cache line. */
    if (self >= block->slots + SLOTS_AHEAD) {
        pwq_prefetch(self - SLOTS_AHEAD);
        pwq_prefetch((char *)(self - SLOTS_AHEAD) + PWQ_CACHE_LINE);
    }
    *self = (member){.native = {.run = run, .release = release},
                     .task = {.native = &self->native},
                     .function = function,
                     .argument = argument,
                     .block = block};
    pwq_status status = pwq_pool_submit(group->pool, mine, &self->task);
    if (status != PWQ_OK)
        end_slots(block, 1);
    return status;
}

static bool is_empty(void *group) {
    return pwq_load(&((pwq_group *)group)->blocks) == 0;
}

bool pwq_group_wait(pwq_group *group, uint64_t deadline) {
    pwq_mutex_lock(&group->lock);
    group->waiters++;
    if (group->unused)
        end_slots(group->open, group->unused);
    group->unused = 0;
    pwq_mutex_unlock(&group->lock);

    if (pwq_os_now() < deadline)
        pwq_spin_until(&group_spin, is_empty, group);
    uint32_t blocks;
    while ((blocks = pwq_load(&group->blocks)) && pwq_os_now() < deadline)
        if (pwq_cas(&group->blocks, &blocks, blocks | ASLEEP))
            pwq_os_wait(&group->blocks, blocks | ASLEEP, deadline);

    pwq_mutex_lock(&group->lock);
    group->waiters--;
    pwq_mutex_unlock(&group->lock);
    return blocks == 0;
}
