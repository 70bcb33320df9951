// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/sched/epoll.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "lib/bare_syscall.h"
#include "userspace/sched/poll_group.h"
#include "userspace/sched/process.h"
#include "userspace/sched/threads.h"

namespace zwarp::user {
namespace {

constexpr unsigned events_to_be_busiest = 8;

struct Slot {
    bool open = false;
    EpollSet *set = nullptr; // while it is watched
    Task *task = nullptr;
    uint32_t wanted = 0;
    uint32_t seen = 0;
    std::array<char, stripe::alignment> gap{}; // its neighbours may be other threads'
};

// By descriptor.
constexpr auto &slots = forever<std::vector<Slot>>;

void wake_task(int fd, uint32_t events)
{
    slots()[fd].seen |= events;
    slots()[fd].task->wake();
}

// Unlike a read, this does not lock the socket against the packet that is arriving.
void look_at(int fd)
{
    constexpr timespec at_once{};
    pollfd asked{.fd = fd,
                 .events = static_cast<short>(slots()[fd].wanted & (EPOLLIN | EPOLLOUT | EPOLLRDHUP)),
                 .revents = 0};

    if (bare_syscall(SYS_ppoll, &asked, 1, &at_once, nullptr, 0) > 0)
        wake_task(fd, static_cast<uint16_t>(asked.revents));
}

} // namespace

int checked_descriptor(int fd)
{
    if (fd < 0)
        refuse(errno, errno == EMFILE
                          ? "out of descriptors, of which each connection takes one: see ulimit -n"
                          : "");
    return fd;
}

Descriptor::Descriptor(int fd) : fd_(checked_descriptor(fd)), generation_(process::generation())
{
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
    EpollSet &set = task.group().descriptors;

    if (slot.set != &set) {
        unwatch();
        set.open();
        set.watched_.insert(fd_);
        if (set.control(EPOLL_CTL_ADD, fd_, events) != 0) {
            set.watched_.erase(fd_);
            refuse(errno);
        }
        slot.set = &set;
    } else if (slot.wanted != events && fd_ != set.aside_) {
        checked(set.control(EPOLL_CTL_MOD, fd_, events));
    }
    slot.task = &task;
    slot.wanted = events;
}

void Descriptor::unwatch() const
{
    if (!is_open())
        return;
    if (EpollSet *set = std::exchange(slots()[fd_].set, nullptr)) {
        set->control(EPOLL_CTL_DEL, fd_, 0);
        set->watched_.erase(fd_);
        if (fd_ == set->aside_)
            set->aside_ = -1;
        if (fd_ == set->busiest_)
            set->busiest_events_ = 0;
    }
}

uint32_t Descriptor::take_events() const
{
    return is_open() ? std::exchange(slots()[fd_].seen, 0) : uint32_t{EPOLLHUP};
}

void EpollSet::open()
{
    if (is_open())
        return;
    fd_ = checked_descriptor(epoll_create1(EPOLL_CLOEXEC));
    if (const int error = error_of([&] { threads::add(owner_); })) {
        ::close(std::exchange(fd_, -1));
        refuse(error);
    }
    sched::note_change(owner_);
}

void EpollSet::close()
{
    if (is_open())
        threads::remove(owner_);
    for (const int fd : watched_)
        slots()[fd].set = nullptr;
    forget();
}

void EpollSet::forget()
{
    if (is_open())
        ::close(std::exchange(fd_, -1));
    watched_.clear();
    aside_ = -1;
    busiest_events_ = 0;
}

int EpollSet::control(int operation, int fd, uint32_t events) const
{
    epoll_event event{.events = events, .data = {.fd = fd}};

    return epoll_ctl(fd_, operation, fd, &event);
}

void EpollSet::absorb(EpollSet &other)
{
    if (other.watched_.empty())
        return;
    open();
    for (auto next = other.watched_.begin(); next != other.watched_.end(); ++next) {
        if (control(EPOLL_CTL_ADD, *next, slots()[*next].wanted) != 0) {
            std::for_each(other.watched_.begin(), next, [this](int fd) { control(EPOLL_CTL_DEL, fd, 0); });
            refuse(ENOMEM);
        }
    }
    for (const int fd : other.watched_)
        slots()[fd].set = this;
    watched_.merge(other.watched_);
}

bool EpollSet::look()
{
    std::array<epoll_event, 64> events;
    const int count = is_open() ? std::max(epoll_wait(fd_, events.data(), events.size(), 0), 0) : 0;

    for (const epoll_event &event : std::span(events.data(), count)) {
        const int fd = event.data.fd;

        wake_task(fd, event.events);
        busiest_events_ = fd == busiest_ ? std::min(busiest_events_ + 1, events_to_be_busiest) : 0;
        busiest_ = fd;
    }
    if (aside_ >= 0)
        look_at(aside_);
    if (aside_ != busiest_)
        put_back();
    return count != 0;
}

bool EpollSet::look_at_busiest(bool others_are_due)
{
    if (busiest_events_ != events_to_be_busiest || (others_are_due && watched_.size() > 1))
        return false;
    look_at(busiest_);
    return true;
}

void EpollSet::set_busiest_aside()
{
    if (aside_ < 0 && busiest_events_ == events_to_be_busiest && control(EPOLL_CTL_DEL, busiest_, 0) == 0)
        aside_ = busiest_;
}

bool EpollSet::put_back()
{
    if (aside_ >= 0 && control(EPOLL_CTL_ADD, aside_, slots()[aside_].wanted) == 0)
        aside_ = -1;
    return aside_ < 0;
}

void close_all_descriptors()
{
    for (size_t fd = 0; fd < slots().size(); fd++) {
        if (std::exchange(slots()[fd], {}).open)
            close(static_cast<int>(fd));
    }
}

} // namespace zwarp::user
