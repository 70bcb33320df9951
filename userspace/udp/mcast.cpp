// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <map>

#include "userspace/udp/ud.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

// A multicast group, with a socket that has joined its IP group in both families.
class Group final : public Task {
public:
    Group(Qp &first, const zw_gid &gid, uint16_t port)
        : device_(first.device), gid_(gid), quota_(device_.groups),
          socket_(Socket::for_any_address(SOCK_DGRAM))
    {
        const int interface = device_.netdev.index;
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
        join(first);
        watch_datagrams(socket_, *this);
    }

    static std::list<Group> &all() { return forever<std::list<Group>>(); }

    static auto find(const Qp &qp, const zw_gid &gid)
    {
        return std::ranges::find_if(all(), [&](const Group &each) {
            return &each.device_ == &qp.device && each.gid_ == gid && each.socket_.is_open();
        });
    }

    void run() override
    {
        read_datagrams(socket_, device_, dropped_, [this](const zw_datagram &datagram, const u8 *payload) {
            if (datagram.to.qp_number != ZW_MULTICAST_QP || datagram.to.gid != gid_)
                return false;
            for (const auto &[qp, lid] : members)
                deliver(*qp, datagram, payload);
            return true;
        });
    }

    [[nodiscard]] bool is_on_data_path() const override { return true; }

    std::map<Qp *, uint16_t> members; // with the LID that each gave

private:
    Device &device_;
    zw_gid gid_;
    Use quota_;
    Socket socket_;
    uint32_t dropped_ = 0;
};

} // namespace

void attach_group(Qp &qp, const zw_gid &gid, uint16_t lid)
{
    auto group = Group::find(qp, gid);

    require(qp.core.type == ZW_UD && zw_gid_is_multicast(&gid), EINVAL);
    if (group == Group::all().end())
        group = Group::all().emplace(group, qp, gid, qp.port->range.last);
    if (group->members.contains(&qp))
        return require(group->members[&qp] == lid, EBUSY);
    if (group->members.size() == ZW_MAX_MEMBERS)
        refuse(ENOMEM, text("a multicast group has at most %d QPs", ZW_MAX_MEMBERS));
    qp.join(*group);
    group->members.emplace(&qp, lid);
    qp.groups++;
}

void detach_group(Qp &qp, const zw_gid &gid)
{
    const auto group = Group::find(qp, gid);

    require(group != Group::all().end() && group->members.erase(&qp) == 1, EINVAL);
    qp.groups--;
    if (group->members.empty())
        Group::all().erase(group);
}

extern "C" int ibv_attach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t lid)
{
    return locked_verb([&] { attach_group(Qp::from(qp), gid_from(gid), lid); });
}

extern "C" int ibv_detach_mcast(ibv_qp *qp, const ibv_gid *gid, uint16_t /*lid*/)
{
    return locked_verb([&] { detach_group(Qp::from(qp), gid_from(gid)); });
}

} // namespace zwarp::user
