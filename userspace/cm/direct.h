// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Makes the TCP connection for a QP that was connected by hand, by the rules of
// core/direct.h. All calls need the lock.
#pragma once

#include "userspace/cm/qpn_port.h"
#include "userspace/device/device.h"

namespace zwarp::user {

struct Qp;

class Direct {
public:
    // Listens, and connects once.
    Direct(Qp &qp, const Path &path, uint32_t peer_number, uint8_t traffic_class);
    // For an RC QP that has outlived its connection through rdma_cm. Its requests fail.
    explicit Direct(Qp &qp);
    ~Direct() { stop_listening(); }
    Direct(const Direct &) = delete;
    Direct &operator=(const Direct &) = delete;

    // For a QP with no connection. Returns whether there is more to do at once.
    bool advance();
    // The connection is proven, or the QP wants none any more.
    void stop_listening();
    // The connection has gone, and the QP carries on.
    void conn_lost(bool was_used);

    static void answer(const Port &port, Passive &passive);

private:
    [[nodiscard]] bool is_looped() const;
    [[nodiscard]] Address peer_address() const;
    zw_answer judge(const zw_greeting &greeting, const Passive &passive);
    void accept(Passive &passive);
    void defer(Passive &passive) const;
    void start_listening();
    void connect();
    void report_failure() const;

    Qp &qp_;
    zw_pairing pairing_;
    uint8_t traffic_class_;
    bool listening_ = false;
    int error_ = 0; // of the latest attempt
    zw_retry retry_{};
};

} // namespace zwarp::user
