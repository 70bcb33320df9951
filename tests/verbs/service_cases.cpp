// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Traffic classes and rates, as the network sees them.
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <net/if.h>

#include "cases.h"
#include "datagram.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// Their two low bits are clear, since those are TCP's to use for ECN.
constexpr std::uint8_t one_class = 0x68;
constexpr std::uint8_t other_class = 0xa0;

// Only a packet with a message in it is this long.
constexpr std::size_t message_size = 1000;

// Captures a host's packets from now on.
class Tap {
public:
    explicit Tap(const Host &host) : socket_(open_in(host)) {}

    // Of the messages that have arrived, and of those that have left. There must be some of each.
    void expect_classes(std::uint8_t incoming, std::uint8_t outgoing) const
    {
        std::array<bool, 2> seen{};

        for (;;) {
            std::array<std::uint8_t, 2> header{};
            sockaddr_ll link{};
            socklen_t link_size = sizeof(link);
            const ssize_t length =
                recvfrom(socket_.get(), header.data(), header.size(), MSG_TRUNC | MSG_DONTWAIT,
                         reinterpret_cast<sockaddr *>(&link), &link_size);

            if (length < 0)
                break;
            if (static_cast<std::size_t>(length) < message_size)
                continue;

            const bool left = link.sll_pkttype == PACKET_OUTGOING;
            const unsigned found = (header[0] >> 4 == 4 ? header[1] : header[0] << 4 | header[1] >> 4) & 0xfc;

            require(found == (left ? outgoing : incoming), left ? "an outgoing" : "an incoming",
                    " packet has the class 0x", std::hex, found);
            seen.at(left ? 1 : 0) = true;
        }
        require(seen[0] && seen[1], "the messages were not captured");
    }

private:
    static int open_in(const Host &host)
    {
        const InNamespace inside(host);
        const int number = socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, htobe16(ETH_P_ALL));
        sockaddr_ll link{};

        succeed(number < 0 ? -1 : 0, "socket");
        link.sll_family = AF_PACKET;
        link.sll_ifindex = static_cast<int>(if_nametoindex(host.interface().c_str()));
        succeed(bind(number, reinterpret_cast<sockaddr *>(&link), sizeof(link)), "bind");
        return number;
    }

    Descriptor socket_;
};

void expect_classes(const Rig &rig, const Link &link, std::uint8_t active, std::uint8_t passive)
{
    const Tap tap(rig.options.passive);

    Transfer(link.active, link.passive, message_size).run(IBV_WR_SEND);
    Transfer(link.passive, link.active, message_size).run(IBV_WR_SEND);
    tap.expect_classes(active, passive);
}

// Each end marks what it sends, whichever of them made the call.
void traffic_class(const Rig &rig)
{
    for (const auto type : {IBV_QPT_RC, IBV_QPT_UC}) {
        const Link link(rig, {.traffic_class = one_class, .by_hand = true, .type = type},
                        {.traffic_class = other_class, .type = type});

        expect_classes(rig, link, one_class, other_class);
    }
}

void datagram_traffic_class(const Rig &rig)
{
    const Endpoint active = rig.active_by_hand({.type = IBV_QPT_UD});
    const Endpoint passive = rig.passive_by_hand({.type = IBV_QPT_UD});
    const Tap tap(rig.options.passive);
    const auto send = [](const Endpoint &from, const Endpoint &to, std::uint8_t wanted) {
        const Region source(from.pd(), message_size);
        const Region target(to.pd(), grh_size + message_size);
        const Route route(from, to.address(), wanted);

        to.receive(1, target.sges());
        from.post(route.datagram(1, source.sges()));
        from.expect_send(1);
        to.expect_receive(1, target.size());
    };

    // The class goes with the address handle, and not with the QP.
    for (const std::uint8_t wanted : {one_class, std::uint8_t{0}}) {
        send(active, passive, wanted);
        send(passive, active, other_class);
        tap.expect_classes(wanted, other_class);
    }
}

void type_of_service(const Rig &rig)
{
    Options options = rig.options;

    options.by_hand = false;
    options.port += 2;

    const Rig marked{options, {options.passive, options.port, other_class}};

    // ib_cm passes over a listener's class.
    expect_classes(marked, Link(marked, {.traffic_class = one_class}), one_class,
                   has_ib_cm(rig.listener.context()) ? one_class : other_class);
    // On RoCE it is the path's, and so holds for the answers too.
    if (is_roce(rig.listener.context()))
        expect_classes(rig, Link(rig, {.traffic_class = one_class}), one_class, one_class);
}

// ss shows a socket's limit behind its current rate.
bool has_socket_paced_at(const Host &host, std::uint64_t bits_per_second)
{
    return host.run("ss -Htin state established").find(text('/', bits_per_second, "bps")) !=
           std::string::npos;
}

void static_rate(const Rig &rig)
{
    const Link link(rig, {.by_hand = true, .static_rate = IBV_RATE_2_5_GBPS},
                    {.static_rate = IBV_RATE_10_GBPS});

    exercise(link.active, link.passive);
    require(has_socket_paced_at(rig.options.active, 2'500'000'000), "the active end is not paced");
    require(has_socket_paced_at(rig.options.passive, 10'000'000'000), "the passive end is not paced");
}

void limit_rate(const Endpoint &end, std::uint32_t kilobits_per_second)
{
    ibv_qp_rate_limit_attr limit{};

    limit.rate_limit = kilobits_per_second;
    succeed(ibv_modify_qp_rate_limit(end.qp(), &limit), "ibv_modify_qp_rate_limit");
}

// It is set once before the connection exists, and once afterwards.
void rate_limit(const Rig &rig)
{
    for (const auto type : {IBV_QPT_RC, IBV_QPT_UC}) {
        const Endpoint active = rig.active_by_hand({.type = type});
        const Endpoint passive = rig.passive_by_hand({.type = type});
        Transfer transfer(active, passive, 400'000);

        active.join(passive.address());
        if (type == IBV_QPT_RC)
            limit_rate(active, 8000);
        passive.join(active.address());
        settle(active, passive);
        if (type == IBV_QPT_UC)
            limit_rate(active, 8000);

        const auto start = Clock::now();

        // 400 ms at that rate, less the bursts that TCP allows itself.
        transfer.run(IBV_WR_SEND);
        require(Clock::now() - start > 250ms, "the Send was not paced");
    }
}

void changed_rate_limit(const Rig &rig)
{
    const Link link(rig);

    settle(link.active, link.passive);
    limit_rate(link.active, 8000);
    require(has_socket_paced_at(rig.options.active, 8'000'000), "the socket has another rate");
    limit_rate(link.active, 0);
    require(!has_socket_paced_at(rig.options.active, 8'000'000), "the limit was not lifted");
}

} // namespace

Cases service_cases()
{
    return {
        {"classes/by-hand", traffic_class},           {"classes/datagrams", datagram_traffic_class},
        {"classes/type-of-service", type_of_service}, {"socket-rate/static", static_rate},
        {"socket-rate/changed", changed_rate_limit},  {"pacing/rate-limit", rate_limit},
    };
}

} // namespace verbs_test
