// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/calls/wait.h"

#include <sched.h>
#include <semaphore.h>

#include "sockets/settings.h"

namespace zwarp::sockets {
namespace {

// After a wait this many times as long as the spin, the next is not likely to be short.
constexpr Time hopeless = 8;
// A thread that has given its CPU away for this long shares it with a busy one. It would wait that
// long for every message, where a sleeper is woken at once. So it then sleeps for a while.
constexpr Time lost_turn = 2 * millisecond;
constexpr Time crowded_time = 50 * millisecond;

[[gnu::tls_model("initial-exec")]] thread_local Time last_wait, crowded_until;

// A write that the peer has not confirmed by then goes on TCP, as all later ones do.
constexpr Time delivery_time = second;
// A stopped peer may have many connections, and the program must not wait that long for each.
constexpr Time hurried_delivery_time = 10 * millisecond;
std::atomic<Time> hurried_until;

// A semaphore waits as a socket does: it is a cancellation point, and obeys SA_RESTART unless
// there is a time-out.
class Bell final : public Watcher {
public:
    explicit Bell(uint32_t events) : events_(events | POLLHUP | POLLERR) { sem_init(&semaphore_, 0, 0); }

    void notice(uint32_t events) override
    {
        if ((events & events_) != 0)
            sem_post(&semaphore_);
    }

    int await(Time deadline)
    {
        const timespec until = timespec_of(deadline);

        if ((deadline == never ? sem_wait(&semaphore_)
                               : sem_clockwait(&semaphore_, CLOCK_MONOTONIC, &until)) == 0)
            return 0;
        return errno == EINTR ? -EINTR : -EAGAIN;
    }

private:
    const uint32_t events_;
    sem_t semaphore_{};
};

} // namespace

Spin::~Spin()
{
    if (since_ != 0)
        last_wait = now() - since_;
}

bool Spin::may_go_on(Time time, Time deadline)
{
    const Time limit = settings().spin_microseconds;

    if (since_ == 0)
        since_ = time;
    return !SignalsHeld::may_be_in_handler() && last_wait <= hopeless * limit && time >= crowded_until &&
           time < std::min(since_ + limit, deadline);
}

void Spin::yield(Time turn_start)
{
    const Unlocked unlocked;

    sched_yield();
    if (const Time back = now(); back - turn_start >= lost_turn)
        crowded_until = back + crowded_time;
}

// What it waits for may depend on the thread's other connections, but their number must not slow it.
bool Spin::again(Connection &connection, Time deadline)
{
    return again(connection.is_upgraded(), deadline, [&] {
        if (connection.progress())
            return true;
        Cq::poll_next_listed();
        return false;
    });
}

int Wait::pause(Connection &connection, uint32_t events, Time deadline)
{
    if (has_passed(deadline))
        return -EAGAIN;
    if (spin_.again(connection, deadline))
        return 0;
    if (SignalsHeld::would_interrupt(deadline == never))
        return -EINTR;
    return sleep(connection, events, deadline, true);
}

int Wait::sleep(Connection &connection, uint32_t events, Time deadline, bool may_cancel)
{
    const auto bell = std::make_shared<Bell>(events);

    connection.add_watcher(bell);

    const Asleep asleep;
    const SignalsAllowed allowed;

    if (may_cancel)
        return bell->await(deadline);

    const Uncancellable uncancellable;

    return bell->await(deadline);
}

void Wait::await_delivery(Connection &connection, int flags)
{
    const Time start = now();
    const uint64_t position = connection.push(flags);

    if (connection.is_safe(position))
        return;

    Time deadline = start + (start < hurried_until ? hurried_delivery_time : delivery_time);

    for (connection.progress(); !connection.is_safe(position); connection.progress()) {
        if (has_passed(deadline)) {
            hurried_until = std::exchange(deadline, never) + delivery_time;
            connection.resume_on_tcp();
        } else if (!spin_.again(connection, deadline)) {
            sleep(connection, delivery_event, deadline, false);
        }
    }
    connection.note_wait(start, position);
}

} // namespace zwarp::sockets
