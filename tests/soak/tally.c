/* Native tasks that count their own runs. */
#include <stdatomic.h>
#include <stdint.h>

int64_t tally(void *runs, int64_t value) {
    atomic_fetch_add((_Atomic uint8_t *)runs, 1);
    return value;
}

void tally_range(int64_t start, int64_t stop, void *runs) {
    for (int64_t i = start; i < stop; i++)
        tally((uint8_t *)runs + i, 0);
}
