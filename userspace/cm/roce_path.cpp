// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The paths to an id's peer and to its multicast groups, and the QP attributes that follow from them.
#include "userspace/cm/roce_id.h"
#include "userspace/udp/ud.h"

namespace zwarp::user {
namespace {

// What Linux gives a path on RoCE.
constexpr uint8_t hop_limit = 64, usual_timeout = 17, exactly = 2;

} // namespace

// A loopback address, or a temporary one, is no GID of the device.
zw_gid RoceId::own_gid() const
{
    return device().gid(std::max(device().gid_index(gid_of(local_)), 0));
}

uint8_t RoceId::timeout() const
{
    return ack_timeout_.value_or(usual_timeout);
}

ibv_ah_attr RoceId::address_of(const zw_gid &gid) const
{
    ibv_ah_attr address{};

    std::ranges::copy(gid.raw, address.grh.dgid.raw);
    address.grh.sgid_index = device().gid_index(own_gid());
    address.grh.hop_limit = hop_limit;
    address.grh.traffic_class = traffic_class_;
    address.is_global = 1;
    address.port_num = port_num;
    return address;
}

void RoceId::set_path()
{
    std::ranges::copy(gid_of(remote_).raw, path_.dgid.raw);
    std::ranges::copy(own_gid().raw, path_.sgid.raw);
    path_.hop_limit = hop_limit;
    path_.traffic_class = traffic_class_;
    path_.reversible = path_.numb_path = 1;
    path_.pkey = UINT16_MAX;
    path_.mtu_selector = path_.rate_selector = path_.packet_life_time_selector = exactly;
    path_.mtu = device().mtu();
    path_.packet_life_time = std::max(timeout() - 1, 0);
    route.path_rec = &path_;
    route.num_paths = 1;
}

void RoceId::resolve_route()
{
    CmId::resolve_route();
    set_path();
}

int RoceId::init_qp_attr(ibv_qp_attr &attr) const
{
    constexpr int basics = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    constexpr unsigned reading = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

    if (is_datagram() || stage_ < Stage::requested) {
        attr.port_num = port_num;
        attr.qkey = is_datagram() ? RDMA_UDP_QKEY : 0;
        return basics | (is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    }
    require(knows_peer_ || (stage_ == Stage::connecting && attr.qp_state == IBV_QPS_INIT), EINVAL);
    switch (attr.qp_state) {
    case IBV_QPS_INIT:
        attr.port_num = port_num;
        attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | (reads_in_ != 0 ? reading : 0);
        return basics | IBV_QP_ACCESS_FLAGS;
    case IBV_QPS_RTR:
        attr.ah_attr = address_of(peer_.gid);
        attr.path_mtu = device().mtu();
        attr.dest_qp_num = peer_.qp_num;
        attr.max_dest_rd_atomic = reads_in_;
        return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    case IBV_QPS_RTS:
        attr.timeout = timeout();
        attr.retry_cnt = is_active_ ? own_.retry_count : peer_.retry_count;
        attr.rnr_retry = peer_.rnr_retry_count;
        attr.max_rd_atomic = reads_out_;
        return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
               IBV_QP_MAX_QP_RD_ATOMIC;
    default:
        refuse(EINVAL);
    }
}

void RoceId::move_qp(Qp &own, ibv_qp_state state) const
{
    ibv_qp_attr attr{};

    attr.qp_state = state;
    if (is_datagram() && state != IBV_QPS_INIT)
        return own.modify(attr, IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0));

    const int mask = init_qp_attr(attr);

    own.modify(attr, mask);
}

void RoceId::connect_qp(Qp &own) const
{
    move_qp(own, IBV_QPS_RTR);
    move_qp(own, IBV_QPS_RTS);
}

void RoceId::prepare_qp()
{
    move_qp(Qp::from(qp), IBV_QPS_INIT);
    if (is_datagram())
        connect_qp(Qp::from(qp));
}

void RoceId::stop_qp() const
{
    if (qp == nullptr || Qp::from(qp).core.attr.qp_state == ZW_QPS_RESET)
        return;
    qp->state = IBV_QPS_ERR;
    error_of([this] { Qp::from(qp).close(); });
}

void RoceId::describe_peer(rdma_ud_param &param, const zw_gid &gid, uint32_t qp_number) const
{
    param.ah_attr = address_of(gid);
    param.qp_num = qp_number;
    param.qkey = RDMA_UDP_QKEY;
}

void RoceId::join(const Address &group, bool send_only, void *user_context)
{
    const zw_gid gid = gid_of(group);
    CmEvent news = event_of(RDMA_CM_EVENT_MULTICAST_JOIN);

    require(is_datagram() && verbs != nullptr && stage_ <= Stage::address_resolved, EINVAL);
    require(zw_gid_is_multicast(&gid), EINVAL, "on RoCE, a group needs a multicast address");
    groups_.push_back({gid, send_only});
    news.param.ud.private_data = user_context;
    describe_peer(news.param.ud, gid, ZW_MULTICAST_QP);
    report(news);
}

void RoceId::deliver_join(CmEvent &news) const
{
    const zw_gid gid = gid_from(&news.param.ud.ah_attr.grh.dgid);
    const auto receives = [&](const Membership &each) { return each.group == gid && !each.send_only; };

    if (qp != nullptr && std::ranges::any_of(groups_, receives))
        news.status = -error_of([&] { attach_group(Qp::from(qp), gid, 0); });
    if (news.status != 0)
        news.event = RDMA_CM_EVENT_MULTICAST_ERROR;
}

void RoceId::leave(const Address &group)
{
    const zw_gid gid = gid_of(group);
    const auto found = std::ranges::find(groups_, gid, &Membership::group);

    require(found != groups_.end(), EADDRNOTAVAIL);
    if (qp != nullptr && !found->send_only)
        error_of([&] { detach_group(Qp::from(qp), gid); });
    groups_.erase(found);
    events().withdraw([&](const CmEvent &each) {
        return each.id == this && each.event == RDMA_CM_EVENT_MULTICAST_JOIN &&
               gid_from(&each.param.ud.ah_attr.grh.dgid) == gid;
    });
}

} // namespace zwarp::user
