// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/port_mapper.h"

#include <array>
#include <vector>

#include "userspace/cm/port_space.h"

namespace zwarp::user {
namespace {

constexpr auto &mappers = forever<std::vector<std::weak_ptr<PortMapper>>>;

} // namespace

PortMapper::PortMapper(Socket socket, const BindAddress &where) : socket_(std::move(socket)), where_(where)
{
    socket_.watch(*this, EPOLLIN);
}

std::shared_ptr<PortMapper> PortMapper::at(BindAddress where)
{
    auto &[address, interface, one_family] = where;

    address.set_port(ZW_MAPPER_PORT);
    std::erase_if(mappers(), [](const auto &each) { return each.expired(); });
    for (const auto &each : mappers()) {
        auto mapper = each.lock();

        if (mapper->socket_.is_open() && mapper->where_.one_family == one_family &&
            mapper->where_.interface == interface &&
            memcmp(&mapper->where_.address.any, &address.any, address.size()) == 0)
            return mapper;
    }

    Socket socket(address.family(), SOCK_DGRAM);

    // Each process gives the same answer, so any of this user's may get the request.
    socket.set(SOL_SOCKET, SO_REUSEPORT, 1);
    socket.bind_interface(interface);
    socket.set_one_family(one_family);
    if (const int error = socket.try_bind(address)) {
        if (error != EADDRINUSE)
            notice("cannot answer port mappers on UDP " + address.name() + ": " + strerror(error));
        return nullptr;
    }

    auto mapper = std::make_shared<PortMapper>(std::move(socket), where);

    mappers().push_back(mapper);
    return mapper;
}

bool answer_query(u8 *message, size_t length)
{
    if (!zw_mapper_answer(message, length))
        return false;

    const zw_service service = zw_mapper_service(message);

    if (const uint16_t port =
            find_listener(zw_port_space(service.space), to_address(service.address, service.port)))
        zw_mapper_redirect(message, port);
    return true;
}

void PortMapper::run()
{
    std::array<u8, ZW_MAPPER_ROOM> message{};
    Address from;
    socklen_t size = sizeof(from);
    const ssize_t length = recvfrom(socket_.fd(), message.data(), message.size(), 0, &from.any, &size);

    if (length >= 0 && answer_query(message.data(), length))
        sendto(socket_.fd(), message.data(), ZW_MAPPER_REPLY_SIZE, 0, &from.any, from.size());
}

} // namespace zwarp::user
