// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// epoll. The kernel's set holds a program's other descriptors, and a list beside it holds its
// connections. An eventfd in the kernel's set stands for the list: it ends a wait there, and makes
// the set itself readable. Its events are taken out of what the program gets.
#include <fcntl.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include <deque>
#include <map>

#include "sockets/calls/calls.h"
#include "sockets/calls/wait.h"

namespace zwarp::sockets {
namespace {

// No program has this address for its own.
char list_marker;

constexpr uint32_t modes = EPOLLET | EPOLLONESHOT | EPOLLWAKEUP | EPOLLEXCLUSIVE;

ino_t inode_of(int fd)
{
    struct stat facts {};

    return fstat(fd, &facts) == 0 ? facts.st_ino : 0;
}

// Leaves the list's event out, and tells of it in `had_marker` if there is one.
int kernel_wait(int set, std::span<epoll_event> into, Time deadline, const sigset_t *mask = nullptr,
                bool *had_marker = nullptr)
{
    const auto is_marker = [](const epoll_event &event) { return event.data.ptr == &list_marker; };
    const int count = outcome_of(ORIGINAL(epoll_pwait)(set, into.data(), static_cast<int>(into.size()),
                                                       milliseconds_until(deadline), mask));

    if (count <= 0)
        return count;

    const auto left =
        static_cast<int>(std::remove_if(into.data(), into.data() + count, is_marker) - into.data());

    if (had_marker != nullptr)
        *had_marker = left != count;
    return left;
}

class Counted : NonCopyable {
public:
    explicit Counted(std::atomic<int> &count) : count_(count) { count_++; }
    ~Counted() { count_--; }

private:
    std::atomic<int> &count_;
};

class EpollSet final : public Followed {
public:
    static constexpr Kind own_kind = Kind::epoll_set;

    // Throws a Refusal if the descriptor is no epoll set.
    explicit EpollSet(int fd) : Followed(own_kind)
    {
        epoll_event event{EPOLLIN, {&list_marker}};

        checked(ORIGINAL(epoll_ctl)(fd, EPOLL_CTL_ADD, signal_.get(), &event));
    }

    // This needs the connection's lock too.
    void control(int operation, int fd, Connection &connection, const epoll_event *event);
    // Returns false unless the descriptor is parked.
    bool control_parked(int operation, int fd, epoll_event *event);
    // This takes the locks that it needs.
    int wait(std::span<epoll_event> into, Time deadline, const sigset_t *mask, Spin &spin);
    [[nodiscard]] bool is_named_by(int fd) const override;
    void in_child() override;
    void closed(int fd) override;

private:
    // The set's lock guards it.
    struct Interest final : Watcher, std::enable_shared_from_this<Interest> {
        Interest(EpollSet &set, int fd, Connection &connection)
            : set(std::static_pointer_cast<EpollSet>(set.weak_from_this().lock())), fd(fd), key(fd),
              connection(std::static_pointer_cast<Connection>(connection.weak_from_this().lock()))
        {
        }

        void notice(uint32_t events) override;
        [[nodiscard]] bool relies_on(ThreadNumber poller) const override;
        void went_plain(int open_fd) override;
        void closed(int closed_fd) override;
        // Returns the set, unless it has given this up.
        [[nodiscard]] Locked<EpollSet> lock_set() const;

        const std::weak_ptr<EpollSet> set;
        const int fd;
        // Below zero once `fd` is closed. As in the kernel, it then lasts while a copy is open.
        int64_t key;
        const std::weak_ptr<Connection> connection;
        epoll_event wanted{};
        bool is_listed = false, is_removed = false;
    };

    // A connection that has become plain, but must not be in the kernel's set yet. Either its one
    // shot is spent, and the kernel would arm it for errors; or the set is still the parent's.
    struct Parked {
        epoll_event wanted;
        ino_t inode; // since its close is not seen
    };

    void hand_to_kernel(int fd, epoll_event wanted);
    void adopt();
    void signal(bool on);
    void list(Interest &interest, uint32_t events);
    void remove(Interest &interest);
    // These take the locks that they need.
    void begin_wait();
    std::shared_ptr<Interest> take_listed(uint64_t end);
    std::optional<epoll_event> examine(Interest &interest);
    int collect(std::span<epoll_event> into);
    int look(std::span<epoll_event> into, int &fd);

    const Fd signal_{checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK))};
    // These may be read without the lock.
    std::atomic<bool> is_signalled_ = false, any_upgraded_ = false;
    std::atomic<int> waiters_ = 0;
    std::atomic<unsigned> handed_to_kernel_ = 0;
    // While one thread does all the waiting, the CQs that it polls need not be armed.
    std::atomic<ThreadNumber> only_waiter_ = 0;

    ThreadNumber last_waiter_ = 0;
    unsigned waits_in_a_row_ = 0;
    bool kernel_goes_first_ = false;
    bool is_inherited_ = false;
    std::map<int, Parked> parked_;
    std::map<int64_t, std::shared_ptr<Interest>> interests_;
    int64_t lowest_key_ = 0;
    // Those that may be ready.
    std::deque<std::weak_ptr<Interest>> list_;
    uint64_t taken_ = 0; // from its front, in all
};

void EpollSet::signal(bool on)
{
    eventfd_t unused = 0;

    if (is_signalled_ != on && is_signalled_.exchange(on) != on)
        on ? eventfd_write(signal_.get(), 1) : eventfd_read(signal_.get(), &unused);
}

void EpollSet::list(Interest &interest, uint32_t events)
{
    // An event of either name stands for both.
    const uint32_t twins =
        ((events & EPOLLIN) != 0 ? EPOLLRDNORM : 0U) | ((events & EPOLLOUT) != 0 ? EPOLLWRNORM : 0U);

    if (((events | twins) & interest.wanted.events) != 0 && !std::exchange(interest.is_listed, true)) {
        list_.push_back(interest.weak_from_this());
        signal(true);
    }
}

void EpollSet::remove(Interest &interest)
{
    interest.is_removed = true;
    interests_.erase(interest.key);
}

Locked<EpollSet> EpollSet::Interest::lock_set() const
{
    Locked locked(set.lock());

    if (locked && (is_removed || locked->fds.empty()))
        locked.reset();
    return locked;
}

void EpollSet::Interest::notice(uint32_t events)
{
    if (const auto locked = lock_set())
        locked->list(*this, events);
}

bool EpollSet::Interest::relies_on(ThreadNumber poller) const
{
    const auto file = set.lock();

    return !file || file->only_waiter_ == poller;
}

void EpollSet::hand_to_kernel(int fd, epoll_event wanted)
{
    if (is_inherited_ || (wanted.events & ~modes) == 0)
        parked_[fd] = {wanted, inode_of(fd)};
    else if (!fds.empty() && ORIGINAL(epoll_ctl)(fds.front(), EPOLL_CTL_ADD, fd, &wanted) != 0)
        ORIGINAL(epoll_ctl)(fds.front(), EPOLL_CTL_MOD, fd, &wanted);
    handed_to_kernel_++;
}

void EpollSet::adopt()
{
    if (!std::exchange(is_inherited_, false))
        return;
    for (const auto &[fd, parked] : std::exchange(parked_, {})) {
        if (parked.inode == inode_of(fd))
            hand_to_kernel(fd, parked.wanted);
    }
}

bool EpollSet::control_parked(int operation, int fd, epoll_event *event)
{
    adopt();

    const auto found = parked_.find(fd);
    const bool is_parked = found != parked_.end() && found->second.inode == inode_of(fd);

    if (is_parked && operation != EPOLL_CTL_DEL) {
        require(operation == EPOLL_CTL_MOD, operation == EPOLL_CTL_ADD ? EEXIST : EINVAL);
        checked(ORIGINAL(epoll_ctl)(fds.front(), EPOLL_CTL_ADD, fd, event));
    }
    parked_.erase(fd);
    return is_parked;
}

void EpollSet::Interest::went_plain(int open_fd)
{
    const auto locked = lock_set();

    if (!locked)
        return;
    if (key >= 0) {
        locked->hand_to_kernel(fd, wanted);
    } else if (const Fd copy(ORIGINAL(fcntl)(open_fd, F_DUPFD_CLOEXEC, fd)); copy) {
        locked->hand_to_kernel(copy.get(), wanted);
        locked->parked_.erase(copy.get());
    }
    locked->remove(*this);
}

void EpollSet::Interest::closed(int closed_fd)
{
    const auto locked = lock_set();
    const auto file = connection.lock();

    if (!locked)
        return;
    if (!file || file->is_closed()) {
        locked->remove(*this);
    } else if (closed_fd == key) {
        locked->interests_.erase(std::exchange(key, --locked->lowest_key_));
        locked->interests_[key] = shared_from_this();
    }
}

void EpollSet::control(int operation, int fd, Connection &connection, const epoll_event *event)
{
    adopt();
    require(operation == EPOLL_CTL_ADD || operation == EPOLL_CTL_MOD || operation == EPOLL_CTL_DEL, EINVAL);
    require(operation == EPOLL_CTL_DEL || event != nullptr, EFAULT);
    if (operation == EPOLL_CTL_ADD) {
        require(!interests_.contains(fd), EEXIST);
        connection.add_watcher(interests_[fd] = std::make_shared<Interest>(*this, fd, connection));
    }
    require(interests_.contains(fd), ENOENT);

    Interest &interest = *interests_[fd];

    if (operation == EPOLL_CTL_DEL)
        return remove(interest);
    interest.wanted = {event->events | EPOLLERR | EPOLLHUP, event->data};
    list(interest, UINT32_MAX);
}

void EpollSet::begin_wait()
{
    // Losing its only waiter costs a set a look at each connection, so it is slow to take another.
    constexpr unsigned waits_to_be_alone = 256;
    std::unique_lock guard(*this);
    const ThreadNumber last = std::exchange(last_waiter_, this_thread());
    std::vector<std::weak_ptr<Connection>> connections;

    adopt();
    waits_in_a_row_ = waiters_ == 1 && last == this_thread() ? waits_in_a_row_ + 1 : 0;
    if (last == 0 || waits_in_a_row_ == waits_to_be_alone)
        only_waiter_ = this_thread();
    if (only_waiter_ == this_thread() || only_waiter_.exchange(0) == 0)
        return;
    connections.reserve(interests_.size());
    for (const auto &each : interests_)
        connections.push_back(each.second->connection);
    guard.unlock();
    for (const auto &each : connections) {
        if (const auto connection = each.lock())
            connection->nudge();
    }
}

// Stops at `end`, since another waiter may have listed again what this one has reported.
std::shared_ptr<EpollSet::Interest> EpollSet::take_listed(uint64_t end)
{
    const std::lock_guard guard(*this);
    std::shared_ptr<Interest> interest;

    for (; !interest && taken_ < end; taken_++) {
        interest = list_.front().lock();
        list_.pop_front();
    }
    return interest;
}

std::optional<epoll_event> EpollSet::examine(Interest &interest)
{
    const Locked connection(interest.connection.lock());
    const bool is_used =
        connection && !connection->fds.empty() && connection->use_again(connection->fds.front());
    const uint32_t present = is_used ? connection->poll() : 0;

    if (is_used && only_waiter_ == this_thread())
        connection->expect_use();

    const std::lock_guard guard(*this);
    const uint32_t events = interest.is_removed ? 0 : present & interest.wanted.events & ~modes;

    interest.is_listed = false;
    if (is_used && connection->is_upgraded())
        any_upgraded_ = true;
    if (events == 0)
        return std::nullopt;
    if ((interest.wanted.events & EPOLLONESHOT) != 0)
        interest.wanted.events &= modes;
    else if ((interest.wanted.events & EPOLLET) == 0)
        list(interest, events);
    return epoll_event{events, interest.wanted.data};
}

int EpollSet::collect(std::span<epoll_event> into)
{
    std::unique_lock guard(*this);
    const uint64_t end = taken_ + list_.size();
    size_t count = 0;

    if (interests_.empty())
        any_upgraded_ = false;
    guard.unlock();
    for (std::shared_ptr<Interest> interest; count < into.size() && (interest = take_listed(end));) {
        if (const auto event = examine(*interest))
            into[count++] = *event;
    }
    return static_cast<int>(count);
}

// Waits for nothing. It also tells one of the set's descriptors.
int EpollSet::look(std::span<epoll_event> into, int &fd)
{
    std::unique_lock guard(*this);

    if (fds.empty())
        return -EBADF;
    fd = fds.front();

    // They take turns, so that neither can fill the program's array for ever.
    const bool kernel_first = kernel_goes_first_ = !kernel_goes_first_;
    const unsigned handed = handed_to_kernel_;

    guard.unlock();

    int count = kernel_first ? std::max(kernel_wait(fd, into, 0), 0) : 0;

    Cq::poll_listed();
    count += collect(into.subspan(count));
    if (count == 0) {
        guard.lock();
        signal(!list_.empty());
        guard.unlock();
        Scheduler::wake_deferred();
    }
    // A connection that has become plain meanwhile must be neither missed nor reported twice.
    guard.lock();
    if (handed != handed_to_kernel_ ? count == 0 : !kernel_first && static_cast<size_t>(count) < into.size())
        count += std::max(kernel_wait(fd, into.subspan(count), 0), 0);
    return count;
}

int EpollSet::wait(std::span<epoll_event> into, Time deadline, const sigset_t *mask, Spin &spin)
{
    const Counted waiter(waiters_);

    begin_wait();
    for (int fd = -1;;) {
        if (const int count = look(into, fd))
            return count;
        // As on TCP, it must see the bytes of a write that has returned.
        if (has_passed(deadline))
            return Cq::take_events() ? look(into, fd) : 0;
        if (spin.again(any_upgraded_, deadline, [this] { return Cq::poll_listed() || is_signalled_; }))
            continue;

        const Asleep asleep;

        if (const int count =
                kernel_wait(fd, into, deadline, mask != nullptr ? mask : &SignalsHeld::programs_mask()))
            return count;
    }
}

// All sets have one inode, but only this one has our eventfd.
bool EpollSet::is_named_by(int fd) const
{
    epoll_event event{EPOLLIN, {&list_marker}};

    return ORIGINAL(epoll_ctl)(fd, EPOLL_CTL_MOD, signal_.get(), &event) == 0;
}

// The child has to claim each connection, if it waits on this set at all.
void EpollSet::in_child()
{
    is_signalled_ = is_inherited_ = true;
    waiters_ = 0;
    for (const auto &each : interests_)
        list(*each.second, UINT32_MAX);
}

void EpollSet::closed(int /*fd*/)
{
    if (fds.empty())
        interests_.clear();
}

int wait_on(int fd, epoll_event *events, int capacity, Time deadline, const sigset_t *mask)
{
    if (capacity <= 0)
        return as_libc(-EINVAL);

    const std::span<epoll_event> into(events, capacity);

    // Another thread may add the set's first connection meanwhile.
    while (!table::has(fd)) {
        bool had_marker = false;
        const int count = kernel_wait(fd, into, deadline, mask, &had_marker);

        if (count != 0 || !had_marker || has_passed(deadline))
            return as_libc(count);
    }

    int outcome = reentered;

    pthread_testcancel();
    if (!Entered::by_this_thread()) {
        Spin spin;
        const Entered entered;
        const auto set = table::find_as<EpollSet>(fd);

        outcome = set ? set->wait(into, deadline, mask, spin) : -EINVAL;
    }
    // The number had been closed behind our back.
    if (outcome == -EINVAL && !table::has(fd))
        outcome = kernel_wait(fd, into, deadline, mask);
    return as_libc(outcome);
}

// Returns false if the descriptor is no connection's.
bool control_connection(int set_fd, int operation, int fd, const epoll_event *event)
{
    // A page fault must not come under a lock.
    const epoll_event copy = event != nullptr && operation != EPOLL_CTL_DEL ? *event : epoll_event{};
    const Entered entered;

    if (!table::find_as<Connection>(fd))
        return false;
    // Another thread may be doing the same, and then one of the two is added.
    if (table::has_room_for(set_fd) && !table::find(set_fd))
        table::add(set_fd, *Locked(std::make_shared<EpollSet>(set_fd)));

    const auto set = table::find_as<EpollSet>(set_fd);
    const auto connection = table::lock<Connection>(fd);

    if (!connection)
        return false;
    if (!table::has_room_for(set_fd)) {
        connection->surrender("its epoll set has too high a number");
        return false;
    }
    require(set != nullptr, EINVAL);
    Locked(set)->control(operation, fd, *connection, event != nullptr ? &copy : nullptr);
    // The set may be waited on only through another one, which cannot claim it.
    connection->use_again(fd);
    return true;
}

// Returns false if the call is the kernel's business.
bool control(int set_fd, int operation, int fd, epoll_event *event)
{
    if (table::has(fd)) {
        require(!Entered::by_this_thread(), -reentered);
        if (control_connection(set_fd, operation, fd, event))
            return true;
    }
    if (!table::has(set_fd) || Entered::by_this_thread())
        return false;

    const Entered entered;
    const auto set = table::lock<EpollSet>(set_fd);

    return set && set->control_parked(operation, fd, event);
}

} // namespace

EXPORTED int epoll_ctl(int set, int operation, int fd, epoll_event *event) noexcept
{
    bool is_ours = false;

    if (minus_one_unless([&] { is_ours = control(set, operation, fd, event); }) != 0)
        return -1;
    return is_ours ? 0 : ORIGINAL(epoll_ctl)(set, operation, fd, event);
}

EXPORTED int epoll_wait(int set, epoll_event *events, int capacity, int timeout)
{
    return wait_on(set, events, capacity, deadline_in(timeout), nullptr);
}

EXPORTED int epoll_pwait(int set, epoll_event *events, int capacity, int timeout, const sigset_t *mask)
{
    return wait_on(set, events, capacity, deadline_in(timeout), mask);
}

EXPORTED int epoll_pwait2(int set, epoll_event *events, int capacity, const timespec *timeout,
                          const sigset_t *mask)
{
    if (!is_valid(timeout))
        return as_libc(-EINVAL);
    return wait_on(set, events, capacity, deadline_after(timeout), mask);
}

} // namespace zwarp::sockets
