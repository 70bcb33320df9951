// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/tcp/conn.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>

#include <algorithm>

namespace zwarp::user {
namespace {

constexpr int rto_max_ms = 44; // TCP_RTO_MAX_MS, since Linux 6.15
constexpr int usual_rto_max = 120000;

// Closing a socket that still receives would reset it, and lose what the peer has not had yet.
class Lingerer final : public Task {
public:
    Lingerer(Link &link, uint64_t report_end)
        : socket_(std::move(link.socket)), output_(std::move(link.output)), report_end_(report_end)
    {
        wake_by(deadline_);
    }

    void run() override
    {
        if (!advance() || Clock::now() >= deadline_)
            delete this;
    }

    [[nodiscard]] bool owes_report() const override { return output_.acknowledged(socket_) < report_end_; }

private:
    // Returns whether to go on.
    bool advance()
    {
        constexpr size_t dropped_at_once = 1 << 20;
        // With MSG_TRUNC, TCP drops the bytes without using the buffer.
        const ssize_t got =
            syscall(SYS_recvfrom, socket_.fd(), nullptr, dropped_at_once, MSG_TRUNC, nullptr, nullptr);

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
    uint64_t report_end_;
    Time deadline_ = Clock::now() + ZW_LINGER_TIME * 1ms;
    bool shut_ = false;
};

} // namespace

Link::Link(Socket connected, zw_transport transport, unsigned peer_timeout) : socket(std::move(connected))
{
    const zw_keepalive keepalive = zw_keepalive_init(&silence, transport, peer_timeout);

    socket.set(IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(keepalive.idle));
    socket.set(IPPROTO_TCP, TCP_KEEPINTVL, static_cast<int>(keepalive.interval));
    socket.set(IPPROTO_TCP, TCP_KEEPCNT, static_cast<int>(keepalive.count));
    socket.set(SOL_SOCKET, SO_KEEPALIVE, silence.keepalive ? 1 : 0);
}

Time Link::watch_silence(const zw_qp &core)
{
    if (const uint64_t now = Clock::now().time_since_epoch() / 1ms; now >= silence.next_check) {
        const zw_peer_watch before = silence;
        const zw_tcp_status status = socket.status();

        if (zw_keepalive_check(&silence, &core, &status, zw_qp_timeout(&core), now) && output.error == 0)
            output.error = ETIMEDOUT;
        if (silence.user_timeout != before.user_timeout)
            socket.set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(silence.user_timeout));
        // After an ICMP error, the user time-out does not limit TCP's pause.
        if ((silence.user_timeout != 0) != (before.user_timeout != 0))
            socket.set(IPPROTO_TCP, rto_max_ms,
                       silence.user_timeout != 0 ? ZW_RETRANSMIT_TIME : usual_rto_max);
        if (silence.keepalive != before.keepalive)
            socket.set(SOL_SOCKET, SO_KEEPALIVE, silence.keepalive ? 1 : 0);
    }
    return zw_keepalive_is_active(&silence, &core) ? Time(silence.next_check * 1ms) : Time::max();
}

// TCP announces no acknowledgement, so we look again after a part of the time that we have waited.
Time Link::confirm(zw_qp &core)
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

void linger(Link &link, uint64_t report_end)
{
    // What a peer that has been given up has not had must not reach it later.
    if (link.output.error != 0) {
        const ::linger reset{1, 0};

        setsockopt(link.socket.fd(), SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
        return;
    }
    link.socket.set(IPPROTO_TCP, TCP_USER_TIMEOUT, static_cast<int>(link.silence.peer_timeout));
    error_of([&] { (new Lingerer(link, report_end))->run(); });
}

} // namespace zwarp::user
