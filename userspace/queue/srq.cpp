// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/queue/srq.h"

#include "lib/verbs/features.h"
#include "lib/verbs/object.h"
#include "userspace/base/random.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

std::unique_ptr<Srq> create_srq(ibv_pd *pd, void *srq_context, ibv_srq_attr &attr)
{
    if (attr.max_wr == 0 || attr.max_wr > ZW_MAX_WR || attr.max_sge > ZW_MAX_SGE)
        refuse(EINVAL, text("an SRQ has 1 to %d requests of at most %d SGEs", ZW_MAX_WR, ZW_MAX_SGE));

    auto srq = std::make_unique<Srq>(Pd::from(pd), srq_context, attr);

    attr.max_wr = srq->receives.ring.entries();
    return srq;
}

} // namespace

Srq::Srq(Pd &owner, void *srq_context, const ibv_srq_attr &attr)
    : ibv_srq{}, receives(attr.max_wr, attr.max_sge), quota_(owner.device.srqs), pd_use_(owner.users)
{
    describe(*this, &owner, srq_context);
}

void Srq::enter(Xrcd &xrcd, Cq &cq)
{
    XrcDomain &domain = *xrcd.domain;
    uint32_t number = 0;

    join(domain);
    join(cq);
    join(Pd::from(pd).root().gather_mw_users());
    do
        number = 1 + random_below(queue_number_mask);
    while (!domain.srqs.emplace(number, this).second);
    xrc = std::make_unique<Xrc>(xrcd, cq, number, receives.producer);
}

void Srq::leave_domain()
{
    if (!xrc || xrc->domain.srqs.erase(xrc->number) == 0)
        return;
    for (const auto &[number, target] : xrc->domain.targets) {
        if (target->srq != this)
            continue;
        zw_qp_leave_srq(&target->core);
        target->select_srq(0);
        target->wake();
    }
}

uint32_t Srq::available(const Qp &qp) const
{
    return zw_srq_available(&waiters_, &qp.srq_waiter, receives.count());
}

bool Srq::take(Qp &qp, zw_receive &receive)
{
    if (available(qp) == 0 || !zw_recv_ring_take(&receives.ring.core, &receive))
        return false;
    zw_srq_leave(&waiters_, &qp.srq_waiter);
    if (receives.count() < limit) {
        limit = 0;
        Context::from(context).events.push(
            {{.element = {.srq = this}, .event_type = IBV_EVENT_SRQ_LIMIT_REACHED}, &async_events});
    }
    return true;
}

void Srq::attend(Qp &qp)
{
    if (!zw_srq_concerns(&qp.srq_waiter, &qp.core))
        return;
    zw_srq_update(&waiters_, &qp.srq_waiter, &qp.core, core_now());
    run();
    if (qp.srq_waiter.deadline != 0)
        qp.wake_by(qp.srq_waiter.deadline);
}

void Srq::forget(Qp &qp)
{
    zw_srq_leave(&waiters_, &qp.srq_waiter);
    run();
}

void Srq::run()
{
    do {
        while (zw_srq_waiter *next = zw_srq_reserve(&waiters_, receives.count()))
            static_cast<SrqWaiter *>(next)->qp->wake();
    } while (zw_ring_set_flags(&receives.ring.core, waiters_.first != nullptr ? ZW_RING_DOORBELL : 0));
}

void install_srq_verbs(verbs_context &verbs)
{
    verbs.create_srq_ex = [](ibv_context *context, ibv_srq_init_attr_ex *attr) {
        return locked_maker([&]() -> ibv_srq * {
            require(is_supported(*attr), EOPNOTSUPP);
            require(names_domains_of(context, *attr), EINVAL);

            auto srq = create_srq(attr->pd, attr->srq_context, attr->attr);

            if (is_xrc(*attr))
                srq->enter(Xrcd::from(attr->xrcd), Cq::from(attr->cq));
            return srq.release();
        });
    };
    verbs.get_srq_num = [](ibv_srq *srq, uint32_t *number) {
        const auto &xrc = Srq::from(srq).xrc;

        if (xrc)
            *number = xrc->number;
        return xrc ? 0 : EOPNOTSUPP;
    };
    verbs.context.ops.post_srq_recv = [](ibv_srq *srq, ibv_recv_wr *requests, ibv_recv_wr **bad) {
        return Srq::from(srq).receives.producer.post(requests, bad,
                                                     [srq] { Srq::from(srq).ring_doorbell(); });
    };
}

extern "C" {

ibv_srq *ibv_create_srq(ibv_pd *pd, ibv_srq_init_attr *attr)
{
    return locked_maker(
        [&]() -> ibv_srq * { return create_srq(pd, attr->srq_context, attr->attr).release(); });
}

int ibv_modify_srq(ibv_srq *srq, ibv_srq_attr *attr, int mask)
{
    return locked_verb([&] {
        require((mask & ~IBV_SRQ_LIMIT) == 0, EOPNOTSUPP, "only an SRQ's limit can be changed");
        if (mask == 0)
            return;
        require(attr->srq_limit <= Srq::from(srq).receives.ring.entries(), EINVAL,
                "an SRQ's limit cannot exceed its size");
        Srq::from(srq).limit = attr->srq_limit;
    });
}

int ibv_query_srq(ibv_srq *srq, ibv_srq_attr *attr)
{
    const Srq &ours = Srq::from(srq);

    return locked_verb([&] {
        *attr = {ours.receives.ring.entries(), ours.receives.format.max_sge, ours.limit};
    });
}

int ibv_destroy_srq(ibv_srq *srq)
{
    Srq &ours = Srq::from(srq);

    if (const int error = locked_verb([&] {
            require(ours.users == 0, EBUSY);
            ours.leave_domain();
            Context::from(srq->context).withdraw_events(ours.async_events);
        }))
        return error;
    await_acknowledgements(*srq, srq->events_completed, ours.async_events);
    return locked_verb([&] { delete &ours; });
}

} // extern "C"

} // namespace zwarp::user
