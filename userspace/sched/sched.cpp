// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The engine's thread sleeps in epoll. Waking it for each packet would only slow a program that
// polls, so after a run of polls it stands by: it leaves the sockets alone, and looks once a tick
// whether the polling goes on. A program that lets it down, as one does that goes on to spin on
// its memory, is not trusted again for a while.
#include "userspace/sched/sched.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "lib/thread.h"
#include "userspace/sched/epoll.h"
#include "userspace/verbs/events.h"

namespace zwarp::user {
namespace {

constexpr auto standby_tick = 1ms;
constexpr auto longest_poll_gap = 200us;
constexpr unsigned polls_to_stand_by = 16;
constexpr Clock::duration least_distrust = 8ms;
constexpr Clock::duration most_distrust = 1s;
// A poller reads a socket that has had all the recent input directly, and asks epoll only this often.
constexpr unsigned direct_polls = 16;

class Engine {
public:
    void start();
    void forget_thread();
    void poll();
    void pass_on_work();
    void count_armed(int change);
    void rouse() { rouse(Rest::watching); }

    uint64_t polls = 0;

private:
    enum class Rest { awake, watching, standing_by };

    void rouse(Rest from);
    void clear_alarm() const;
    [[nodiscard]] bool is_polled(Time now) const;
    [[nodiscard]] bool may_stand_by(Time now) const;
    void stand_by();
    void watch(Time now);
    [[noreturn]] void serve();

    std::atomic<Rest> rest_{Rest::awake};
    std::atomic<Time> last_poll_{};

    bool started_ = false;
    int alarm_ = -1; // an eventfd that ends the thread's rest
    Time resting_until_;

    int armed_ = 0;
    unsigned streak_ = 0; // of polls
    Time distrusted_until_;
    Clock::duration distrust_ = least_distrust;
};

constinit Engine the_engine;

void Engine::rouse(Rest from)
{
    if (rest_.load() == from && rest_.compare_exchange_strong(from, Rest::awake))
        signal_eventfd(alarm_);
}

void Engine::clear_alarm() const
{
    eventfd_t ignored = 0;

    eventfd_read(alarm_, &ignored);
}

void Engine::pass_on_work()
{
    if (rest_ == Rest::watching && (Task::any_is_ready() || Task::first_due() < resting_until_))
        rouse(Rest::watching);
}

void Engine::count_armed(int change)
{
    armed_ += change;
    if (armed_ != 0)
        rouse(Rest::standing_by);
}

bool Engine::is_polled(Time now) const
{
    return now - last_poll_.load(std::memory_order_relaxed) < longest_poll_gap;
}

bool Engine::may_stand_by(Time now) const
{
    return streak_ >= polls_to_stand_by && armed_ == 0 && now >= distrusted_until_ && is_polled(now);
}

void Engine::poll()
{
    if (!lock::try_take()) {
        // The holder may be waiting for this CPU.
        sched_yield();
        return;
    }

    const Time now = Clock::now();

    streak_ = is_polled(now) ? std::min(streak_ + 1, polls_to_stand_by) : 0;
    polls++;
    if (rest_ == Rest::standing_by)
        descriptors::set_busiest_aside();
    if (started_ &&
        (polls % direct_polls == 0 || streak_ < polls_to_stand_by || !descriptors::wake_busiest()))
        Readiness(0).wake_tasks();
    Task::run_all(now);
    last_poll_.store(Clock::now(), std::memory_order_relaxed);
    if (may_stand_by(now))
        rouse(Rest::watching);
    lock::release();
}

// Returns once the polling has stopped or a CQ has been armed.
void Engine::stand_by()
{
    const Time since = Clock::now();
    pollfd alarm{.fd = alarm_, .events = POLLIN, .revents = 0};

    rest_ = Rest::standing_by;
    lock::release();
    for (;;) {
        if (::poll(&alarm, 1, standby_tick / 1ms) > 0)
            clear_alarm();
        if (rest_ != Rest::standing_by)
            return lock::take();
        // A lock that is held means a long piece of the work is under way.
        if (!is_polled(Clock::now()) && lock::try_take())
            break;
    }

    const Time now = Clock::now();

    distrust_ = now - since > least_distrust ? least_distrust : std::min(2 * distrust_, most_distrust);
    distrusted_until_ = now + distrust_;
    rest_ = Rest::awake;
}

// Returns once there may be work.
void Engine::watch(Time now)
{
    int milliseconds = -1;

    resting_until_ = std::min(Task::first_due(), descriptors::put_back() ? Time::max() : now + standby_tick);
    if (resting_until_ != Time::max())
        milliseconds = static_cast<int>(
            std::max(std::chrono::ceil<std::chrono::milliseconds>(resting_until_ - now), 0ms) / 1ms);
    if (!Task::any_is_ready())
        rest_ = Rest::watching;
    if (Task::any_is_ready() || Task::any_is_rung())
        milliseconds = 0;
    lock::release();
    // The mutex is not fair, and a busy engine would shut the program out.
    while (milliseconds == 0 && lock::is_wanted())
        sched_yield();

    const Readiness found(milliseconds);

    rest_ = Rest::awake;
    if (found.includes(alarm_))
        clear_alarm();
    lock::take();
    found.wake_tasks();
}

void Engine::serve()
{
    lock::take();
    for (;;) {
        Task::run_all();
        if (const Time now = Clock::now(); may_stand_by(now))
            stand_by();
        else
            watch(now);
    }
}

void Engine::start()
{
    if (started_)
        return;
    if (alarm_ < 0)
        alarm_ = checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    descriptors::open_set(alarm_);
    start_thread<&Engine::serve>("zwarp", *this);
    started_ = true;
}

void Engine::forget_thread()
{
    if (alarm_ >= 0)
        close(std::exchange(alarm_, -1));
    started_ = false;
    rest_ = Rest::awake;
}

} // namespace

void engine::poll()
{
    the_engine.poll();
}

void engine::rouse()
{
    the_engine.rouse();
}

void engine::start()
{
    the_engine.start();
}

void engine::pass_on_work()
{
    the_engine.pass_on_work();
}

uint64_t engine::polls()
{
    return the_engine.polls;
}

void engine::count_armed(int change)
{
    the_engine.count_armed(change);
}

void engine::forget_thread()
{
    the_engine.forget_thread();
}

} // namespace zwarp::user
