// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Descriptors, and the epoll set through which they wake tasks.
#pragma once

#include <sys/epoll.h>

#include <array>

#include "userspace/sched/task.h"

namespace zwarp::user {

// A forked child finds it closed. All calls need the lock.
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

// What one look at the set has found.
class Readiness {
public:
    // The only call here that needs no lock.
    explicit Readiness(int milliseconds);

    [[nodiscard]] bool includes(int fd) const;
    void wake_tasks() const;

private:
    std::array<epoll_event, 64> events_;
    int count_;
};

namespace descriptors {

// Makes the set, with a descriptor in it that belongs to no task.
void open_set(int alarm);
// Wakes the task of a descriptor that has had all the recent events, or returns false.
bool wake_busiest();
// Takes that descriptor out of the set, which spares each of its packets a call into epoll.
// Every look at the set then counts it as readable, but none waits for it.
void set_busiest_aside();
// Returns false if the kernel has no room for it, so that it is still aside.
bool put_back();
// In a forked child. The connections stay the parent's, and end when it closes them.
void close_all();

} // namespace descriptors

} // namespace zwarp::user
