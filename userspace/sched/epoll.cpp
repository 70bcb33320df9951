// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sched/epoll.h"

#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "userspace/sched/process.h"
#include "userspace/sched/sched.h"

namespace zwarp::user {
namespace {

constexpr unsigned events_to_be_busiest = 8;

struct Slot {
    bool open = false;
    Task *task = nullptr;
    uint32_t wanted = 0;
    uint32_t seen = 0;
};

int epoll_set = -1;
int busiest_fd = -1;
unsigned busiest_events; // in a row
int aside_fd = -1;       // watched, but not in the set

// By descriptor.
constexpr auto &slots = forever<std::vector<Slot>>;

void wake_task(int fd, uint32_t events)
{
    slots()[fd].seen |= events;
    slots()[fd].task->wake();
}

} // namespace

Descriptor::Descriptor(int fd) : fd_(fd), generation_(process::generation())
{
    if (fd < 0)
        refuse(errno, errno == EMFILE
                          ? "out of descriptors, of which each connection takes one: see ulimit -n"
                          : "");
    if (error_of([&] { slots().resize(std::max<size_t>(slots().size(), fd + 1)); }) != 0) {
        close(fd);
        refuse(ENOMEM);
    }
    slots()[fd] = {.open = true};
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
    slots()[fd_] = {};
    close(fd_);
}

int Descriptor::fd() const
{
    return generation_ == process::generation() ? fd_ : -1;
}

void Descriptor::watch(Task &task, uint32_t events) const
{
    if (!is_open())
        return;

    Slot &slot = slots()[fd_];
    epoll_event event{.events = events, .data = {.fd = fd_}};

    if (slot.task == nullptr || slot.wanted != events) {
        const bool is_in_set = slot.task != nullptr && fd_ != aside_fd;

        sched::start();
        checked(epoll_ctl(epoll_set, is_in_set ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, fd_, &event));
        if (fd_ == aside_fd)
            aside_fd = -1;
        // So that one whose events keep changing is not set aside each time.
        if (fd_ == busiest_fd)
            busiest_events = 0;
    }
    slot.task = &task;
    slot.wanted = events;
}

void Descriptor::unwatch() const
{
    if (!is_open())
        return;
    if (std::exchange(slots()[fd_].task, nullptr) != nullptr)
        epoll_ctl(epoll_set, EPOLL_CTL_DEL, fd_, nullptr);
    if (fd_ == aside_fd)
        aside_fd = -1;
    if (fd_ == busiest_fd)
        busiest_events = 0;
}

uint32_t Descriptor::take_events() const
{
    return is_open() ? std::exchange(slots()[fd_].seen, 0) : uint32_t{EPOLLHUP};
}

Readiness::Readiness(int milliseconds)
    : count_(
          std::max(epoll_wait(epoll_set, events_.data(), static_cast<int>(events_.size()), milliseconds), 0))
{
}

bool Readiness::includes(int fd) const
{
    return std::any_of(events_.begin(), events_.begin() + count_,
                       [fd](const epoll_event &event) { return event.data.fd == fd; });
}

// The thread gets its events without the lock, so a descriptor may be another's by now.
void Readiness::wake_tasks() const
{
    for (const epoll_event &event : std::span(events_.data(), count_)) {
        const int fd = event.data.fd;

        if (static_cast<size_t>(fd) >= slots().size() || slots()[fd].task == nullptr)
            continue;
        wake_task(fd, event.events);
        busiest_events = fd == busiest_fd ? std::min(busiest_events + 1, events_to_be_busiest) : 0;
        busiest_fd = fd;
    }
    if (aside_fd >= 0)
        wake_task(aside_fd, EPOLLIN);
    if (aside_fd != busiest_fd)
        descriptors::put_back();
}

void descriptors::open_set(int alarm)
{
    epoll_event event{.events = EPOLLIN, .data = {.fd = alarm}};

    if (epoll_set < 0)
        epoll_set = checked(epoll_create1(EPOLL_CLOEXEC));
    require(epoll_ctl(epoll_set, EPOLL_CTL_ADD, alarm, &event) == 0 || errno == EEXIST, ENOMEM);
}

bool descriptors::wake_busiest()
{
    if (busiest_events != events_to_be_busiest)
        return false;
    wake_task(busiest_fd, EPOLLIN);
    return true;
}

// Reading finds out all that epoll would tell, unless something other than input is waited for.
void descriptors::set_busiest_aside()
{
    if (aside_fd < 0 && busiest_events == events_to_be_busiest && slots()[busiest_fd].wanted == EPOLLIN &&
        epoll_ctl(epoll_set, EPOLL_CTL_DEL, busiest_fd, nullptr) == 0)
        aside_fd = busiest_fd;
}

bool descriptors::put_back()
{
    epoll_event event{.events = EPOLLIN, .data = {.fd = aside_fd}};

    if (aside_fd >= 0 && epoll_ctl(epoll_set, EPOLL_CTL_ADD, aside_fd, &event) == 0)
        aside_fd = -1;
    return aside_fd < 0;
}

void descriptors::close_all()
{
    for (size_t fd = 0; fd < slots().size(); fd++) {
        if (std::exchange(slots()[fd], {}).open)
            close(static_cast<int>(fd));
    }
    if (epoll_set >= 0)
        close(std::exchange(epoll_set, -1));
    aside_fd = -1;
    busiest_events = 0;
}

} // namespace zwarp::user
