#include "native/function.h"

#include <stddef.h>

/* A test defines PWQ_WIN64_ABI as an attribute, to try that convention on another x86-64 system. */
#if defined(PWQ_WIN64_ABI)
#elif defined(_WIN64) && (defined(_M_X64) || defined(__x86_64__))
#define PWQ_WIN64_ABI
#elif defined(__x86_64__) && !defined(__CYGWIN__)
#define INTEGER_REGISTERS 6
#elif defined(__AARCH64EL__) || defined(_M_ARM64)
#define INTEGER_REGISTERS 8
#endif

typedef union {
    uint64_t word;
    double real;
} slot;

#define WORDS_2 uint64_t, uint64_t
#define WORDS_4 WORDS_2, WORDS_2
#define REALS_4 double, double, double, double
#define PASS_2(at, member) frame[at].member, frame[(at) + 1].member
#define PASS_4(at, member) PASS_2(at, member), PASS_2((at) + 2, member)

#if defined(PWQ_WIN64_ABI)

/* Argument i has slot i. Each of the first four is in the register of its position and its kind. */
enum { REGISTERS = 4, SLOTS = PWQ_MAX_ARGUMENTS };

static const char *assign_slots(pwq_function *function, const pwq_scalar *parameters) {
    for (uint8_t i = 0; i < function->count; i++) {
        function->slots[i] = i;
        if (i < REGISTERS && parameters[i].is_real)
            function->real_registers |= (uint8_t)(1 << i);
    }
    return NULL;
}

#define TYPE_0 uint64_t
#define TYPE_1 double
#define MEMBER_0 word
#define MEMBER_1 real
#define CALL(result, a, b, c, d)                                                                   \
    ((result(PWQ_WIN64_ABI *)(TYPE_##a, TYPE_##b, TYPE_##c, TYPE_##d, WORDS_4, WORDS_4,            \
                              WORDS_4))function->address)(                                         \
        frame[0].MEMBER_##a, frame[1].MEMBER_##b, frame[2].MEMBER_##c, frame[3].MEMBER_##d,        \
        PASS_4(4, word), PASS_4(8, word), PASS_4(12, word))
#define CASE(a, b, c, d)                                                                           \
    case a | b << 1 | c << 2 | d << 3:                                                             \
        if (function->returns_real)                                                                \
            result.real = CALL(double, a, b, c, d);                                                \
        else                                                                                       \
            result.word = CALL(uint64_t, a, b, c, d);                                              \
        break;
#define CASES(c, d) CASE(0, 0, c, d) CASE(1, 0, c, d) CASE(0, 1, c, d) CASE(1, 1, c, d)

static uint64_t call(const pwq_function *function, const slot *frame) {
    slot result = {0};
    switch (function->real_registers) { CASES(0, 0) CASES(1, 0) CASES(0, 1) CASES(1, 1) }
    return result.word;
}

#elif defined(INTEGER_REGISTERS)

/* System V x86-64 and arm64. Each kind fills its own registers, and the rest go on the stack in
 * order. The frame has the real registers, then the integer ones, then the stack. */
enum {
    FIRST_INTEGER = 8,
    FIRST_ON_STACK = FIRST_INTEGER + INTEGER_REGISTERS,
    SLOTS = FIRST_INTEGER + PWQ_MAX_ARGUMENTS
};

static const char *assign_slots(pwq_function *function, const pwq_scalar *parameters) {
    uint8_t real = 0, integer = FIRST_INTEGER, stack = FIRST_ON_STACK;
    for (int i = 0; i < function->count; i++) {
        if (parameters[i].is_real ? real < FIRST_INTEGER : integer < FIRST_ON_STACK) {
            function->slots[i] = parameters[i].is_real ? real++ : integer++;
            continue;
        }
#if defined(__APPLE__) && defined(__aarch64__)
        if (parameters[i].size < sizeof(slot)) /* Apple packs these */
            return "on Apple silicon, arguments past the eighth of their kind must be 8 bytes wide";
#endif
        function->slots[i] = stack++;
    }
    return NULL;
}

#define CALL(result)                                                                               \
    ((result (*)(REALS_4, REALS_4, WORDS_4, WORDS_4, WORDS_4, WORDS_4))function->address)(         \
        PASS_4(0, real), PASS_4(4, real), PASS_4(8, word), PASS_4(12, word), PASS_4(16, word),     \
        PASS_4(20, word))

static uint64_t call(const pwq_function *function, const slot *frame) {
    return function->returns_real ? (slot){.real = CALL(double)}.word : CALL(uint64_t);
}

#else

enum { SLOTS = 1 };

static const char *assign_slots(pwq_function *function, const pwq_scalar *parameters) {
    (void)function, (void)parameters;
    return "native functions need x86-64 or little-endian arm64";
}

static uint64_t call(const pwq_function *function, const slot *frame) {
    (void)function, (void)frame;
    return 0; /* unreachable: no function gets past pwq_function_init */
}

#endif

const char *pwq_function_init(pwq_function *function, uintptr_t address, bool returns_real,
                              const pwq_scalar *parameters, int count) {
    *function = (pwq_function){
        .address = (void (*)(void))address, .count = (uint8_t)count, .returns_real = returns_real};
    return assign_slots(function, parameters);
}

uint64_t pwq_function_call(const pwq_function *function, const uint64_t *arguments) {
    slot frame[SLOTS] = {{0}};
    for (int i = 0; i < function->count; i++)
        frame[function->slots[i]].word = arguments[i];
    return call(function, frame);
}
