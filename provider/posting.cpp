// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/posting.h"

#include "lib/ring/extended_qp.h"
#include "provider/qp.h"

namespace zwarp {

[[gnu::flatten]] int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad)
{
    Qp &ours = Qp::from(qp);

    return ours.send_ring.post(requests, bad, [&ours] { ours.ring_doorbell(); });
}

[[gnu::flatten]] int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad)
{
    Qp &ours = Qp::from(qp);

    if (qp->srq != nullptr) [[unlikely]] {
        *bad = requests;
        return EINVAL;
    }
    return ours.recv_ring.post(requests, bad, [&ours] { ours.ring_doorbell(); });
}

int bind_mw(ibv_qp *qp, ibv_mw *window, ibv_mw_bind *how)
{
    Qp &ours = Qp::from(qp);

    return ours.send_ring.bind(*window, *how, [&ours] { ours.ring_doorbell(); });
}

void enable_batches(Qp &qp)
{
    ExtendedQp<Qp>::install(qp);
    mark_extended(qp);
}

} // namespace zwarp
