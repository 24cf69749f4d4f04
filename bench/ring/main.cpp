// ring_bench                    lists the queues that were built in
// ring_bench QUEUE PAIRS ITEMS  passes the items from PAIRS producers to PAIRS consumers, and
//                               prints the nanoseconds that each took
#include <atomic>
#include <chrono>
#include <iostream>
#include <latch>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "queues.hpp"

template <class Queue> double nanoseconds_each(uint64_t pairs, uint64_t items) {
    const uint64_t share = items / pairs;
    auto queue = std::make_unique<Queue>();
    std::atomic<uint64_t> total = 0;
    std::latch ready(2 * pairs), go(1);

    auto produce = [&] {
        ready.count_down();
        go.wait();
        for (uintptr_t item = 1; item <= share; item++)
            while (!queue->push(item))
                std::this_thread::yield();
    };
    auto consume = [&] {
        ready.count_down();
        go.wait();
        uint64_t sum = 0;
        for (uintptr_t taken = 0, item = 0; taken < share; taken++, sum += item)
            while (!queue->pop(item))
                std::this_thread::yield();
        total += sum;
    };

    std::vector<std::thread> threads;
    for (uint64_t i = 0; i < pairs; i++) {
        threads.emplace_back(produce);
        threads.emplace_back(consume);
    }
    ready.wait();
    auto start = std::chrono::steady_clock::now();
    go.count_down();
    for (auto &thread : threads)
        thread.join();
    std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start;

    if (total != pairs * share * (share + 1) / 2)
        throw std::runtime_error("the items that came out are not those that went in");
    return taken.count() / (pairs * share);
}

int main(int count, char **arguments) {
    const std::map<std::string, double (*)(uint64_t, uint64_t)> queues = {
        {"pyworkq", nanoseconds_each<Ours>},
        {"mutex", nanoseconds_each<Mutex>},
#ifdef HAVE_BOOST
        {"Boost.Lockfree", nanoseconds_each<Boost>},
#endif
#ifdef HAVE_TBB
        {"oneTBB", nanoseconds_each<Tbb>},
#endif
#ifdef HAVE_MOODYCAMEL
        {"moodycamel", nanoseconds_each<Moodycamel>},
#endif
    };
    if (count == 4)
        std::cout << queues.at(arguments[1])(std::stoul(arguments[2]), std::stoul(arguments[3]));
    else
        for (const auto &[name, measure] : queues)
            std::cout << name << '\n';
}
