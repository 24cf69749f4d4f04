#ifndef WORK_H
#define WORK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

int64_t identity(int64_t value);
void set_flag(void *flag);
double churn(int64_t steps);
void churn_each(int64_t start, int64_t stop, const int64_t *steps, double *results);

#ifdef __cplusplus
}
#endif

#endif
