// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "device.h"

#include <cstring>
#include <fstream>
#include <map>

#include <arpa/inet.h>

#include "check.h"
#include "cm.h"

namespace verbs_test {

ibv_gid gid_of(const std::string &address)
{
    const std::string ipv6 = address.find(':') == std::string::npos ? "::ffff:" + address : address;
    ibv_gid gid{};

    require(inet_pton(AF_INET6, ipv6.c_str(), &gid) == 1, "not an IP address: '", address, "'");
    return gid;
}

bool is_roce(ibv_context *context)
{
    ibv_port_attr port{};

    succeed(ibv_query_port(context, 1, &port), "ibv_query_port");
    return (port.port_cap_flags & IBV_PORT_IP_BASED_GIDS) != 0;
}

bool has_ib_cm(ibv_context *context)
{
    // The user-level engine has no device file.
    return context->cmd_fd >= 0 && is_roce(context);
}

Device::Device(const Host &host) : gid_(gid_of(host.address))
{
    const std::unique_ptr<ibv_device *[], Destroy<ibv_free_device_list>> all(
        created(ibv_get_device_list(nullptr), "ibv_get_device_list"));

    for (std::size_t i = 0; all[i] != nullptr; i++) {
        ibv_port_attr port{};

        context_.reset(created(ibv_open_device(all[i]), "ibv_open_device"));
        succeed(ibv_query_port(context(), 1, &port), "ibv_query_port");
        for (int index = 0; index < port.gid_tbl_len; index++) {
            ibv_gid_entry found{};

            // A RoCE link has each address twice, and programs prefer v2.
            if (ibv_query_gid_ex(context(), 1, index, &found, 0) == 0 &&
                std::memcmp(&found.gid, &gid_, sizeof(gid_)) == 0 &&
                (found.gid_type == IBV_GID_TYPE_ROCE_V2 || !has_ib_cm(context()))) {
                gid_index_ = static_cast<std::uint8_t>(index);
                return;
            }
        }
    }
    fail("no device has a GID for ", host.address);
}

Device::Device(const Host &host, int gid_index) : Device(host)
{
    succeed(ibv_query_gid(context(), 1, gid_index, &gid_), "ibv_query_gid");
    gid_index_ = static_cast<std::uint8_t>(gid_index);
}

const Device &Device::of(const Host &host)
{
    static std::map<std::string, Device> open;

    return open.try_emplace(host.address, host).first->second;
}

ibv_ah_attr Device::address_vector(const ibv_gid &destination) const
{
    ibv_ah_attr vector{};

    vector.grh.dgid = destination;
    vector.grh.sgid_index = gid_index_;
    vector.grh.hop_limit = 1;
    vector.is_global = 1;
    vector.port_num = 1;
    return vector;
}

std::uint64_t Device::counter(const std::string &name) const
{
    // The user-level engine keeps them where it is told to.
    if (std::getenv("ZWARP_COUNTERS") != nullptr) {
        const std::string all = Host{}.run("build/bin/zwarp counters");
        const std::size_t at = all.find(text(' ', name, ' '), all.find(text(context()->device->name, '/')));

        require(at != std::string::npos, "there is no counter ", name);
        return std::stoull(all.substr(at + name.size() + 1));
    }

    std::ifstream file(text(context()->device->ibdev_path, "/ports/1/hw_counters/", name));
    std::uint64_t value = 0;

    require(static_cast<bool>(file >> value), "there is no counter ", name);
    return value;
}

bool Mailbox::deliver(ibv_context *context, int milliseconds)
{
    ibv_async_event event{};
    void *owner = nullptr;

    if (!readable(context->async_fd, milliseconds))
        return false;
    succeed(ibv_get_async_event(context, &event), "ibv_get_async_event");
    ibv_ack_async_event(&event);

    const ibv_event_type type = event.event_type;

    if ((type >= IBV_EVENT_QP_FATAL && type <= IBV_EVENT_SQ_DRAINED) || type == IBV_EVENT_QP_LAST_WQE_REACHED)
        owner = event.element.qp->qp_context;
    else if (type == IBV_EVENT_SRQ_ERR || type == IBV_EVENT_SRQ_LIMIT_REACHED)
        owner = event.element.srq->srq_context;
    if (owner != nullptr)
        static_cast<Mailbox *>(owner)->events_.push_back(type);
    return true;
}

ibv_event_type Mailbox::next(ibv_context *context)
{
    while (events_.empty())
        require(deliver(context, patience / 1ms), "gave up waiting for an asynchronous event");

    const ibv_event_type type = events_.front();

    events_.pop_front();
    return type;
}

void Mailbox::expect(ibv_context *context, ibv_event_type type)
{
    const ibv_event_type got = next(context);

    require(got == type, "expected the event '", ibv_event_type_str(type), "', got '",
            ibv_event_type_str(got), "'");
}

void Mailbox::expect_empty(ibv_context *context)
{
    while (deliver(context, moment / 1ms)) {
    }
    if (!events_.empty())
        fail("unexpected event '", ibv_event_type_str(events_.front()), "'");
}

} // namespace verbs_test
