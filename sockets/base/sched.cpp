// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/base/sched.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <map>
#include <set>
#include <vector>

#include "lib/thread.h"
#include "sockets/base/per_thread.h"

namespace zwarp::sockets {
namespace {

constexpr Time longest_deferral = millisecond;
// There is one more progress thread whenever they have been busy for over half of this.
constexpr Time load_period = 50 * millisecond;

std::atomic<pid_t> served_process;
[[gnu::tls_model("initial-exec")]] thread_local bool is_serving;
// The task whose lock the thread took first.
[[gnu::tls_model("initial-exec")]] thread_local Task *outermost;

struct Deferred {
    std::vector<std::weak_ptr<Task>> tasks;
};

constinit std::mutex state_mutex;

int open_unusable()
{
    return open("/", O_PATH | O_CLOEXEC);
}

// Made with the first thread. Timers and descriptors name tasks by number, since one may retire at any time.
struct State {
    const Fd epoll{checked(epoll_create1(EPOLL_CLOEXEC))};
    const Fd alarm{checked(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK))};
    // Kept, since programs close connections when they have run out of descriptors.
    const Fd unusable{checked(open_unusable())};
    std::map<uint64_t, std::shared_ptr<Task>> tasks;
    std::set<std::pair<Time, uint64_t>> timers;
    uint64_t last_number = 0;
    // These need no lock.
    std::atomic<int> threads = 1;
    std::atomic<Time> busy = 0, period_start = now();
} * state;

std::shared_ptr<Task> find(uint64_t number)
{
    const auto found = state->tasks.find(number);

    return found != state->tasks.end() ? found->second : nullptr;
}

void set_alarm()
{
    // A time of 0 would stop it.
    const itimerspec setting{{}, timespec_of(std::max<Time>(state->timers.begin()->first, 1))};

    timerfd_settime(state->alarm.get(), TFD_TIMER_ABSTIME, &setting, nullptr);
}

// A progress thread has been busy since then.
bool needs_another_thread(Time since)
{
    const Time time = now();
    Time start = state->period_start;

    state->busy += time - since;
    return time - start >= load_period && state->period_start.compare_exchange_strong(start, time) &&
           2 * state->busy.exchange(0) > state->threads * (time - start) && state->threads < usable_cpus();
}

} // namespace

void Task::lock()
{
    constexpr int most_pauses = 16;

    // A progress thread only tries the lock, and a program that spins could shut it out for good.
    if (is_awaited_) {
        for (int pauses = 0; pauses < most_pauses && is_awaited_; pauses++)
            usleep(20);
        is_awaited_ = false;
    }
    mutex_.lock();
    if (outermost == nullptr)
        outermost = this;
}

bool Task::try_lock()
{
    return mutex_.try_lock();
}

void Task::unlock()
{
    if (outermost == this)
        outermost = nullptr;
    do {
        catch_up();
        mutex_.unlock();
        // Pairs with the one in nudge(): either that thread gets the lock, or this one sees its mark.
        std::atomic_thread_fence(std::memory_order_seq_cst);
        if (ready_ && SignalsHeld::may_be_in_handler())
            return wake_by(0);
    } while (ready_ && mutex_.try_lock());
}

void Task::nudge()
{
    ready_ = true;
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (try_lock())
        unlock();
}

bool Task::catch_up()
{
    const bool was_ready = ready_;

    if (is_serving)
        is_awaited_ = false;
    if (was_ready && SignalsHeld::may_be_in_handler())
        return is_in_background();
    while (ready_ && ready_.exchange(false)) {
        deferral_ = Deferral::none;
        if (is_serving)
            needs_background_ = false;
        if (is_enlisted())
            error_of([this] { run(); });
    }
    return was_ready;
}

void Task::serve(uint32_t events)
{
    events_ |= events;
    if (needs_background_)
        is_awaited_ = true;
    nudge();
}

void Task::wake_by(Time when)
{
    if (!is_enlisted() || when >= due_)
        return;

    const std::lock_guard guard(state_mutex);

    if (when >= due_)
        return;

    const auto timer = state->timers.emplace(when, number_).first;

    state->timers.erase({due_.exchange(when), number_});
    if (timer == state->timers.begin())
        set_alarm();
}

void Task::defer(Deferral deferral)
{
    if (!is_enlisted() || deferral_ >= deferral)
        return;
    if (std::exchange(deferral_, deferral) == Deferral::none) {
        auto &tasks = PerThread<Deferred>::get().tasks;

        // A thread that never waits must not collect them without end.
        if (tasks.size() == tasks.capacity()) {
            std::erase_if(tasks, [](const auto &each) { return each.expired(); });
            std::ranges::sort(tasks, std::owner_less());
            tasks.erase(
                std::unique(tasks.begin(), tasks.end(),
                            [](const auto &one, const auto &next) { return !one.owner_before(next); }),
                tasks.end());
            tasks.reserve(2 * tasks.size());
        }
        tasks.push_back(weak_from_this());
    }
    if (deferral == Deferral::brief)
        wake_by(now() + longest_deferral);
}

void Task::wake_deferred()
{
    if (deferral_ != Deferral::none)
        wake();
    Scheduler::wake_deferred();
}

bool Task::is_in_background()
{
    if (!is_serving) {
        needs_background_ = true;
        wake_by(0);
    }
    return is_serving;
}

void Task::watch(int fd) const
{
    epoll_event event{EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.u64 = number_}};

    checked(ORIGINAL(epoll_ctl)(state->epoll.get(), EPOLL_CTL_ADD, fd, &event));
}

void Task::unwatch(int fd)
{
    ORIGINAL(epoll_ctl)(state->epoll.get(), EPOLL_CTL_DEL, fd, nullptr);
}

Unlocked::Unlocked(bool may_cancel) : task_(outermost), may_cancel_(may_cancel)
{
    if (task_ != nullptr)
        task_->unlock();
    if (may_cancel)
        Entered::leave();
    else
        cancel_state_ = Entered::step_out();
}

Unlocked::~Unlocked()
{
    if (may_cancel_)
        Entered::enter();
    else
        Entered::come_back(cancel_state_);
    if (task_ != nullptr)
        task_->lock();
}

void Scheduler::enlist(const std::shared_ptr<Task> &task)
{
    const std::lock_guard guard(state_mutex);

    if (state == nullptr) {
        auto fresh = std::make_unique<State>();
        epoll_event event{EPOLLIN | EPOLLET, {}};

        checked(ORIGINAL(epoll_ctl)(fresh->epoll.get(), EPOLL_CTL_ADD, fresh->alarm.get(), &event));
        // It waits for the lock before it looks at the state.
        start_thread("zwarp-sockets", serve, nullptr);
        state = fresh.release();
        served_process = getpid();
    }
    state->tasks[++state->last_number] = task;
    task->number_ = state->last_number;
    task->due_ = never;
    task->deferral_ = Task::Deferral::none;
}

void Scheduler::retire(Task &task)
{
    const std::lock_guard guard(state_mutex);

    if (!task.is_enlisted())
        return;
    state->timers.erase({task.due_, task.number_});
    state->tasks.erase(task.number_.exchange(0));
}

void Scheduler::wake_deferred()
{
    Deferred *deferred = PerThread<Deferred>::find();

    while (deferred != nullptr && !deferred->tasks.empty()) {
        const auto task = deferred->tasks.back().lock();

        deferred->tasks.pop_back();
        if (task)
            task->nudge();
    }
}

// Those that come due meanwhile ring the alarm again, so that descriptors get their turn.
void Scheduler::serve_due()
{
    const Time time = now();
    std::unique_lock guard(state_mutex);

    for (size_t left = state->timers.size(); left != 0 && !state->timers.empty(); left--) {
        const auto [when, number] = *state->timers.begin();

        if (when > time)
            break;
        state->timers.erase(state->timers.begin());
        if (const auto task = find(number); task) {
            task->due_ = never;
            guard.unlock();
            task->serve(0);
            guard.lock();
        }
    }
    if (!state->timers.empty())
        set_alarm();
}

void Scheduler::serve(void * /*unused*/)
{
    constexpr int at_once = 16;
    epoll_event events[at_once];
    const Entered entered;
    const auto with_state = [](auto action) {
        const std::lock_guard guard(state_mutex);

        return action();
    };
    const int epoll = with_state([] { return state->epoll.get(); });

    is_serving = true;
    for (;;) {
        int count = 0;

        {
            const Unlocked unlocked;

            count = ORIGINAL(epoll_wait)(epoll, events, at_once, -1);
            if (count < 0 && errno != EINTR) {
                notice("the program has closed the sockets layer's descriptors");
                abort();
            }
        }

        const Time start = now();

        for (int index = 0; index < count; index++) {
            const uint64_t number = events[index].data.u64;

            if (number == 0)
                serve_due();
            else if (const auto task = with_state([number] { return find(number); }))
                task->serve(events[index].events);
        }
        if (needs_another_thread(start) &&
            error_of([] { start_thread("zwarp-sockets", serve, nullptr); }) == 0)
            state->threads++;
    }
}

bool Scheduler::wind_up(Time waited)
{
    std::unique_lock guard(state_mutex);
    const auto tasks = state->tasks;
    bool unfinished = false;

    guard.unlock();
    for (const auto &each : tasks) {
        Task &task = *each.second;
        const std::lock_guard locked(task);

        unfinished |= task.is_enlisted() && task.wind_up(waited);
    }
    return unfinished;
}

void Scheduler::make_unusable(int fd)
{
    if (is_running())
        ORIGINAL(dup3)(state->unusable.get(), fd, O_CLOEXEC);
    else
        ORIGINAL(dup3)(Fd(open_unusable()).get(), fd, O_CLOEXEC);
}

bool Scheduler::is_running()
{
    return served_process == getpid();
}

void Scheduler::restart_in_child()
{
    if (state == nullptr)
        return;
    for (const auto &each : state->tasks) {
        each.second->number_ = 0;
        each.second->needs_background_ = each.second->is_awaited_ = false;
        each.second->abandon();
    }
    delete std::exchange(state, nullptr);
}

} // namespace zwarp::sockets
