// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Shared receive queues.
#pragma once

#include <set>

#include "userspace/memory.h"
#include "userspace/rings.h"

namespace zwarp::user {

struct Srq final : ibv_srq, Task {
    Srq(Pd &owner, void *srq_context, const ibv_srq_attr &attr);

    static Srq &from(ibv_srq *srq) { return *static_cast<Srq *>(srq); }

    bool take(zw_receive &receive);
    // Has the QP woken by the next receive. Returns true if there is one already.
    bool await(Task &qp);
    void run() override;

    Receives receives;
    std::set<Task *> starved;
    uint32_t limit = 0;
    uint32_t async_events = 0;
    int users = 0;

private:
    Use quota_, pd_use_;
};

} // namespace zwarp::user
