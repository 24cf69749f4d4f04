/* Drives the scenarios through their schedules, and says how to replay one that fails.
 *
 * Usage: explore exhaustive [NAME] | seeded [NAME [FACTOR]] | path NAME PATH | seed NAME SEED
 * NAME is the start of a scenario's name.
 */
#include "simulator.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MOST_SCENARIOS = 128, MOST_DECISIONS = 1 << 16 };

static const scenario *scenarios[MOST_SCENARIOS];
static int scenario_count;
static const char *program;

const scenario *current_scenario;
bool is_seeded, is_tracing;
static bool is_exploring;
static uint64_t seed, random_state;

/* A run follows the first `decided` decisions of the path, and then always takes option zero. */
static struct {
    int taken, plain, count;
} path[MOST_DECISIONS];
static int decided, depth;

void register_scenario(const scenario *each) {
    CHECK(scenario_count < MOST_SCENARIOS);
    scenarios[scenario_count++] = each;
}

void trace(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("thread %d: ", running);
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    printf("FAILED: %s: ", current_scenario ? current_scenario->name : program);
    vprintf(format, arguments);
    if (current_scenario && is_seeded) {
        printf("\nReplay: %s seed %s %" PRIu64, program, current_scenario->name, seed);
    } else if (current_scenario) {
        printf("\nReplay: %s path %s /", program, current_scenario->name);
        for (int i = 0; i < depth; i++)
            if (path[i].taken)
                printf("%d:%d/", i, path[i].taken);
    }
    putchar('\n');
    fflush(stdout);
    _exit(1);
}

static void report_crash(int signal) {
    fail("signal %d after %s", signal, last_site(running));
}

static int decide(int plain, int count) {
    CHECK(depth < MOST_DECISIONS);
    if (depth >= decided)
        path[depth].taken = 0;
    if (path[depth].taken >= count)
        fail("the path does not fit this build, or the scenario is not deterministic");
    path[depth].plain = plain;
    path[depth].count = count;
    return path[depth++].taken;
}

/* SplitMix64. */
static int random_below(int count) {
    uint64_t bits = random_state += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return (int)((bits >> 32) * (uint64_t)count >> 32);
}

int choose(int plain, int count) {
    return is_exploring && count > 1 ? decide(plain, count) : 0;
}

bool deviate(int one_in) {
    return is_seeded ? random_below(one_in) == 0 : choose(1, 2);
}

int pick(int count) {
    return is_seeded ? random_below(count) : decide(count, count);
}

void set_exploring(bool on) {
    is_exploring = on;
}

static void run(void) {
    depth = 0;
    is_exploring = true;
    random_state = seed;
    run_once(current_scenario->run);
    check_and_reset_memory();
    reset_histories();
}

/* Depth first: moves the last decision that has an affordable option left on to that option. */
static bool next_path(void) {
    int spent = 0;
    for (int i = 0; i < depth; i++)
        spent += path[i].taken >= path[i].plain;
    for (int i = depth - 1; i >= 0; i--) {
        spent -= path[i].taken >= path[i].plain;
        if (++path[i].taken <
            (spent < current_scenario->deviations ? path[i].count : path[i].plain)) {
            decided = i + 1;
            return true;
        }
    }
    return false;
}

static long search_exhaustively(void) {
    long runs = 0;
    decided = 0;
    for (bool more = current_scenario->deviations > 0; more; more = next_path(), runs++)
        run();
    return runs;
}

static long search_by_seed(long factor) {
    for (seed = 0; seed < (uint64_t)(current_scenario->seeds * factor); seed++)
        run();
    return (long)seed;
}

static long replay(const char *text) {
    if (is_seeded)
        seed = strtoull(text, NULL, 10);
    for (int at, taken, length; sscanf(text, "/%d:%d%n", &at, &taken, &length) == 2;
         text += length) {
        CHECK(at >= 0 && at < MOST_DECISIONS && taken >= 0);
        path[at].taken = taken;
    }
    decided = MOST_DECISIONS;
    run();
    return 1;
}

int main(int argc, char **argv) {
    program = argv[0];
    const char *mode = argc > 1 ? argv[1] : "", *name = argc > 2 ? argv[2] : "";
    is_tracing = argc == 4 && (!strcmp(mode, "seed") || !strcmp(mode, "path"));
    is_seeded = !strcmp(mode, is_tracing ? "seed" : "seeded");
    if (!is_tracing && !is_seeded && strcmp(mode, "exhaustive")) {
        puts("Usage: explore exhaustive [NAME] | seeded [NAME [FACTOR]] | path NAME PATH |"
             " seed NAME SEED");
        return 2;
    }
    signal(SIGSEGV, report_crash);
    signal(SIGBUS, report_crash);
    for (int i = 0; i < scenario_count; i++) {
        if (strncmp(scenarios[i]->name, name, strlen(name) + is_tracing))
            continue;
        current_scenario = scenarios[i];
        clock_t start = clock();
        long runs = is_tracing  ? replay(argv[3])
                    : is_seeded ? search_by_seed(argc > 3 ? atol(argv[3]) : 1)
                                : search_exhaustively();
        if (runs)
            printf("%9ld runs %5.1f s  %s\n", runs, (double)(clock() - start) / CLOCKS_PER_SEC,
                   current_scenario->name);
        fflush(stdout);
    }
    if (!current_scenario)
        printf("No scenario is called %s\n", name);
    return current_scenario ? 0 : 2;
}
