// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The progress thread sleeps in epoll. Waking it for each packet would only slow a program that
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
#include "userspace/queue/events.h"
#include "userspace/sched/epoll.h"
#include "userspace/sched/process.h"

namespace zwarp::user {
namespace {

constexpr auto standby_tick = 1ms;
constexpr auto longest_poll_gap = 200us;
constexpr unsigned polls_to_stand_by = 16;
constexpr Clock::duration least_distrust = 8ms;
constexpr Clock::duration most_distrust = 1s;
// A poller reads a socket that has had all the recent input directly, and asks epoll only this often.
constexpr unsigned direct_polls = 16;

enum class Rest { awake, watching, standing_by };

// Only the atomic members are used without the lock.
constinit struct Thread {
    [[noreturn]] void serve();

    std::atomic<Rest> rest{Rest::awake};
    std::atomic<Time> last_poll{};

    bool started = false;
    int alarm = -1; // an eventfd that ends the thread's rest
    Time resting_until;

    int armed = 0;
    uint64_t polls = 0;
    unsigned streak = 0; // of polls
    Time distrusted_until;
    Clock::duration distrust = least_distrust;
} progress;

void end_rest(Rest from)
{
    if (progress.rest.load() == from && progress.rest.compare_exchange_strong(from, Rest::awake))
        signal_eventfd(progress.alarm);
}

void clear_alarm()
{
    eventfd_t ignored = 0;

    eventfd_read(progress.alarm, &ignored);
}

bool is_polled(Time now)
{
    return now - progress.last_poll.load(std::memory_order_relaxed) < longest_poll_gap;
}

bool may_stand_by(Time now)
{
    return progress.streak >= polls_to_stand_by && progress.armed == 0 && now >= progress.distrusted_until &&
           is_polled(now);
}

// Returns once the polling has stopped or a CQ has been armed.
void stand_by()
{
    const Time since = Clock::now();
    pollfd alarm{.fd = progress.alarm, .events = POLLIN, .revents = 0};

    progress.rest = Rest::standing_by;
    lock::release();
    for (;;) {
        if (::poll(&alarm, 1, standby_tick / 1ms) > 0)
            clear_alarm();
        if (progress.rest != Rest::standing_by)
            return lock::take();
        // A lock that is held means a long piece of the work is under way.
        if (!is_polled(Clock::now()) && lock::try_take())
            break;
    }

    const Time now = Clock::now();

    progress.distrust =
        now - since > least_distrust ? least_distrust : std::min(2 * progress.distrust, most_distrust);
    progress.distrusted_until = now + progress.distrust;
    progress.rest = Rest::awake;
}

// Returns once there may be work.
void watch(Time now)
{
    int milliseconds = -1;

    progress.resting_until =
        std::min(Task::first_due(), descriptors::put_back() ? Time::max() : now + standby_tick);
    if (progress.resting_until != Time::max())
        milliseconds = static_cast<int>(
            std::max(std::chrono::ceil<std::chrono::milliseconds>(progress.resting_until - now), 0ms) / 1ms);
    if (!Task::any_is_ready())
        progress.rest = Rest::watching;
    if (Task::any_is_ready() || Task::any_is_rung())
        milliseconds = 0;
    lock::release();
    // The mutex is not fair, and a busy progress thread would shut the program out.
    while (milliseconds == 0 && lock::is_wanted())
        sched_yield();

    const Readiness found(milliseconds);

    progress.rest = Rest::awake;
    if (found.includes(progress.alarm))
        clear_alarm();
    lock::take();
    found.wake_tasks();
}

void Thread::serve()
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

} // namespace

void sched::rouse()
{
    end_rest(Rest::watching);
}

uint64_t sched::polls()
{
    return progress.polls;
}

void sched::pass_on_work()
{
    if (progress.rest == Rest::watching &&
        (Task::any_is_ready() || Task::first_due() < progress.resting_until))
        end_rest(Rest::watching);
}

void sched::count_armed(int change)
{
    progress.armed += change;
    if (progress.armed != 0)
        end_rest(Rest::standing_by);
}

void sched::poll()
{
    if (!lock::try_take()) {
        // The holder may be waiting for this CPU.
        sched_yield();
        return;
    }

    const Time now = Clock::now();

    progress.streak = is_polled(now) ? std::min(progress.streak + 1, polls_to_stand_by) : 0;
    progress.polls++;
    if (progress.rest == Rest::standing_by)
        descriptors::set_busiest_aside();
    if (progress.started && (progress.polls % direct_polls == 0 || progress.streak < polls_to_stand_by ||
                             !descriptors::wake_busiest()))
        Readiness(0).wake_tasks();
    Task::run_all(now);
    progress.last_poll.store(Clock::now(), std::memory_order_relaxed);
    if (may_stand_by(now))
        end_rest(Rest::watching);
    lock::release();
}

void sched::start()
{
    if (progress.started)
        return;
    if (progress.alarm < 0)
        progress.alarm = checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    descriptors::open_set(progress.alarm);
    start_thread<&Thread::serve>("zwarp", progress);
    process::claim();
    progress.started = true;
}

void sched::forget_thread()
{
    if (progress.alarm >= 0)
        close(std::exchange(progress.alarm, -1));
    progress.started = false;
    progress.rest = Rest::awake;
}

} // namespace zwarp::user
