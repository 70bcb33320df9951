// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/host/active.h"

#include <algorithm>

using namespace zwarp::model;

int zw_host_connect(zw_connect *connect, u16 port, bool last)
{
    Active &active = *static_cast<Active *>(connect);
    const int error = active.connect_errors.empty() ? 0 : active.connect_errors.front();

    if (!active.connect_errors.empty())
        active.connect_errors.pop_front();
    active.ports.push_back(port);
    active.was_last = last;
    active.socket = {};
    active.sock = &active.socket;
    return error;
}

int zw_host_startup_send(void *sock, const u8 *from, u32 len)
{
    Socket &socket = *static_cast<Socket *>(sock);

    if (socket.send_error == 0)
        append(socket.sent, {from, len});
    return socket.send_error;
}

int zw_host_startup_recv(void *sock, u8 *to, u32 len)
{
    Socket &socket = *static_cast<Socket *>(sock);
    const int size = std::min<size_t>(len, socket.input.size());

    require(len != 0, "a read of nothing would pass for the end of the stream");
    std::copy_n(socket.input.begin(), size, to);
    socket.input.erase(socket.input.begin(), socket.input.begin() + size);
    return size != 0 ? size : socket.after_input;
}

int zw_host_mapper_send(zw_connect *connect, const u8 *from, u32 len)
{
    static_cast<Active *>(connect)->mapper_sent.emplace_back(from, from + len);
    return 0;
}

int zw_host_mapper_recv(zw_connect *connect, u8 *to, u32 len)
{
    Active &active = *static_cast<Active *>(connect);

    require(!active.mapper_sent.empty(), "the mapper's socket is opened by a request");
    if (active.mapper_input.empty())
        return active.mapper_error;

    const int size = std::min<size_t>(len, active.mapper_input.front().size());

    std::copy_n(active.mapper_input.front().begin(), size, to);
    active.mapper_input.pop_front();
    return size;
}
