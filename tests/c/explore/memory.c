/* The heap, checked for data races, use after free and leaks.
 *
 * The core and the scenarios are compiled with -fsanitize=thread but not linked with its library:
 * the compiler's calls before each plain access come here instead.
 */
#include "simulator.h"

#include <string.h>

/* A cell is the unit of race detection, so narrower neighbours must share their guard. */
enum { HEAP_SIZE = 1 << 17, CELL = 4, ALIGNMENT = 16, MOST_BLOCKS = 255, MOST_STATICS = 8 };

typedef struct {
    size_t offset, size;
    uint64_t serial;
    bool live, exempt;
    int creator;
    uint16_t created_at;
} block;

/* An atomic access counts as a read: it conflicts only with a plain write, or with free. */
typedef struct {
    vector_clock read_at;
    uint64_t serial; /* the rest is valid only if this is its block's */
    void *history;
    int writer;
    uint16_t written_at;
} cell;

static _Alignas(ALIGNMENT) char heap[HEAP_SIZE];
static cell cells[HEAP_SIZE / CELL];
static uint8_t block_at[HEAP_SIZE / ALIGNMENT]; /* block zero is never live */
static block blocks[MOST_BLOCKS + 1];
static int block_count;
static size_t heap_used;
static uint64_t last_serial;

/* The core's static atomics, which each run must find zero. */
static struct {
    void *at, *history;
} statics[MOST_STATICS];
static int static_count;

vector_clock clocks[THREADS];

static _Noreturn void fail_access(const char *what, size_t offset) {
    block *home = &blocks[block_at[offset / ALIGNMENT]];
    fail("%s at byte %zu of a block of %zu, by thread %d after %s", what, offset - home->offset,
         home->size, running, last_site(running));
}

static cell *touch(size_t offset, bool writes) {
    block *home = &blocks[block_at[offset / ALIGNMENT]];
    if (!home->live || offset - home->offset >= home->size)
        fail_access(home->live ? "overflow" : "use after free", offset);
    cell *self = &cells[offset / CELL];
    if (self->serial != home->serial)
        *self =
            (cell){.serial = home->serial, .writer = home->creator, .written_at = home->created_at};

    vector_clock *known = &clocks[running];
    bool races = self->written_at > known->of[self->writer];
    if (writes) {
        for (int i = 0; i < THREADS; i++)
            races |= self->read_at.of[i] > known->of[i];
        self->writer = running;
        self->written_at = known->of[running];
        self->history = NULL;
    } else {
        self->read_at.of[running] = known->of[running];
    }
    if (races)
        fail_access("data race", offset);
    return self;
}

static size_t offset_of(void *at) {
    return (uintptr_t)at - (uintptr_t)heap;
}

static void access_plainly(void *at, size_t size, bool writes) {
    size_t offset = offset_of(at);
    if (offset < HEAP_SIZE)
        for (size_t done = 0; done < size; done += CELL)
            touch(offset + done, writes);
}

void **access_atomically(void *at) {
    if (offset_of(at) < HEAP_SIZE)
        return &touch(offset_of(at), false)->history;
    for (int i = 0; i < static_count; i++)
        if (statics[i].at == at)
            return &statics[i].history;
    CHECK(static_count < MOST_STATICS && *(uintptr_t *)at == 0);
    statics[static_count].at = at;
    statics[static_count].history = NULL;
    return &statics[static_count++].history;
}

static block *new_block(size_t size) {
    size_t room = (size / ALIGNMENT + 1) * ALIGNMENT;
    CHECK(block_count < MOST_BLOCKS && heap_used + room <= HEAP_SIZE);
    block *self = &blocks[++block_count];
    *self = (block){.offset = heap_used, .size = size};
    memset(&block_at[heap_used / ALIGNMENT], block_count, room / ALIGNMENT);
    heap_used += room;
    return self;
}

/* Handing out a freed address again is what exposes ABA. */
static block *find_block(size_t size) {
    for (int i = block_count; i > 0; i--)
        if (!blocks[i].live && blocks[i].size == size)
            return deviate(2) ? &blocks[i] : new_block(size);
    return new_block(size);
}

void *allocate(size_t size) {
    block *self = find_block(size);
    self->live = true;
    self->serial = ++last_serial;
    self->creator = running;
    self->created_at = clocks[running].of[running];
    TRACE("allocates %zu bytes at %p", size, (void *)&heap[self->offset]);
    return memset(&heap[self->offset], 0, size);
}

void *test_calloc(size_t count, size_t size) {
    /* A run of bad luck must not use the heap up, as a pool is made again and again. */
    if (!current_scenario->allocations_fail || heap_used > HEAP_SIZE / 2 || !deviate(4))
        return allocate(count * size);
    TRACE("fails to allocate");
    return NULL;
}

void *test_malloc(size_t size) {
    void *memory = test_calloc(1, size);
    return memory ? memset(memory, 0xA5, size) : NULL;
}

static block *block_of(void *memory) {
    CHECK(offset_of(memory) < heap_used);
    return &blocks[block_at[offset_of(memory) / ALIGNMENT]];
}

void test_free(void *memory) {
    if (!memory)
        return;
    TRACE("frees %p", memory);
    block *self = block_of(memory);
    CHECK(self->offset == offset_of(memory));
    touch(self->offset, true);
    for (size_t offset = self->offset; offset < self->offset + self->size; offset += CELL)
        if (cells[offset / CELL].serial == self->serial)
            touch(offset, true);
    self->live = false;
}

void exempt_from_leak_check(void *memory) {
    block_of(memory)->exempt = true;
}

void check_and_reset_memory(void) {
    for (; block_count > 0; block_count--)
        if (blocks[block_count].live && !blocks[block_count].exempt)
            fail("a block of %zu bytes has leaked", blocks[block_count].size);
    memset(block_at, 0, heap_used / ALIGNMENT);
    heap_used = 0;
    while (static_count > 0)
        *(uintptr_t *)statics[--static_count].at = 0;
}

#define HOOK(name, size, writes)                                                                   \
    void __tsan_##name(void *at) {                                                                 \
        access_plainly(at, size, writes);                                                          \
    }
#define HOOKS(size)                                                                                \
    HOOK(read##size, size, false)                                                                  \
    HOOK(write##size, size, true)                                                                  \
    HOOK(unaligned_read##size, size, false)                                                        \
    HOOK(unaligned_write##size, size, true)

HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

void __tsan_read_range(void *at, size_t size) {
    access_plainly(at, size, false);
}

void __tsan_write_range(void *at, size_t size) {
    access_plainly(at, size, true);
}

void __tsan_init(void) {}

void __tsan_func_entry(void *caller) {
    (void)caller;
}

void __tsan_func_exit(void) {}
