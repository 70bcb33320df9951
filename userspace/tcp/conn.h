// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A QP's TCP connection, from start-up to its last byte. All calls need the QP's poll group locked.
#pragma once

#include "userspace/tcp/rx.h"
#include "userspace/tcp/tx.h"

namespace zwarp::user {

struct Conn {
    Conn(Socket connected, zw_transport transport, unsigned peer_timeout);

    // These two return when to call again; Time::max() if only after more has been sent.
    // The first sets the output's error once the peer has been silent for too long.
    Time check_peer(const zw_qp &core, Time time);
    // For a plain peer: confirms what TCP has had acknowledged.
    Time confirm(zw_qp &core);

    Socket socket;
    Input input;
    Output output;
    zw_peer_watch peer_watch{};
    bool peer_closed = false; // as far as epoll has told, whatever is still unread

private:
    Time unconfirmed_since_ = Time::max();
};

// Delivers the last ack or Terminate, after its QP has gone its way.
void linger(Conn &conn, uint64_t ack_end);

} // namespace zwarp::user
