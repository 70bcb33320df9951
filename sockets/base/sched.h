// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Who does the work, and when.
//
// One lock guards the whole layer, and is taken before any of the verbs libraries'. Work is cut
// into tasks. A task that has been woken runs before the lock is next released, in whichever
// thread holds it. The progress thread wakes tasks for their descriptors and timers.
#pragma once

#include <memory>

#include "sockets/base/signals.h"
#include "sockets/base/system.h"

namespace zwarp::sockets {

// Meanwhile the thread cannot be cancelled, and its signals wait. It leaves errno as it was.
class Locked : NonCopyable {
public:
    Locked() { take(); }
    ~Locked() { release(); }

    // True in calls that come from the layer, from verbs below it, or from the handler of a fault.
    static bool by_this_thread();
    static void take();
    static void release();

private:
    const SignalsHeld signals_;
};

// The thread still cannot be cancelled, since the call that it is in may be no cancellation point.
class Unlocked : NonCopyable {
public:
    Unlocked();
    ~Unlocked();

private:
    const int cancel_state_;
};

// All that follows needs the lock.
class Task {
public:
    enum class Deferral { none, lasting, brief };

    virtual ~Task() = default;

    // It may be called for no reason, and never from inside another task's.
    virtual void run() = 0;
    // In a forked child: closes descriptors, and forgets verbs objects, which are the parent's.
    virtual void abandon() = 0;
    // The process is about to end or to be replaced. Returns whether it should wait some more.
    virtual bool wind_up(Time /*waited*/) { return false; }

    // These do nothing unless the task is enlisted.
    void wake();
    void wake_by(Time when);
    // Wakes it when the program starts to wait, or after a millisecond if the deferral is brief.
    void defer(Deferral deferral = Deferral::brief);

    // For making and ending verbs objects: their memory must not be from a malloc() arena whose lock
    // a signal handler's thread may hold.
    // Returns whether this is the layer's thread, and otherwise has that thread run the task.
    bool is_in_background();

    // Edge-triggered.
    void watch(int fd) const;
    static void unwatch(int fd);
    // Returns the events that its descriptors have had since the last call.
    uint32_t take_events() { return std::exchange(events_, 0); }

    [[nodiscard]] bool is_enlisted() const { return number_ != 0; }

private:
    friend class Scheduler;

    uint64_t number_ = 0;
    uint32_t events_ = 0;
    Time due_ = never;
    bool ready_ = false;
    Deferral deferral_ = Deferral::none;
};

class Scheduler {
public:
    // Keeps the task alive until it retires. Starts the progress thread if need be.
    static void enlist(const std::shared_ptr<Task> &task);
    static void retire(Task &task);
    static void catch_up();
    static void wake_deferred();
    static bool wind_up(Time waited);
    // Whether the thread runs, and in this process. It needs no lock.
    static bool is_running();
    static void restart_in_child();

private:
    [[noreturn]] static void serve(void * /*unused*/);
    static void wake_due();
};

} // namespace zwarp::sockets
