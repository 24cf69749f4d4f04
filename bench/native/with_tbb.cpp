#include <tbb/global_control.h>
#include <tbb/task_group.h>

#include "work.h"

/* `threads` includes the caller, which runs tasks while it waits. */
extern "C" int set_flags(int threads, char *flags, int64_t count) {
    tbb::global_control limit(tbb::global_control::max_allowed_parallelism, threads);
    tbb::task_group group;
    for (int64_t i = 0; i < count; i++)
        group.run([flag = &flags[i]] { set_flag(flag); });
    return group.wait() != tbb::complete;
}
