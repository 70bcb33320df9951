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
    ibv_qp_cap &cap = wanted.cap;

    require(operations_of(wanted.qp_type) != 0, EOPNOTSUPP);
    require(names_queues_of(pd->context, wanted), EINVAL,
            "a QP needs both CQs, and all its queues from its own context");
    if (wanted.srq != nullptr)
        cap.max_recv_wr = cap.max_recv_sge = 0;
    if (std::max(cap.max_send_wr, cap.max_recv_wr) > ZW_MAX_WR ||
        std::max(cap.max_send_sge, cap.max_recv_sge) > ZW_MAX_SGE)
        refuse(EINVAL, text("a QP has at most %d requests and %d SGEs", ZW_MAX_WR, ZW_MAX_SGE));
    // Trying is the only way to learn this limit, so a failure is no mistake to remark on.
    require(cap.max_inline_data <= ZW_MAX_INLINE, EINVAL);

    allow_descriptors_for(Qp::all().size());

    auto *qp = new Qp(Pd::from(pd), wanted);

    granted = qp->cap;
    return qp;
}

ibv_qp *create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr)
{
    return locked_maker([&] {
        require(is_supported(*attr), EOPNOTSUPP);
        require(names_pd_of(context, *attr), EINVAL);

        Qp *qp = create_qp(attr->pd, basic_part(*attr), attr->cap);

        qp->extended = (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0;
        if (qp->extended)
            ExtendedQp<Qp>::install(*qp);
        return &qp->qp_base;
    });
}

[[gnu::flatten]] int post_send(ibv_qp *qp, ibv_send_wr *requests, ibv_send_wr **bad)
{
    return Qp::from(qp).send_ring.post(requests, bad, [qp] { Qp::from(qp).ring_doorbell(); });
}

[[gnu::flatten]] int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad)
{
    Qp &ours = Qp::from(qp);

    if (ours.receives)
        return ours.receives->producer.post(requests, bad, [&ours] { ours.ring_doorbell(); });
    *bad = requests;
    return EINVAL;
}

} // namespace

Qp::Qp(Pd &pd, const ibv_qp_init_attr &wanted)
    : ibv_qp_ex{}, device(pd.device), cap(wanted.cap), sends(cap.max_send_wr, send_stride(cap)),
      quota_(device.qps), pd_use_(pd.users), send_cq_use_(Cq::from(wanted.send_cq).users),
      recv_cq_use_(Cq::from(wanted.recv_cq).users), requests_(zeroed<zw_request>(sends.entries())),
      sges_(zeroed<zw_bound_sge>(size_t{sends.entries()} * cap.max_send_sge))
{
    threads::start();
    join(Cq::from(wanted.send_cq));
    join(Cq::from(wanted.recv_cq));
    if (wanted.srq != nullptr)
        join(Srq::from(wanted.srq));
    if (std::optional<MwUsers> &others = pd.root().mw_users)
        join(*others);
    port = Port::get(*this, wanted.qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM, Settings::read().ports);
    describe(qp_base, &pd, wanted);
    cap.max_send_wr = sends.entries();
    cap.max_inline_data = std::min<size_t>(send_stride(cap) - sizeof(zw_send_entry), ZW_MAX_INLINE);
    sends.core.max_sge = cap.max_send_sge;
    sends.core.max_inline = cap.max_inline_data;
    sends.core.signal_all = wanted.sq_sig_all != 0;
    send_ring.attach(sends, {cap.max_send_sge, cap.max_inline_data, wanted.qp_type});
    if (wanted.srq != nullptr)
        srq_use_.emplace(Srq::from(wanted.srq).users);
    else
        cap.max_recv_wr = receives.emplace(cap.max_recv_wr, cap.max_recv_sge).ring.entries();

    core.qp = this;
    zw_qp_init(&core, pd.identity(), requests_.get(), sends.entries(), sges_.get(), cap.max_send_sge);
    core.setup.tcp_copies = true;
    core.setup.roce = Device::is_roce();
    core.setup.srq_pd = wanted.srq != nullptr ? Pd::from(wanted.srq->pd).identity() : nullptr;
    zw_qp_init_state(&core, wanted.qp_type == IBV_QPT_RC   ? ZW_RC
                            : wanted.qp_type == IBV_QPT_UC ? ZW_UC
                                                           : ZW_UD);
    publish();
    do
        qp_base.qp_num = port->random_qp_number();
    while (!all().emplace(number(), this).second);
    completions.attach(number(), send_ring, Cq::from(wanted.send_cq).ring, receive_queue().producer,
                       Cq::from(wanted.recv_cq).ring);
}

// It has been discarded, so it has no socket, region or manager, and can get none.
Qp::~Qp()
{
    all().erase(number());
    completions.detach();
    if (has_mws)
        untie_mws(device, core);
    if (qp_base.srq != nullptr)
        Srq::from(qp_base.srq).forget(*this);
}

Qp *Qp::find(uint32_t number)
{
    const auto found = all().find(number);

    return found != all().end() ? found->second : nullptr;
}

void Qp::raise(zw_event event)
{
    if (event != ZW_NO_EVENT && !discarding)
        Context::from(qp_base.context)
            .events.push({{.element = {.qp = &qp_base}, .event_type = ibv_event_type(event)}, &async_events});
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
