// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The TCP connection of the handshake, which stays to carry the notices that end a channel.
//
// The kernel delivers them though the link is lost, the peer is stopped, or the sender dies. And
// since no other process has this socket, its end tells that the peer's process has gone.
#pragma once

#include <optional>

#include "sockets/system.h"
#include "sockets/wire.h"

namespace zwarp::sockets {

class Control {
public:
    explicit Control(Fd call);

    void send(const wire::Notice &notice) const;
    std::optional<wire::Notice> receive();
    [[nodiscard]] bool has_ended() const { return !call_; }
    [[nodiscard]] int fd() const { return call_.get(); }
    void close() { call_ = Fd(); }

private:
    Fd call_;
    wire::Notice notice_{};
    size_t received_ = 0;
};

} // namespace zwarp::sockets
