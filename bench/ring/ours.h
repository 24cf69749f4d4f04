/* The ring behind an opaque pointer, because C++ cannot include its C11 atomics. */
#ifndef BENCH_OURS_H
#define BENCH_OURS_H

#include <stdbool.h>
#include <stdint.h>

struct ours *ours_create(uint32_t capacity);
void ours_destroy(struct ours *ours);
bool ours_push(struct ours *ours, uintptr_t item);
bool ours_pop(struct ours *ours, uintptr_t *item);

#endif
