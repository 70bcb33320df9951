// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Carries work between a QP's rings and the core.
#include "userspace/verbs/qp.h"

using namespace zwarp::user;

bool zw_host_send_fetch(zw_qp *core, u32 index, zw_request *req)
{
    return zw_send_ring_fetch(&Qp::from(core).sends.core, core, index, req);
}

void zw_host_send_retire(zw_qp *core, u32 index)
{
    zw_ring_consumed(&Qp::from(core).sends.core, index);
}

u32 zw_host_recv_count(zw_qp *core)
{
    Qp &qp = Qp::from(core);

    return qp.srq != nullptr ? qp.srq->available(qp) : qp.receive_queue().count();
}

bool zw_host_recv_take(zw_qp *core, zw_receive *recv)
{
    Qp &qp = Qp::from(core);

    return qp.srq != nullptr ? qp.srq->take(qp, *recv)
                             : zw_recv_ring_take(&qp.receive_queue().ring.core, recv);
}

const void *zw_host_srq_select(zw_qp *core, u32 number)
{
    const Srq *srq = Qp::from(core).select_srq(number);

    return srq != nullptr ? Pd::from(srq->pd).identity() : nullptr;
}

void zw_host_complete(zw_qp *core, const zw_completion *done)
{
    Qp &qp = Qp::from(core);
    Cq &cq = *qp.cq(zw_completion_is_recv(done));
    zw_completion_entry entry;

    zw_completion_encode(core, done, qp.number(), &entry);
    if (!qp.discarding && cq.add(entry, zw_completion_is_solicited(done)))
        return zw_completion_added(core, done, cq.tail());
    qp.overrun |= !qp.discarding;
    if (zw_completion_is_recv(done))
        zw_recv_ring_drop(&qp.receive_queue().ring.core);
}

bool zw_host_cq_holds(zw_qp *core, bool recv, u32 end)
{
    const Cq *cq = Qp::from(core).cq(recv);

    // An XRC target's completions outlast it.
    return cq != nullptr && core->setup.xrc != ZW_XRC_TARGET && cq->holds(end);
}

void zw_host_count(zw_qp *core, zw_counter counter, u32 amount)
{
    Qp::from(core).device.counters.add(counter, amount);
}
