// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Who does the work, and when.
//
// Work is cut into tasks, such as a connection, and each has a lock. A task that has been woken runs
// before its lock is next released, in whichever thread holds it. The progress threads wake tasks for
// their descriptors and timers.
//
// A thread waits for a connection's lock only while it has no other, and the progress threads never do.
// So one that is held up inside a connection holds up only those who use the same one. From the outermost in:
//
//   a connection's       all of it, with its QP and CQ
//   an epoll set's       its lists
//   rdma_cm's events     what they change in any CmId
//   completion channels  which there are
//   the scheduler's      the list of tasks, and the timers
//   a place in the table its pointer
//
// The verbs libraries' come after all of these.
#pragma once

#include <memory>
#include <mutex>

#include "sockets/base/gate.h"

namespace zwarp::sockets {

class Task : public std::enable_shared_from_this<Task> {
public:
    enum class Deferral { none, lasting, brief };

    virtual ~Task() = default;

    void lock();
    bool try_lock();
    void unlock();

    // These need no lock. The first runs it at once, or leaves that to the lock's holder.
    void nudge();
    // A progress thread wakes it then.
    void wake_by(Time when);
    [[nodiscard]] bool is_enlisted() const { return number_ != 0; }

    // All that follows needs the lock. These do nothing unless the task is enlisted.
    void wake() { ready_ = true; }
    // Wakes it when this thread starts to wait, or after a millisecond if the deferral is brief.
    void defer(Deferral deferral = Deferral::brief);
    // For a thread that starts to wait for this task, which another may have deferred.
    void wake_deferred();
    // Runs it if it has been woken, and returns whether it had.
    bool catch_up();

    // For making and ending verbs objects: their memory must not be from a malloc() arena whose lock
    // a signal handler's thread may hold.
    // Returns whether this is a progress thread, and otherwise has one run the task.
    bool is_in_background();

    // Edge-triggered.
    void watch(int fd) const;
    static void unwatch(int fd);
    // Returns the events that its descriptors have had since the last call.
    uint32_t take_events() { return events_ != 0 ? events_.exchange(0) : 0; }

protected:
    // It may be called for no reason, and never from inside itself.
    virtual void run() {}
    // A progress thread has events for it, or none if its time has come. That thread has no lock.
    virtual void serve(uint32_t events);
    // In a forked child: closes descriptors, and forgets verbs objects, which are the parent's.
    virtual void abandon() {}
    // The process is about to end or to be replaced. Returns whether it should wait some more.
    virtual bool wind_up(Time /*waited*/) { return false; }

private:
    friend class Scheduler;

    std::mutex mutex_;
    std::atomic<uint64_t> number_ = 0;
    std::atomic<uint32_t> events_ = 0;
    std::atomic<Time> due_ = never;
    std::atomic<bool> ready_ = false;
    // It has work for a progress thread; and one has found the lock taken.
    std::atomic<bool> needs_background_ = false, is_awaited_ = false;
    Deferral deferral_ = Deferral::none;
};

// A task or none, with its lock.
template <typename Kind>
class Locked {
public:
    Locked() = default;
    explicit Locked(std::shared_ptr<Kind> task) : task_(std::move(task))
    {
        if (task_)
            task_->lock();
    }
    Locked(Locked &&) noexcept = default;
    ~Locked() { reset(); }

    void reset()
    {
        if (const auto task = std::move(task_))
            task->unlock();
    }

    explicit operator bool() const { return task_ != nullptr; }
    Kind &operator*() const { return *task_; }
    Kind *operator->() const { return task_.get(); }

private:
    std::shared_ptr<Kind> task_;
};

// Out of the layer, and without the one lock that the thread may have.
class Unlocked : NonCopyable {
public:
    // Only a call that is a cancellation point may let the thread be cancelled.
    explicit Unlocked(bool may_cancel = false);
    ~Unlocked();

private:
    Task *const task_;
    const bool may_cancel_;
    int cancel_state_ = 0;
};

class Scheduler {
public:
    // Keeps the task alive until it retires. Starts the first progress thread if need be.
    static void enlist(const std::shared_ptr<Task> &task);
    static void retire(Task &task);
    // Those that this thread has deferred.
    static void wake_deferred();
    static bool wind_up(Time waited);
    // Whether the threads run, and in this process. It may be called from outside.
    static bool is_running();
    static void restart_in_child();
    // Puts a file under the number on which calls give EBADF.
    static void make_unusable(int fd);

private:
    [[noreturn]] static void serve(void * /*unused*/);
    static void serve_due();
};

} // namespace zwarp::sockets
