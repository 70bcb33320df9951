// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// poll() and select(), over connections and other descriptors together.
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/select.h>

#include "sockets/calls/calls.h"
#include "sockets/calls/wait.h"

namespace zwarp::sockets {
namespace {

constexpr short always = POLLERR | POLLHUP | POLLNVAL;

// Ends the kernel's poll.
class Alarm final : public Watcher {
public:
    void notice(uint32_t /*events*/) override
    {
        // A forked child may have given the number to a file of its own.
        if (!has_rung_.exchange(true) && getpid() == process_)
            eventfd_write(fd.get(), 1);
    }

    const Fd fd{eventfd(0, EFD_CLOEXEC)};

private:
    const pid_t process_ = getpid();
    std::atomic<bool> has_rung_ = false;
};

class Poll {
public:
    explicit Poll(std::span<pollfd> fds) : fds_(fds) {}

    int run(Time deadline, const sigset_t *mask);

private:
    int look(const std::shared_ptr<Alarm> &alarm = nullptr);
    int ask_kernel(Time span, const sigset_t *mask);
    int sleep(Time deadline, const sigset_t *mask);

    std::span<pollfd> fds_;
    std::vector<pollfd> others_;
    std::vector<size_t> places_; // of those, among the program's
    bool any_upgraded_ = false;
    Spin spin_;
};

// Returns the number of connections that are ready. The alarm hears of what happens to them after that.
int Poll::look(const std::shared_ptr<Alarm> &alarm)
{
    int ready = 0;

    others_.clear();
    places_.clear();
    any_upgraded_ = false;
    for (pollfd &wanted : fds_) {
        const auto connection = Connection::use(wanted.fd);

        wanted.revents = 0;
        if (connection)
            connection->progress();
        if (connection && table::names(wanted.fd, *connection)) {
            wanted.revents = static_cast<short>(connection->poll() & (wanted.events | always));
            ready += wanted.revents != 0 ? 1 : 0;
            any_upgraded_ |= connection->is_upgraded();
            if (alarm)
                connection->add_watcher(alarm);
        } else {
            others_.push_back(wanted);
            places_.push_back(&wanted - fds_.data());
        }
    }
    return ready;
}

int Poll::ask_kernel(Time span, const sigset_t *mask)
{
    const timespec timeout = timespec_of(std::max<Time>(span, 0));
    const int outcome =
        outcome_of(ORIGINAL(ppoll)(others_.data(), others_.size(), span == never ? nullptr : &timeout, mask));

    for (size_t index = 0; index < places_.size() && outcome > 0; index++)
        fds_[places_[index]].revents = others_[index].revents;
    return outcome;
}

int Poll::sleep(Time deadline, const sigset_t *mask)
{
    const auto alarm = std::make_shared<Alarm>();
    // Out of descriptors, it has to look again by itself.
    const Time span = !alarm->fd ? millisecond : deadline == never ? never : deadline - now();

    if (look(alarm) != 0)
        return 0;
    others_.push_back({alarm->fd.get(), POLLIN, 0});

    const Asleep asleep;

    return ask_kernel(span, mask != nullptr ? mask : &SignalsHeld::programs_mask());
}

int Poll::run(Time deadline, const sigset_t *mask)
{
    pthread_testcancel();

    const Entered entered;

    for (;;) {
        const int ready = look();
        const bool is_over = ready != 0 || has_passed(deadline);

        // Inside the layer no handler should run, so the program's mask is left for the sleep.
        int outcome = others_.empty() ? 0 : ask_kernel(0, nullptr);

        if (ready == 0)
            Scheduler::wake_deferred();
        if (is_over || outcome != 0)
            return ready != 0 ? ready + std::max(outcome, 0) : outcome;
        if (!spin_.again(any_upgraded_, deadline, Cq::poll_listed) && (outcome = sleep(deadline, mask)) < 0)
            return outcome;
    }
}

bool involves_layer(const pollfd *fds, nfds_t count)
{
    return fds != nullptr &&
           std::any_of(fds, fds + count, [](const pollfd &wanted) { return table::has(wanted.fd); });
}

int poll_all(std::span<pollfd> fds, Time deadline, const sigset_t *mask)
{
    return as_libc(Entered::by_this_thread() ? reentered : Poll(fds).run(deadline, mask));
}

class Selection {
public:
    Selection(int count, fd_set *reads, fd_set *writes, fd_set *exceptions)
        : count_(count), sets_{{{reads, POLLIN, POLLIN | POLLHUP | POLLERR},
                                {writes, POLLOUT, POLLOUT | POLLERR},
                                {exceptions, POLLPRI, POLLPRI}}}
    {
    }

    [[nodiscard]] bool involves_layer() const
    {
        for (int fd = 0; fd < count_ && table::has_room_for(fd); fd++) {
            if (table::has(fd) && wanted(fd) != 0)
                return true;
        }
        return false;
    }

    int run(Time deadline, const sigset_t *mask);

private:
    struct Set {
        fd_set *bits;
        short wanted, answers;

        // Not FD_ISSET, since a program may have made larger sets.
        [[nodiscard]] unsigned long &word(int fd) const
        {
            return reinterpret_cast<unsigned long *>(bits)[fd / NFDBITS];
        }
        static unsigned long bit(int fd) { return 1UL << fd % NFDBITS; }
    };

    [[nodiscard]] short wanted(int fd) const
    {
        int events = 0;

        for (const Set &set : sets_)
            events |= set.bits != nullptr && (set.word(fd) & Set::bit(fd)) != 0 ? set.wanted : 0;
        return static_cast<short>(events);
    }

    static bool is_ready(const pollfd &each, const Set &set)
    {
        return (each.events & set.wanted) != 0 && (each.revents & set.answers) != 0;
    }

    int count_;
    std::array<Set, 3> sets_;
};

int Selection::run(Time deadline, const sigset_t *mask)
{
    std::vector<pollfd> fds;
    int ready = 0;

    if (Entered::by_this_thread())
        return as_libc(reentered);
    {
        // So that the memory is not malloc()'s, which a signal handler cannot use.
        const Entered entered;

        for (int fd = 0; fd < count_; fd++) {
            if (const short events = wanted(fd))
                fds.push_back({fd, events, 0});
        }
    }
    for (int found = 1; found != 0 && ready == 0;) {
        if ((found = poll_all(fds, deadline, mask)) < 0)
            return -1;
        for (pollfd &each : fds) {
            if ((each.revents & POLLNVAL) != 0)
                return as_libc(-EBADF);
            for (const Set &set : sets_)
                ready += is_ready(each, set) ? 1 : 0;
        }
        // poll() reports a hang-up to those that select() would keep waiting.
        for (pollfd &each : fds)
            each.fd = ready == 0 && each.revents != 0 ? ~each.fd : each.fd;
    }
    for (const pollfd &each : fds) {
        const int fd = each.fd < 0 ? ~each.fd : each.fd;

        for (const Set &set : sets_) {
            if ((each.events & set.wanted) != 0 && !is_ready(each, set))
                set.word(fd) &= ~Set::bit(fd);
        }
    }
    return ready;
}

} // namespace

EXPORTED int poll(pollfd *fds, nfds_t count, int timeout)
{
    if (!involves_layer(fds, count))
        return ORIGINAL(poll)(fds, count, timeout);
    return poll_all({fds, count}, deadline_in(timeout), nullptr);
}

EXPORTED int ppoll(pollfd *fds, nfds_t count, const timespec *timeout, const sigset_t *mask)
{
    if (!involves_layer(fds, count) || !is_valid(timeout))
        return ORIGINAL(ppoll)(fds, count, timeout, mask);
    return poll_all({fds, count}, deadline_after(timeout), mask);
}

EXPORTED int __poll_chk(pollfd *fds, nfds_t count, int timeout, size_t room)
{
    if (count > room / sizeof(pollfd))
        __chk_fail();
    return poll(fds, count, timeout);
}

EXPORTED int __ppoll_chk(pollfd *fds, nfds_t count, const timespec *timeout, const sigset_t *mask,
                         size_t room)
{
    if (count > room / sizeof(pollfd))
        __chk_fail();
    return ppoll(fds, count, timeout, mask);
}

EXPORTED int pselect(int count, fd_set *reads, fd_set *writes, fd_set *exceptions, const timespec *timeout,
                     const sigset_t *mask)
{
    Selection selection(count, reads, writes, exceptions);

    if (!selection.involves_layer() || !is_valid(timeout))
        return ORIGINAL(pselect)(count, reads, writes, exceptions, timeout, mask);
    return selection.run(deadline_after(timeout), mask);
}

EXPORTED int select(int count, fd_set *reads, fd_set *writes, fd_set *exceptions, timeval *timeout)
{
    Selection selection(count, reads, writes, exceptions);

    if (!selection.involves_layer() || (timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0)))
        return ORIGINAL(select)(count, reads, writes, exceptions, timeout);

    const Time deadline =
        timeout != nullptr ? now() + time_of({timeout->tv_sec, 0}) + timeout->tv_usec : never;
    const int ready = selection.run(deadline, nullptr);

    if (timeout != nullptr) {
        const Time left = std::max<Time>(deadline - now(), 0);

        *timeout = {left / second, left % second};
    }
    return ready;
}

} // namespace zwarp::sockets
