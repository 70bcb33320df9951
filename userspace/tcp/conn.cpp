// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/tcp/conn.h"

#include <algorithm>
#include <netinet/tcp.h>

namespace zwarp::user {
namespace {

constexpr int rto_max_ms = 44; // TCP_RTO_MAX_MS, since Linux 6.15
constexpr int usual_rto_max = 120000;

// Closing a socket that still receives would reset it, and lose what the peer has not had yet.
class Lingerer final : public Task {
public:
    Lingerer(Conn &conn, uint64_t ack_end)
        : socket_(std::move(conn.socket)), output_(std::move(conn.output)), ack_end_(ack_end)
    {
        wake_by(deadline_);
    }

    void run() override
    {
        if (!advance() || Clock::now() >= deadline_)
            delete this;
    }

    [[nodiscard]] bool owes_ack() const override { return output_.acknowledged(socket_) < ack_end_; }

private:
    // Returns whether to go on.
    bool advance()
    {
        // With MSG_TRUNC, TCP drops the bytes and never touches this. valgrind still wants it to exist.
        static std::array<u8, 1 << 20> unused;
        const ssize_t got =
            syscall(SYS_recvfrom, socket_.fd(), unused.data(), unused.size(), MSG_TRUNC, nullptr, nullptr);

        if (got < 0 && errno != EAGAIN)
            return false;
        if (!shut_ && output_.push(socket_))
            shut_ = shutdown(socket_.fd(), SHUT_WR) == 0;
        if (output_.error != 0 || (got == 0 && output_.unsent() == 0))
            return false;
        socket_.watch(*this, (got != 0 ? EPOLLIN : 0U) | (shut_ ? 0U : EPOLLOUT));
        return true;
    }

    Socket socket_;
    Output output_;
    uint64_t ack_end_;
    Time deadline_ = Clock::now() + ZW_LINGER_TIME * 1ms;
    bool shut_ = false;
};

} // namespace

Conn::Conn(Socket connected, zw_transport transport, unsigned peer_timeout) : socket(std::move(connected))
{
    const zw_keepalive keepalive = zw_keepalive_init(&peer_watch, transport, peer_timeout);

    socket.set_keepalive(keepalive, peer_watch.keepalive);
}

Time Conn::check_peer(const zw_qp &core, Time time)
{
    if (const uint64_t now = time.time_since_epoch() / 1ms; now >= peer_watch.next_check) {
        const zw_peer_watch before = peer_watch;
        const zw_tcp_status status = socket.status();

        if (zw_keepalive_check(&peer_watch, &core, &status, zw_qp_timeout(&core), now) && output.error == 0)
            output.error = ETIMEDOUT;
        if (peer_watch.user_timeout != before.user_timeout)
            socket.set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(peer_watch.user_timeout));
        // After an ICMP error, the user time-out does not limit TCP's pause.
        if ((peer_watch.user_timeout != 0) != (before.user_timeout != 0))
            socket.set(IPPROTO_TCP, rto_max_ms,
                       peer_watch.user_timeout != 0 ? ZW_RETRANSMIT_TIME : usual_rto_max);
        if (peer_watch.keepalive != before.keepalive)
            socket.set(SOL_SOCKET, SO_KEEPALIVE, peer_watch.keepalive ? 1 : 0);
    }
    return zw_keepalive_is_active(&peer_watch, &core) ? Time(peer_watch.next_check * 1ms) : Time::max();
}

// TCP announces no acknowledgement, so we look again after a part of the time that we have waited.
Time Conn::confirm(zw_qp &core)
{
    const uint64_t before = zw_tx_confirmed(&core);
    const Time now = Clock::now();

    zw_qp_confirm(&core, output.acknowledged(socket));
    if (!zw_qp_awaits_tcp(&core))
        return unconfirmed_since_ = Time::max();
    if (zw_tx_confirmed(&core) != before || unconfirmed_since_ > now)
        unconfirmed_since_ = now;
    return now + std::clamp<Clock::duration>((now - unconfirmed_since_) / 8, 5us, 100ms);
}

void linger(Conn &conn, uint64_t ack_end)
{
    // What a peer that has been given up has not had must not reach it later.
    if (conn.output.error != 0) {
        set_socket_option(conn.socket.fd(), SOL_SOCKET, SO_LINGER, ::linger{1, 0});
        return;
    }
    conn.socket.set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(conn.peer_watch.peer_timeout));
    error_of([&] { (new Lingerer(conn, ack_end))->run(); });
}

} // namespace zwarp::user
