// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/stream/connection.h"

#include <poll.h>

#include "sockets/settings.h"

namespace zwarp::sockets {
namespace {

using State = Sharing::State;

// At exit, for the peer to say how far it has read. Without that, only more is sent again.
constexpr Time answer_time = second;
// The same, if another process may go on with the connection, and so needs the answer.
constexpr Time departure_time = 10 * second;
// If the TCP connection ends, or the peer leaves, the QP's last messages get this long.
constexpr Time last_bytes_time = 5 * second;
// Bytes on TCP may overtake the notice that explains them.
constexpr Time notice_time = 500 * millisecond;
// As the kernel, too, gives up a closed socket whose peer reads nothing.
constexpr Time orphan_time = 60 * second;
// How soon it is noticed that another process wants the connection.
constexpr Time sharing_tick = 100 * millisecond;

template <typename Condition>
void wait_until(Task &task, Condition condition)
{
    for (useconds_t pause = 50;; pause = std::min(2 * pause, 5000U)) {
        task.catch_up();
        if (condition())
            return;

        const Unlocked unlocked;
        const SignalsAllowed allowed;

        usleep(pause);
    }
}

std::string reason(const Refusal &refusal)
{
    return refusal.why.empty() ? strerror(refusal.error) : refusal.why;
}

} // namespace

Locked<Connection> Connection::use(int fd)
{
    auto connection = table::lock<Connection>(fd);

    if (connection && !connection->claim(fd))
        connection.reset();
    return connection;
}

bool Connection::use_again(int fd)
{
    if (!is_named_by(fd))
        table::close(fd, *this);
    return table::names(fd, *this) && claim(fd);
}

bool Connection::claim(int fd)
{
    if (!tcp_)
        activate(fd);
    return tcp_ && !plain_;
}

void Connection::expect_use()
{
    if (!has_qp())
        return;
    if (SignalsHeld::may_be_in_handler())
        channel_->qp()->cq().arm();
    // A watcher may have relied on the other thread.
    else if (channel_->qp()->cq().enlist() && !watchers_.empty())
        wake();
}

bool Connection::progress()
{
    expect_use();
    if (has_qp() && !SignalsHeld::may_be_in_handler())
        channel_->qp()->cq().poll();
    return catch_up();
}

void Connection::tend_cq()
{
    Cq &cq = channel_->qp()->cq();
    const auto needs_events = [&](const auto &each) {
        const auto watcher = each.lock();

        return watcher && !watcher->relies_on(cq.poller());
    };

    cq.tend(!channel_->can_be_polled() || std::ranges::any_of(watchers_, needs_events));
}

void Connection::activate(int fd)
{
    if (sharing_.claim() != State::used) {
        wait_until(*this, [this] {
            return sharing_.state() != State::wanted || !sharing_.is_engaged_process_alive();
        });
        if (plain_ || !table::names(fd, *this))
            return;
        if (sharing_.state() != State::plain) {
            notice("a connection is reset: another process holds bytes of it that it cannot hand over");
            error_of([fd] { Tcp(fd).reset(); });
        }
        return go_plain(State::plain);
    }
    try {
        tcp_ = std::make_unique<Tcp>(fd);
        Scheduler::enlist(shared_from_this());
        watch(tcp_->fd());
        begin_handshake();
    } catch (const Refusal &refusal) {
        record("stays on TCP: " + reason(refusal));
        go_plain(State::plain);
    }
}

void Connection::deactivate()
{
    handshake_.reset();
    channel_.reset();
    if (tcp_ && is_enlisted())
        unwatch(tcp_->fd());
    tcp_.reset();
    Scheduler::retire(*this);
}

void Connection::connected(Role role, const Address &peer)
{
    if (role_ != Role::unknown || plain_)
        return;
    role_ = role;
    if (!fds.empty() && !settings().log.empty())
        name_ = Address::local(fds.front()).name() + (role == Role::client ? " to " : " from ") + peer.name();
    if (settings().allows(peer))
        return begin_handshake();
    record("stays on TCP: ZWARP_SOCKETS_PEERS leaves the peer out");
    go_plain(State::plain);
}

void Connection::begin_handshake()
{
    if (!tcp_ || role_ == Role::unknown)
        return;
    handshake_ = Handshake::make(role_, *this, *tcp_);
    wake();
}

void Connection::record(const std::string &news) const
{
    if (!name_.empty())
        settings().record(name_ + ' ' + news);
}

void Connection::add_watcher(const std::shared_ptr<Watcher> &watcher)
{
    std::erase_if(watchers_, [](const auto &each) { return each.expired(); });
    watchers_.push_back(watcher);
    if (has_qp() && !watcher->relies_on(channel_->qp()->cq().poller()))
        channel_->qp()->cq().arm();
}

void Connection::notify(uint32_t events)
{
    for (const auto &each : watchers_) {
        if (const auto watcher = each.lock(); watcher && events != 0)
            watcher->notice(events);
    }
}

void Connection::shake_hands()
{
    try {
        if (leaving_ && !handshake_->must_go_on())
            return handshake_.reset();
        if (handshake_->wants_engagement() && !engaged_) {
            require(sharing_.engage(), EBUSY, "another process uses it too");
            engaged_ = true;
            handshake_->engage();
        }
        channel_ = handshake_->advance();
        if (channel_ || (leaving_ && !handshake_->must_go_on()))
            handshake_.reset();
    } catch (const Refusal &refusal) {
        handshake_.reset();
        leave(reason(refusal).c_str());
    }
}

bool Connection::is_connecting() const
{
    return has_qp() && !channel_->has_started();
}

void Connection::tend_channel(uint32_t tcp_events)
{
    // Until it is committed, neither end has used its ring.
    if (leaving_ && !channel_->is_committed()) {
        if (is_in_background())
            channel_.reset();
        return;
    }
    try {
        const bool was_committed = channel_->is_committed();
        const bool knew_start = channel_->peer_start().has_value();

        channel_->listen();
        // Only now can it be told what TCP's earlier events mean.
        if (!was_committed && channel_->is_committed())
            tcp_events |= tcp_->poll() & (POLLHUP | POLLERR);
        if (!knew_start && channel_->peer_start() && channel_->has_more_on_tcp())
            tcp_events |= POLLIN;
        if (channel_->has_started() && !std::exchange(announced_, true) && has_qp())
            record(std::string("is upgraded to iWARP on ") +
                   ibv_get_device_name(channel_->qp()->id().get()->verbs->device));
        if (channel_->is_committed())
            follow_peer(tcp_events);
        flush();
        channel_->keep_alive();
    } catch (const Refusal &refusal) {
        if (channel_->is_committed())
            return fail(reason(refusal));
        channel_.reset();
        leave(reason(refusal).c_str());
    }
}

void Connection::follow_peer(uint32_t tcp_events)
{
    const bool is_eventful = tcp_events != 0 || !is_upgraded();

    if (is_eventful)
        channel_->take_notices();
    leave_if_shut();
    if (channel_->has_peer_left()) {
        leave("the peer has closed it, or taken it back");
        channel_->resume();
    } else if (!has_qp()) {
        leave("its iWARP connection has ended");
    }
    channel_->skip_repeats(handing_over_);
    look_for_strays(tcp_events);
    limit_wait(tcp_events);
}

// A peer that is asked to resume finds out whether its program has written past it, and resets.
void Connection::look_for_strays(uint32_t tcp_events)
{
    if (channel_->has_peer_resumed() || (tcp_events == 0 && stray_since_ == never && !leaving_) ||
        !channel_->has_more_on_tcp())
        return;
    require(!channel_->is_settled(), EPROTO,
            closed_ ? "the program has closed it with bytes unread"
                    : "the peer wrote to it in a way that the sockets layer does not see");
    stray_since_ = std::min(stray_since_, now());
    if (has_passed(stray_since_ + notice_time))
        leave("the peer has written to TCP unannounced");
    else
        wake_by(stray_since_ + notice_time);
}

void Connection::limit_wait(uint32_t tcp_events)
{
    if ((tcp_events & (POLLHUP | POLLERR)) != 0 || (channel_->has_peer_left() && has_qp()))
        last_bytes_deadline_ = std::min(last_bytes_deadline_, now() + last_bytes_time);
    if (!has_passed(last_bytes_deadline_))
        return wake_by(last_bytes_deadline_);
    last_bytes_deadline_ = never;
    // A peer that was stopped as it left has yet to say what it sends again.
    if ((tcp_->poll() & (POLLHUP | POLLERR)) == 0)
        return channel_->stop_qp();
    // Bytes that are still to be explained keep it waiting for the notice.
    if (channel_->has_peer_left() || channel_->has_peer_resumed() || !channel_->has_more_on_tcp()) {
        channel_->hang_up();
        wake();
    }
}

void Connection::resume_on_tcp()
{
    try {
        if (channel_ && channel_->is_committed() && !failed_)
            channel_->resume();
    } catch (const Refusal &refusal) {
        fail(reason(refusal));
    }
    wake();
}

void Connection::fail(const std::string &why)
{
    record("is reset: " + why);
    failed_ = broken_ = leaving_ = true;
    handshake_.reset();
    if (channel_) {
        channel_->drop_qp();
        channel_->hang_up();
    }
    tcp_->reset_on_close();
    notify(UINT32_MAX);
}

void Connection::reset(const std::string &why)
{
    notice(Address::local(tcp_->fd()).name() + " is reset: " + why);
    fail(why);
    tcp_->reset();
}

void Connection::leave(const char *why)
{
    if (!std::exchange(leaving_, true)) {
        record(!announced_ ? text("stays on TCP: %s", why) : text("leaves iWARP: %s", why));
        wake();
    }
    if (channel_ && channel_->is_committed())
        channel_->leave(deaf_);
}

void Connection::hand_over(const char *why)
{
    if (!std::exchange(handing_over_, true))
        wake();
    leave(why);
}

// Whether nothing more is to be expected from the peer's layer, or owed to it.
bool Connection::has_departed() const
{
    if (!tcp_)
        return true;
    if (channel_ && !failed_ &&
        (has_qp() || !channel_->has_resumed() || !channel_->is_settled() || channel_->awaits_repeats()))
        return false;
    return !handshake_ && tcp_->pending() == 0 && !tcp_->is_held();
}

// The peer has finished or died, and the kernel should know of it too.
bool Connection::awaits_fin() const
{
    if (!channel_ || failed_ || tcp_->has_ended())
        return false;
    if (channel_->has_peer_resumed())
        return peer_has_finished() && tcp_->queued() == 0;
    return channel_->peer_start() && !closed_;
}

// The peer has finished in the ring and died, and the kernel may have had a reset with no FIN before it.
bool Connection::hides_reset() const
{
    return peer_has_finished() && !failed_ && (tcp_->poll() & POLLERR) != 0;
}

// Whether the kernel's socket alone would give the wrong bytes.
bool Connection::holds_bytes() const
{
    return tcp_ && (broken_ || tcp_->is_held() || bytes_in_ring() != 0);
}

void Connection::run()
{
    const uint32_t tcp_events = take_events();
    const bool was_held = tcp_->is_held() || !tcp_->takes_writes();
    const bool could_upgrade = may_upgrade();

    if (engaged_ && sharing_.is_shared()) {
        if (sharing_.state() == State::wanted)
            hand_over("another process uses it too");
        if (!handing_over_)
            wake_by(now() + sharing_tick);
    }
    tcp_->send_pending();
    if (handshake_ && (!handshake_->has_begun() || is_in_background()))
        shake_hands();
    tcp_->strip_proof();
    if (has_qp())
        channel_->qp()->cq().take_event();
    if (channel_ && !failed_)
        tend_channel(tcp_events);
    if (has_qp())
        tend_cq();
    pass_on_shutdown();
    notify(tcp_events | (channel_ ? channel_->take_edges() : 0) |
           (was_held || could_upgrade != may_upgrade() ? POLLIN | POLLOUT | delivery_event : 0));
    if (leaving_)
        finish();
}

void Connection::watch_orphan()
{
    if (std::exchange(last_pending_, tcp_->pending()) != tcp_->pending() || orphaned_until_ == never)
        orphaned_until_ = now() + orphan_time;
    if (!has_passed(orphaned_until_))
        wake_by(orphaned_until_);
    else if (std::exchange(handshake_, nullptr))
        tcp_->expect_no_proof();
    // Closing with unread bytes resets a connection, whatever is left to send.
    if (tcp_->pending() != 0 &&
        (has_passed(orphaned_until_) || (tcp_->queued() != 0 && !sharing_.has_others())))
        tcp_->reset();
}

void Connection::finish()
{
    if (closed_)
        watch_orphan();
    if (!has_departed())
        return;
    if (broken_ && bytes_before_ring() + bytes_in_ring() == 0) {
        tcp_->reset();
        broken_ = false;
        notify(UINT32_MAX);
    }
    if (engaged_ || !closed_)
        sharing_.conclude(holds_bytes() ? State::stranded : State::plain);
    if (awaits_fin() && !has_passed(orphaned_until_))
        return;
    if (closed_) {
        if (holds_bytes() && !sharing_.has_others())
            tcp_->reset_on_close();
        sharing_.disclaim();
        go_plain(sharing_.state());
    } else if (!holds_bytes() && tcp_->error == 0 && !hides_reset() &&
               !(channel_ && (channel_->transfers.has_buffers() || channel_->transfers.has_completions()))) {
        go_plain(State::plain);
    }
}

void Connection::go_plain(State outcome)
{
    const auto self = shared_from_this();

    if (!closed_)
        sharing_.conclude(outcome);
    if (announced_ && channel_)
        record(text("carried over iWARP: %llu bytes sent, %llu received",
                    static_cast<unsigned long long>(channel_->bytes_sent()),
                    static_cast<unsigned long long>(channel_->bytes_received())));
    if (tcp_ && read_shut_)
        shutdown(tcp_->fd(), SHUT_RD);
    plain_ = true;
    deactivate();

    const int fd = fds.empty() ? -1 : fds.front();

    // Until the kernel's epoll sets have it, calls on it must wait for its lock.
    for (const auto &each : std::exchange(watchers_, {})) {
        if (const auto watcher = each.lock())
            watcher->went_plain(fd);
    }
    table::forget(*this);
}

bool Connection::go_back_to_tcp(const char *use)
{
    if (!tcp_ && !plain_ && !fds.empty()) {
        // Nothing need be started only to be stopped.
        if (sharing_.claim() == State::used) {
            record(text("stays on TCP: %s", use));
            go_plain(State::plain);
        } else {
            activate(fds.front());
        }
        return true;
    }
    hand_over(use);
    wait_until(*this, [this] { return has_departed(); });
    if (tcp_ && !holds_bytes())
        go_plain(State::plain);
    return !tcp_;
}

void Connection::show_own_options()
{
    if (channel_)
        channel_->end_probes();
    else if (!tcp_ && sharing_.state() == State::engaged)
        surrender("another process uses it too");
}

void Connection::surrender(const char *use)
{
    if (go_back_to_tcp(use))
        return;
    reset(text("%s, and bytes that came over iWARP cannot go back to TCP", use));
    go_plain(State::plain);
}

// Nobody is left to read, so the peer's answer is of no use, and a stopped peer holds nothing up.
void Connection::leave_unanswered()
{
    // A peer that has been asked may be sending again, and would be reset for it.
    const bool expects_nothing = !leaving_ && channel_ && !channel_->has_peer_resumed();

    resume_on_tcp();
    hand_over("the program has closed it");
    if (!channel_ || !channel_->is_committed() || !expects_nothing)
        return;
    channel_->hang_up();
    // The socket stays open until the QP has gone, but bytes that come meanwhile must find the FIN sent.
    write_shut_ |= !holds_bytes() && !tcp_->resets_at_close();
    // An earlier SHUT_RD would hold the FIN back for repeats, which nobody is left to want.
    read_shut_ = false;
}

void Connection::closed(int fd)
{
    const auto self = shared_from_this();

    closed_ = fds.empty();
    for (const auto &each : std::vector(watchers_)) {
        if (const auto watcher = each.lock())
            watcher->closed(fd);
    }
    if (closed_)
        sharing_.let_go();
    if (!closed_ || !tcp_)
        return;
    progress();
    if (!tcp_)
        return;
    if (sharing_.has_others())
        hand_over("the program has closed it");
    else
        leave_unanswered();
    wake();
    progress();
    // The program is free to reuse the memory that it had registered.
    if (has_qp() && channel_->transfers.has_buffers())
        channel_->qp()->stop();
}

bool Connection::wind_up(Time waited)
{
    hand_over("the program is ending");
    if (has_departed())
        return false;
    if (waited < answer_time)
        return true;
    resume_on_tcp();
    if (waited < departure_time && (sharing_.has_others() || tcp_->pending() != 0))
        return true;
    // A peer that still owes its proof finds the control connection ended, and sends none.
    if (holds_bytes() && !tcp_->is_held() && !sharing_.has_others())
        tcp_->reset_on_close();
    if (engaged_)
        sharing_.conclude(State::stranded);
    return false;
}

// Until it is engaged, parent and child have an equal chance.
void Connection::before_fork()
{
    if (!sharing_.share() && !engaged_)
        return go_plain(State::plain);
    if (engaged_) {
        wake();
    } else if (tcp_ && !leaving_ && tcp_->error == 0) {
        deactivate();
        sharing_.disclaim();
        notify(UINT32_MAX);
    }
}

void Connection::abandon()
{
    if (handshake_)
        handshake_->close_descriptors();
    if (channel_)
        channel_->close_descriptors();
    (void)handshake_.release();
    (void)channel_.release();
    tcp_.reset();
    engaged_ = announced_ = leaving_ = broken_ = read_shut_ = write_shut_ = told_tcp_ = deaf_ = false;
    handing_over_ = failed_ = false;
}

} // namespace zwarp::sockets
