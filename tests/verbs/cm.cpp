// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "cm.h"

#include <poll.h>

#include "check.h"

namespace verbs_test {

bool readable(int fd, int milliseconds)
{
    pollfd entry{fd, POLLIN, 0};

    return poll(&entry, 1, milliseconds) == 1;
}

CmChannel open_channel()
{
    return CmChannel(created(rdma_create_event_channel(), "rdma_create_event_channel"));
}

CmId create_id(rdma_event_channel *channel, std::uint8_t type_of_service)
{
    rdma_cm_id *id = nullptr;

    succeed(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), "rdma_create_id");

    CmId owned(id);

    if (type_of_service != 0)
        succeed(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &type_of_service, 1),
                "rdma_set_option");
    return owned;
}

CmEvent next_event(rdma_event_channel *channel)
{
    rdma_cm_event *event = nullptr;

    require(readable(channel->fd, patience / 1ms), "gave up waiting for a connection event");
    succeed(rdma_get_cm_event(channel, &event), "rdma_get_cm_event");

    const rdma_conn_param &peer = event->param.conn;
    CmEvent copy{event->event, event->status, event->id, {}, peer.initiator_depth, peer.responder_resources};

    if (peer.private_data != nullptr)
        copy.private_data.assign(static_cast<const char *>(peer.private_data), peer.private_data_len);
    rdma_ack_cm_event(event);
    return copy;
}

CmEvent expect_event(rdma_event_channel *channel, rdma_cm_event_type type)
{
    CmEvent event = next_event(channel);

    require(event.type == type, "expected ", rdma_event_str(type), ", got ", rdma_event_str(event.type),
            " with status ", event.status);
    return event;
}

Listener::Listener(const Host &host, std::uint16_t port, std::uint8_t type_of_service, int backlog)
{
    const InNamespace inside(host);
    sockaddr_storage address = host.socket_address(port);

    id_ = create_id(channel_.get(), type_of_service);
    succeed(rdma_bind_addr(id_.get(), reinterpret_cast<sockaddr *>(&address)), "rdma_bind_addr");
    succeed(rdma_listen(id_.get(), backlog), "rdma_listen");
}

ConnectRequest Listener::next_request() const
{
    const CmEvent event = expect_event(channel_.get(), RDMA_CM_EVENT_CONNECT_REQUEST);

    return {CmId(event.id), event.private_data};
}

} // namespace verbs_test
