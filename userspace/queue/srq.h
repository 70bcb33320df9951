// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Shared receive queues.
#pragma once

#include "userspace/mem/mr.h"
#include "userspace/queue/ring.h"

namespace zwarp::user {

struct Qp;

struct SrqWaiter : zw_srq_waiter {
    Task *qp;
};

struct Srq final : ibv_srq, Task {
    Srq(Pd &owner, void *srq_context, const ibv_srq_attr &attr);

    static Srq &from(ibv_srq *srq) { return *static_cast<Srq *>(srq); }

    [[nodiscard]] uint32_t available(const Qp &qp) const;
    bool take(Qp &qp, zw_receive &receive);
    // After each of its runs. A QP that lacks a receive is woken when its turn comes.
    void attend(Qp &qp);
    void forget(Qp &qp);
    void run() override;
    [[nodiscard]] bool is_on_data_path() const override { return true; }

    Receives receives;
    uint32_t limit = 0;
    uint32_t async_events = 0;
    int users = 0;

private:
    zw_srq_waiters waiters_{};
    Use quota_, pd_use_;
};

} // namespace zwarp::user
