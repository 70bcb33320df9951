// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the module keeps apart for each CQ and each CPU.
#include <algorithm>
#include <atomic>
#include <future>
#include <map>

#include "cases.h"
#include "datagram.h"
#include "rings.h"

namespace verbs_test {
namespace {

// The ring that `make` maps.
template <typename Make>
zw_ring_header &new_ring(Make make)
{
    const auto before = mapped_rings();

    make();
    for (const Bytes ring : mapped_rings()) {
        if (std::ranges::none_of(before, [&](Bytes old) { return old.data() == ring.data(); }))
            return header_of(ring);
    }
    fail("no ring has been mapped");
}

void busy_poll(const Rig &rig)
{
    ibv_context *const context = rig.passive_context();
    Cq quiet_cq;
    Cq busy_cq;
    zw_ring_header &quiet = new_ring([&] { quiet_cq = make_cq(context, 16); });
    zw_ring_header &first = new_ring([&] { busy_cq = make_cq(context, 16); });
    const Link link(rig, {}, {.cq = busy_cq.get()});
    const Region source(link.active.pd(), mib);
    const Region sink(link.passive.pd(), mib);
    const auto expect_call = [&](zw_ring_header &busy) {
        // A worker may answer the call before the post returns, so another thread looks for it.
        auto watcher = std::async(std::launch::async, [&] {
            const auto deadline = Clock::now() + patience;
            std::uint32_t number = 0;

            for (std::uint16_t looks = 1; number == 0 && (looks != 0 || Clock::now() < deadline); looks++)
                number = std::atomic_ref(busy.busy_poll);
            require(std::atomic_ref(quiet.busy_poll) == 0, "another CQ's pollers are called");
            return number;
        });

        do {
            link.active.post({1, IBV_WR_RDMA_WRITE, source.sges(), sink.remote()});
            link.active.expect_send(1);
        } while (watcher.wait_for(0s) != std::future_status::ready);
        require(watcher.get() == link.passive.qp()->qp_num, "the CQ's pollers are not called to its QP");
        await("the end of the call", [&] { return std::atomic_ref(busy.busy_poll) == 0; });
    };

    source.fill(1);
    expect_call(first);
    expect_call(new_ring([&] { succeed(ibv_resize_cq(busy_cq.get(), 300), "ibv_resize_cq"); }));
    sink.expect(1);
}

// Nobody polls, so workers do the receiving. The test sees where.
void last_vector(const Rig &rig)
{
    ibv_context *const context = rig.passive_context(true);
    const int vectors = context->num_comp_vectors;
    const Cq cq(created(ibv_create_cq(context, 16, nullptr, nullptr, vectors - 1), "ibv_create_cq"));
    const Link link(rig, {.by_hand = true}, {.cq = cq.get()});
    const Endpoint from = rig.active_by_hand({.type = IBV_QPT_UD});
    const Endpoint to = rig.passive_by_hand({.cq = cq.get(), .type = IBV_QPT_UD});
    const Region source(link.active.pd(), 48 * kib);
    const Region sink(link.passive.pd(), source.size());
    const Region header(to.pd(), grh_size);
    const Route route(from, to.address());

    require(vectors == sysconf(_SC_NPROCESSORS_CONF), "there are ", vectors, " vectors");
    std::cout << "RC " << link.passive.qp()->qp_num << ", UD " << to.qp()->qp_num << ", ";
    for (std::uint64_t id = 0; id < 20; id++) {
        source.fill(id);
        link.passive.receive(id, sink.sges());
        link.active.post({id, IBV_WR_SEND, source.sges()});
        link.active.expect_send(id);
        link.passive.expect_receive(id, source.size());
        sink.expect(id);
        to.receive(id, header.sges());
        from.post(route.datagram(id, {}));
        from.expect_send(id);
        to.expect_receive(id, grh_size);
    }
}

// As by-hand.md has it.
std::uint16_t port_of(const Endpoint &end)
{
    std::ifstream range("/sys/module/zwarp/parameters/ports");
    unsigned first = 0;
    unsigned last = 0;
    char dash = 0;

    require(static_cast<bool>(range >> first >> dash >> last), "cannot read the range of ports");
    return first + end.qp()->qp_num % (last - first);
}

void expect_exclusive(const Host &host, std::uint16_t port)
{
    const InNamespace there(host);
    const sockaddr_storage address = host.socket_address(port);
    const Descriptor other(socket(address.ss_family, SOCK_DGRAM, 0));
    const int on = 1;

    for (const int option : {SO_REUSEADDR, SO_REUSEPORT})
        succeed(setsockopt(other.get(), SOL_SOCKET, option, &on, sizeof(on)), "setsockopt");
    expect_error(bind(other.get(), reinterpret_cast<const sockaddr *>(&address), sizeof(address)), EADDRINUSE,
                 "binding a UD QP's port");
}

void datagram_ports(const Rig &rig)
{
    constexpr std::uint32_t burst = 8;
    const Endpoint from = rig.active_by_hand({.type = IBV_QPT_UD});
    const Region source(from.pd(), burst);
    std::map<std::uint16_t, std::size_t> users;
    std::deque<Endpoint> ends;

    for (std::size_t i = 0; i < 3 * std::size_t{std::thread::hardware_concurrency()}; i++)
        users[port_of(ends.emplace_back(Device::of(rig.options.passive), Shape{.type = IBV_QPT_UD}))]++;
    std::cout << users.size() << " ports, ";
    for (const auto &[port, count] : users) {
        require(count == ends.size() / users.size(), "port ", port, " has ", count, " QPs");
        expect_exclusive(rig.options.passive, port);
    }
    source.fill(0);
    for (const Endpoint &to : ends) {
        const Region sink(to.pd(), grh_size + burst);
        const Route route(from, to.address());

        for (std::uint32_t id = 1; id <= burst; id++) {
            to.receive(id, sink.sges());
            from.post(route.datagram(id, source.sges({{0, id}})));
        }
        for (std::uint32_t id = 1; id <= burst; id++) {
            from.expect_send(id);
            to.expect_receive(id, grh_size + id);
        }
        require(std::ranges::equal(sink.bytes().subspan(grh_size), source.bytes()), "the payload differs");
    }
}

} // namespace

Cases cpu_cases()
{
    return {
        {"cpus/busy-poll", busy_poll},
        {"cpus/last-vector", last_vector},
        {"cpus/datagram-ports", datagram_ports},
    };
}

} // namespace verbs_test
