// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// UD QPs, over UDP. All calls need the QP's poll group locked.
#pragma once

#include "userspace/cm/qpn_port.h"

namespace zwarp::user {

struct Qp;

// In one run.
constexpr int datagram_budget = 64;

// One for on-demand memory, or behind such a one.
struct WaitingDatagram {
    zw_datagram datagram;
    std::vector<u8> payload;
};

// Sends, and stores those that wait. Returns whether there is more to do at once.
bool advance_datagrams(Qp &qp);
void store_backlog(Qp &qp);

// Returns whether the datagram was wanted.
using DatagramHandler = std::function<bool(const zw_datagram &datagram, const u8 *payload)>;

void watch_datagrams(const Socket &socket, Task &task);
// `dropped` keeps the count of those that the socket had no room for.
void read_datagrams(const Socket &socket, Device &device, uint32_t &dropped, const DatagramHandler &handle);
void receive_unicast(Port &port);
void deliver(Qp &qp, const zw_datagram &datagram, const u8 *payload);

void attach_group(Qp &qp, const zw_gid &gid, uint16_t lid);
void detach_group(Qp &qp, const zw_gid &gid);

} // namespace zwarp::user
