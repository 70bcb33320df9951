// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the functions that stand in for the C library's have in common.
#pragma once

#include "sockets/stream/connection.h"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

extern "C" [[noreturn]] void __chk_fail();

namespace zwarp::sockets {

// The handler of a fault inside the layer cannot use a descriptor that it follows.
constexpr int reentered = -EDEADLK;

// Runs the action inside the layer, if the descriptor is in the table. Returns 0 or `reentered`.
template <typename Action>
int if_followed(int fd, Action action)
{
    if (!table::has(fd))
        return 0;
    if (Entered::by_this_thread())
        return reentered;

    const Entered entered;

    action();
    return 0;
}

// Unlike table::has(), it makes sure that the number has not been reused.
bool is_connection(int fd);
// Makes the descriptor an ordinary one, if it is a connection's. Returns 0 or `reentered`.
int surrender(int fd, const char *use);
// The same for all descriptors, or for those that are chosen.
void surrender_all(const char *use, bool (*is_chosen)(int fd) = nullptr);
// Whether sockets are followed at all: only if there is an RDMA device, and a peer to ask.
bool is_enabled();
// For all of the process's connections, present and future.
void stay_on_tcp(const char *why);

// For a call that the layer cannot carry.
template <typename Call>
auto on_tcp(int fd, const char *use, Call call) -> decltype(call())
{
    const int outcome = surrender(fd, use);

    return outcome != 0 ? as_libc(outcome) : call();
}

} // namespace zwarp::sockets
