// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/udp/ud.h"

#include <sys/epoll.h>

#include <map>

#include "lib/settings.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

constexpr int datagram_budget = 64;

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
    const zw_gid target =
        to.qp_number == ZW_MULTICAST_QP ? zw_multicast_address(&to.gid, zw_gid_is_ipv4(&source)) : to.gid;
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

// Returns false if it is to be tried again later.
bool send_one(Qp &qp, const zw_request &request)
{
    std::array<u8, ZW_DATAGRAM_HEADER + ZW_DATAGRAM_MAX> bytes;
    u8 *payload = bytes.data() + ZW_DATAGRAM_HEADER;

    if (request.length > 128U << qp.device.mtu()) {
        zw_sq_give_up(&qp.core, ZW_LOCAL_LENGTH_ERROR);
        return true;
    }
    zw_datagram_encode(&request, qp.number(), qp.core.attr.qkey, bytes.data());
    if (request.inline_data != nullptr) {
        memcpy(payload, request.inline_data, request.length);
    } else {
        for_each_piece({request.sges, 0}, request.length, [&](const Region &region, u64 address, u32 size) {
            region.read(address, payload, size);
            payload += size;
        });
    }

    const int error =
        transmit(qp, request.destination, {bytes.data(), ZW_DATAGRAM_HEADER + size_t{request.length}});

    if (error == EAGAIN)
        return false;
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

void deliver(Qp &qp, const zw_datagram &datagram, const u8 *payload)
{
    zw_cursor sink{};

    if (qp.core.attr.qp_state < ZW_QPS_RTR) {
        qp.device.counters.add(ZW_DATAGRAMS_DROPPED);
    } else if (zw_datagram_open(&qp.core, qp.core.attr.qkey, &datagram, &sink)) {
        for_each_piece(sink, datagram.length, [&](const Region &region, u64 address, u32 size) {
            region.write(address, payload, size);
            payload += size;
        });
        qp.device.counters.add(ZW_RX_STAGED_BYTES, datagram.length);
        zw_datagram_placed(&qp.core, &datagram);
    }
    qp.run();
}

// A control message of the type IP_PKTINFO or IPV6_PKTINFO.
struct PacketInfo {
    [[nodiscard]] zw_gid destination() const
    {
        return level == IPPROTO_IP ? gid_of(four.ipi_addr) : gid_from(&six.ipi6_addr);
    }

    size_t length;
    int level, type;
    union {
        in6_pktinfo six;
        in_pktinfo four;
    };
};

// Only its header says whom a datagram is for, and a copy costs less than a second system call.
// The handler returns whether it was wanted.
template <typename Handler>
void read_datagrams(const Socket &socket, Device &device, Handler handle)
{
    std::array<u8, ZW_DATAGRAM_HEADER + ZW_DATAGRAM_MAX> bytes;

    for (int left = datagram_budget; left != 0; left--) {
        Address from;
        PacketInfo info{};
        iovec buffer{bytes.data(), bytes.size()};
        msghdr message{&from, sizeof(from), &buffer, 1, &info, sizeof(info), 0};
        zw_datagram datagram{};
        const ssize_t size = recvmsg(socket.fd(), &message, MSG_TRUNC);

        if (size < 0)
            return;

        const zw_gid to = info.destination();
        const bool valid = zw_datagram_decode(&datagram, bytes.data(), size, &to);

        datagram.source = gid_of(from);
        if (!valid || !handle(datagram, bytes.data() + ZW_DATAGRAM_HEADER))
            device.counters.add(ZW_DATAGRAMS_DROPPED);
    }
}

// A multicast group, with a socket that has joined its IP group in both families.
class Group final : public Task {
public:
    Group(Device &device, const zw_gid &gid, uint16_t port)
        : device_(device), gid_(gid), quota_(device.groups), socket_(Socket::for_any_address(SOCK_DGRAM))
    {
        const int interface = device.netdev.index;
        const ip_mreqn four{to_address(zw_multicast_address(&gid, true)).four.sin_addr, {}, interface};
        const ipv6_mreq six{to_address(zw_multicast_address(&gid, false)).six.sin6_addr, unsigned(interface)};

        socket_.set_reuse(true);
        // Otherwise it would get every interface's and every group's traffic on this port.
        socket_.bind_interface(interface);
        socket_.set(IPPROTO_IP, IP_MULTICAST_ALL, 0);
        socket_.set(IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);

        int error = socket_.bind_any(port);
        const bool has_ipv6 =
            setsockopt(socket_.fd(), IPPROTO_IPV6, IPV6_ADD_MEMBERSHIP, &six, sizeof(six)) == 0;

        if (setsockopt(socket_.fd(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &four, sizeof(four)) != 0 && !has_ipv6)
            error = errno;
        if (error != 0)
            refuse(error, text("cannot join %s on UDP port %u: %s", to_address(gid).host_name().c_str(), port,
                               strerror(error)));
        watch_datagrams(socket_, *this);
    }

    static std::list<Group> &all()
    {
        static auto &groups = *new std::list<Group>;

        return groups;
    }

    static auto find(const Qp &qp, const ibv_gid *gid)
    {
        return std::ranges::find_if(all(), [&](const Group &each) {
            return &each.device_ == &qp.device && each.gid_ == gid_from(gid) && each.socket_.is_open();
        });
    }

    void run() override
    {
        read_datagrams(socket_, device_, [this](const zw_datagram &datagram, const u8 *payload) {
            if (datagram.to.qp_number != ZW_MULTICAST_QP || datagram.to.gid != gid_)
                return false;
            for (const auto &[qp, lid] : members)
                deliver(*qp, datagram, payload);
            return true;
        });
    }

    std::map<Qp *, uint16_t> members; // with the LID that each gave

private:
    Device &device_;
    zw_gid gid_;
    Use quota_;
    Socket socket_;
};

} // namespace

bool send_datagrams(Qp &qp)
{
    if (qp.core.attr.qp_state < ZW_QPS_RTS || qp.core.state != ZW_IDLE)
        return false;
    for (int left = datagram_budget; left != 0; left--) {
        const zw_request *request = zw_sq_head(&qp.core);

        if (request != nullptr && !send_one(qp, *request)) {
            qp.wake_by(Clock::now() + 1ms);
            return false;
        }
        zw_sq_retire(&qp.core);
        if (request == nullptr)
            return false;
    }
    return true;
}

void watch_datagrams(const Socket &socket, Task &task)
{
    constexpr int buffer_size = 2 << 20;

    if (socket.local().family() == AF_INET6)
        socket.set(IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    else
        socket.set(IPPROTO_IP, IP_PKTINFO, 1);
    socket.set(SOL_SOCKET, SO_RCVBUF, buffer_size);
    socket.set(SOL_SOCKET, SO_SNDBUF, buffer_size);
    socket.watch(task, EPOLLIN);
}

void receive_unicast(const Port &port)
{
    read_datagrams(port.socket, port.device, [&port](const zw_datagram &datagram, const u8 *payload) {
        Qp *qp = Qp::find(datagram.to.qp_number);

        if (qp == nullptr || qp->port.get() != &port || !qp->device.has_gid(datagram.to.gid))
            return false;
        deliver(*qp, datagram, payload);
        return true;
    });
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
        const zw_gid ours = gid_from(&grh->dgid);
        const int slot = zw_gid_table_find(&Context::from(context).device.netdev.gids, &ours);
        const uint32_t first_word = be32toh(grh->version_tclass_flow);

        require(slot >= 0, ENOENT);
        attr->is_global = 1;
        attr->grh = {.dgid = grh->sgid,
                     .flow_label = first_word & 0xfffff,
                     .sgid_index = static_cast<uint8_t>(slot),
                     .hop_limit = grh->hop_limit,
                     .traffic_class = static_cast<uint8_t>(first_word >> 20)};
    });
}

ibv_ah *ibv_create_ah_from_wc(ibv_pd *pd, ibv_wc *completion, ibv_grh *grh, uint8_t port)
{
    ibv_ah_attr attr{};

    return ibv_init_ah_from_wc(pd->context, port, completion, grh, &attr) == 0 ? ibv_create_ah(pd, &attr)
                                                                               : nullptr;
}

int ibv_attach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid)
{
    return locked_verb([&] {
        Qp &ours = Qp::from(qp);
        auto group = Group::find(ours, gid);

        require(qp->qp_type == IBV_QPT_UD && gid->raw[0] == 0xff, EINVAL);
        if (group == Group::all().end())
            group = Group::all().emplace(group, ours.device, gid_from(gid), ours.port->range.last);
        if (group->members.contains(&ours))
            return require(group->members[&ours] == lid, EBUSY);
        if (group->members.size() == ZW_MAX_MEMBERS)
            refuse(ENOMEM, text("a multicast group has at most %d QPs", ZW_MAX_MEMBERS));
        group->members.emplace(&ours, lid);
        ours.groups++;
    });
}

int ibv_detach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t /*lid*/)
{
    return locked_verb([&] {
        Qp &ours = Qp::from(qp);
        const auto group = Group::find(ours, gid);

        require(group != Group::all().end() && group->members.erase(&ours) == 1, EINVAL);
        ours.groups--;
        if (group->members.empty())
            Group::all().erase(group);
    });
}

} // extern "C"

} // namespace zwarp::user
