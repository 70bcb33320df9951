// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A page fault that blocks holds up its own QP, and nothing else.
#include "cases.h"
#include "child.h"
#include "datagram.h"
#include "paged.h"
#include "slow_memory.h"
#include "talker.h"

namespace verbs_test {
namespace {

using Kind = std::unique_ptr<SlowMemory> (*)();

// An operation of the active end's waits for memory of one end's.
struct Blocked {
    Blocked(const Rig &rig, Kind kind, ibv_wr_opcode opcode, bool at_requester)
        : memory(kind()), link(rig, {.by_hand = true}),
          region((at_requester ? link.active : link.passive).pd(), memory->bytes()),
          other((at_requester ? link.passive : link.active).pd(), size),
          is_source(at_requester != (opcode == IBV_WR_RDMA_READ))
    {
        const Sges sges = region.sges(memory->bytes());

        other.fill(1);
        link.passive.receive(1, at_requester ? other.sges() : sges);
        link.active.post({1, opcode, at_requester ? sges : other.sges(),
                          at_requester ? other.remote() : region.remote(memory->bytes())});
        memory->await_fault();
    }

    std::unique_ptr<SlowMemory> memory;
    Link link;
    Paged region;
    Region other;
    bool is_source;
};

template <typename Check>
void for_each_access(const Rig &rig, Kind kind, Check check)
{
    for (const auto opcode : operations) {
        for (const bool at_requester : {false, true}) {
            during(text(name_of(opcode), at_requester ? ", at the requester" : ""), [&] {
                Blocked blocked(rig, kind, opcode, at_requester);

                check(blocked);
            });
        }
    }
}

void others_go_on(const Rig &rig, Kind kind)
{
    const Link bystander(rig);

    for_each_access(rig, kind, [&](Blocked &blocked) {
        const Mapping fresh(size);
        const Paged region(bystander.passive.pd(), fresh);

        write_to(bystander, region.remote(fresh), size, 2);
        expect_pattern(fresh, 2);
        blocked.link.active.expect_no_completions();
        blocked.memory->release();
        blocked.link.active.expect_send(1);
        if (blocked.is_source)
            blocked.other.expect(SlowMemory::phase);
        else
            expect_pattern(blocked.memory->bytes(), 1);
    });
}

void deregistration(const Rig &rig, Kind kind)
{
    for_each_access(rig, kind, [](Blocked &blocked) {
        blocked.region.mr.reset();
        require(next_completion(blocked.link.active.send_cq()).status != IBV_WC_SUCCESS, "it succeeded");
        blocked.memory->release();
        expect_pattern(blocked.memory->bytes(), SlowMemory::phase);
    });
}

void destruction(const Rig &rig, Kind kind)
{
    for_each_access(rig, kind, [](Blocked &blocked) {
        blocked.link.active.move_to_error();
        blocked.link.active.expect_send(1, IBV_WC_WR_FLUSH_ERR);
        blocked.link.passive.destroy_qp();
        blocked.memory->release();
        expect_pattern(blocked.memory->bytes(), SlowMemory::phase);
    });
}

// UD QPs may share a socket.
void datagrams(const Rig &rig, Kind kind)
{
    const auto memory = kind();
    const Endpoint from = rig.active_by_hand({.type = IBV_QPT_UD});
    const Endpoint slow = rig.passive_by_hand({.type = IBV_QPT_UD});
    const Endpoint quick = rig.passive_by_hand({.type = IBV_QPT_UD});
    const Paged region(slow.pd(), memory->bytes());
    const Region source(from.pd(), 100);
    const Region target(quick.pd(), page);
    const auto slot = [&](std::size_t id) { return memory->bytes().subspan(id * page, grh_size + 100); };

    for (std::size_t id = 0; id < 3; id++) {
        source.fill(id);
        slow.receive(id, region.sges(slot(id)));
        run_request(from, Route(from, slow.address()).datagram(id, source.sges()));
    }
    memory->await_fault();
    quick.receive(1, target.sges());
    run_request(from, Route(from, quick.address()).datagram(1, source.sges()));
    quick.expect_receive(1, grh_size + 100);
    slow.expect_no_completions();
    memory->release();
    for (std::size_t id = 0; id < 3; id++) {
        slow.expect_receive(id, grh_size + 100);
        expect_pattern(slot(id).subspan(grh_size), id);
    }
}

void exiting(const Rig &rig, Kind kind)
{
    std::array<int, 2> ends{};

    succeed(pipe(ends.data()), "pipe");

    const Descriptor case_is_over(ends[0]);
    const Descriptor case_goes_on(ends[1]);
    auto child = std::make_unique<Child>([&](Line parent) {
        close(case_goes_on.get());

        const auto memory = kind();
        // It inherits the means to answer the fault, and so the exit does not end that.
        const Child heir([&](Line /*maker*/) { readable(case_is_over.get(), -1); });
        const Device device(rig.options.passive);
        const Endpoint end(device);
        const Paged region(end.pd(), memory->bytes());

        parent.tell(end.address());
        end.join(parent.hear<QpAddress>());
        parent.tell(region.remote(memory->bytes()));
        memory->await_fault();
        parent.tell(true);
        pause();
    });
    const Endpoint end = rig.active_by_hand({.timeout = 0});
    const Region source(end.pd(), size);

    child->line.tell(end.address());
    end.join(child->line.hear<QpAddress>());
    end.post({1, IBV_WR_RDMA_WRITE, source.sges(), child->line.hear<Remote>()});
    require(child->line.hear<bool>(), "no fault came");
    child.reset();
    // Its region may go before its QP.
    require(next_completion(end.send_cq()).status != IBV_WC_SUCCESS, "the Write succeeded");
}

// Whoever runs this deletes the devices at the cue.
void removal(const Rig &rig, Kind kind)
{
    const Blocked blocked(rig, kind, IBV_WR_RDMA_WRITE, false);

    cue("ready");
    std::cin.get();
    blocked.memory->release();
    expect_pattern(blocked.memory->bytes(), SlowMemory::phase);
    cue("intact");
    // Its objects can no longer be destroyed.
    std::_Exit(EXIT_SUCCESS);
}

} // namespace

Cases slow_fault_cases()
{
    Cases cases;

    for (const auto &[source, kind] : {std::pair{"userfaultfd", &userfault_memory}, {"fuse", fuse_memory}}) {
        for (const auto &[name, run] : {std::pair{"/others-go-on", &others_go_on},
                                        {"/deregistration", deregistration},
                                        {"/destruction", destruction},
                                        {"/datagrams", datagrams},
                                        {"/exit", exiting},
                                        {"-removal", removal}})
            cases.push_back(
                {text(source, name), [run = run, kind = kind](const Rig &rig) { run(rig, kind); }});
    }
    return cases;
}

} // namespace verbs_test
