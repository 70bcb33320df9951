// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What `zwarp doctor HOST` and `zwarp doctor --listen` say to each other, in lines on one TCP
// connection. The caller asks, and the listener answers:
//
//   zwarp-doctor 1         zwarp-doctor 1, and its End
//   open tcp|udp PORT...   opened PORT...     binds these in place of the last; some may be in use
//   heard                  heard PORT...      where something has come from the caller's address
//   transfer PORT          ready, or failed and why: an rdma_cm listener on that port
//   called                 called yes|no      whether the caller's request has reached that listener
//   end ok|fault
//
// Neither end trusts the other, and the listener never sends to anything but this connection.
#pragma once

#include "lib/address.h"
#include "lib/core.h"
#include "lib/text.h"
#include "tools/doctor/child.h"
#include "tools/doctor/doctor.h"
#include "tools/doctor/inventory.h"

namespace zwarp::tools::doctor {

constexpr const char *greeting = "zwarp-doctor 1";

using Ports = std::vector<uint16_t>;

// One host, as it is for one connection.
struct End {
    static End here(EngineChoice choice, int connection);
    static std::optional<End> parse(const std::string &line);
    [[nodiscard]] std::string line() const;
    [[nodiscard]] Kind kind() const { return user_level ? Kind::iwarp : device.kind; }

    bool user_level = false;
    zw_ports ports{};
    bool has_nft = false;
    std::string local, remote; // the connection's addresses
    std::string unserved{};    // the connection's interface, if that lacks a device
    unsigned free_number = 0;
    // A doctor from before there were RoCE links leaves out the rest.
    std::string interface {
    };                           // the connection's
    bool has_iwarp_link = false; // on that interface
    Choice device{};             // the kernel's for that address, even if the user-level engine is used
};

// Returns whether rdma_cm can connect their devices, and otherwise reports why not.
bool can_meet(Report &report, const End &here, const End &there);

// As `zwarp run` would.
bool chooses_user_level(EngineChoice choice);
zw_ports ports_of(bool user_level);

// How many may be open at once. The rest stay free for programs, and so do descriptors.
size_t most_open(zw_ports range);

std::string line_of(const std::string &start, const Ports &ports);
// Those of the words that are ports of the range, sorted.
Ports ports_among(const Words &words, zw_ports range);

// With no host, the wildcard addresses. Refuses a name that has none.
std::vector<Address> resolve(const std::string &host, uint16_t port);
// Non-blocking, and refuses a failure.
Fd make_socket(const Address &address, int type);

// Rather than iptables, on this host.
bool prefers_nft();
// Lets those ports in on the other host, from one address.
Step open_firewall(bool has_nft, const std::string &from, const char *protocol, const Ports &ports);
// Such as "1-5, 9", with these marks.
std::string spans_of(const Ports &ports, const char *to = "-", const char *comma = ", ");

// A real RDMA transfer, through rdma_cm. Both ends are for a Child, and refuse any failure.
constexpr size_t transfer_size = 128 << 10;
constexpr const char *transfer_ready = "ready";
constexpr const char *transfer_called = "called";

// Prints those as it listens and gets the request, then offers the caller a buffer until it is killed.
[[noreturn]] void serve_buffer(bool user_level, const Address &local, const Address &caller);

// Writes random bytes to that buffer, reads them back and compares them.
void write_and_read(bool user_level, const Address &local, const Address &remote);
// Takes the milliseconds that rdma_connect lasted out of what that has printed; 0 if it did not connect.
unsigned take_connect_time(Words &output);
// Takes the sign that rdma_connect began out of the same, and returns whether it went unanswered.
bool take_unanswered_connect(Outcome &outcome);

} // namespace zwarp::tools::doctor
