// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The engine's thread sleeps in epoll. Waking it for each packet would only slow a program that
// polls, so after a run of polls it stands by: it leaves the sockets alone, and looks once a tick
// whether the polling goes on. A program that lets it down, as one does that goes on to spin on
// its memory, is not trusted again for a while.
#include "userspace/engine.h"

#include <poll.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "userspace/events.h"

namespace zwarp::user {
namespace {

constexpr auto standby_tick = 1ms;
constexpr auto longest_poll_gap = 200us;
constexpr unsigned polls_to_stand_by = 16;
constexpr Clock::duration least_distrust = 8ms;
constexpr Clock::duration most_distrust = 1s;
// A poller reads a socket that has had all the recent input directly, and asks epoll only this often.
constexpr unsigned hot_polls = 8;
constexpr auto retry_time = 20ms;
constexpr auto exit_time = 5s;

[[gnu::tls_model("initial-exec")]] thread_local volatile bool holding;
std::atomic<bool> engine_exists;

} // namespace

class Engine {
public:
    // Never destroyed, since programs call verbs from their own destructors.
    static Engine &get()
    {
        static Engine &engine = *new Engine;

        return engine;
    }

    void lock();
    bool try_lock();
    void unlock();

    void start();
    void poll();
    void turn(Time now);
    void wind_up();

    void enter(Task &task);
    void leave(Task &task);
    void wake(Task &task);
    void wake_by(Task &task, Time when);
    void ring(Task &task);
    void count_armed(int change);

    struct Slot {
        bool open = false;
        Task *task = nullptr;
        uint32_t wanted = 0;
        uint32_t seen = 0;
    };

    void watch(int fd, Task &task, uint32_t events);
    void unwatch(int fd);

    std::vector<Slot> slots; // by descriptor
    unsigned generation = 0;
    uint64_t polls = 0;

private:
    enum class Rest { awake, watching, standing_by };
    using Events = std::array<epoll_event, 64>;

    Engine();
    void locked();
    void rouse(Rest from);
    void collect_bells();
    void clear_timer(Task &task);
    void note(const Events &events, int count);
    [[nodiscard]] bool may_stand_by(Time now) const;
    void stand_by();
    [[noreturn]] void serve();
    void restart_in_child();

    std::mutex mutex_;
    std::atomic<unsigned> waiters_{0};
    std::atomic<Task *> rung_{nullptr};
    std::atomic<Rest> rest_{Rest::awake};
    std::atomic<Time> last_poll_{};
    int cancel_state_ = 0;

    bool started_ = false;
    int epoll_ = -1;
    int alarm_ = -1; // an eventfd that ends the thread's rest
    Time resting_until_;
    std::list<Task *> idle_, ready_;
    Task::Timers timers_;

    int armed_ = 0;
    unsigned streak_ = 0; // of polls
    Time distrusted_until_;
    Clock::duration distrust_ = least_distrust;
    int hot_fd_ = -1;
    unsigned heat_ = 0;
};

Engine::Engine()
{
    // A signal handler may fork in the middle of a verb.
    static thread_local bool taken;
    static constexpr auto give_back = [] {
        if (taken)
            get().unlock();
    };

    pthread_atfork(
        [] {
            taken = !holding;
            if (taken)
                get().lock();
        },
        give_back,
        [] {
            get().restart_in_child();
            give_back();
        });
    engine_exists = true;
}

void Engine::locked()
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_);
}

void Engine::lock()
{
    holding = true;
    waiters_++;
    mutex_.lock();
    waiters_--;
    locked();
}

// A poller would take the lock again before a waiter has woken, time after time.
bool Engine::try_lock()
{
    if (holding || waiters_.load(std::memory_order_relaxed) != 0)
        return false;
    holding = true;
    if (!mutex_.try_lock()) {
        holding = false;
        return false;
    }
    locked();
    return true;
}

void Engine::unlock()
{
    const int cancel_state = cancel_state_;

    if (!ready_.empty() || (!timers_.empty() && timers_.begin()->first < resting_until_))
        rouse(Rest::watching);
    mutex_.unlock();
    holding = false;
    pthread_setcancelstate(cancel_state, nullptr);
}

void Engine::rouse(Rest from)
{
    if (rest_.load() == from && rest_.compare_exchange_strong(from, Rest::awake))
        signal_eventfd(alarm_);
}

void Engine::enter(Task &task)
{
    Task::Timers scratch{{Time{}, &task}};

    task.spare_timer_ = scratch.extract(scratch.begin());
    task.place_ = idle_.insert(idle_.end(), &task);
}

void Engine::leave(Task &task)
{
    collect_bells();
    clear_timer(task);
    (task.ready_ ? ready_ : idle_).erase(task.place_);
}

void Engine::wake(Task &task)
{
    if (!std::exchange(task.ready_, true))
        ready_.splice(ready_.end(), idle_, task.place_);
}

void Engine::clear_timer(Task &task)
{
    if (task.spare_timer_.empty())
        task.spare_timer_ = timers_.extract(task.timer_);
}

void Engine::wake_by(Task &task, Time when)
{
    if (task.spare_timer_.empty() && task.timer_->first <= when)
        return;
    clear_timer(task);
    task.spare_timer_.key() = when;
    task.timer_ = timers_.insert(std::move(task.spare_timer_));
}

void Engine::ring(Task &task)
{
    if (try_lock()) {
        if (error_of([&] { task.answer_bell(); }) != 0)
            wake(task);
        unlock();
    } else if (!task.rung_.exchange(true)) {
        task.next_rung_ = rung_.load();
        while (!rung_.compare_exchange_weak(task.next_rung_, &task)) {
        }
        // The thread announces its rest and then reads rung_, so one of us sees the other.
        rouse(Rest::watching);
    }
}

void Engine::collect_bells()
{
    if (rung_.load() == nullptr)
        return;
    for (Task *next = rung_.exchange(nullptr); next != nullptr;) {
        Task &task = *std::exchange(next, next->next_rung_);

        task.rung_ = false;
        wake(task);
    }
}

void Engine::count_armed(int change)
{
    armed_ += change;
    if (armed_ != 0)
        rouse(Rest::standing_by);
}

void Engine::watch(int fd, Task &task, uint32_t events)
{
    Slot &slot = slots[fd];
    epoll_event event{.events = events, .data = {.fd = fd}};

    if (slot.task == nullptr || slot.wanted != events) {
        start();
        checked(epoll_ctl(epoll_, slot.task == nullptr ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, fd, &event));
    }
    slot.task = &task;
    slot.wanted = events;
}

void Engine::unwatch(int fd)
{
    if (std::exchange(slots[fd].task, nullptr) != nullptr)
        epoll_ctl(epoll_, EPOLL_CTL_DEL, fd, nullptr);
    if (fd == hot_fd_)
        heat_ = 0;
}

// The thread gets its events without the lock, so a descriptor may be another's by now.
void Engine::note(const Events &events, int count)
{
    for (const epoll_event &event : std::span(events.data(), std::max(count, 0))) {
        const int fd = event.data.fd;

        if (fd == alarm_ || slots[fd].task == nullptr)
            continue;
        slots[fd].seen |= event.events;
        wake(*slots[fd].task);
        heat_ = fd == hot_fd_ ? std::min(heat_ + 1, hot_polls) : 0;
        hot_fd_ = fd;
    }
}

void Engine::turn(Time now)
{
    collect_bells();
    while (!timers_.empty() && timers_.begin()->first <= now) {
        Task &task = *timers_.begin()->second;

        clear_timer(task);
        wake(task);
    }
    for (size_t left = ready_.size(); left != 0 && !ready_.empty(); left--) {
        Task &task = *ready_.front();

        task.ready_ = false;
        idle_.splice(idle_.end(), ready_, task.place_);
        if (error_of([&] { task.run(); }) != 0)
            wake_by(task, now + retry_time);
    }
}

bool Engine::may_stand_by(Time now) const
{
    return streak_ >= polls_to_stand_by && armed_ == 0 && now >= distrusted_until_ &&
           now - last_poll_.load(std::memory_order_relaxed) < longest_poll_gap;
}

void Engine::poll()
{
    if (!try_lock()) {
        // The holder may be waiting for this CPU.
        sched_yield();
        return;
    }

    const Time now = Clock::now();

    streak_ = now - last_poll_.load(std::memory_order_relaxed) < longest_poll_gap ? streak_ + 1 : 0;
    if (++polls % hot_polls != 0 && heat_ == hot_polls && streak_ >= polls_to_stand_by) {
        slots[hot_fd_].seen |= EPOLLIN;
        wake(*slots[hot_fd_].task);
    } else if (started_) {
        Events events;

        note(events, epoll_wait(epoll_, events.data(), events.size(), 0));
    }
    turn(now);
    last_poll_.store(Clock::now(), std::memory_order_relaxed);
    if (may_stand_by(now))
        rouse(Rest::watching);
    unlock();
}

// Returns with the lock, once the polling has stopped or a CQ has been armed.
void Engine::stand_by()
{
    const Time since = Clock::now();
    pollfd alarm{.fd = alarm_, .events = POLLIN, .revents = 0};
    eventfd_t ignored = 0;

    rest_ = Rest::standing_by;
    unlock();
    for (;;) {
        if (::poll(&alarm, 1, standby_tick / 1ms) > 0)
            eventfd_read(alarm_, &ignored);
        if (rest_ != Rest::standing_by) {
            lock();
            return;
        }
        // A lock that is held means a long piece of the work is under way.
        if (Clock::now() - last_poll_.load(std::memory_order_relaxed) >= longest_poll_gap && try_lock())
            break;
    }

    const Time now = Clock::now();

    distrust_ = now - since > least_distrust ? least_distrust : std::min(2 * distrust_, most_distrust);
    distrusted_until_ = now + distrust_;
    rest_ = Rest::awake;
}

void Engine::serve()
{
    Events events;
    eventfd_t ignored = 0;

    lock();
    for (;;) {
        turn(Clock::now());

        const Time now = Clock::now();
        int milliseconds = -1;

        if (may_stand_by(now)) {
            stand_by();
            continue;
        }
        resting_until_ = timers_.empty() ? Time::max() : timers_.begin()->first;
        if (!timers_.empty())
            milliseconds =
                std::max(std::chrono::ceil<std::chrono::milliseconds>(resting_until_ - now), 0ms) / 1ms;
        if (ready_.empty())
            rest_ = Rest::watching;
        if (!ready_.empty() || rung_.load() != nullptr)
            milliseconds = 0;
        unlock();
        // The mutex is not fair, and a busy engine would shut the program out.
        while (milliseconds == 0 && waiters_ != 0)
            sched_yield();

        const int count = epoll_wait(epoll_, events.data(), events.size(), milliseconds);

        rest_ = Rest::awake;
        if (std::any_of(events.data(), events.data() + std::max(count, 0),
                        [this](const epoll_event &event) { return event.data.fd == alarm_; }))
            eventfd_read(alarm_, &ignored);
        lock();
        note(events, count);
    }
}

void Engine::start()
{
    sigset_t all;
    sigset_t before;
    pthread_t thread{};

    if (started_)
        return;
    if (epoll_ < 0)
        epoll_ = checked(epoll_create1(EPOLL_CLOEXEC));
    if (alarm_ < 0)
        alarm_ = checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));

    epoll_event event{.events = EPOLLIN, .data = {.fd = alarm_}};

    require(epoll_ctl(epoll_, EPOLL_CTL_ADD, alarm_, &event) == 0 || errno == EEXIST, ENOMEM);
    // The program's signals are for its own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int error = pthread_create(
        &thread, nullptr, [](void *) -> void * { get().serve(); }, nullptr);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    require(error == 0, error, "cannot start the engine's thread");
    pthread_setname_np(thread, "zwarp");
    pthread_detach(thread);
    started_ = true;
}

// The connections stay the parent's, and end when it closes them.
void Engine::restart_in_child()
{
    for (size_t fd = 0; fd < slots.size(); fd++) {
        if (std::exchange(slots[fd], {}).open)
            close(static_cast<int>(fd));
    }
    for (int *fd : {&epoll_, &alarm_}) {
        if (*fd >= 0)
            close(std::exchange(*fd, -1));
    }
    generation++;
    started_ = false;
    heat_ = 0;
    waiters_ = 0;
    rest_ = Rest::awake;
}

// A request that has completed may not have left yet, and the kernel resets a closed socket
// as soon as the peer sends to it.
void Engine::wind_up()
{
    const Time deadline = Clock::now() + exit_time;

    for (bool unfinished = true; unfinished && Clock::now() < deadline;) {
        {
            const Locked locked;
            const size_t tasks = idle_.size() + ready_.size();
            std::vector<Task *> all(idle_.begin(), idle_.end());

            all.insert(all.end(), ready_.begin(), ready_.end());
            unfinished =
                std::ranges::count_if(all, &Task::wind_up) != 0 || idle_.size() + ready_.size() > tasks;
        }
        if (unfinished)
            usleep(200);
    }
}

[[gnu::destructor]] static void wind_up_at_exit()
{
    // A signal handler may call exit() in the middle of a verb.
    if (engine_exists && !holding)
        error_of([] { Engine::get().wind_up(); });
}

Locked::Locked()
{
    // A signal handler's exit() runs the program's destructors in the middle of a verb.
    require(!holding, EDEADLK);
    Engine::get().lock();
}

Locked::~Locked()
{
    Engine::get().unlock();
}

bool Locked::by_this_thread()
{
    return holding;
}

Task::Task()
{
    Engine::get().enter(*this);
}

Task::~Task()
{
    Engine::get().leave(*this);
}

void Task::wake()
{
    Engine::get().wake(*this);
}

void Task::wake_by(Time when)
{
    Engine::get().wake_by(*this, when);
}

void Task::ring()
{
    Engine::get().ring(*this);
}

Descriptor::Descriptor(int fd) : fd_(fd), generation_(Engine::get().generation)
{
    auto &slots = Engine::get().slots;

    if (fd < 0)
        refuse(errno, errno == EMFILE
                          ? "out of descriptors, of which each connection takes one: see ulimit -n"
                          : "");
    if (error_of([&] { slots.resize(std::max<size_t>(slots.size(), fd + 1)); }) != 0) {
        close(fd);
        refuse(ENOMEM);
    }
    slots[fd] = {.open = true};
}

Descriptor::Descriptor(Descriptor &&other) noexcept
    : fd_(std::exchange(other.fd_, -1)), generation_(other.generation_)
{
}

Descriptor &Descriptor::operator=(Descriptor &&other) noexcept
{
    Descriptor taken(std::move(other));

    std::swap(fd_, taken.fd_);
    std::swap(generation_, taken.generation_);
    return *this;
}

Descriptor::~Descriptor()
{
    if (!is_open())
        return;
    unwatch();
    Engine::get().slots[fd_] = {};
    close(fd_);
}

int Descriptor::fd() const
{
    return generation_ == Engine::get().generation ? fd_ : -1;
}

void Descriptor::watch(Task &task, uint32_t events) const
{
    if (is_open())
        Engine::get().watch(fd_, task, events);
}

void Descriptor::unwatch() const
{
    if (is_open())
        Engine::get().unwatch(fd_);
}

uint32_t Descriptor::take_events() const
{
    return is_open() ? std::exchange(Engine::get().slots[fd_].seen, 0) : uint32_t{EPOLLHUP};
}

void engine::poll()
{
    Engine::get().poll();
}

void engine::start()
{
    Engine::get().start();
}

void engine::catch_up()
{
    Engine::get().turn(Clock::now());
}

uint64_t engine::polls()
{
    return Engine::get().polls;
}

void engine::count_armed(int change)
{
    Engine::get().count_armed(change);
}

unsigned engine::generation()
{
    return Engine::get().generation;
}

uint32_t random_below(uint32_t limit)
{
    uint64_t bits = 0;

    while (getrandom(&bits, sizeof(bits), 0) < 0)
        require(errno == EINTR, errno, "the system gives no random numbers");
    return bits % limit;
}

} // namespace zwarp::user
