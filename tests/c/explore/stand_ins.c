/* The clocks, and the parts of the core that would only add steps. */
#include "containers/histogram.h"
#include "os/spin.h"
#include "simulator.h"

uint64_t pwq_os_now(void) {
    return ++simulated_time;
}

uint64_t pwq_os_coarse_tick(void) {
    return 4 * PWQ_MILLISECOND;
}

uint64_t pwq_os_coarse_now(void) {
    return simulated_time - simulated_time % pwq_os_coarse_tick();
}

bool pwq_spin_until(pwq_spin *spin, bool (*ready)(void *), void *context) {
    (void)spin;
    return ready(context);
}

bool pwq_spin_for(uint64_t duration, bool (*ready)(void *), void *context) {
    if (ready(context))
        return true;
    simulated_time += duration;
    return ready(context);
}

void pwq_spin_note_waking(void) {}
void pwq_spin_note_awake(void) {}

void pwq_spin_pause(pwq_spin *spin) {
    (void)spin;
}

void pwq_histogram_record(pwq_histogram *histogram, uint64_t duration, uint32_t weight) {
    (void)histogram, (void)weight;
    if (duration > simulated_time - TIME_AT_START)
        fail("a recorded duration is longer than the whole run");
}
