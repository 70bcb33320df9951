// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/connection.h"

#include <poll.h>

#include "sockets/settings.h"

namespace zwarp::sockets {
namespace {

using State = Sharing::State;

// For the peer's thread, or another process's, to do its part in going back to TCP.
constexpr Time departure_time = 10 * second;
// A TCP connection ends before its link only if the peer has died. The link's last bytes get this long.
constexpr Time last_bytes_time = 5 * second;
// As the kernel, too, gives up a closed socket whose peer reads nothing.
constexpr Time orphan_time = 60 * second;
// How soon it is noticed that another process wants the connection.
constexpr Time sharing_tick = 100 * millisecond;

// Returns whether the condition came true in time.
template <typename Condition>
bool wait_until(Condition condition)
{
    const Time deadline = now() + departure_time;

    for (useconds_t pause = 50;; pause = std::min(2 * pause, 5000U)) {
        service::catch_up();
        if (condition() || now() >= deadline)
            return condition();

        const Unlocked unlocked;

        usleep(pause);
    }
}

std::string reason(const Refusal &refusal)
{
    return refusal.why.empty() ? strerror(refusal.error) : refusal.why;
}

} // namespace

std::shared_ptr<Connection> Connection::use(int fd)
{
    auto connection = table::find_as<Connection>(fd);

    if (connection && !connection->tcp_)
        connection->activate(fd);
    if (connection && (connection->plain_ || !connection->tcp_))
        connection.reset();
    return connection;
}

void Connection::activate(int fd)
{
    if (sharing_.claim() != State::used) {
        wait_until([this] { return sharing_.state() != State::wanted; });
        if (plain_ || !table::has(fd))
            return;
        if (sharing_.state() != State::plain) {
            user::notice("a connection is reset: another process holds bytes of it that it cannot hand over");
            user::error_of([fd] { Tcp(fd).reset(); });
        }
        return go_plain(State::plain);
    }
    try {
        tcp_ = std::make_unique<Tcp>(fd);
        service::enlist(shared_from_this());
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
    service::retire(*this);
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
    handshake_ = (role_ == Role::client ? make_client_handshake : make_server_handshake)(*this, *tcp_);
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
    return has_link() && !channel_->has_started();
}

void Connection::tend_channel(uint32_t tcp_events)
{
    try {
        channel_->listen(tcp_->bytes_written());
        if (is_upgraded() && !std::exchange(announced_, true))
            record(std::string("is upgraded to iWARP on ") +
                   ibv_get_device_name(channel_->link()->id().get()->verbs->device));
        // The peer's layer writes to TCP again only after our farewell.
        if (const auto start = channel_->peer_start(); start && !channel_->has_said_farewell() && !broken_)
            require(tcp_->bytes_read() <= *start &&
                        (((tcp_events | std::exchange(unchecked_, 0)) == 0 && is_upgraded()) ||
                         tcp_->queued() <= *start - tcp_->bytes_read()),
                    EPROTO, "the peer wrote to it in a way that the sockets layer does not see");
        if (channel_->has_heard_farewell()) {
            leave("the peer has closed it, or taken it back");
            tcp_->owe_returned(channel_->take_returned());
        }
        leave_if_shut();
        flush();
        if (channel_->link() == nullptr)
            return;
        if ((tcp_events & (POLLHUP | POLLERR | POLLRDHUP)) != 0 && channel_->is_committed())
            patience_ends_ = std::min(patience_ends_, now() + last_bytes_time);
        if (patience_ends_ == never)
            return;
        wake_by(patience_ends_);
        if (now() >= patience_ends_) {
            require(channel_->has_heard_farewell(), ECONNRESET, "the peer has gone");
            channel_->drop_link();
        }
    } catch (const Refusal &refusal) {
        if (channel_->is_committed())
            return fail(reason(refusal));
        channel_.reset();
        leave(reason(refusal).c_str());
    }
}

void Connection::fail(const std::string &why)
{
    record("is reset: " + why);
    broken_ = leaving_ = true;
    handshake_.reset();
    if (channel_)
        channel_->drop_link();
    tcp_->spoil();
    notify(UINT32_MAX);
}

void Connection::reset(const std::string &why)
{
    user::notice(Address::local(tcp_->fd()).name() + " is reset: " + why);
    fail(why);
    tcp_->reset();
}

void Connection::leave(const char *why)
{
    if (!std::exchange(leaving_, true)) {
        record(!announced_ ? text("stays on TCP: %s", why) : text("leaves iWARP: %s", why));
        wake();
    }
    if (channel_)
        channel_->leave(false);
    else if (tcp_)
        tcp_->withdraw_token();
}

// Whether nothing more is to be expected from the peer's layer, or owed to it.
bool Connection::has_departed() const
{
    return !tcp_ || (!handshake_ && !has_link() && tcp_->debt() == 0 && !tcp_->is_held());
}

// Whether the kernel's socket alone would give the wrong bytes.
bool Connection::holds_bytes() const
{
    return tcp_ && (broken_ || tcp_->expects_token() || bytes_in_ring() != 0);
}

bool Connection::await_departure()
{
    return wait_until([this] { return has_departed(); });
}

void Connection::run()
{
    const uint32_t tcp_events = take_events();
    const bool was_held = tcp_->is_held() || tcp_->debt() != 0;
    const bool could_upgrade = may_upgrade();

    if (engaged_ && sharing_.is_shared()) {
        if (sharing_.state() == State::wanted)
            leave("another process uses it too");
        if (!leaving_)
            wake_by(now() + sharing_tick);
    }
    tcp_->pay();
    if (handshake_)
        shake_hands();
    tcp_->strip_token();
    if (has_link())
        tend_channel(tcp_events);
    pass_on_shutdown();
    notify(tcp_events | (channel_ ? channel_->take_edges() : 0) |
           (was_held || could_upgrade != may_upgrade() ? POLLIN | POLLOUT : 0));
    if (leaving_)
        finish();
}

void Connection::finish()
{
    // The peer's end of file has come over iWARP, and the kernel should know of it too.
    const bool awaits_fin =
        peer_has_finished() && !broken_ && tcp_->queued() == 0 && (tcp_->poll() & POLLRDHUP) == 0;

    if (closed_ && (awaits_fin || !has_departed()) && !has_link() && !handshake_) {
        if (std::exchange(last_debt_, tcp_->debt()) != tcp_->debt() || orphaned_until_ == never)
            orphaned_until_ = now() + orphan_time;
        wake_by(orphaned_until_);
        // Closing with unread bytes resets a connection, whatever is left to send.
        if (now() >= orphaned_until_ || (tcp_->debt() != 0 && tcp_->queued() != 0 && !sharing_.is_shared()))
            tcp_->reset();
    }
    if (!has_departed())
        return;
    if (broken_ && bytes_before_ring() + bytes_in_ring() == 0) {
        tcp_->reset();
        broken_ = false;
        notify(UINT32_MAX);
    }
    if (engaged_ || !closed_)
        sharing_.conclude(holds_bytes() ? State::stranded : State::plain);
    if (awaits_fin)
        return;
    if (closed_) {
        if ((holds_bytes() || (channel_ && channel_->gives_back())) && !sharing_.is_shared())
            tcp_->spoil();
        sharing_.disclaim();
        go_plain(sharing_.state());
    } else if (!holds_bytes() && tcp_->error == 0 &&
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
    table::forget(*this);
    for (const auto &each : std::exchange(watchers_, {})) {
        if (const auto watcher = each.lock())
            watcher->went_plain();
    }
}

void Connection::surrender(const char *use)
{
    if (!tcp_ && !plain_ && !fds.empty()) {
        // Nothing need be started only to be stopped.
        if (sharing_.claim() == State::used) {
            record(text("stays on TCP: %s", use));
            return go_plain(State::plain);
        }
        return activate(fds.front());
    }
    leave(use);

    const bool departed = await_departure();

    if (!tcp_)
        return;
    if (!departed || holds_bytes())
        reset(text("%s, and %s", use,
                   departed ? "bytes that came over iWARP cannot go back to TCP"
                            : "the peer did not go back to TCP in time"));
    go_plain(State::plain);
}

void Connection::closed(int fd)
{
    const auto self = shared_from_this();

    closed_ = fds.empty();
    for (const auto &each : std::vector(watchers_)) {
        if (const auto watcher = each.lock())
            watcher->closed(fd);
    }
    if (!closed_ || !tcp_)
        return;
    leave("the program has closed it");
    wake();
    service::catch_up();
    // The program is free to reuse the memory that it had registered.
    if (channel_ && channel_->transfers.has_buffers() && !wait_until([this] { return !has_link(); })) {
        fail("the peer did not answer in time");
        wake();
    }
}

bool Connection::wind_up(bool last_chance)
{
    leave("the program is ending");
    if (has_departed())
        return false;
    if (last_chance) {
        reset("the peer did not take its last bytes in time");
        wake();
    }
    return true;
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
    (void)handshake_.release();
    (void)channel_.release();
    tcp_.reset();
    engaged_ = announced_ = leaving_ = broken_ = read_shut_ = write_shut_ = told_tcp_ = deaf_ = false;
}

} // namespace zwarp::sockets
