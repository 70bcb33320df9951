// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/control.h"

#include <netinet/tcp.h>

#include "sockets/tcp.h"

namespace zwarp::sockets {

Control::Control(Fd call) : call_(std::move(call))
{
    set_socket_option(call_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
    set_socket_option(call_.get(), SOL_SOCKET, SO_LINGER, linger{});
}

// There are at most two, so they fit. A failure shows when the socket is read.
void Control::send(const wire::Notice &notice) const
{
    ::send(call_.get(), &notice, sizeof(notice), MSG_DONTWAIT | MSG_NOSIGNAL);
}

std::optional<wire::Notice> Control::receive()
{
    while (call_ && received_ < sizeof(notice_)) {
        const ssize_t got = outcome_of(recv(call_.get(), reinterpret_cast<char *>(&notice_) + received_,
                                            sizeof(notice_) - received_, MSG_DONTWAIT));

        if (got == -EAGAIN)
            break;
        if (got <= 0)
            close();
        received_ += std::max<ssize_t>(got, 0);
    }
    if (received_ < sizeof(notice_))
        return std::nullopt;
    received_ = 0;
    return notice_;
}

} // namespace zwarp::sockets
