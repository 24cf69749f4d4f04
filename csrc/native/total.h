/* The sum, least or greatest of the words that a function has returned.
 *
 * A total does not depend on the order or the grouping of its values, so threads may each keep one
 * and merge them. For that, a sum is exact: a fixed-point number wide enough for 2**63 values of
 * any type, which its reader rounds once. -0.0 is less than 0.0, and any NaN makes the total NaN.
 *
 * One thread uses a total at a time. Zero is an empty one.
 */
#ifndef PWQ_TOTAL_H
#define PWQ_TOTAL_H

#include <stdbool.h>
#include <stdint.h>

typedef enum { PWQ_NO_REDUCTION, PWQ_SUM, PWQ_MIN, PWQ_MAX } pwq_operation;

typedef struct {
    pwq_operation operation;
    bool is_real, is_signed;
    uint8_t bits; /* how many of a word's low bits are the value: one for a bool */
} pwq_reduction;

enum { PWQ_DIGIT_BITS = 32, PWQ_DIGITS = 68, PWQ_REAL_SCALE = 1074 };
enum { PWQ_PLUS_INFINITY = 1, PWQ_MINUS_INFINITY = 2, PWQ_NAN = 3 }; /* as inf - inf is */

typedef struct {
    uint64_t count;
    uint64_t rank, word; /* of the least or greatest value */
    uint32_t non_finite; /* if not zero, this is the total */
    /* The sum, lowest digit first, each with a sign. Reals are times 2**PWQ_REAL_SCALE. */
    int64_t digits[PWQ_DIGITS];
} pwq_total;

void pwq_total_add(pwq_total *total, pwq_reduction how, uint64_t word);
void pwq_total_merge(pwq_total *total, const pwq_total *other);

#endif
