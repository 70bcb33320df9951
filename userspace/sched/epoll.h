// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Descriptors, and the epoll sets through which they wake tasks.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <set>

#include "userspace/sched/task.h"

namespace zwarp::user {

// For the result of a call that makes one.
int checked_descriptor(int fd);

// A forked child finds it closed. Its task may take and change its events, and all else needs the engine's
// lock alone.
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

// A poll group's descriptors. It has a descriptor itself from their first until the group is retired.
class EpollSet {
public:
    explicit EpollSet(PollGroup &owner) : owner_(owner) {}

    [[nodiscard]] int fd() const { return fd_; }
    [[nodiscard]] bool is_open() const { return fd_ >= 0; }

    // Wakes the tasks that have events, and returns whether there were any.
    bool look();
    // The same for only the descriptor that has had all the recent events. Returns false, and does nothing,
    // if there is none, or if others are due and there are some.
    bool look_at_busiest(bool others_are_due);
    // Takes that descriptor out of the kernel's set, which spares each of its packets a call into epoll.
    // Every look still includes it, but nobody waits for it.
    void set_busiest_aside();
    // Returns false if the kernel has no room for it, so that it is still aside.
    bool put_back();

    // These need the engine's lock alone. The first changes nothing if it fails.
    void absorb(EpollSet &other);
    void close();
    // In a forked child.
    void forget();

private:
    friend class Descriptor;

    void open();
    int control(int operation, int fd, uint32_t events) const;

    PollGroup &owner_;
    int fd_ = -1;
    std::set<int> watched_;
    int busiest_ = -1;
    unsigned busiest_events_ = 0; // in a row
    int aside_ = -1;              // watched, but not in the kernel's set
};

// In a forked child. The connections stay the parent's, and end when it closes them.
void close_all_descriptors();

} // namespace zwarp::user
