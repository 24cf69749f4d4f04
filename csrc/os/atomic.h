/* Every atomic operation in the core. A name without an ordering is sequentially consistent.
 *
 * A test substitutes its own scheduler by defining PWQ_ATOMIC_HEADER as a header that provides the
 * same names. All-zero bytes are a valid zero for each type.
 */
#ifndef PWQ_ATOMIC_H
#define PWQ_ATOMIC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Fields that different threads write are kept this far apart. */
#if defined(__APPLE__) && defined(__aarch64__)
#define PWQ_CACHE_LINE 128
#else
#define PWQ_CACHE_LINE 64
#endif

#ifdef PWQ_ATOMIC_HEADER
#include PWQ_ATOMIC_HEADER
#else

#include <stdatomic.h>
#ifdef _MSC_VER
#include <intrin.h>
#define _Thread_local __declspec(thread) /* Microsoft lists the keyword as not supported */
#endif

_Static_assert(sizeof(void *) == 8, "pyworkq needs a 64-bit platform");

typedef _Atomic uint32_t pwq_atomic_u32;
typedef _Atomic uint64_t pwq_atomic_u64;
typedef _Atomic uintptr_t pwq_atomic_word; /* a pointer, perhaps with flags in its low bits */

#define pwq_load(at) atomic_load(at)
#define pwq_load_acquire(at) atomic_load_explicit(at, memory_order_acquire)
#define pwq_load_relaxed(at) atomic_load_explicit(at, memory_order_relaxed)
#define pwq_store(at, value) atomic_store(at, value)
#define pwq_store_release(at, value) atomic_store_explicit(at, value, memory_order_release)
#define pwq_store_relaxed(at, value) atomic_store_explicit(at, value, memory_order_relaxed)

/* These return the previous value. */
#define pwq_exchange(at, value) atomic_exchange(at, value)
#define pwq_add(at, value) atomic_fetch_add(at, value)
#define pwq_sub(at, value) atomic_fetch_sub(at, value)
#define pwq_or(at, bits) atomic_fetch_or(at, bits)

/* Never fails spuriously. On failure, *expected receives the current value. */
#define pwq_cas(at, expected, desired) atomic_compare_exchange_strong(at, expected, desired)

/* Two words that are read one at a time and only ever written together. */
typedef struct {
    _Alignas(16) pwq_atomic_u64 stamp;
    pwq_atomic_word item;
} pwq_atomic_pair;

static inline bool pwq_pair_cas(pwq_atomic_pair *pair, uint64_t old_stamp, uintptr_t old_item,
                                uint64_t new_stamp, uintptr_t new_item) {
#ifdef _MSC_VER
    __int64 expected[2] = {(__int64)old_stamp, (__int64)old_item};
    return _InterlockedCompareExchange128((volatile __int64 *)pair, (__int64)new_item,
                                          (__int64)new_stamp, expected);
#else
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the stamp is the low half");
    /* GCC inlines the __sync form, but sends the __atomic one to libatomic, which may lock. */
    __extension__ typedef unsigned __int128 wide;
    return __sync_bool_compare_and_swap((wide *)pair, (wide)old_item << 64 | old_stamp,
                                        (wide)new_item << 64 | new_stamp);
#endif
}

/* Tells the processor that this is a polling loop. */
static inline void pwq_cpu_relax(void) {
#if defined(_MSC_VER) && defined(_M_X64)
    _mm_pause();
#elif defined(_MSC_VER)
    __yield();
#elif defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

#endif /* PWQ_ATOMIC_HEADER */

/* Asks for a cache line that this thread will soon write. Any address will do. */
static inline void pwq_prefetch(const void *address) {
#if defined(_MSC_VER)
    (void)address;
#elif defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(address)); /* the builtin would only ask to read it */
#else
    __builtin_prefetch(address, 1);
#endif
}
#endif
