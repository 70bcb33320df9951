// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Makes the TCP connection for a QP that was connected by hand, by the rules of
// core/direct.h. All calls need the lock.
#pragma once

#include "userspace/cm/qpn_port.h"
#include "userspace/device/device.h"

namespace zwarp::user {

struct Qp;

class Rendezvous {
public:
    // Listens, and calls once.
    Rendezvous(Qp &qp, const Path &path, uint32_t peer_number, uint8_t traffic_class);
    ~Rendezvous() { settle(); }
    Rendezvous(const Rendezvous &) = delete;
    Rendezvous &operator=(const Rendezvous &) = delete;

    // For a QP with no link. Returns whether there is more to do at once.
    bool advance();
    // No call is awaited any more.
    void settle();
    // The link has gone, and the QP carries on.
    void again(bool was_used);

    static void answer(const Port &port, Caller &caller);

private:
    [[nodiscard]] bool is_looped() const;
    [[nodiscard]] Address peer_address() const;
    zw_answer judge(const zw_greeting &greeting, const Caller &caller);
    void accept(Caller &caller);
    void defer(Caller &caller) const;
    void expect_call();
    void call();
    void report_failure() const;

    Qp &qp_;
    zw_pairing pairing_;
    uint8_t traffic_class_;
    bool expecting_ = false;
    int error_ = 0; // of the latest call
    zw_retry search_{};
};

} // namespace zwarp::user
