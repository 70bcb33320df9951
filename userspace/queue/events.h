// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Events on their way to the program, behind a descriptor that is readable while there are any.
#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>

#include "lib/checkers.h"
#include "lib/fd.h"
#include "lib/futex.h"
#include "userspace/sched/lock.h"

namespace zwarp::user {

// Unlike write(), this is no cancellation point.
inline void signal_eventfd(int fd)
{
    const uint64_t one = 1;

    bare_syscall(SYS_write, fd, &one, sizeof(one));
}

// An eventfd that counts events. A forked child gets one of its own, at the same number.
class EventCount {
public:
    EventCount();
    ~EventCount();

    [[nodiscard]] int fd() const { return fd_.get(); }
    void add() const { signal_eventfd(fd()); }
    void subtract() const;
    // As read() does: it heeds O_NONBLOCK, signals and cancellation. Not under the lock.
    [[nodiscard]] bool await() const;

private:
    Fd fd_;
};

// push() may share the engine's lock, and take() takes it itself. The rest need it alone.
template <typename Event>
class EventQueue {
public:
    [[nodiscard]] int fd() const { return count_.fd(); }

    // Returns false if there is no memory for it.
    bool push(const Event &event) noexcept
    {
        const auto append = [&] {
            const std::lock_guard guard(lock_);

            events_.push_back(event);
        };

        if (error_of(append) != 0)
            return false;
        count_.add();
        return true;
    }

    // Waits for an event, and calls taken(event) under the lock. On failure errno is set.
    template <typename Guard = Locked, typename Taken>
    bool take(Taken taken)
    {
        const Reader reader(readers_);
        bool found = false;

        // The event that was counted may have been withdrawn since.
        while (!found && count_.await()) {
            const int error = locked_verb<Guard>([&] {
                // With the engine's lock alone, taken() may push.
                const auto guard = lock::is_exclusive() ? std::unique_lock<Futex>() : std::unique_lock(lock_);

                found = !events_.empty();
                if (found) {
                    tsan::acquire(&tsan::wire);
                    taken(events_.front());
                    events_.pop_front();
                }
            });

            if (error != 0)
                return false;
        }
        return found;
    }

    // Programs destroy a channel under a thread that still reads it. Its memory must then stay.
    [[nodiscard]] bool has_reader() const { return readers_ != 0; }

    template <typename Predicate>
    [[nodiscard]] bool has_any(Predicate wanted) const
    {
        return std::ranges::any_of(events_, wanted);
    }

    template <typename Predicate>
    std::list<Event> withdraw(Predicate unwanted)
    {
        std::list<Event> withdrawn;

        for (auto next = events_.begin(); next != events_.end();) {
            const auto event = next++;

            if (unwanted(*event)) {
                withdrawn.splice(withdrawn.end(), events_, event);
                count_.subtract();
            }
        }
        return withdrawn;
    }

private:
    struct Reader {
        explicit Reader(std::atomic<int> &all) : readers(all) { readers++; }
        ~Reader() { readers--; }
        Reader(const Reader &) = delete;
        Reader &operator=(const Reader &) = delete;

        std::atomic<int> &readers;
    };

    std::atomic<int> readers_{0};
    EventCount count_;
    Futex lock_;
    std::list<Event> events_;
};

// The other half of await_acknowledgements().
template <typename Queue>
void acknowledge(Queue &queue, uint32_t &acknowledged, unsigned count = 1)
{
    pthread_mutex_lock(&queue.mutex);
    acknowledged += count;
    pthread_cond_broadcast(&queue.cond);
    pthread_mutex_unlock(&queue.mutex);
}

} // namespace zwarp::user
