// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/waiting.h"

#include <sched.h>
#include <semaphore.h>

#include "sockets/settings.h"

namespace zwarp::sockets {
namespace {

// How long a spinning thread keeps the lock and its CPU.
constexpr Time turn = 20;
// After a wait this many times as long as the spin, the next is not likely to be short.
constexpr Time hopeless = 8;
// A thread that has given its CPU away for this long shares it with a busy one. It would wait that
// long for every message, where a sleeper is woken at once. So it then sleeps for a while.
constexpr Time lost_turn = 2 * millisecond;
constexpr Time crowded_time = 50 * millisecond;

[[gnu::tls_model("initial-exec")]] thread_local Time last_wait, crowded_until;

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
    release_signals();
    if (since_ != 0)
        last_wait = now() - since_;
}

bool Spin::again(bool is_worthwhile, Time deadline)
{
    const Time limit = settings().spin_microseconds;
    const Time time = now();

    if (since_ == 0)
        since_ = time;
    if (!is_worthwhile || last_wait > hopeless * limit || time < crowded_until ||
        time >= std::min(since_ + limit, deadline))
        return false;
    if (!std::exchange(holds_signals_, true)) {
        sigset_t all;

        sigfillset(&all);
        pthread_sigmask(SIG_BLOCK, &all, &mask_);
    }
    do {
        if (fabric::progress())
            return true;
    } while (now() < time + turn);

    const Unlocked unlocked;

    sched_yield();
    if (const Time back = now(); back - time >= lost_turn)
        crowded_until = back + crowded_time;
    return true;
}

bool Spin::is_interrupted(bool may_restart) const
{
    sigset_t pending;

    if (!holds_signals_ || sigpending(&pending) != 0)
        return false;
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action {};

        if (sigismember(&pending, number) == 1 && sigismember(&mask_, number) == 0 &&
            sigaction(number, nullptr, &action) == 0 && action.sa_handler != SIG_DFL &&
            action.sa_handler != SIG_IGN && !(may_restart && (action.sa_flags & SA_RESTART) != 0))
            return true;
    }
    return false;
}

void Spin::release_signals()
{
    if (std::exchange(holds_signals_, false))
        pthread_sigmask(SIG_SETMASK, &mask_, nullptr);
}

Asleep::Asleep()
{
    fabric::count_sleepers(1);
    Locked::release();
}

Asleep::~Asleep()
{
    Locked::take();
    fabric::count_sleepers(-1);
}

int Wait::pause(Connection &connection, uint32_t events, Time deadline)
{
    if (has_passed(deadline))
        return -EAGAIN;
    if (spin_.again(connection.is_upgraded(), deadline))
        return 0;
    if (spin_.is_interrupted(deadline == never))
        return -EINTR;

    const auto bell = std::make_shared<Bell>(events);

    connection.add_watcher(bell);

    const Asleep asleep;

    spin_.release_signals();
    return bell->await(deadline);
}

} // namespace zwarp::sockets
