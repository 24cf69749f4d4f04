#include "native/total.h"

#include <string.h>

#define SIGN (UINT64_C(1) << 63)
#define HIDDEN_BIT (UINT64_C(1) << 52)
#define INFINITY_BITS (UINT64_C(0x7FF) << 52)
#define BASE (INT64_C(1) << PWQ_DIGIT_BITS)

/* Each value moves a digit by less than BASE, so none comes near overflow. */
enum { VALUES_BETWEEN_CARRIES = 1 << 16 };

static void carry(pwq_total *total) {
    for (int i = 0; i + 1 < PWQ_DIGITS; i++) {
        total->digits[i + 1] += total->digits[i] / BASE;
        total->digits[i] %= BASE;
    }
}

/* Adds or subtracts magnitude * 2**shift. */
static void add_shifted(pwq_total *total, bool is_negative, uint64_t magnitude, unsigned shift) {
    int64_t *digit = &total->digits[shift / PWQ_DIGIT_BITS], sign = is_negative ? -1 : 1;
    shift %= PWQ_DIGIT_BITS;
    uint64_t upper = magnitude >> (PWQ_DIGIT_BITS - shift);
    digit[0] += sign * (uint32_t)(magnitude << shift);
    digit[1] += sign * (uint32_t)upper;
    digit[2] += sign * (uint32_t)(upper >> PWQ_DIGIT_BITS);
    if (total->count % VALUES_BETWEEN_CARRIES == VALUES_BETWEEN_CARRIES - 1)
        carry(total);
}

static void add_real(pwq_total *total, uint64_t value) {
    uint64_t magnitude = value & ~SIGN, fraction = value % HIDDEN_BIT;
    unsigned exponent = (unsigned)(magnitude / HIDDEN_BIT);
    if (magnitude == INFINITY_BITS)
        total->non_finite |= value & SIGN ? PWQ_MINUS_INFINITY : PWQ_PLUS_INFINITY;
    else if (exponent == 0)
        add_shifted(total, value & SIGN, fraction, 0);
    else
        add_shifted(total, value & SIGN, HIDDEN_BIT | fraction, exponent - 1);
}

/* The bits of the same value as a double, an int64_t or a uint64_t. */
static uint64_t widen(pwq_reduction how, uint64_t word) {
    if (how.bits == 64)
        return word;
    word &= (UINT64_C(1) << how.bits) - 1;
    if (how.is_real) {
        uint32_t low = (uint32_t)word;
        float narrow;
        memcpy(&narrow, &low, sizeof narrow);
        double wide = narrow;
        memcpy(&word, &wide, sizeof word);
        return word;
    }
    uint64_t sign = (uint64_t)how.is_signed << (how.bits - 1);
    return (word ^ sign) - sign;
}

/* The value that is wanted has the highest rank. */
static uint64_t rank_of(pwq_reduction how, uint64_t value) {
    if (how.is_real && value & SIGN)
        value = ~value;
    else if (how.is_real || how.is_signed)
        value ^= SIGN;
    return how.operation == PWQ_MAX ? value : ~value;
}

static void keep_best(pwq_total *total, uint64_t rank, uint64_t word) {
    if (rank >= total->rank) {
        total->rank = rank;
        total->word = word;
    }
}

void pwq_total_add(pwq_total *total, pwq_reduction how, uint64_t word) {
    uint64_t value = widen(how, word);
    if (how.is_real && (value & ~SIGN) > INFINITY_BITS)
        total->non_finite = PWQ_NAN;
    else if (how.operation != PWQ_SUM)
        keep_best(total, rank_of(how, value), word);
    else if (how.is_real)
        add_real(total, value);
    else if (how.is_signed && value & SIGN)
        add_shifted(total, true, 0 - value, 0);
    else
        add_shifted(total, false, value, 0);
    total->count++;
}

void pwq_total_merge(pwq_total *total, const pwq_total *other) {
    if (!other->count)
        return;
    total->count += other->count;
    total->non_finite |= other->non_finite;
    keep_best(total, other->rank, other->word);
    for (int i = 0; i < PWQ_DIGITS; i++)
        total->digits[i] += other->digits[i];
    carry(total);
}
