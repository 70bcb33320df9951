// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/port_mapper.h"

#include <array>
#include <vector>

#include "userspace/random.h"

namespace zwarp::user {
namespace {

using Message = std::array<u8, ZW_MAPPER_ROOM>;

// Never destroyed.
std::vector<std::weak_ptr<PortMapper>> &mappers()
{
    static auto &all = *new std::vector<std::weak_ptr<PortMapper>>;

    return all;
}

bool send_to(const Socket &socket, const Address &to, const u8 *message, size_t size)
{
    return sendto(socket.fd(), message, size, 0, &to.any, to.size()) >= 0;
}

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
    if (one_family)
        socket.set(IPPROTO_IPV6, IPV6_V6ONLY, *one_family ? 1 : 0);
    if (const int error = socket.bind(address)) {
        if (error != EADDRINUSE)
            notice("cannot answer port mappers on UDP " + address.name() + ": " + strerror(error));
        return nullptr;
    }

    auto mapper = std::make_shared<PortMapper>(std::move(socket), where);

    mappers().push_back(mapper);
    return mapper;
}

void PortMapper::run()
{
    Message message{};
    Address from;
    socklen_t size = sizeof(from);
    const ssize_t length = recvfrom(socket_.fd(), message.data(), message.size(), 0, &from.any, &size);

    if (length >= 0 && zw_mapper_answer(message.data(), length))
        send_to(socket_, from, message.data(), ZW_MAPPER_REPLY_SIZE);
}

PortQuery::PortQuery(Task &owner, const Address &local, const Address &remote, int interface)
    : owner_(owner), local_(local), mapper_(remote), interface_(interface)
{
    const zw_gid from = local.gid();
    const zw_gid to = remote.gid();

    zw_query_init(&core_, random_bits(), &from, local.port(), &to, remote.port());
    local_.set_port(0);
    mapper_.set_port(ZW_MAPPER_PORT);
}

// It is not connected, since iwpmd may reply from another of its host's addresses.
void PortQuery::open()
{
    socket_ = Socket(mapper_.family(), SOCK_DGRAM);
    socket_.bind_interface(interface_);
    // So that we hear if no mapper is there.
    socket_.set(IPPROTO_IP, IP_RECVERR, 1);
    socket_.set(IPPROTO_IPV6, IPV6_RECVERR, 1);
    if (const int error = socket_.bind(local_))
        refuse(error);
    socket_.watch(owner_, EPOLLIN);
}

void PortQuery::ask()
{
    if ((!socket_.is_open() && error_of([this] { open(); }) != 0) ||
        !send_to(socket_, mapper_, core_.request, sizeof(core_.request)))
        core_.over = true;
}

std::optional<uint16_t> PortQuery::take_answer()
{
    Message message{};
    const ssize_t length = recv(socket_.fd(), message.data(), message.size(), 0);
    uint16_t port = 0;

    if (length < 0 && errno != EAGAIN)
        core_.over = true;
    if (length < 0 || !zw_query_take(&core_, message.data(), length, &port))
        return std::nullopt;
    send_to(socket_, mapper_, message.data(), ZW_MAPPER_REPLY_SIZE);
    return port;
}

std::optional<uint16_t> PortQuery::advance(bool call_failed)
{
    const std::optional<uint16_t> port = socket_.is_open() ? take_answer() : std::nullopt;

    if (zw_query_step(&core_, elapsed(), call_failed))
        ask();
    if (core_.over)
        socket_ = {};
    else
        owner_.wake_by(since_ + core_.due * 1ms);
    return port;
}

} // namespace zwarp::user
