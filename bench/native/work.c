/* The work that every side does. It is a library of its own, so that no side can inline it. */
#include "work.h"

int64_t identity(int64_t value) {
    return value;
}

void set_flag(void *flag) {
    *(char *)flag = 1;
}

/* A chain of dependent steps, which takes the same time on any core. */
double churn(int64_t steps) {
    double value = 0;
    for (int64_t i = 0; i < steps; i++)
        value = value * 0.999 + 1;
    return value;
}

void churn_each(int64_t start, int64_t stop, const int64_t *steps, double *results) {
    for (int64_t i = start; i < stop; i++)
        results[i] = churn(steps[i]);
}
