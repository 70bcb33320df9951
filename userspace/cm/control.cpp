// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/control.h"

namespace zwarp::user {

Control::Control(Task &owner, Socket socket, unsigned peer_timeout) : socket_(std::move(socket))
{
    zw_peer_watch watch;
    const zw_keepalive keepalive = zw_keepalive_init(&watch, ZW_IWARP, peer_timeout);

    socket_.set_keepalive(keepalive, watch.keepalive);
    socket_.watch(owner, EPOLLIN);
}

// It always fits, and a failure shows when reading.
void Control::send(Message message, std::span<const u8> private_data) const
{
    decltype(input_) output{message, static_cast<u8>(private_data.size())};

    std::ranges::copy(private_data, &output[header_size]);
    if (message == end)
        shutdown(socket_.fd(), SHUT_WR);
    else
        ::send(socket_.fd(), output.data(), header_size + private_data.size(), MSG_NOSIGNAL);
}

Control::Message Control::read()
{
    const auto wanted = [this] {
        return header_size + (received_ < header_size ? 0 : input_[1]) - received_;
    };

    while (wanted() != 0) {
        const ssize_t got = recv(socket_.fd(), &input_[received_], wanted(), 0);

        if (got < 0 && errno == EAGAIN)
            return none;
        if (got <= 0) {
            socket_.unwatch();
            return end;
        }
        received_ += got;
    }
    received_ = 0;
    // Later versions may have more.
    return input_[0] < end ? Message(input_[0]) : none;
}

} // namespace zwarp::user
