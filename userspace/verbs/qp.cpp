// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Making and destroying QPs, and carrying work between their rings and the core.
#include "userspace/verbs/qp.h"

#include <sys/resource.h>

#include "lib/ring/extended_qp.h"
#include "lib/settings.h"
#include "lib/verbs/features.h"
#include "lib/verbs/object.h"
#include "userspace/sched/sched.h"

namespace zwarp::user {
namespace {

static_assert(ZW_SEND_FENCE == ZW_WORK_FENCE && ZW_SEND_SIGNALED == ZW_WORK_SIGNALED &&
              ZW_SEND_SOLICITED == ZW_WORK_SOLICITED);

size_t send_stride(const ibv_qp_cap &cap)
{
    constexpr size_t cache_line = 64;
    const size_t size = SendFormat{cap.max_send_sge, cap.max_inline_data}.entry_size();

    return (size + cache_line - 1) / cache_line * cache_line;
}

// A connection takes a descriptor, or two while calls cross, and programs expect it to take none.
void allow_descriptors_for(size_t qps)
{
    rlimit files{};

    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || qps < files.rlim_cur / 4 || files.rlim_cur == files.rlim_max)
        return;
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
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
        std::max(cap.max_send_sge, cap.max_recv_sge) > ZW_MAX_SGE || cap.max_inline_data > ZW_MAX_INLINE)
        refuse(EINVAL, text("a QP has at most %d requests, %d SGEs and %d inline bytes", ZW_MAX_WR,
                            ZW_MAX_SGE, ZW_MAX_INLINE));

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
    return Qp::from(qp).send_ring.post(requests, bad, [qp] { Qp::from(qp).ring(); });
}

[[gnu::flatten]] int post_recv(ibv_qp *qp, ibv_recv_wr *requests, ibv_recv_wr **bad)
{
    Qp &ours = Qp::from(qp);

    if (ours.receives)
        return ours.receives->producer.post(requests, bad, [&ours] { ours.ring(); });
    *bad = requests;
    return EINVAL;
}

Receives &receives_of(Qp &qp)
{
    return qp.receives ? *qp.receives : Srq::from(qp.qp_base.srq).receives;
}

// The ring has let in no other opcode.
std::pair<zw_op, u8> operation_of(u8 opcode)
{
    switch (opcode) {
    case IBV_WR_RDMA_WRITE:
        return {ZW_OP_WRITE, 0};
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return {ZW_OP_WRITE, ZW_WORK_IMMEDIATE};
    case IBV_WR_SEND_WITH_IMM:
        return {ZW_OP_SEND, ZW_WORK_IMMEDIATE};
    case IBV_WR_SEND_WITH_INV:
        return {ZW_OP_SEND, ZW_WORK_INVALIDATE};
    case IBV_WR_RDMA_READ:
        return {ZW_OP_READ, 0};
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        return {ZW_OP_COMPARE_SWAP, 0};
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return {ZW_OP_FETCH_ADD, 0};
    case IBV_WR_LOCAL_INV:
        return {ZW_OP_INVALIDATE, 0};
    case IBV_WR_BIND_MW:
        return {ZW_OP_BIND, 0};
    default:
        return {ZW_OP_SEND, 0};
    }
}

void read_operands(zw_request &request, const zw_send_entry &entry, bool datagram)
{
    const zw_address &address = entry.datagram.address;

    request.remote_key = entry.rkey;
    request.immediate = be32toh(entry.immediate);
    request.remote_addr = entry.remote.addr;
    if (datagram)
        request.destination = {gid_from(address.gid), entry.datagram.qp_num, address.source_index,
                               address.traffic_class, address.hop_limit};
    else if (request.op == ZW_OP_BIND)
        request.binding = {entry.bind.length, entry.bind.lkey, entry.bind.access, entry.bind.key};
    else
        request.atomic = {entry.remote.compare_add, entry.remote.swap};
}

} // namespace

Qp::Qp(Pd &pd, const ibv_qp_init_attr &wanted)
    : ibv_qp_ex{}, device(pd.device), cap(wanted.cap), signal_all(wanted.sq_sig_all != 0),
      sends(cap.max_send_wr, send_stride(cap)),
      port(
          Port::get(device, wanted.qp_type == IBV_QPT_UD ? SOCK_DGRAM : SOCK_STREAM, Settings::read().ports)),
      quota_(device.qps), pd_use_(pd.users), send_cq_use_(Cq::from(wanted.send_cq).users),
      recv_cq_use_(Cq::from(wanted.recv_cq).users), requests_(zeroed<zw_request>(sends.entries())),
      sges_(zeroed<zw_bound_sge>(size_t{sends.entries()} * cap.max_send_sge))
{
    engine::start();
    describe(qp_base, &pd, wanted);
    cap.max_send_wr = sends.entries();
    cap.max_inline_data = std::min<size_t>(send_stride(cap) - sizeof(zw_send_entry), ZW_MAX_INLINE);
    send_ring.attach(sends, {cap.max_send_sge, cap.max_inline_data, wanted.qp_type});
    if (wanted.srq != nullptr)
        srq_use_.emplace(Srq::from(wanted.srq).users);
    else
        cap.max_recv_wr = receives.emplace(cap.max_recv_wr, cap.max_recv_sge).ring.entries();

    core.qp = this;
    zw_qp_init(&core, pd.domain(), requests_.get(), sends.entries(), sges_.get(), cap.max_send_sge);
    init_state();
    publish();
    do
        qp_base.qp_num = port->random_qp_number();
    while (!all().emplace(number(), this).second);
    completions.attach(number(), send_ring, Cq::from(wanted.send_cq).ring, receives_of(*this).producer,
                       Cq::from(wanted.recv_cq).ring);
}

// It has been discarded, so it has no socket, region or manager, and can get none.
Qp::~Qp()
{
    all().erase(number());
    completions.detach();
    if (has_windows)
        untie_windows(device, core);
    if (qp_base.srq != nullptr)
        Srq::from(qp_base.srq).forget(*this);
}

std::unordered_map<uint32_t, Qp *> &Qp::all()
{
    static auto &qps = *new std::unordered_map<uint32_t, Qp *>;

    return qps;
}

Qp *Qp::find(uint32_t number)
{
    const auto found = all().find(number);

    return found != all().end() ? found->second : nullptr;
}

void Qp::raise(ibv_event_type type)
{
    if (!discarding)
        Context::from(qp_base.context)
            .events.push({{.element = {.qp = &qp_base}, .event_type = type}, &async_events});
}

void Qp::drop_completions()
{
    completions.reset();
}

void install_qp_verbs(verbs_context &verbs)
{
    verbs.create_qp_ex = create_qp_ex;
    verbs.context.ops.post_send = post_send;
    verbs.context.ops.post_recv = post_recv;
    verbs.modify_qp_rate_limit = modify_qp_rate_limit<ibv_modify_qp>;
}

extern "C" {

bool zw_host_send_fetch(zw_qp *core, u32 index, zw_request *req)
{
    const Qp &qp = Qp::from(core);

    if (qp.sends.posted(index) == 0)
        return false;

    const auto &entry = qp.sends.at<zw_send_entry>(index);
    const auto [op, flags] = operation_of(entry.opcode);
    const bool is_inline = (entry.flags & ZW_SEND_INLINE) != 0;

    req->id = entry.wr_id;
    req->op = op;
    req->flags = flags | (entry.flags & ~ZW_SEND_INLINE) | (qp.signal_all ? ZW_WORK_SIGNALED : 0);
    req->status = ZW_SUCCESS;
    req->inline_data = is_inline ? reinterpret_cast<const u8 *>(&entry + 1) : nullptr;
    req->length = entry.inline_length;
    req->num_sge = entry.num_sge;
    read_sges(req->sges, &entry + 1, entry.num_sge);
    read_operands(*req, entry, core->setup.transport == ZW_UD);
    return true;
}

void zw_host_send_retire(zw_qp *core, u32 index)
{
    Qp::from(core).sends.head().store(index, std::memory_order_release);
}

u32 zw_host_recv_count(zw_qp *core)
{
    const Qp &qp = Qp::from(core);

    return qp.receives ? qp.receives->count() : Srq::from(qp.qp_base.srq).available(qp);
}

bool zw_host_recv_take(zw_qp *core, zw_receive *recv)
{
    Qp &qp = Qp::from(core);

    return qp.receives ? qp.receives->take(*recv) : Srq::from(qp.qp_base.srq).take(qp, *recv);
}

void zw_host_complete(zw_qp *core, const zw_completion *done)
{
    Qp &qp = Qp::from(core);
    const bool received = done->op >= ZW_OP_RECEIVE;
    Cq &cq = Cq::from(received ? qp.qp_base.recv_cq : qp.qp_base.send_cq);
    const auto has = [done](unsigned flag) { return (done->flags & flag) != 0; };
    zw_completion_entry entry{};

    entry.wr_id = done->id;
    entry.status = done->status;
    entry.opcode = done->op;
    entry.length = done->length;
    entry.qp_num = qp.number();
    entry.vendor_error = done->error;
    entry.source_qp = done->source_qp;
    entry.flags = (has(ZW_WORK_INVALIDATE) ? ZW_COMPLETION_INVALIDATED : 0) |
                  (has(ZW_WORK_IMMEDIATE) ? ZW_COMPLETION_IMMEDIATE : 0) |
                  (has(ZW_WORK_DATAGRAM) ? ZW_COMPLETION_GRH : 0);
    entry.immediate = has(ZW_WORK_INVALIDATE) ? done->invalidated_key : htobe32(done->immediate);
    entry.send_head = received ? 0 : core->sq.retired;
    if (!qp.discarding && cq.add(entry, done->status != ZW_SUCCESS || has(ZW_WORK_SOLICITED))) {
        if (done->status == ZW_SUCCESS)
            (received ? qp.recv_cq_end : qp.send_cq_end) = cq.tail();
        return;
    }
    qp.overrun |= !qp.discarding;
    if (received)
        receives_of(qp).ring.dropped()++;
}

void zw_host_count(zw_qp *core, zw_counter counter, u32 amount)
{
    Qp::from(core).device.counters.add(counter, amount);
}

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

    if (const int error = locked_verb([&] {
            require(ours.groups == 0, EBUSY);
            ours.discard();
            ours.drop_completions();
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
