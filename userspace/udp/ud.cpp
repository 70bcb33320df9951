// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/udp/ud.h"

#include <netinet/ip.h>

#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

struct Ah : AddressHandle {
    Ah(Pd &owner, const ibv_ah_attr &attr) : AddressHandle{}, quota(owner.device.ahs), pd_use(owner.users)
    {
        (void)owner.device.resolve(attr, true);
        context = owner.context;
        pd = &owner;
        address = address_of(attr.grh);
    }

    Use quota, pd_use;
};

// The source address, the traffic class and the hop limit, for one sendmsg().
class Steering {
public:
    // Programs ask for one hop out of habit, so only multicast heeds the limit.
    Steering(const Address &source, const zw_destination &to)
    {
        const bool multicast = to.qp_number == ZW_MULTICAST_QP;
        const bool ipv4 = source.family() == AF_INET;

        level_ = ipv4 ? IPPROTO_IP : IPPROTO_IPV6;
        if (ipv4)
            add(IP_PKTINFO, in_pktinfo{0, source.four.sin_addr, {}});
        else
            add(IPV6_PKTINFO, in6_pktinfo{source.six.sin6_addr, source.six.sin6_scope_id});
        add(ipv4 ? IP_TOS : IPV6_TCLASS, int{to.traffic_class});
        if (multicast)
            add(ipv4 ? IP_TTL : IPV6_HOPLIMIT, std::max<int>(to.hop_limit, 1));
    }

    alignas(cmsghdr) std::array<u8, CMSG_SPACE(sizeof(in6_pktinfo)) + 2 * CMSG_SPACE(sizeof(int))> bytes{};
    size_t size = 0;

private:
    template <typename Value>
    void add(int type, const Value &value)
    {
        const cmsghdr header{CMSG_LEN(sizeof(value)), level_, type};

        memcpy(&bytes[size], &header, sizeof(header));
        memcpy(&bytes[size + CMSG_LEN(0)], &value, sizeof(value));
        size += CMSG_SPACE(sizeof(value));
    }

    int level_;
};

// Returns 0 or an errno value.
int transmit(const Qp &qp, const zw_destination &to, iovec datagram)
{
    const int interface = qp.device.netdev.index;
    const zw_gid source = qp.device.gid(to.source_index);
    const zw_gid target = zw_datagram_target(&to, zw_gid_is_ipv4(&source));
    Address address = to_address(target, zw_port_of(qp.port->range, to.qp_number), interface);
    Steering steering(to_address(source, 0, interface), to);
    const msghdr message{&address, address.size(), &datagram, 1, steering.bytes.data(), steering.size, 0};

    if (source == zw_gid{})
        return EADDRNOTAVAIL;
    if (zw_gid_is_ipv4(&source) != zw_gid_is_ipv4(&target))
        return EAFNOSUPPORT;
    if (const int error = qp.port->recent_route_error(to_address(source, 0, interface), address))
        return error;

    const Socket &socket = qp.device.sibling_with(target) != nullptr ? qp.port->local : qp.port->socket;

    return sendmsg(socket.fd(), &message, 0) < 0 ? errno : 0;
}

// Returns false if it waits for pages, or has failed.
bool gather(Qp &qp, const zw_request &request, u8 *payload)
{
    if (request.length > 128U << qp.device.mtu()) {
        zw_sq_give_up(&qp.core, ZW_LOCAL_LENGTH_ERROR);
        return false;
    }
    if (request.inline_data != nullptr) {
        memcpy(payload, request.inline_data, request.length);
        return true;
    }

    const Access access;

    if (!zw_datagram_may_leave(&qp.core, &request))
        return false;
    for_each_piece({request.sges, 0}, request.length, [&](const Mr &mr, u64 address, u32 size) {
        mr.read(address, payload, size);
        payload += size;
    });
    return true;
}

// Returns whether the next may follow at once.
bool send_one(Qp &qp, const zw_request &request)
{
    std::array<u8, ZW_DATAGRAM_HEADER + ZW_DATAGRAM_MAX> bytes;

    if (!gather(qp, request, bytes.data() + ZW_DATAGRAM_HEADER))
        return false;
    zw_datagram_encode(&request, qp.number(), qp.core.attr.qkey, bytes.data());

    const int error =
        transmit(qp, request.destination, {bytes.data(), ZW_DATAGRAM_HEADER + size_t{request.length}});

    if (error == EAGAIN) {
        qp.wake_by(Clock::now() + 1ms);
        return false;
    }
    zw_sq_skip(&qp.core);
    if (error == 0) {
        qp.device.counters.add(ZW_TX_COPIED_BYTES, request.length);
    } else {
        qp.device.counters.add(ZW_DATAGRAMS_DROPPED);
        notice(text("QP %u: cannot send to %s: %s", qp.number(),
                    to_address(request.destination.gid).host_name().c_str(), strerror(error)));
    }
    return true;
}

// The way back. RoCE v2 over IPv4 has that header in the GRH's second half.
std::pair<Path, ibv_global_route> parse_grh(const ibv_grh &grh)
{
    const uint32_t first_word = be32toh(grh.version_tclass_flow);
    iphdr four{};

    if (first_word >> 28 == 6)
        return {{gid_from(&grh.dgid), gid_from(&grh.sgid)},
                {{}, first_word & 0xfffff, 0, grh.hop_limit, static_cast<uint8_t>(first_word >> 20)}};
    memcpy(&four, reinterpret_cast<const char *>(&grh + 1) - sizeof(four), sizeof(four));
    require(four.version == IPVERSION, EPROTONOSUPPORT);
    return {{gid_of(in_addr{four.daddr}), gid_of(in_addr{four.saddr})}, {{}, 0, 0, four.ttl, four.tos}};
}

} // namespace

bool advance_datagrams(Qp &qp)
{
    store_backlog(qp);
    if (qp.core.attr.qp_state < ZW_QPS_RTS || qp.core.state != ZW_IDLE)
        return false;
    for (int left = datagram_budget; left != 0; left--) {
        const zw_request *request = zw_sq_head(&qp.core);
        const bool sent = request != nullptr && send_one(qp, *request);

        zw_sq_retire(&qp.core);
        if (!sent)
            return false;
    }
    return true;
}

extern "C" {

ibv_ah *ibv_create_ah(ibv_pd *pd, ibv_ah_attr *attr)
{
    return locked_maker([&]() -> ibv_ah * { return new Ah(Pd::from(pd), *attr); });
}

int ibv_destroy_ah(ibv_ah *ah)
{
    return locked_verb([&] { delete static_cast<Ah *>(ah); });
}

int ibv_init_ah_from_wc(ibv_context *context, uint8_t port, ibv_wc *completion, ibv_grh *grh,
                        ibv_ah_attr *attr)
{
    *attr = {};
    attr->port_num = port;
    if ((completion->wc_flags & IBV_WC_GRH) == 0)
        return 0;
    return minus_one_unless([&] {
        const Locked locked;
        const auto [path, route] = parse_grh(*grh);
        const int slot = Context::from(context).device.gid_index(path.local);

        require(slot >= 0, ENOENT);
        attr->is_global = 1;
        attr->grh = route;
        attr->grh.sgid_index = slot;
        std::ranges::copy(path.remote.raw, attr->grh.dgid.raw);
    });
}

ibv_ah *ibv_create_ah_from_wc(ibv_pd *pd, ibv_wc *completion, ibv_grh *grh, uint8_t port)
{
    ibv_ah_attr attr{};

    return ibv_init_ah_from_wc(pd->context, port, completion, grh, &attr) == 0 ? ibv_create_ah(pd, &attr)
                                                                               : nullptr;
}

} // extern "C"

} // namespace zwarp::user
