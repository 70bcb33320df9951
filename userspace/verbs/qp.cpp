// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Making and destroying QPs.
#include "userspace/verbs/qp.h"

#include "lib/ring/extended_qp.h"
#include "lib/settings.h"
#include "lib/verbs/features.h"
#include "lib/verbs/object.h"
#include "userspace/sched/threads.h"

namespace zwarp::user {
namespace {

size_t send_stride(const ibv_qp_cap &cap)
{
    constexpr size_t cache_line = 64;
    const size_t size = SendFormat{cap.max_send_sge, cap.max_inline_data}.entry_size();

    return (size + cache_line - 1) / cache_line * cache_line;
}

Qp *create_qp(ibv_pd *pd, ibv_qp_init_attr wanted, ibv_qp_cap &granted)
{
    const ibv_qp_cap &cap = wanted.cap;

    wanted = without_unused_queues(wanted);
    require(operations_of(wanted.qp_type) != 0, is_xrc(wanted.qp_type) ? EINVAL : EOPNOTSUPP);
    require(names_queues_of(pd->context, wanted), EINVAL,
            "a QP needs both CQs, and all its queues from its own context");
    require(wanted.srq == nullptr || !Srq::from(wanted.srq).xrc, EINVAL,
            "an XRC SRQ is for its domain's targets");
    if (std::max(cap.max_send_wr, cap.max_recv_wr) > ZW_MAX_WR ||
        std::max(cap.max_send_sge, cap.max_recv_sge) > ZW_MAX_SGE)
        refuse(EINVAL, text("a QP has at most %d requests and %d SGEs", ZW_MAX_WR, ZW_MAX_SGE));
    // Trying is the only way to learn this limit, so a failure is no mistake to remark on.
    require(cap.max_inline_data <= ZW_MAX_INLINE, EINVAL);

    auto *qp = new Qp(Pd::from(pd).device, &Pd::from(pd), nullptr, wanted);

    granted = qp->cap;
    return qp;
}

ibv_qp *create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr)
{
    return locked_maker([&] {
        require(is_supported(*attr), EOPNOTSUPP);
        require(names_domain_of(context, *attr), EINVAL);
        if (attr->qp_type == IBV_QPT_XRC_RECV) {
            attr->cap = {};
            return create_target(Xrcd::from(attr->xrcd), without_unused_queues(basic_part(*attr)));
        }

        Qp *qp = create_qp(attr->pd, basic_part(*attr), attr->cap);

        qp->extended = (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
        if (qp->extended)
            ExtendedQp<Qp>::install(*qp, attr->send_ops_flags);
        return &qp->qp_base;
    });
}

[[gnu::flatten]] int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad)
{
    if (qp->qp_type == IBV_QPT_XRC_RECV) [[unlikely]] {
        *bad = requests;
        return EINVAL;
    }

    Qp &ours = Qp::from(qp);

    return ours.send_ring.post(requests, bad, [&ours] { ours.ring_doorbell(); });
}

[[gnu::flatten]] int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad)
{
    Qp &ours = Qp::from(qp);

    if (qp->srq == nullptr && !is_xrc(qp->qp_type))
        return ours.receives.producer.post(requests, bad, [&ours] { ours.ring_doorbell(); });
    *bad = requests;
    return EINVAL;
}

} // namespace

Qp::Qp(Device &owner, Pd *pd, XrcDomain *xrc_domain, const ibv_qp_init_attr &wanted)
    : ibv_qp_ex{}, device(owner), cap(wanted.cap), sends(cap.max_send_wr, send_stride(cap)),
      receives(cap.max_recv_wr, cap.max_recv_sge), domain(xrc_domain), quota_(device.qps),
      requests_(zeroed<zw_request>(sends.entries())),
      sges_(zeroed<zw_bound_sge>(size_t{sends.entries()} * cap.max_send_sge))
{
    allow_descriptors_for(all().size());
    threads::start();
    if (pd != nullptr)
        use_queues(*pd, wanted);
    else
        join(*domain);
    port = Port::get(*this, wanted.qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM, Settings::read().ports);
    describe(qp_base, pd != nullptr ? pd->context : nullptr, pd, wanted);
    sends.core.max_sge = cap.max_send_sge;
    sends.core.max_inline = cap.max_inline_data;
    sends.core.signal_all = wanted.sq_sig_all != 0;
    send_ring.attach(sends, {cap.max_send_sge, cap.max_inline_data, wanted.qp_type});

    core.qp = this;
    zw_qp_init(&core, pd != nullptr ? pd->identity() : nullptr, requests_.get(), sends.entries(), sges_.get(),
               cap.max_send_sge);
    core.setup.tcp_copies = true;
    core.setup.roce = Device::is_roce();
    core.setup.srq_pd = srq != nullptr ? Pd::from(srq->pd).identity() : nullptr;
    if (is_xrc(wanted.qp_type))
        core.setup.xrc = pd != nullptr ? ZW_XRC_INITIATOR : ZW_XRC_TARGET;
    zw_qp_init_state(&core, wanted.qp_type == IBV_QPT_UD   ? ZW_UD
                            : wanted.qp_type == IBV_QPT_UC ? ZW_UC
                                                           : ZW_RC);
    publish();
    do
        qp_base.qp_num = port->random_qp_number();
    while (!all().emplace(number(), this).second);
    if (pd != nullptr)
        completions.attach(number(), send_ring, cq(false)->ring, receive_queue().producer,
                           cq(cq(true) != nullptr)->ring);
}

void Qp::use_queues(Pd &pd, const ibv_qp_init_attr &wanted)
{
    pd_use_.emplace(pd.users);
    for (const size_t recv : {0, 1}) {
        if (ibv_cq *named = recv != 0 ? wanted.recv_cq : wanted.send_cq) {
            cqs_[recv] = &Cq::from(named);
            cq_uses_[recv].emplace(cqs_[recv]->users);
            join(*cqs_[recv]);
        }
    }
    if (wanted.srq != nullptr) {
        srq = &Srq::from(wanted.srq);
        srq_use_.emplace(srq->users);
        join(*srq);
    } else if (!is_xrc(wanted.qp_type)) {
        cap.max_recv_wr = receives.ring.entries();
    }
    if (std::optional<MwUsers> &others = pd.root().mw_users)
        join(*others);
    cap.max_send_wr = sends.entries();
    cap.max_inline_data = std::min<size_t>(send_stride(cap) - sizeof(zw_send_entry), ZW_MAX_INLINE);
}

// It has been discarded, so it has no socket, region or manager, and can get none.
Qp::~Qp()
{
    all().erase(number());
    completions.detach();
    if (domain != nullptr)
        domain->targets.erase(number());
    if (has_mws)
        untie_mws(device, core);
    if (srq != nullptr)
        srq->forget(*this);
}

Srq *Qp::select_srq(uint32_t srq_num)
{
    const auto found = domain->srqs.find(srq_num);

    if (srq != nullptr) {
        Srq::Xrc &old = *srq->xrc;

        srq->forget(*this);
        // Its completions are shown only when this run has sent their acks.
        if (old.cq.has_unpublished() && !std::exchange(old.is_listed, true))
            old.next_used = std::exchange(last_used_srq_, srq);
    }
    srq = found != domain->srqs.end() ? found->second : nullptr;
    cqs_[1] = srq != nullptr ? &srq->xrc->cq : nullptr;
    return srq;
}

bool Qp::is_only_of(const ibv_context *context) const
{
    if (domain == nullptr)
        return qp_base.context == context;
    return std::ranges::all_of(handles, [context](const ibv_qp *each) { return each->context == context; });
}

Qp *Qp::find(uint32_t number)
{
    const auto found = all().find(number);

    return found != all().end() ? found->second : nullptr;
}

void Qp::raise(zw_event event)
{
    const auto tell = [event](ibv_qp &qp, uint32_t &reported) {
        Context::from(qp.context)
            .events.push({{.element = {.qp = &qp}, .event_type = ibv_event_type(event)}, &reported});
    };

    if (event == ZW_NO_EVENT || discarding)
        return;
    if (domain == nullptr)
        tell(qp_base, async_events);
    for (TargetHandle *handle : handles) {
        if (!handle->closing)
            tell(*handle, handle->async_events);
    }
}

void install_qp_verbs(verbs_context &verbs)
{
    verbs.create_qp_ex = create_qp_ex;
    verbs.context.ops.post_send = post_send;
    verbs.context.ops.post_recv = post_recv;
    verbs.modify_qp_rate_limit = modify_qp_rate_limit<ibv_modify_qp>;
}

extern "C" {

ibv_qp *ibv_create_qp(ibv_pd *pd, ibv_qp_init_attr *attr)
{
    return locked_maker([&] { return &create_qp(pd, *attr, attr->cap)->qp_base; });
}

ibv_qp_ex *ibv_qp_to_qp_ex(ibv_qp *qp)
{
    return Qp::from(qp).extended ? &Qp::from(qp) : nullptr;
}

int ibv_destroy_qp(ibv_qp *qp)
{
    Qp &ours = Qp::from(qp);

    if (qp->qp_type == IBV_QPT_XRC_RECV)
        return close_target(*static_cast<TargetHandle *>(qp));
    send_early_requests([&] { return &ours; });
    if (const int error = locked_verb([&] {
            require(ours.groups == 0, EBUSY);
            ours.discard();
            ours.completions.reset();
            Context::from(qp->context).withdraw_events(ours.async_events);
        }))
        return error;
    await_acknowledgements(*qp, qp->events_completed, ours.async_events);
    return locked_verb([&] { delete &ours; });
}

// Only a message's last bytes are ordered. The copy of the rest may store in any order.
int ibv_query_qp_data_in_order(ibv_qp * /*qp*/, ibv_wr_opcode /*opcode*/, uint32_t /*flags*/)
{
    return 0;
}

} // extern "C"

} // namespace zwarp::user
