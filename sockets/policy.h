// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Socket options that say where a connection's packets go, or how they are protected. The iWARP
// connection would not have them, so such a socket stays on TCP.
#pragma once

namespace zwarp::sockets::policy {

constexpr const char *reason = "it has a mark, a bound device, a key or an IPsec policy";

bool is_option(int level, int name);
// Only marks and devices can be read back.
bool shows_on(int fd);

// A connection inherits the rest from its listener. So only a listener that the layer has seen from
// its start is known to have none. These need the lock.
void vouch_for(int listener);
void distrust(int listener);
bool is_vouched_for(int listener);

} // namespace zwarp::sockets::policy
