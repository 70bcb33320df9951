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
    const Qp &qp = Qp::from(core);

    return qp.receives ? qp.receives->count() : Srq::from(qp.qp_base.srq).available(qp);
}

bool zw_host_recv_take(zw_qp *core, zw_receive *recv)
{
    Qp &qp = Qp::from(core);

    return qp.receives ? zw_recv_ring_take(&qp.receives->ring.core, recv)
                       : Srq::from(qp.qp_base.srq).take(qp, *recv);
}

void zw_host_complete(zw_qp *core, const zw_completion *done)
{
    Qp &qp = Qp::from(core);
    Cq &cq = qp.cq(zw_completion_is_recv(done));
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
    return Qp::from(core).cq(recv).holds(end);
}

void zw_host_count(zw_qp *core, zw_counter counter, u32 amount)
{
    Qp::from(core).device.counters.add(counter, amount);
}
