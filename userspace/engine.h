// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Who does the work, and when.
//
// One lock guards every object of the process, apart from the rings and the queues of events.
// Posting and polling only ever try it. Work is cut into tasks, which run in whichever thread
// holds the lock: a poster, a poller or the engine's own.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <utility>

#include "userspace/refusal.h"

namespace zwarp::user {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

// Holds the engine's lock. Meanwhile the thread cannot be cancelled.
class Locked {
public:
    Locked();
    ~Locked();
    Locked(const Locked &) = delete;
    Locked &operator=(const Locked &) = delete;

    static bool by_this_thread();
};

// All but ring() need the lock, and so do making and destroying one.
class Task {
public:
    Task();
    virtual ~Task();
    Task(const Task &) = delete;
    Task &operator=(const Task &) = delete;

    // Does a bounded piece of work. It may be called for no reason.
    virtual void run() = 0;
    // What ring() does if it gets the lock.
    virtual void answer_bell() { run(); }
    // The process is exiting. Returns whether that would still lose data.
    virtual bool wind_up() { return false; }

    void wake();
    void wake_by(Time when);
    // Never waits.
    void ring();

private:
    friend class Engine;
    using Timers = std::multimap<Time, Task *>;

    std::list<Task *>::iterator place_; // among the ready or the idle
    bool ready_ = false;
    Timers::node_type spare_timer_; // while none is set, so that setting one needs no memory
    Timers::iterator timer_;
    std::atomic<bool> rung_{false};
    Task *next_rung_ = nullptr;
};

// A descriptor that wakes a task. A forked child finds it closed. All calls need the lock.
class Descriptor {
public:
    Descriptor() = default;
    // Takes the result of the call that made it, and refuses a failure.
    explicit Descriptor(int fd);
    Descriptor(Descriptor &&other) noexcept;
    Descriptor &operator=(Descriptor &&other) noexcept;
    ~Descriptor();

    [[nodiscard]] int fd() const;
    [[nodiscard]] bool is_open() const { return fd() >= 0; }

    // The events are epoll's, and level-triggered.
    void watch(Task &task, uint32_t events) const;
    void unwatch() const;
    // Returns the events seen since the last call.
    [[nodiscard]] uint32_t take_events() const;

private:
    int fd_ = -1;
    unsigned generation_ = 0;
};

namespace engine {

// For a program that has found its CQ empty: does the engine's work, unless another thread is at it.
void poll();

// The rest need the lock.
void start();
// Runs the tasks that are ready. Not for a task to call.
void catch_up();
// How often a program has polled in vain.
uint64_t polls();
// While a CQ is armed, its program may go to sleep at any moment.
void count_armed(int change);
// Changes in a forked child.
unsigned generation();

} // namespace engine

// The locked forms of error_of() and made_by().
template <typename Action>
int locked_verb(Action action)
{
    return error_of([&] {
        const Locked locked;

        action();
    });
}

template <typename Action>
auto locked_maker(Action action)
{
    return made_by([&] {
        const Locked locked;

        return action();
    });
}

uint32_t random_below(uint32_t limit);

} // namespace zwarp::user
