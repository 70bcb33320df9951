// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// UD QPs, over UDP. All calls need the lock.
#pragma once

#include "userspace/cm/qpn_port.h"

namespace zwarp::user {

struct Qp;

// Returns whether there is more to do at once.
bool send_datagrams(Qp &qp);

void watch_datagrams(const Socket &socket, Task &task);
void receive_unicast(const Port &port);

} // namespace zwarp::user
