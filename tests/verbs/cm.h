// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm's events, and listening for connections.
#pragma once

#include <netinet/in.h>

#include "host.h"
#include "owned.h"

namespace verbs_test {

struct CmEvent {
    rdma_cm_event_type type;
    int status;
    rdma_cm_id *id;
    std::string private_data;
    std::uint8_t initiator_depth;
    std::uint8_t responder_resources;
};

bool readable(int fd, int milliseconds);
CmChannel open_channel();
CmId create_id(rdma_event_channel *channel, std::uint8_t type_of_service);
CmEvent next_event(rdma_event_channel *channel);
CmEvent expect_event(rdma_event_channel *channel, rdma_cm_event_type type);

struct ConnectRequest {
    CmId id;
    std::string private_data;
};

class Listener {
public:
    Listener(const Host &host, std::uint16_t port, std::uint8_t type_of_service = 0, int backlog = 8);
    [[nodiscard]] std::uint16_t port() const { return ntohs(rdma_get_src_port(id_.get())); }
    [[nodiscard]] ibv_context *context() const { return id_->verbs; }
    [[nodiscard]] bool has_request() const { return readable(channel_->fd, 0); }
    [[nodiscard]] ConnectRequest next_request() const;

private:
    CmChannel channel_ = open_channel();
    CmId id_;
};

} // namespace verbs_test
