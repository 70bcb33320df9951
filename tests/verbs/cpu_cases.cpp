// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the module keeps apart for each CQ and each CPU.
#include <algorithm>
#include <atomic>

#include "cases.h"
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
        await("a call to busy-poll", [&] {
            bool called = false;

            link.active.post({1, IBV_WR_RDMA_WRITE, source.sges(), sink.remote()});
            await("the Write", [&] {
                const std::uint32_t number = std::atomic_ref(busy.busy_poll);

                require(std::atomic_ref(quiet.busy_poll) == 0, "another CQ's pollers are called");
                require(number == 0 || number == link.passive.qp()->qp_num, "the call is for QP ", number);
                called |= number != 0;
                return poll_completion(link.active.send_cq()).has_value();
            });
            return called;
        });
        await("the end of the call", [&] { return std::atomic_ref(busy.busy_poll) == 0; });
    };

    source.fill(1);
    expect_call(first);
    expect_call(new_ring([&] { succeed(ibv_resize_cq(busy_cq.get(), 300), "ibv_resize_cq"); }));
    sink.expect(1);
}

} // namespace

Cases cpu_cases()
{
    return {
        {"cpus/busy-poll", busy_poll},
    };
}

} // namespace verbs_test
