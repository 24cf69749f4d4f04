// Each queue behind the same two operations, neither of which waits.
#pragma once

#include <cstdint>
#include <deque>
#include <mutex>

extern "C" {
#include "ours.h"
}

constexpr uint32_t CAPACITY = 1024;

struct Ours {
    ours *ring = ours_create(CAPACITY);
    ~Ours() {
        ours_destroy(ring);
    }
    bool push(uintptr_t item) {
        return ours_push(ring, item);
    }
    bool pop(uintptr_t &item) {
        return ours_pop(ring, &item);
    }
};

struct Mutex {
    std::mutex lock;
    std::deque<uintptr_t> items;

    bool push(uintptr_t item) {
        std::lock_guard guard(lock);
        if (items.size() == CAPACITY)
            return false;
        items.push_back(item);
        return true;
    }

    bool pop(uintptr_t &item) {
        std::lock_guard guard(lock);
        if (items.empty())
            return false;
        item = items.front();
        items.pop_front();
        return true;
    }
};

#if __has_include(<boost/lockfree/queue.hpp>)
#define HAVE_BOOST
#include <boost/lockfree/queue.hpp>

struct Boost {
    boost::lockfree::queue<uintptr_t, boost::lockfree::capacity<CAPACITY>> items;
    bool push(uintptr_t item) {
        return items.bounded_push(item);
    }
    bool pop(uintptr_t &item) {
        return items.pop(item);
    }
};
#endif

#ifdef HAVE_TBB
#include <oneapi/tbb/concurrent_queue.h>

struct Tbb {
    tbb::concurrent_bounded_queue<uintptr_t> items;
    Tbb() {
        items.set_capacity(CAPACITY);
    }
    bool push(uintptr_t item) {
        return items.try_push(item);
    }
    bool pop(uintptr_t &item) {
        return items.try_pop(item);
    }
};
#endif

#if __has_include(<concurrentqueue/concurrentqueue.h>)
#define HAVE_MOODYCAMEL
#include <concurrentqueue/concurrentqueue.h>

// It has no exact bound, so it runs without one, and keeps no order between producers.
struct Moodycamel {
    moodycamel::ConcurrentQueue<uintptr_t> items{CAPACITY};
    bool push(uintptr_t item) {
        return items.enqueue(item);
    }
    bool pop(uintptr_t &item) {
        return items.try_dequeue(item);
    }
};
#endif
