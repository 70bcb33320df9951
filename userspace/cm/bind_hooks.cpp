// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A listener of rdma_cm's keeps the TCP port of its number only until a program wants that.
#include "userspace/base/hook.h"
#include "userspace/cm/port_space.h"

namespace zwarp::user {
namespace {

// Repeats a call that has found its port taken, if that was by such a listener.
template <typename Call, typename Where>
int with_right_of_way(int fd, Call call, Where where)
{
    const int result = call();
    bool is_free = false;

    if (result == 0 || errno != EADDRINUSE || lock::is_mine())
        return result;
    if (socket_option<int>(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM)
        error_of([&] { is_free = where().is_known() && ask_to_give_way(where()); });
    errno = EADDRINUSE;
    if (!is_free)
        return result;
    // The listener's connections stay on the port.
    set_socket_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    return call();
}

} // namespace

extern "C" int bind(int fd, const sockaddr *address, socklen_t size) noexcept
{
    return with_right_of_way(
        fd, [&] { return NEXT(bind)(fd, address, size); }, [&] { return Address(address); });
}

extern "C" int listen(int fd, int backlog) noexcept
{
    return with_right_of_way(
        fd, [&] { return NEXT(listen)(fd, backlog); }, [&] { return Address::local(fd); });
}

} // namespace zwarp::user
