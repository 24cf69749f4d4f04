/* Calls a C function whose signature is known only at run time.
 *
 * Every supported convention puts a scalar in an integer register, a floating-point register or an
 * 8-byte stack slot, ignores the ones that the callee does not declare, and has the caller clean
 * up. So one prototype that fills them all can make any call, and a signature only decides which
 * argument goes where. That is a promise of each ABI, not of C: any other platform is refused.
 *
 * A value travels as a word. An integer is extended to 64 bits by its own signedness, which Apple's
 * arm64 and Clang's x86-64 code rely on. A float is its bits in the low half. In a result, the bits
 * beyond the type's size are garbage.
 */
#ifndef PWQ_FUNCTION_H
#define PWQ_FUNCTION_H

#include <stdbool.h>
#include <stdint.h>

enum { PWQ_MAX_ARGUMENTS = 16 };

typedef struct {
    bool is_real; /* float or double */
    uint8_t size;
} pwq_scalar;

typedef struct {
    void (*address)(void);
    uint8_t count;
    bool returns_real;
    uint8_t real_registers; /* Win64: bit i is set if argument i is real */
    uint8_t slots[PWQ_MAX_ARGUMENTS];
} pwq_function;

/* Returns NULL, or why this platform cannot make the call. `count` is at most PWQ_MAX_ARGUMENTS. */
const char *pwq_function_init(pwq_function *function, uintptr_t address, bool returns_real,
                              const pwq_scalar *parameters, int count);

uint64_t pwq_function_call(const pwq_function *function, const uint64_t *arguments);

#endif
