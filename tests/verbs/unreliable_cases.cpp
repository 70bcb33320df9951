// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// UC and UD. The link between the hosts must lose nothing.
#include <atomic>
#include <cstring>

#include "cases.h"
#include "datagram.h"
#include "transfer.h"

namespace verbs_test {
namespace {

constexpr Shape uc{.type = IBV_QPT_UC};
constexpr Shape ud{.inline_bytes = 64, .type = IBV_QPT_UD};

void uc_operations(const Rig &rig)
{
    const Link link(rig, uc);

    for (const std::size_t size : {0U, 1U, 5000U, 32768U, 200001U}) {
        Transfer there(link.active, link.passive, size, {1, page - 1});
        Transfer back(link.passive, link.active, size);

        for (const auto opcode :
             {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM}) {
            there.run(opcode);
            back.run(opcode);
        }
    }
}

// Either refused when it is posted, or failed.
void expect_unsupported(const Endpoint &end, const Request &request)
{
    if (end.try_post({request}) == 0)
        end.expect_send(request.id, IBV_WC_LOC_QP_OP_ERR);
}

void uc_has_no_reads(const Rig &rig)
{
    for (const auto opcode : {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD}) {
        const Link link(rig, uc);
        const Region near(link.active.pd(), 8);
        const Region far(link.passive.pd(), 8, atomic_rights);

        far.fill(0);
        expect_unsupported(
            link.active,
            {.id = 1, .opcode = opcode, .local = near.sges(), .remote = far.remote(), .operand = 1});
        near.expect_blank();
        far.expect(0);
    }
}

// The request succeeds and has no effect, and the connection goes on.
void expect_dropped(const Link &link, const Transfer &transfer, const Request &request)
{
    Transfer marker(link.active, link.passive, 1);

    link.active.post({request, marker.prepare(IBV_WR_RDMA_WRITE, 2)});
    transfer.complete();
    marker.complete();
    await("the next Write", [&] { return std::atomic_ref(marker.target.bytes()[0]).load() != blank_byte; });
    link.passive.expect_no_completions();
    link.passive.expect_state(IBV_QPS_RTS);
}

void uc_without_receive(const Rig &rig)
{
    const Link link(rig, uc);

    for (const std::size_t size : {100U, 200000U}) {
        Transfer transfer(link.active, link.passive, size);

        for (const auto opcode : {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM}) {
            expect_dropped(link, transfer, transfer.prepare_request(opcode));
            transfer.run(opcode);
        }
    }
}

// The immediate data of a Write that was dropped goes with it, and leaves the receive for the next.
void uc_with_bad_key(const Rig &rig)
{
    const Link link(rig, uc);

    for (const std::size_t size : {100U, 200000U}) {
        Transfer transfer(link.active, link.passive, size);

        for (const auto opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM}) {
            Request request = transfer.prepare(opcode);

            request.remote.key ^= 1U;
            expect_dropped(link, transfer, request);
            transfer.target.expect_blank();
            link.active.post(transfer.prepare_request(opcode));
            transfer.complete();
            transfer.verify();
        }
    }
}

void expect_sends_to_vanish(const Endpoint &end)
{
    const Region source(end.pd(), 3 * by_reference);

    end.receive(9, {});
    end.post({{1, IBV_WR_SEND, source.sges()}, {2, IBV_WR_RDMA_WRITE}});
    end.expect_send(1);
    end.expect_send(2);
    end.expect_quiet();
    end.expect_state(IBV_QPS_RTS);
}

void uc_peer_gone(const Rig &rig)
{
    Link link(rig, uc);

    settle(link.active, link.passive);
    link.passive.destroy_qp();
    expect_sends_to_vanish(link.active);
}

void uc_peer_absent(const Rig &rig)
{
    const Endpoint end = rig.active_by_hand(uc);
    const Endpoint peer = rig.passive_by_hand(uc);

    end.join(peer.address());
    expect_sends_to_vanish(end);
}

bool same(const ibv_gid &one, const ibv_gid &other)
{
    return std::memcmp(&one, &other, sizeof(one)) == 0;
}

// A posted receive for a datagram of this size.
class Inbox {
public:
    Inbox(const Endpoint &end, std::size_t size)
        : end_(end), header_(end.pd(), grh_size), payload_(end.pd(), size)
    {
        end.receive(1, {header_.sges()[0], payload_.sges()[0]});
    }

    [[nodiscard]] ibv_grh *grh() const { return reinterpret_cast<ibv_grh *>(header_.bytes().data()); }

    // The request must have had the id 1.
    ibv_wc expect(const Endpoint &sender, const Request &request, std::size_t phase, const ibv_gid &to) const
    {
        const ibv_wc done = end_.expect_arrival(request, grh_size + payload_.size());

        payload_.expect(phase);
        header_.expect_guards();
        require(done.src_qp == sender.address().number, "a datagram names the wrong source QP");
        require(done.sl == (is_roce(end_.context()) && to.global.subnet_prefix == 0 ? 2 : 0),
                "the service level does not give the GRH's form");
        expect_grh(sender.address().gid, to);
        return done;
    }

private:
    void expect_grh(const ibv_gid &from, const ibv_gid &to) const
    {
        const bool roce = is_roce(end_.context());
        const auto four = header_.bytes().subspan(20);
        std::uint32_t sum = 0;

        if (!roce || to.global.subnet_prefix != 0) {
            // A RoCE link's GID 0 is of v1.
            const bool v2 = roce && (to.raw[0] != 0xfe || to.raw[10] != 0x5e || to.raw[11] != 0xfe);

            require(be32toh(grh()->version_tclass_flow) >> 28U == 6 && grh()->next_hdr == (v2 ? 17 : 0x1b),
                    "the GRH is not in IPv6's form");
            return require(same(grh()->sgid, from) && same(grh()->dgid, to), "the GRH has the wrong GIDs");
        }
        for (std::size_t at = 0; at < four.size(); at += 2)
            sum += four[at] << 8U | four[at + 1];
        require(four[0] == 0x45 && four[9] == 17 && sum % 0xffff == 0, "the GRH has no IPv4 header");
        require(std::memcmp(&four[12], &from.raw[12], 4) == 0 && std::memcmp(&four[16], &to.raw[12], 4) == 0,
                "the GRH has the wrong addresses");
    }

    const Endpoint &end_;
    Region header_;
    Region payload_;
};

// Sends a datagram that has `size` as its phase, and returns the request.
Request send_datagram(
    const Endpoint &from, const Route &route, std::size_t size,
    const std::function<void(Request &)> &adjust = [](Request &) {})
{
    const Region source(from.pd(), size, 0, page - 1);
    Request request = route.datagram(1, source.sges({{0, size / 3}, {size / 3, size - size / 3}}));

    source.fill(size);
    adjust(request);
    from.post(request);
    require(from.expect_send(1).opcode == IBV_WC_SEND, "a datagram completed with the wrong opcode");
    source.scribble();
    return request;
}

void expect_delivery(
    const Endpoint &from, const Endpoint &to, std::size_t size,
    const std::function<void(Request &)> &adjust = [](Request &) {})
{
    const Inbox inbox(to, size);

    inbox.expect(from, send_datagram(from, Route(from, to.address()), size, adjust), size, to.address().gid);
}

std::size_t mtu_of(const Endpoint &end)
{
    ibv_port_attr port{};

    succeed(ibv_query_port(end.context(), 1, &port), "ibv_query_port");
    return std::size_t{128} << port.active_mtu;
}

void ud_sizes(const Rig &rig)
{
    const Endpoint active = rig.active_by_hand(ud);
    const Endpoint passive = rig.passive_by_hand(ud);

    for (const std::size_t size : {0UL, 1UL, 2UL, 63UL, mtu_of(active) - 1, mtu_of(active)}) {
        expect_delivery(active, passive, size);
        expect_delivery(passive, active, size, [](Request &request) {
            request.opcode = IBV_WR_SEND_WITH_IMM;
            request.immediate = 0x0102'0304;
        });
    }
    expect_delivery(active, passive, 0, [](Request &request) { request.local.clear(); });
    expect_delivery(active, passive, 64, [](Request &request) { request.flags |= IBV_SEND_INLINE; });
    expect_delivery(active, active, 100);
    expect_delivery(active, rig.active_by_hand(ud), 100);
}

void ud_too_long(const Rig &rig)
{
    const Endpoint active = rig.active_by_hand(ud);
    const Endpoint passive = rig.passive_by_hand(ud);
    const Region source(active.pd(), mtu_of(active) + 1);
    const Route route(active, passive.address());
    const Inbox inbox(passive, source.size());

    active.post(route.datagram(1, source.sges()));
    active.expect_send(1, IBV_WC_LOC_LEN_ERR);
    passive.expect_quiet();
}

void ud_short_receive(const Rig &rig)
{
    const Endpoint active = rig.active_by_hand(ud);
    const Endpoint passive = rig.passive_by_hand(ud);
    const Region target(passive.pd(), grh_size + 99);

    passive.receive(1, target.sges());
    send_datagram(active, Route(active, passive.address()), 100);
    passive.expect_failed_receive(1, IBV_WC_LOC_LEN_ERR);
    target.expect_guards();
}

// The server knows its clients only from what arrives.
void ask_and_answer(const Endpoint &client, const Endpoint &server)
{
    const Inbox question(server, 10);
    const Inbox answer(client, 20);
    ibv_wc done = question.expect(client, send_datagram(client, Route(client, server.address()), 10), 10,
                                  server.address().gid);
    const Route back(
        Ah(created(ibv_create_ah_from_wc(server.pd(), &done, question.grh(), 1), "ibv_create_ah_from_wc")),
        done.src_qp);

    answer.expect(server, send_datagram(server, back, 20), 20, client.address().gid);
}

void ud_reply(const Rig &rig)
{
    const Endpoint server = rig.passive_by_hand(ud);

    ask_and_answer(rig.active_by_hand(ud), server);
    ask_and_answer(rig.passive_by_hand(ud), server);
}

// A server must be able to answer, whichever GID it was called by.
void ud_reply_by_usual_gids(const Rig &rig)
{
    for (const int index : {0, 1, 2, 3}) {
        const Device here(rig.options.active, index), there(rig.options.passive, index);

        during(text("GID ", index), [&] { ask_and_answer(Endpoint(here, ud), Endpoint(there, ud)); });
    }
}

void expect_drop(const Endpoint &from, const Endpoint &to, std::uint32_t qkey)
{
    const auto dropped = [&] { return to.device().counter("datagrams_dropped"); };
    const std::uint64_t before = dropped();

    send_datagram(from, Route(from, to.address()), 5, [&](Request &request) { request.remote.key = qkey; });
    await("the datagram to be counted as dropped", [&] { return dropped() > before; });
    to.expect_no_completions();
}

void ud_drops(const Rig &rig)
{
    constexpr std::uint32_t own = 0x8000'0000;
    const Endpoint active = rig.active_by_hand(ud);
    const Endpoint passive = rig.passive_by_hand(ud);
    const Route route(active, passive.address());
    Change change{{}, IBV_QP_STATE | IBV_QP_QKEY};

    during("no receive", [&] { expect_drop(active, passive, default_qkey); });
    expect_delivery(active, passive, 30, [](Request &request) { request.remote.key = own; });

    const Inbox inbox(passive, 40);

    during("a wrong Q_Key", [&] { expect_drop(active, passive, default_qkey + 1); });
    change.values.qp_state = IBV_QPS_RTS;
    change.values.qkey = 77;
    passive.modify(change);
    during("the sender's own Q_Key", [&] { expect_drop(active, passive, own | 77U); });
    inbox.expect(active, send_datagram(active, route, 40, [](Request &request) { request.remote.key = 77; }),
                 40, passive.address().gid);
}

// One batch alternates between two receivers.
void ud_burst(const Rig &rig)
{
    constexpr std::size_t count = 60;
    constexpr std::size_t size = 200;
    const Endpoint sender = rig.active_by_hand(ud);
    const std::array<Endpoint, 2> receivers{rig.passive_by_hand(ud), rig.passive_by_hand(ud)};
    const std::array routes{Route(sender, receivers[0].address()), Route(sender, receivers[1].address())};
    const Region source(sender.pd(), count + size);
    std::deque<Inbox> inboxes;
    Requests requests;

    source.fill(0);
    for (std::size_t i = 0; i < count; i++) {
        inboxes.emplace_back(receivers.at(i % 2), size);
        requests.push_back(routes.at(i % 2).datagram(1, source.sges({{i, size}})));
        requests.back().flags = i + 1 == count ? IBV_SEND_SIGNALED : 0;
    }
    sender.post(requests);
    sender.expect_send(1);
    for (std::size_t i = 0; i < count; i++)
        inboxes[i].expect(sender, requests[i], i, receivers[0].address().gid);
    sender.expect_no_completions();
}

void ud_refusals(const Rig &rig)
{
    const Endpoint end = rig.active_by_hand(ud);
    const Route route(end, end.address());
    ibv_ah_attr lid_alone{{}, 1, 0, 0, 0, 0, 1};
    Request write = route.datagram(1, {});

    require(Ah(ibv_create_ah(end.pd(), &lid_alone)) == nullptr && errno == EINVAL,
            "an address handle with no GID should give EINVAL");
    write.opcode = IBV_WR_RDMA_WRITE;
    end.receive(2, {});
    expect_unsupported(end, write);
    end.move_to_error();
    end.expect_failed_receive(2);
}

class Membership {
public:
    Membership(const Endpoint &end, const ibv_gid &group) : end_(end), group_(group)
    {
        succeed(ibv_attach_mcast(end.qp(), &group, 0), "ibv_attach_mcast");
        // uverbs would count this as a second membership, and never get rid of it.
        require(ibv_attach_mcast(end.qp(), &group, 1) == EBUSY, "attached again under another LID");
    }

    ~Membership() { ibv_detach_mcast(end_.qp(), &group_, 0); }
    Membership(const Membership &) = delete;
    Membership &operator=(const Membership &) = delete;

private:
    const Endpoint &end_;
    ibv_gid group_;
};

void run_multicast(const Rig &rig, const ibv_gid &group, const ibv_gid &other_group)
{
    const Endpoint sender = rig.active_by_hand(ud);
    const Endpoint neighbour = rig.active_by_hand(ud);
    const Endpoint stayer = rig.passive_by_hand(ud);
    const Endpoint leaver = rig.passive_by_hand(ud);
    const Endpoint outsider = rig.passive_by_hand(ud);
    const Route route(sender, {group, multicast_qp});
    // Attaching twice brings no second copy.
    const std::array<Membership, 4> memberships{
        {{neighbour, group}, {stayer, group}, {stayer, group}, {outsider, other_group}}};
    const Inbox unused(outsider, 100);
    std::deque<Inbox> inboxes;
    const auto round = [&](const std::vector<const Endpoint *> &members, std::size_t size) {
        const std::size_t first = inboxes.size();

        for (const Endpoint *member : members)
            inboxes.emplace_back(*member, size);

        const Request request = send_datagram(sender, route, size);

        for (std::size_t i = first; i < inboxes.size(); i++)
            inboxes[i].expect(sender, request, size, group);
    };

    {
        const Membership passing(leaver, group);

        round({&neighbour, &stayer, &leaver}, 100);
    }
    require(ibv_detach_mcast(leaver.qp(), &group, 0) != 0, "a QP left a group that it was not in");

    const Inbox also_unused(leaver, 100);

    round({&neighbour, &stayer}, 50);
    leaver.expect_quiet();
    outsider.expect_no_completions();

    // With room for a second copy, if there were one.
    const Inbox first(stayer, 60);
    const Inbox second(stayer, 60);

    first.expect(sender, send_datagram(sender, route, 60), 60, group);
    stayer.expect_quiet();
}

void multicast(const Rig &rig)
{
    // These two differ only in bytes that an IP group address may have no room for.
    during("an InfiniBand group",
           [&] { run_multicast(rig, gid_of("ff12:401b::7"), gid_of("ff12:601b::7")); });
    during("an IPv4 group",
           [&] { run_multicast(rig, gid_of("ff0e::ffff:239.1.2.3"), gid_of("ff0e::ffff:239.1.2.4")); });
}

} // namespace

Cases unreliable_cases()
{
    return {
        {"uc/operations", uc_operations},
        {"uc/no-reads", uc_has_no_reads},
        {"uc/without-receive", uc_without_receive},
        {"uc/bad-key", uc_with_bad_key},
        {"uc/peer-gone", uc_peer_gone},
        {"absent/uc-peer", uc_peer_absent},
        {"ud/sizes", ud_sizes},
        {"ud/too-long", ud_too_long},
        {"ud/short-receive", ud_short_receive},
        {"ud/reply", ud_reply},
        {"usual-gids/ud", ud_reply_by_usual_gids},
        {"ud/drops", ud_drops},
        {"ud/burst", ud_burst},
        {"ud/refusals", ud_refusals},
        {"ud/multicast", multicast},
    };
}

} // namespace verbs_test
