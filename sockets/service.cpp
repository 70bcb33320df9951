// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/service.h"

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

} // namespace

class Service {
public:
    static inline Service *instance;

    Service();

    void enlist(const std::shared_ptr<Task> &task);
    void retire(Task &task);
    void wake(Task &task);
    void wake_by(Task &task, Time when);
    void defer(Task &task, Task::Deferral deferral);
    void wake_deferred();
    [[nodiscard]] bool has_work() const { return !ready_.empty(); }
    void catch_up();
    bool wind_up(Time waited);
    void abandon();

    Fd epoll{checked(epoll_create1(EPOLL_CLOEXEC))};

private:
    [[noreturn]] void serve();
    Task *find(uint64_t number);
    void wake_due();

    Fd alarm_{checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
    // The rest name tasks by number, so that one can retire without looking for itself there.
    std::map<uint64_t, std::shared_ptr<Task>> tasks_;
    std::multimap<Time, uint64_t> timers_;
    std::vector<uint64_t> ready_, deferred_;
    uint64_t last_number_ = 0;
    Time resting_until_ = 0;
};

Service::Service()
{
    epoll_event event{EPOLLIN | EPOLLET, {}};

    checked(epoll_ctl(epoll.get(), EPOLL_CTL_ADD, alarm_.get(), &event));
    start_thread<&Service::serve>("zwarp-sockets", *this);
    served_process = getpid();
}

Task *Service::find(uint64_t number)
{
    const auto found = tasks_.find(number);

    return found != tasks_.end() ? found->second.get() : nullptr;
}

void Service::enlist(const std::shared_ptr<Task> &task)
{
    tasks_[++last_number_] = task;
    task->number_ = last_number_;
    task->due_ = never;
    task->ready_ = false;
    task->deferral_ = Task::Deferral::none;
}

void Service::retire(Task &task)
{
    tasks_.erase(std::exchange(task.number_, 0));
}

void Service::wake(Task &task)
{
    if (!task.ready_)
        ready_.push_back(task.number_);
    task.ready_ = true;
}

void Service::wake_by(Task &task, Time when)
{
    if (when >= task.due_)
        return;
    timers_.emplace(when, task.number_);
    task.due_ = when;
    if (when < resting_until_) {
        resting_until_ = 0;
        eventfd_write(alarm_.get(), 1);
    }
}

void Service::defer(Task &task, Task::Deferral deferral)
{
    if (task.deferral_ >= deferral)
        return;
    if (std::exchange(task.deferral_, deferral) == Task::Deferral::none)
        deferred_.push_back(task.number_);
    if (deferral == Task::Deferral::brief)
        wake_by(task, now() + longest_deferral);
}

void Service::wake_deferred()
{
    for (const uint64_t number : deferred_) {
        if (Task *task = find(number))
            wake(*task);
    }
    deferred_.clear();
}

void Service::wake_due()
{
    for (const Time time = now(); !timers_.empty() && timers_.begin()->first <= time;) {
        const auto [when, number] = *timers_.begin();

        timers_.erase(timers_.begin());
        if (Task *task = find(number); task != nullptr && task->due_ == when) {
            task->due_ = never;
            wake(*task);
        }
    }
}

void Service::catch_up()
{
    if (SignalsHeld::may_be_in_handler()) {
        eventfd_write(alarm_.get(), 1);
        return;
    }
    // Running one may wake more.
    for (size_t next = 0; next < ready_.size(); next++) {
        if (const auto found = tasks_.find(ready_[next]); found != tasks_.end()) {
            const std::shared_ptr<Task> task = found->second;

            task->ready_ = false;
            if (std::exchange(task->deferral_, Task::Deferral::none) != Task::Deferral::none)
                std::erase(deferred_, task->number_);
            error_of([&] { task->run(); });
        }
    }
    ready_.clear();
}

bool Service::wind_up(Time waited)
{
    bool unfinished = false;

    for (const auto &each : tasks_)
        unfinished |= each.second->wind_up(waited);
    return unfinished;
}

void Service::abandon()
{
    for (const auto &each : tasks_) {
        each.second->number_ = 0;
        each.second->abandon();
    }
}

void Service::serve()
{
    constexpr int at_once = 64;
    epoll_event events[at_once];
    const Locked locked;

    is_serving = true;
    for (;;) {
        int count = 0;

        wake_due();
        catch_up();
        resting_until_ = timers_.empty() ? never : timers_.begin()->first;

        const int rest = milliseconds_until(resting_until_);

        {
            const Unlocked unlocked;

            count = ORIGINAL(epoll_wait)(epoll.get(), events, at_once, rest);
            if (count < 0 && errno != EINTR) {
                notice("the program has closed the sockets layer's descriptors");
                abort();
            }
        }
        resting_until_ = 0;
        for (int index = 0; index < count; index++) {
            if (Task *task = find(events[index].data.u64)) {
                task->events_ |= events[index].events;
                wake(*task);
            }
        }
    }
}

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

    service::catch_up();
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
    if (is_enlisted())
        Service::instance->wake(*this);
}

void Task::wake_by(Time when)
{
    if (is_enlisted())
        Service::instance->wake_by(*this, when);
}

void Task::defer(Deferral deferral)
{
    if (is_enlisted())
        Service::instance->defer(*this, deferral);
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

    checked(epoll_ctl(Service::instance->epoll.get(), EPOLL_CTL_ADD, fd, &event));
}

void Task::unwatch(int fd)
{
    epoll_ctl(Service::instance->epoll.get(), EPOLL_CTL_DEL, fd, nullptr);
}

void service::enlist(const std::shared_ptr<Task> &task)
{
    if (Service::instance == nullptr)
        Service::instance = new Service;
    Service::instance->enlist(task);
}

void service::retire(Task &task)
{
    if (task.is_enlisted())
        Service::instance->retire(task);
}

void service::catch_up()
{
    if (Service::instance != nullptr && Service::instance->has_work())
        Service::instance->catch_up();
}

void service::wake_deferred()
{
    if (Service::instance != nullptr)
        Service::instance->wake_deferred();
}

bool service::wind_up(Time waited)
{
    return Service::instance->wind_up(waited);
}

bool service::is_running()
{
    return served_process == getpid();
}

void service::restart_in_child()
{
    if (Service::instance != nullptr)
        Service::instance->abandon();
    delete std::exchange(Service::instance, nullptr);
}

} // namespace zwarp::sockets
