// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/link.h"

#include <netinet/tcp.h>
#include <sys/epoll.h>

namespace zwarp::user {
namespace {

// Closing a socket that still receives would reset it, and lose what the peer has not had yet.
class Lingerer final : public Task {
public:
    explicit Lingerer(Link &link) : socket_(std::move(link.socket)), output_(std::move(link.output))
    {
        wake_by(deadline_);
    }

    void run() override
    {
        if (!advance() || Clock::now() >= deadline_)
            delete this;
    }

    bool wind_up() override
    {
        constexpr int fin = 1;

        return advance() && (!shut_ || socket_.unacknowledged() > fin);
    }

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
    Time deadline_ = Clock::now() + ZW_LINGER_TIME * 1ms;
    bool shut_ = false;
};

} // namespace

// TCP does the timing: keep-alive probes while the connection is idle, and its user time-out.
Link::Link(Socket connected, unsigned peer_timeout)
    : socket(std::move(connected)), peer_timeout_(peer_timeout * 1000)
{
    if (peer_timeout != 0) {
        socket.set(IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(zw_keepalive_idle(peer_timeout)));
        socket.set(IPPROTO_TCP, TCP_KEEPINTVL, static_cast<int>(zw_keepalive_interval(peer_timeout)));
        socket.set(SOL_SOCKET, SO_KEEPALIVE, 1);
    }
    set_patience(0);
}

void Link::set_patience(uint32_t milliseconds)
{
    if (std::exchange(patience_, milliseconds) != milliseconds)
        socket.set(IPPROTO_TCP, TCP_USER_TIMEOUT,
                   static_cast<int>(milliseconds != 0 ? milliseconds : peer_timeout_));
}

void linger(Link &link)
{
    error_of([&] { (new Lingerer(link))->run(); });
}

} // namespace zwarp::user
