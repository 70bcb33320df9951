// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The QP's state as verbs sees it. An RC QP is rdma_cm's until it is given an address vector.
// From then on, like UC and UD, it follows InfiniBand's rules.
#include "lib/settings.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

struct Masks {
    int required, optional;
};

// The attributes that InfiniBand asks for and allows with each move.
std::optional<Masks> rules_for(ibv_qp_state from, ibv_qp_state to, ibv_qp_type type)
{
    const auto reliable = [type](int mask) { return type == IBV_QPT_RC ? mask : 0; };
    const auto connected = [type](int mask) { return type != IBV_QPT_UD ? mask : 0; };
    const auto is = [=](ibv_qp_state start, ibv_qp_state end) { return from == start && to == end; };
    const int access = type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    const int basics = access | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    const int retries =
        reliable(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    const int responding = reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    const int tuning = access | connected(IBV_QP_PATH_MIG_STATE) | reliable(IBV_QP_MIN_RNR_TIMER);

    if (to == IBV_QPS_ERR && from != IBV_QPS_RESET)
        return Masks{0, 0};
    if (is(IBV_QPS_RESET, IBV_QPS_INIT))
        return Masks{basics, 0};
    if (is(IBV_QPS_INIT, IBV_QPS_INIT))
        return Masks{0, basics};
    if (is(IBV_QPS_INIT, IBV_QPS_RTR))
        return Masks{connected(IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) | responding,
                     access | IBV_QP_PKEY_INDEX};
    if (is(IBV_QPS_RTR, IBV_QPS_RTS))
        return Masks{IBV_QP_SQ_PSN | retries, tuning | IBV_QP_CUR_STATE};
    if (is(IBV_QPS_RTS, IBV_QPS_RTS) || is(IBV_QPS_SQD, IBV_QPS_RTS))
        return Masks{0, tuning | IBV_QP_CUR_STATE};
    if (is(IBV_QPS_RTS, IBV_QPS_SQD))
        return Masks{0, IBV_QP_EN_SQD_ASYNC_NOTIFY};
    if (is(IBV_QPS_SQD, IBV_QPS_SQD))
        return Masks{0, tuning | retries | responding | IBV_QP_PKEY_INDEX | reliable(IBV_QP_PORT)};
    return std::nullopt;
}

void check_values(const ibv_qp_attr &change, int mask, ibv_qp_type type)
{
    const auto exceeds = [mask](int field, unsigned value, unsigned most) {
        return (mask & field) != 0 && value > most;
    };

    require((mask & (IBV_QP_ALT_PATH | IBV_QP_CAP)) == 0 &&
                ((mask & IBV_QP_RATE_LIMIT) == 0 || type != IBV_QPT_UD),
            EOPNOTSUPP, "there are no alternate paths, resized QPs or paced UD QPs");
    if (exceeds(IBV_QP_MAX_QP_RD_ATOMIC, change.max_rd_atomic, ZW_MAX_READS) ||
        exceeds(IBV_QP_MAX_DEST_RD_ATOMIC, change.max_dest_rd_atomic, ZW_MAX_READS))
        refuse(EINVAL, text("a QP has at most %d Reads", ZW_MAX_READS));
    if (exceeds(IBV_QP_STATE, change.qp_state, IBV_QPS_ERR) ||
        exceeds(IBV_QP_PORT, change.port_num - 1U, 0) || exceeds(IBV_QP_PKEY_INDEX, change.pkey_index, 0) ||
        exceeds(IBV_QP_PATH_MTU, change.path_mtu - 1U, IBV_MTU_4096 - 1) ||
        exceeds(IBV_QP_TIMEOUT, change.timeout, 31) ||
        exceeds(IBV_QP_MIN_RNR_TIMER, change.min_rnr_timer, 31) ||
        exceeds(IBV_QP_RETRY_CNT, change.retry_cnt, 7) || exceeds(IBV_QP_RNR_RETRY, change.rnr_retry, 7) ||
        exceeds(IBV_QP_DEST_QPN, change.dest_qp_num, ZW_MULTICAST_QP - 1))
        refuse(EINVAL, "a state, port, P_Key index, MTU, timer, retry count or QP number is out of range");
}

void record(ibv_qp_attr &attr, const ibv_qp_attr &change, int mask)
{
    constexpr uint32_t psn_mask = 0xffffff;
    const auto keep = [&](int field, auto member) {
        if ((mask & field) != 0)
            attr.*member = change.*member;
    };

    keep(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
    keep(IBV_QP_QKEY, &ibv_qp_attr::qkey);
    keep(IBV_QP_AV, &ibv_qp_attr::ah_attr);
    keep(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
    keep(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
    keep(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
    keep(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
    keep(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
    keep(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
    keep(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
    keep(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
    keep(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
    keep(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
    keep(IBV_QP_RATE_LIMIT, &ibv_qp_attr::rate_limit);
    attr.rq_psn &= psn_mask;
    attr.sq_psn &= psn_mask;
}

} // namespace

void Qp::init_state()
{
    attr = {};
    attr.port_num = 1;
    attr.rnr_retry = 7;
    rendezvous.reset();
    owes_established_ = owes_drained_ = false;
    core.setup = {};
    core.setup.tcp_copies = true;
    core.setup.transport = qp_base.qp_type == IBV_QPT_RC ? ZW_IWARP : transport_by_hand();
    core.setup.srq_pd = qp_base.srq != nullptr ? Pd::from(qp_base.srq->pd).domain() : nullptr;
}

void Qp::adopt(const Settings &settings)
{
    mpa_params = settings.wishes();
    peer_timeout_ = settings.peer_timeout;
}

zw_transport Qp::transport_by_hand() const
{
    return qp_base.qp_type == IBV_QPT_RC ? ZW_RC : qp_base.qp_type == IBV_QPT_UC ? ZW_UC : ZW_UD;
}

uint32_t Qp::patience() const
{
    return zw_direct_timeout(core.setup.transport, attr.timeout, attr.retry_cnt);
}

void Qp::pace() const
{
    const int mbits = ibv_rate_to_mbps(static_cast<ibv_rate>(attr.ah_attr.static_rate));
    unsigned long bytes = ULONG_MAX;

    for (const uint64_t kbits : {uint64_t{attr.rate_limit}, mbits > 0 ? mbits * uint64_t{1000} : 0}) {
        if (kbits != 0)
            bytes = std::min<uint64_t>(bytes, kbits * 1000 / CHAR_BIT);
    }
    if (link)
        setsockopt(link->socket.fd(), SOL_SOCKET, SO_MAX_PACING_RATE, &bytes, sizeof(bytes));
}

ibv_qp_state Qp::visible_state() const
{
    return core.state >= ZW_CLOSING ? IBV_QPS_ERR : state;
}

void Qp::refuse_move(ibv_qp_state to, int mask) const
{
    refuse(EINVAL, text("QP %u cannot be moved from state %d to %d with attributes %#x", number(),
                        visible_state(), to, mask));
}

void Qp::move_iwarp(ibv_qp_state to, int mask)
{
    // SQD is how rdma_disconnect() asks an iWARP device to close.
    if (to == IBV_QPS_SQD || to == IBV_QPS_ERR)
        zw_qp_close(&core);
    // rdma_cm repeats these steps, and may go back from RTR.
    else if (to <= IBV_QPS_RTR && state <= IBV_QPS_RTR && to <= state + 1)
        state = to;
    else if (to != IBV_QPS_RTS || state != IBV_QPS_RTS)
        refuse_move(to, mask);
}

void Qp::move_by_hand(ibv_qp_state to, const ibv_qp_attr &change, int mask)
{
    const ibv_qp_state from = visible_state();
    const auto rules = rules_for(from, to, qp_base.qp_type);

    if (manager != nullptr || !rules || (mask & rules->required) != rules->required ||
        (mask & ~(rules->required | rules->optional | IBV_QP_STATE | IBV_QP_RATE_LIMIT)) != 0)
        refuse_move(to, mask);
    if ((mask & IBV_QP_AV) != 0) {
        const Path path = device.resolve(change.ah_attr, false);

        adopt(Settings::read());
        rendezvous.emplace(*this, path, change.dest_qp_num, change.ah_attr.grh.traffic_class);
        core.setup.transport = transport_by_hand();
    }
    if (to == IBV_QPS_ERR)
        return zw_qp_close(&core);
    if (to != from) {
        owes_established_ = to == IBV_QPS_RTR;
        owes_drained_ = to == IBV_QPS_SQD && change.en_sqd_async_notify != 0;
    }
    state = to;
}

void Qp::modify(const ibv_qp_attr &change, int mask)
{
    check_values(change, mask, qp_base.qp_type);
    run();

    const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? change.qp_state : visible_state();

    if ((mask & IBV_QP_STATE) != 0 && to == IBV_QPS_RESET) {
        discard();
        drop_completions();
        zw_qp_reset(&core);
        init_state();
        discarding = overrun = false;
        state = IBV_QPS_RESET;
        return run();
    }
    if ((mask & (IBV_QP_AV | IBV_QP_DEST_QPN)) != 0 || core.setup.transport != ZW_IWARP) {
        if (mask != IBV_QP_RATE_LIMIT)
            move_by_hand(to, change, mask);
    } else if ((mask & IBV_QP_STATE) != 0) {
        move_iwarp(to, mask);
    }
    record(attr, change, mask);
    // rdma_cm leaves the access flags at 0 on the connecting side.
    if (core.setup.transport != ZW_IWARP) {
        core.setup.denied = ZW_REMOTE_ACCESS & ~attr.qp_access_flags;
        core.setup.paused = state != IBV_QPS_RTS;
    }
    core.setup.rnr_timer = attr.min_rnr_timer;
    pace();
    run();
}

ibv_qp_attr Qp::query() const
{
    ibv_qp_attr now = attr;

    now.qp_state = now.cur_qp_state = visible_state();
    now.sq_draining = now.qp_state == IBV_QPS_SQD && !zw_sq_is_drained(&core) ? 1 : 0;
    now.cap = cap;
    if (now.path_mtu == 0)
        now.path_mtu = device.mtu();
    if (core.setup.transport == ZW_IWARP && core.state != ZW_IDLE) {
        now.max_rd_atomic = core.negotiated.ord;
        now.max_dest_rd_atomic = core.negotiated.ird;
    }
    return now;
}

extern "C" int ibv_modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask)
{
    return locked_verb([&] {
        Qp::from(qp).modify(*attr, mask);
        if ((mask & IBV_QP_STATE) != 0)
            qp->state = attr->qp_state;
    });
}

extern "C" int ibv_query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *initial)
{
    const Qp &ours = Qp::from(qp);

    return locked_verb([&] {
        *attr = ours.query();
        *initial = {qp->qp_context,         qp->send_cq, qp->recv_cq, qp->srq, ours.cap, qp->qp_type,
                    ours.signal_all ? 1 : 0};
        if ((mask & IBV_QP_STATE) != 0)
            qp->state = attr->qp_state;
    });
}

} // namespace zwarp::user
