// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// All wait in one epoll set, which holds the groups' sets, a timer, and an eventfd for requests.
#include "userspace/sched/threads.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include <algorithm>

#include "lib/thread.h"
#include "userspace/queue/events.h"
#include "userspace/sched/poll_group.h"
#include "userspace/sched/process.h"

namespace zwarp::user {
namespace {

// The other events carry a group's index.
constexpr uint32_t timer_event = PollGroup::limit, request_event = PollGroup::limit + 1;
constexpr unsigned bits_in_word = 64;
constexpr auto longest_turn = 200us;

constinit struct ThreadPool {
    [[noreturn]] void serve();
    void grow();
    PollGroup *next_group();
    PollGroup *take_request();

    std::atomic<int> set{-1}, timer{-1}, alarm{-1};
    std::atomic<Time> timer_due{Time::max()};
    std::array<std::atomic<uint64_t>, PollGroup::limit / bits_in_word> requests{};
    std::atomic<unsigned> last_request{0};

    std::atomic<int> size{0}, idle{0};
    std::atomic<int> cpus{1};
    std::atomic<int> data_groups{0}; // that have descriptors
} pool;

int control_set(int operation, int fd, uint32_t events, uint32_t name)
{
    epoll_event event{.events = events, .data = {.u32 = name}};

    return epoll_ctl(pool.set, operation, fd, &event);
}

// Since Linux 6.12, a thread that asks for short time slices preempts one that spins as soon as it is woken.
void ask_for_short_slices()
{
    // The C library has no struct sched_attr.
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes{};

    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) == 0 &&
        attributes.policy == SCHED_OTHER) {
        attributes.runtime = 100us / 1ns;
        syscall(SYS_sched_setattr, 0, &attributes, 0);
    }
}

// Groups take turns, and another thread is woken for the next.
PollGroup *ThreadPool::take_request()
{
    const auto groups = PollGroup::all();
    const unsigned last = last_request;

    for (unsigned step = 1; step <= groups.size(); step++) {
        const unsigned index = (last + step) % groups.size();
        const uint64_t bit = uint64_t{1} << index % bits_in_word;
        std::atomic<uint64_t> &word = requests[index / bits_in_word];

        if ((word & bit) == 0 || (word.fetch_and(~bit) & bit) == 0)
            continue;
        last_request = index;
        if (std::ranges::any_of(requests, [](uint64_t each) { return each != 0; }))
            signal_eventfd(alarm);
        return &groups[index];
    }
    return nullptr;
}

PollGroup *ThreadPool::next_group()
{
    epoll_event event{};

    idle++;

    const int count = epoll_wait(set, &event, 1, -1);

    idle--;
    if (count != 1)
        return nullptr;
    if (event.data.u32 == request_event)
        return take_request();
    if (event.data.u32 == timer_event) {
        timer_due = Time::max();
        sched::check_due_groups();
        return nullptr;
    }

    PollGroup &group = PollGroup::all()[event.data.u32];

    group.turns.watched = false;
    return &group;
}

// One stays free for the other groups. Starting it calls the program's allocator, so not under the engine's
// lock.
void ThreadPool::grow()
{
    int before = size;

    if (idle != 0 || before >= std::min<int>(cpus, data_groups) ||
        !size.compare_exchange_strong(before, before + 1))
        return;

    const std::lock_guard guard(threads::starting);

    if (error_of([this] { start_thread<&ThreadPool::serve>("zwarp", *this); }) != 0)
        cpus = --size;
}

// A thread keeps a busy group, whose data are in its cache, while another sees to the rest. With only
// one group on the data path, the rest can wait for a moment.
void ThreadPool::serve()
{
    ask_for_short_slices();
    for (;;) {
        if (PollGroup *group = next_group()) {
            grow();
            for (Time until = Clock::now() + longest_turn;
                 sched::serve(*group, idle != 0 || (data_groups == 1 && Clock::now() < until));) {
            }
        }
    }
}

} // namespace

void threads::start()
{
    if (pool.size != 0)
        return;

    Fd set(checked_descriptor(epoll_create1(EPOLL_CLOEXEC)));
    Fd timer(checked_descriptor(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)));
    Fd alarm(checked_descriptor(eventfd(0, EFD_CLOEXEC)));
    const itimerspec at_once{.it_interval = {}, .it_value = {0, 1}};

    pool.set = set.get();
    checked(control_set(EPOLL_CTL_ADD, timer.get(), EPOLLIN | EPOLLET, timer_event));
    checked(control_set(EPOLL_CTL_ADD, alarm.get(), EPOLLIN | EPOLLET, request_event));
    pool.cpus = usable_cpus();
    pool.timer = timer.get();
    pool.alarm = alarm.get();
    pool.size = 1;
    if (const int error = error_of([] { start_thread<&ThreadPool::serve>("zwarp", pool); })) {
        pool.size = 0;
        pool.timer = pool.alarm = -1;
        refuse(error);
    }
    // For what was asked before there was a thread.
    timerfd_settime(timer.release(), 0, &at_once, nullptr);
    signal_eventfd(alarm.release());
    set.release();
    process::claim();
}

void threads::add(const PollGroup &group)
{
    start();
    checked(control_set(EPOLL_CTL_ADD, group.descriptors.fd(), EPOLLONESHOT, group.index()));
    pool.data_groups += group.index() != 0 ? 1 : 0;
}

void threads::remove(const PollGroup &group)
{
    control_set(EPOLL_CTL_DEL, group.descriptors.fd(), 0, 0);
    pool.data_groups -= group.index() != 0 ? 1 : 0;
}

void threads::watch(const PollGroup &group, bool wanted)
{
    control_set(EPOLL_CTL_MOD, group.descriptors.fd(), (wanted ? EPOLLIN : 0U) | EPOLLONESHOT, group.index());
}

unsigned threads::cpus()
{
    return pool.cpus;
}

void threads::request(const PollGroup &group)
{
    const uint64_t bit = uint64_t{1} << group.index() % bits_in_word;
    std::atomic<uint64_t> &word = pool.requests[group.index() / bits_in_word];

    if ((word & bit) == 0 && (word.fetch_or(bit) & bit) == 0)
        signal_eventfd(pool.alarm);
}

// Of two threads that set the timer at once, the later may have the older time. It then sets it again.
void threads::wake_by(Time when)
{
    Time before = pool.timer_due;

    do {
        if (before <= when)
            return;
    } while (!pool.timer_due.compare_exchange_weak(before, when));
    for (Time set = Time::max(); set != when && when != Time::max(); when = pool.timer_due) {
        const auto since = when.time_since_epoch();
        const itimerspec expiry{.it_interval = {}, .it_value = {since / 1s, since % 1s / 1ns}};

        timerfd_settime(pool.timer, TFD_TIMER_ABSTIME, &expiry, nullptr);
        set = when;
    }
}

void threads::forget()
{
    if (pool.size.exchange(0) != 0) {
        for (std::atomic<int> *fd : {&pool.set, &pool.timer, &pool.alarm})
            close(fd->exchange(-1));
    }
    pool.idle = pool.data_groups = 0;
    pool.timer_due = Time::max();
}

} // namespace zwarp::user
