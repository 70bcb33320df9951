// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/base/sched.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <vector>

#include "lib/thread.h"

namespace zwarp::sockets {
namespace {

constexpr Time longest_deferral = millisecond;

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
std::atomic<pid_t> served_process;
[[gnu::tls_model("initial-exec")]] thread_local volatile bool holding;
[[gnu::tls_model("initial-exec")]] thread_local bool is_serving;
int holders_cancel_state;
int holders_errno;

// Made with the thread. All but `tasks` name tasks by number, so that one can retire without looking for
// itself there.
struct State {
    Fd epoll{checked(epoll_create1(EPOLL_CLOEXEC))};
    Fd alarm{checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
    std::map<uint64_t, std::shared_ptr<Task>> tasks;
    std::multimap<Time, uint64_t> timers;
    std::vector<uint64_t> ready, deferred;
    uint64_t last_number = 0;
    Time resting_until = 0;
} * state;

Task *find(uint64_t number)
{
    const auto found = state->tasks.find(number);

    return found != state->tasks.end() ? found->second.get() : nullptr;
}

} // namespace

bool Locked::by_this_thread()
{
    return holding;
}

void Locked::take()
{
    int cancel_state = 0;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    holding = true;
    pthread_mutex_lock(&mutex);
    holders_cancel_state = cancel_state;
    holders_errno = errno;
}

void Locked::release()
{
    const int cancel_state = holders_cancel_state;

    Scheduler::catch_up();
    errno = holders_errno;
    pthread_mutex_unlock(&mutex);
    holding = false;
    pthread_setcancelstate(cancel_state, nullptr);
}

Unlocked::Unlocked() : cancel_state_(std::exchange(holders_cancel_state, PTHREAD_CANCEL_DISABLE))
{
    Locked::release();
}

Unlocked::~Unlocked()
{
    Locked::take();
    holders_cancel_state = cancel_state_;
}

void Task::wake()
{
    if (is_enlisted() && !ready_) {
        state->ready.push_back(number_);
        ready_ = true;
    }
}

void Task::wake_by(Time when)
{
    if (!is_enlisted() || when >= due_)
        return;
    state->timers.emplace(when, number_);
    due_ = when;
    if (when < state->resting_until) {
        state->resting_until = 0;
        eventfd_write(state->alarm.get(), 1);
    }
}

void Task::defer(Deferral deferral)
{
    if (!is_enlisted() || deferral_ >= deferral)
        return;
    if (std::exchange(deferral_, deferral) == Deferral::none)
        state->deferred.push_back(number_);
    if (deferral == Deferral::brief)
        wake_by(now() + longest_deferral);
}

bool Task::is_in_background()
{
    if (!is_serving)
        wake_by(now());
    return is_serving;
}

void Task::watch(int fd) const
{
    epoll_event event{EPOLLIN | EPOLLPRI | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.u64 = number_}};

    checked(epoll_ctl(state->epoll.get(), EPOLL_CTL_ADD, fd, &event));
}

void Task::unwatch(int fd)
{
    epoll_ctl(state->epoll.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void Scheduler::enlist(const std::shared_ptr<Task> &task)
{
    if (state == nullptr) {
        auto fresh = std::make_unique<State>();
        epoll_event event{EPOLLIN | EPOLLET, {}};

        checked(epoll_ctl(fresh->epoll.get(), EPOLL_CTL_ADD, fresh->alarm.get(), &event));
        // It waits for the lock before it looks at the state.
        start_thread("zwarp-sockets", serve, nullptr);
        state = fresh.release();
        served_process = getpid();
    }
    state->tasks[++state->last_number] = task;
    task->number_ = state->last_number;
    task->due_ = never;
    task->ready_ = false;
    task->deferral_ = Task::Deferral::none;
}

void Scheduler::retire(Task &task)
{
    if (task.is_enlisted())
        state->tasks.erase(std::exchange(task.number_, 0));
}

void Scheduler::wake_deferred()
{
    if (state == nullptr)
        return;
    for (const uint64_t number : state->deferred) {
        if (Task *task = find(number))
            task->wake();
    }
    state->deferred.clear();
}

void Scheduler::wake_due()
{
    for (const Time time = now(); !state->timers.empty() && state->timers.begin()->first <= time;) {
        const auto [when, number] = *state->timers.begin();

        state->timers.erase(state->timers.begin());
        if (Task *task = find(number); task != nullptr && task->due_ == when) {
            task->due_ = never;
            task->wake();
        }
    }
}

void Scheduler::catch_up()
{
    if (state == nullptr || state->ready.empty())
        return;
    if (SignalsHeld::may_be_in_handler()) {
        eventfd_write(state->alarm.get(), 1);
        return;
    }
    // Running one may wake more.
    for (size_t next = 0; next < state->ready.size(); next++) {
        if (const auto found = state->tasks.find(state->ready[next]); found != state->tasks.end()) {
            const std::shared_ptr<Task> task = found->second;

            task->ready_ = false;
            if (std::exchange(task->deferral_, Task::Deferral::none) != Task::Deferral::none)
                std::erase(state->deferred, task->number_);
            error_of([&] { task->run(); });
        }
    }
    state->ready.clear();
}

void Scheduler::serve(void * /*unused*/)
{
    constexpr int at_once = 64;
    epoll_event events[at_once];
    const Locked locked;

    is_serving = true;
    for (;;) {
        int count = 0;

        wake_due();
        catch_up();
        state->resting_until = state->timers.empty() ? never : state->timers.begin()->first;

        const int rest = milliseconds_until(state->resting_until);

        {
            const Unlocked unlocked;

            count = ORIGINAL(epoll_wait)(state->epoll.get(), events, at_once, rest);
            if (count < 0 && errno != EINTR) {
                notice("the program has closed the sockets layer's descriptors");
                abort();
            }
        }
        state->resting_until = 0;
        for (int index = 0; index < count; index++) {
            if (Task *task = find(events[index].data.u64)) {
                task->events_ |= events[index].events;
                task->wake();
            }
        }
    }
}

bool Scheduler::wind_up(Time waited)
{
    bool unfinished = false;

    for (const auto &each : state->tasks)
        unfinished |= each.second->wind_up(waited);
    return unfinished;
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
        each.second->abandon();
    }
    delete std::exchange(state, nullptr);
}

} // namespace zwarp::sockets
