// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Shared receive queues.
#pragma once

#include "lib/ring/qp_completions.h"
#include "userspace/mem/mr.h"
#include "userspace/queue/cq.h"
#include "userspace/queue/ring.h"
#include "userspace/verbs/xrcd.h"

namespace zwarp::user {

struct SrqWaiter : zw_srq_waiter {
    Task *qp;
};

struct Srq final : ibv_srq, Task {
    Srq(Pd &owner, void *srq_context, const ibv_srq_attr &attr);

    static Srq &from(ibv_srq *srq) { return *static_cast<Srq *>(srq); }

    // Makes it an XRC SRQ.
    void enter(Xrcd &xrcd, Cq &cq);
    // Afterwards no target uses it.
    void leave_domain();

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

    struct Xrc {
        Xrc(Xrcd &owner, Cq &queue, uint32_t srq_num, RecvRing &ring)
            : domain(*owner.domain), cq(queue), number(srq_num), xrcd_use(owner.users), cq_use(queue.users),
              completions(srq_num, ring, queue.ring)
        {
        }

        XrcDomain &domain;
        Cq &cq;
        uint32_t number;
        Use xrcd_use, cq_use;
        SrqCompletions completions;
        // In the list of those whose CQs the running target has to publish.
        bool is_listed = false;
        Srq *next_used = nullptr;
    };
    std::unique_ptr<Xrc> xrc;

private:
    zw_srq_waiters waiters_{};
    Use quota_, pd_use_;
};

} // namespace zwarp::user
