// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A QP's number names a port, which is bound for as long as the QP exists. A UDP port is in the
// poll group of its QPs.
#pragma once

#include "userspace/cm/passive.h"
#include "userspace/device/device.h"

namespace zwarp::user {

struct Qp;

class Port final : public Task {
public:
    Port(Qp &first, int type, zw_ports range);
    ~Port() override;

    // One of this type, SOCK_STREAM or SOCK_DGRAM, that has room for the QP.
    static std::shared_ptr<Port> get(Qp &qp, int type, zw_ports range);

    [[nodiscard]] uint32_t random_qp_number() const;
    // A TCP port listens only while one of its QPs waits for its peer.
    void listen();
    void unlisten();
    void run() override;
    [[nodiscard]] bool is_on_data_path() const override { return type_ == SOCK_DGRAM; }
    // For UDP: route_error(), remembered for a moment.
    int recent_route_error(const Address &from, const Address &to);

    Device &device;
    const zw_ports range;
    Socket socket;
    Socket local;         // for UDP: sends to the host's other interfaces
    uint32_t dropped = 0; // see read_datagrams()

private:
    bool bind_free(bool reuse);
    [[nodiscard]] bool has_room(const Device &wanted, int type, zw_ports ports, long users) const;

    int type_;
    int interface_, vrf_; // the device's, when this was bound
    uint16_t number_ = 0;
    int listening_ = 0;
    std::optional<Listener> listener_;
    std::map<std::pair<in_addr_t, in_addr_t>, int> route_errors_;
    Time routes_expire_;
};

} // namespace zwarp::user
