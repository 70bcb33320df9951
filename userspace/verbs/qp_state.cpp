// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Changing and querying a QP, by the rules of core/qp_state.h.
#include "lib/settings.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {

static_assert(ZW_QP_DEST_QPN == +IBV_QP_DEST_QPN && ZW_QP_RATE_LIMIT == +IBV_QP_RATE_LIMIT &&
              ZW_QPS_ERR == +IBV_QPS_ERR && ZW_EVENT_LAST_WQE_REACHED == +IBV_EVENT_QP_LAST_WQE_REACHED);

void Qp::adopt(const Settings &settings)
{
    mpa_params = settings.mpa_params();
    peer_timeout_ = settings.peer_timeout;
}

void Qp::limit_rate() const
{
    const unsigned long rate =
        zw_qp_rate(&core, ibv_rate_to_mbps(static_cast<ibv_rate>(ah_attr.static_rate)));

    if (conn)
        set_socket_option(conn->socket.fd(), SOL_SOCKET, SO_MAX_PACING_RATE, rate);
}

void Qp::modify(const ibv_qp_attr &wanted, int mask)
{
    std::array<char, ZW_TEXT_SIZE> why{};
    zw_qp_attr change{};

    zw_copy_qp_attr(&change, &wanted);
    if (zw_modify_stops_sending(mask, wanted.qp_state))
        zw_ext_stop_holding(&core);
    run();

    const int move = zw_qp_check_modify(&core, number(), manager != nullptr, &change, mask, why.data());

    if (move < 0)
        refuse(-move, why.data());
    if (move == ZW_MOVE_RESET) {
        discard();
        completions.reset();
        direct.reset();
        ah_attr = {};
        discarding = overrun = false;
    } else if (move == ZW_MOVE_CONNECT && (manager != nullptr || direct)) {
        ah_attr = wanted.ah_attr;
    } else if (move == ZW_MOVE_CONNECT) {
        const Path path = device.resolve(wanted.ah_attr, false);

        adopt(Settings::read());
        direct.emplace(*this, path, wanted.dest_qp_num, wanted.ah_attr.grh.traffic_class);
        ah_attr = wanted.ah_attr;
    } else if (move != ZW_MOVE_PLAIN) {
        zw_qp_close(&core);
    }
    zw_qp_modify(&core, &change, mask);
    if ((mask & IBV_QP_STATE) != 0)
        qp_base.state = wanted.qp_state;
    if (move == ZW_MOVE_CONNECT && manager != nullptr)
        manager->ready_to_receive();
    limit_rate();
    run();
}

ibv_qp_attr Qp::query() const
{
    zw_qp_attr kept;
    ibv_qp_attr attr{};

    zw_qp_query(&core, &kept);
    zw_copy_qp_attr(&attr, &kept);
    attr.cur_qp_state = attr.qp_state;
    attr.cap = cap;
    attr.ah_attr = ah_attr;
    if (attr.path_mtu == 0)
        attr.path_mtu = device.mtu();
    return attr;
}

extern "C" int ibv_modify_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask)
{
    if (zw_modify_stops_sending(mask, attr->qp_state))
        send_early_requests([&] { return &Qp::from(qp); });
    return locked_verb([&] {
        Qp::from(qp).modify(*attr, mask);
        // An XRC target's handle has a record of its own.
        if ((mask & IBV_QP_STATE) != 0)
            qp->state = attr->qp_state;
    });
}

extern "C" int ibv_query_qp(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *initial)
{
    const Qp &ours = Qp::from(qp);

    return locked_verb([&] {
        *attr = ours.query();
        *initial = {qp->qp_context,
                    qp->send_cq,
                    qp->recv_cq,
                    qp->srq,
                    ours.cap,
                    qp->qp_type,
                    ours.sends.core.signal_all ? 1 : 0};
        if ((mask & IBV_QP_STATE) != 0)
            qp->state = attr->qp_state;
    });
}

} // namespace zwarp::user
