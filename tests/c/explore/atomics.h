/* Stands in for the second half of csrc/atomic.h: every operation goes to the simulator. */
#ifndef ATOMICS_H
#define ATOMICS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint32_t pwq_atomic_u32;
typedef uint64_t pwq_atomic_u64;
typedef uintptr_t pwq_atomic_word;

typedef struct {
    _Alignas(16) pwq_atomic_u64 stamp;
    pwq_atomic_word item;
} pwq_atomic_pair;

typedef enum { RELAXED, ACQUIRE_OR_RELEASE, SEQUENTIAL } ordering;
typedef enum { EXCHANGE, ADD, OR } update;

uint64_t simulate_load(void *at, size_t size, ordering order, const char *site);
void simulate_store(void *at, size_t size, uint64_t value, ordering order, const char *site);
uint64_t simulate_update(void *at, size_t size, update how, uint64_t operand, const char *site);
bool simulate_cas(void *at, size_t size, void *expected, uint64_t desired, const char *site);
bool simulate_pair_cas(pwq_atomic_pair *pair, uint64_t old_stamp, uintptr_t old_item,
                       uint64_t new_stamp, uintptr_t new_item, const char *site);

#define SITE_AT(line) __FILE__ ":" #line
#define SITE_OF(line) SITE_AT(line)
#define SITE SITE_OF(__LINE__)

#define LOAD(at, order) ((__typeof__(*(at)))simulate_load(at, sizeof *(at), order, SITE))
#define STORE(at, value, order) simulate_store(at, sizeof *(at), value, order, SITE)
#define UPDATE(at, how, operand)                                                                   \
    __extension__({ (__typeof__(*(at)))simulate_update(at, sizeof *(at), how, operand, SITE); })

#define pwq_load(at) LOAD(at, SEQUENTIAL)
#define pwq_load_acquire(at) LOAD(at, ACQUIRE_OR_RELEASE)
#define pwq_load_relaxed(at) LOAD(at, RELAXED)
#define pwq_store(at, value) STORE(at, value, SEQUENTIAL)
#define pwq_store_release(at, value) STORE(at, value, ACQUIRE_OR_RELEASE)
#define pwq_store_relaxed(at, value) STORE(at, value, RELAXED)
#define pwq_exchange(at, value) UPDATE(at, EXCHANGE, value)
#define pwq_add(at, value) UPDATE(at, ADD, value)
#define pwq_sub(at, value) UPDATE(at, ADD, -(uint64_t)(value))
#define pwq_or(at, bits) UPDATE(at, OR, bits)
#define pwq_cas(at, expected, desired) simulate_cas(at, sizeof *(at), expected, desired, SITE)
#define pwq_pair_cas(...) simulate_pair_cas(__VA_ARGS__, SITE)

#endif
