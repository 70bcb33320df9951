// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Memory windows, and regions that change, have a chosen address, or live through a fork.
#include <atomic>
#include <future>

#include "cases.h"
#include "child.h"
#include "transfer.h"
#include "window.h"

namespace verbs_test {
namespace {

// Crosses a page, and starts at an address that suits an atomic.
constexpr Piece pane{page - 8, 1000};

// The active end writes a piece of the passive end's region, reads it back, and leaves it blank.
void expect_access(const Link &link, Remote remote, const Region &region, Piece piece)
{
    const Region source(link.active.pd(), piece.length);
    const Region sink(link.active.pd(), piece.length);

    source.fill(piece.offset);
    link.active.post(
        {{1, IBV_WR_RDMA_WRITE, source.sges(), remote}, {2, IBV_WR_RDMA_READ, sink.sges(), remote}});
    link.active.expect_send(1);
    link.active.expect_send(2);
    sink.expect(piece.offset);
    region.expect({piece}, piece.offset);
    region.blank();
}

void expect_no_access(const Link &link, Remote remote, const Region &region,
                      ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE)
{
    const Region near(link.active.pd(), 8);

    near.fill(0);
    link.expect_refusal({.id = 1, .opcode = opcode, .local = near.sges(), .remote = remote, .operand = 1});
    near.expect(0);
    region.expect_blank();
}

Remote operator+(Remote remote, std::size_t offset)
{
    return {remote.address + offset, remote.key};
}

// A window on the pane of a region of the passive end's.
struct Scene {
    Scene(const Rig &rig, ibv_mw_type type, unsigned rights = remote_rights)
        : link(rig), window(link.passive, type), remote(window.bind(region, pane, rights))
    {
    }

    Link link;
    Region region{link.passive.pd(), 3 * page, window_rights};
    Window window;
    Remote remote;
};

void window_access(const Rig &rig, ibv_mw_type type)
{
    const Scene scene(rig, type);
    const Region result(scene.link.active.pd(), 8);

    expect_access(scene.link, scene.remote, scene.region, pane);
    expect_access(scene.link, scene.remote + (pane.length - 1), scene.region,
                  {pane.offset + pane.length - 1, 1});
    scene.region.fill({{pane.offset, 8}}, 3);
    scene.link.active.post({1, IBV_WR_ATOMIC_FETCH_AND_ADD, result.sges(), scene.remote});
    scene.link.active.expect_send(1);
    result.expect(3);
    scene.region.blank();
    // The region's own key gains nothing by the window.
    expect_no_access(scene.link, scene.region.remote(pane.offset), scene.region);
}

// Both are well within the region.
void window_bounds(const Rig &rig, ibv_mw_type type)
{
    for (const std::size_t offset : {SIZE_MAX, pane.length - 7}) {
        const Scene scene(rig, type);

        expect_no_access(scene.link, scene.remote + offset, scene.region);
    }
}

void window_lacks_right(const Rig &rig, ibv_mw_type type)
{
    for (const auto &[opcode, right] : {std::pair{IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE},
                                        {IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ},
                                        {IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC}}) {
        const Scene scene(rig, type, remote_rights & ~right);

        expect_no_access(scene.link, scene.remote, scene.region, opcode);
    }
}

void window_rebinding(const Rig &rig, ibv_mw_type type)
{
    constexpr Piece elsewhere{5, 77};
    const Link link(rig);
    const Region first(link.passive.pd(), 3 * page, window_rights);
    const Region second(link.passive.pd(), page, window_rights);
    Window window(link.passive, type);
    const auto rebind = [&](const Region &region, Piece piece) {
        if (type == IBV_MW_TYPE_2)
            window.invalidate();
        return window.bind(region, piece);
    };
    const Remote old = window.bind(first, pane);

    expect_access(link, rebind(second, elsewhere), second, elsewhere);
    first.expect_blank();
    // It ends as it began, but for the key.
    expect_access(link, rebind(first, pane), first, pane);
    expect_no_access(link, old, first);
}

void window_withdrawn(const Rig &rig, ibv_mw_type type)
{
    for (const auto withdraw : {&Window::invalidate, &Window::deallocate}) {
        Scene scene(rig, type);
        ibv_mr *const mr = scene.region.mr();

        expect_error(ibv_dereg_mr(mr), EBUSY, "deregistering a region with a window");
        require(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, IBV_ACCESS_MW_BIND) ==
                        IBV_REREG_MR_ERR_CMD &&
                    errno == EBUSY,
                "re-registering a region with a window should give EBUSY");
        expect_access(scene.link, scene.remote, scene.region, pane);
        (scene.window.*withdraw)();
        expect_no_access(scene.link, scene.remote, scene.region);
        scene.region.deregister();
    }
}

// Type 1 belongs to the protection domain, and type 2 to the QP that bound it.
void window_from_other_qp(const Rig &rig, ibv_mw_type type)
{
    const Scene scene(rig, type);
    const Link other(rig, {}, {.pd = scene.link.passive.pd()});

    if (type == IBV_MW_TYPE_1) {
        expect_access(other, scene.remote, scene.region, pane);
        expect_no_access(Link(rig), scene.remote, scene.region);
    } else {
        expect_no_access(other, scene.remote, scene.region);
    }
    expect_access(scene.link, scene.remote, scene.region, pane);
}

void bad_binds(const Rig &rig, ibv_mw_type type)
{
    const auto refused = [&](const char *name, unsigned rights, Piece piece, bool twice = false) {
        const Link link(rig);
        const Region region(link.passive.pd(), 3 * page, rights);
        Window window(link.passive, type);

        during(name, [&] {
            if (twice)
                window.bind(region, piece);
            succeed(window.post_bind(region, piece, remote_rights), "posting a bind");
            link.passive.expect_send(Window::id, IBV_WC_MW_BIND_ERR);
            link.passive.expect_broken();
        });
    };

    refused("no right to bind", atomic_rights, pane);
    refused("a read-only region", IBV_ACCESS_MW_BIND, pane);
    refused("past the end", window_rights, {1, 3 * page});
    refused("wrapping", window_rights, {page, SIZE_MAX - 7});
    if (type == IBV_MW_TYPE_2)
        refused("still bound", window_rights, pane, true);
}

// A Send that hands out the key need not wait for the bind's completion.
void bind_then_send(const Rig &rig, ibv_mw_type type)
{
    const Link link(rig);
    const Region region(link.passive.pd(), 3 * page, window_rights);
    Window window(link.passive, type);

    // This Send is refused at first, and the bind behind it must still happen just once.
    link.passive.post({1, IBV_WR_SEND});
    succeed(window.post_bind(region, pane, remote_rights), "posting a bind");
    link.passive.post({2, IBV_WR_SEND});
    link.active.expect_quiet();
    for (const unsigned id : {1U, 2U}) {
        link.active.receive(id, {});
        link.active.expect_receive(id, 0);
    }
    expect_access(link, {region.remote(pane.offset).address, window.key()}, region, pane);
    for (const std::uint64_t id : {1UL, Window::id, 2UL})
        link.passive.expect_send(id);
}

// Once the invalidation completes, not even the rest of a message is written.
void invalidate_in_mid_message(const Rig &rig, ibv_mw_type type)
{
    const Link link(rig);
    const Region source(link.active.pd(), 4 * mib);
    const Region target(link.passive.pd(), source.size(), window_rights);
    Window window(link.passive, type);
    const Request request{1, IBV_WR_RDMA_WRITE, source.sges(), window.bind(target, {0, target.size()})};

    source.scribble();

    auto posted = std::async(std::launch::async, [&] { link.active.post(request); });

    await("the first byte", [&] { return std::atomic_ref(target.bytes().front()).load() != blank_byte; });
    window.invalidate();
    target.blank();
    posted.get();

    const ibv_wc_status status = next_completion(link.active.send_cq()).status;

    require(status == IBV_WC_SUCCESS || status == IBV_WC_REM_ACCESS_ERR, "the Write ended with '",
            ibv_wc_status_str(status), "'");
    target.expect_blank();
}

void window_key_is_not_local(const Rig &rig, ibv_mw_type type)
{
    const Scene scene(rig, type);

    scene.link.passive.post({1, IBV_WR_SEND, {{scene.remote.address, 8, scene.remote.key}}});
    scene.link.passive.expect_send(1, IBV_WC_LOC_PROT_ERR);
}

// Only type 2 can be invalidated by the peer.
void remote_invalidation(const Rig &rig, ibv_mw_type type)
{
    Scene scene(rig, type);
    const Link &link = scene.link;
    Transfer transfer(link.active, link.passive, 3 * by_reference);
    Request request = transfer.prepare(IBV_WR_SEND);

    request.opcode = IBV_WR_SEND_WITH_INV;
    request.remote.key = scene.remote.key;
    link.active.post(request);
    if (type == IBV_MW_TYPE_1) {
        link.active.expect_send(1, IBV_WC_REM_ACCESS_ERR);
        require(next_completion(link.passive.recv_cq()).status != IBV_WC_SUCCESS, "the receive succeeded");
        return;
    }
    transfer.complete();
    link.passive.expect_arrival(request, transfer.source.size());
    transfer.target.expect(transfer.phase);
    // It is free again, which a second bind would otherwise find out.
    expect_access(link, scene.window.bind(scene.region, {0, 1}), scene.region, {0, 1});
    expect_no_access(link, scene.remote, scene.region);
}

void zero_based_window(const Rig &rig)
{
    const Scene scene(rig, IBV_MW_TYPE_2, remote_rights | IBV_ACCESS_ZERO_BASED);

    expect_access(scene.link, scene.remote, scene.region, pane);
    expect_access(scene.link, scene.remote + 10, scene.region, {pane.offset + 10, 20});
    expect_no_access(scene.link, scene.remote + (pane.length - 7), scene.region);
}

void window_outlives_its_qp(const Rig &rig)
{
    Scene scene(rig, IBV_MW_TYPE_2);

    scene.link.passive.destroy_qp();
    expect_no_access(Link(rig, {}, {.pd = scene.link.passive.pd()}), scene.remote, scene.region);
}

// A second registration of a region's memory, which is the one that the case changes.
Mr register_again(const Region &region, unsigned rights)
{
    return Mr(
        created(ibv_reg_mr(region.mr()->pd, region.bytes().data(), region.size(), rights), "ibv_reg_mr"));
}

// Each combination of the three changes. The old key lives on only if the rights alone change.
void reregistration(const Rig &rig)
{
    for (int flags = 1; flags <= IBV_REREG_MR_FLAGS_SUPPORTED; flags++) {
        const bool moves = (flags & IBV_REREG_MR_CHANGE_TRANSLATION) != 0;
        const Link link(rig);
        const Pd other_pd = link.passive.other_pd();
        const Region before((flags & IBV_REREG_MR_CHANGE_PD) != 0 ? other_pd.get() : link.passive.pd(), 100);
        const Region elsewhere(link.passive.pd(), 3 * page, all_rights, 9);
        const Region &after = moves ? elsewhere : before;
        const Mr mr = register_again(before, (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? 0 : all_rights);
        const std::uint32_t old_key = mr->rkey;
        const std::uint64_t address = after.remote().address;

        during(text("flags ", flags), [&] {
            require(ibv_rereg_mr(mr.get(), flags, link.passive.pd(), after.bytes().data(), after.size(),
                                 (flags & IBV_REREG_MR_CHANGE_ACCESS) != 0 ? all_rights : 0) == 0,
                    "ibv_rereg_mr failed");
            expect_access(link, {address, mr->rkey}, after, {0, after.size()});
            link.passive.receive(1, {{address, 1, mr->lkey}});
            link.active.post({1, IBV_WR_SEND});
            link.active.expect_send(1);
            link.passive.expect_receive(1, 0);
            if (flags == IBV_REREG_MR_CHANGE_ACCESS)
                expect_access(link, {address, old_key}, after, {0, after.size()});
            else
                expect_no_access(link, {address, old_key}, after);
            before.expect_blank();
        });
    }
}

void reregistration_takes_rights_away(const Rig &rig)
{
    const Link link(rig);
    const Region region(link.passive.pd(), 100);

    require(ibv_rereg_mr(region.mr(), IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                         IBV_ACCESS_REMOTE_READ) == 0,
            "ibv_rereg_mr failed");
    expect_no_access(link, region.remote(), region);
}

// Both keys go by the chosen address, and the real one is out of bounds.
void chosen_address(const Rig &rig)
{
    for (const std::uint64_t iova : {0UL, 0xffff'8000'0000'0123UL}) {
        const Link link(rig);
        const Region region(link.passive.pd(), 3 * page, 0, iova % page);
        const Region near(link.active.pd(), pane.length);
        const Mr mr(created(
            ibv_reg_mr_iova(link.passive.pd(), region.bytes().data(), region.size(), iova, all_rights),
            "ibv_reg_mr_iova"));

        expect_access(link, {iova, mr->rkey}, region, {0, region.size()});
        expect_access(link, {iova + pane.offset, mr->rkey}, region, pane);
        region.fill({pane}, 4);
        link.active.receive(1, near.sges());
        link.passive.post({1, IBV_WR_SEND, {{iova + pane.offset, pane.length, mr->lkey}}});
        link.passive.expect_send(1);
        link.active.expect_receive(1, pane.length);
        near.expect(4);
        region.blank();
        expect_no_access(link, {region.remote().address, mr->rkey}, region);
    }
}

// The kernel finds most keys by a small table of shortcuts. These are more than it holds.
void very_many_regions(const Rig &rig)
{
    const Link link(rig);
    const Region region(link.passive.pd(), 64);
    std::vector<Mr> others(1100);

    for (Mr &mr : others)
        mr.reset(created(ibv_reg_mr(link.passive.pd(), region.bytes().data(), region.size(), all_rights),
                         "ibv_reg_mr"));
    for (std::size_t index = 0; index < others.size(); index += 50)
        expect_access(link, {region.remote().address, others[index]->rkey}, region, {0, region.size()});

    const Remote newest{region.remote().address, others.back()->rkey};

    others.clear();
    expect_access(link, region.remote(), region, {0, region.size()});
    expect_no_access(link, newest, region);
}

// The parent keeps the registered pages although it writes to them, and the child
// has a copy that no transfer changes. Its exit takes nothing from the parent.
void fork_after_registration(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, 3 * by_reference);

    transfer.run(IBV_WR_SEND);

    Child child([&](Line parent) {
        transfer.source.blank();
        require(parent.hear<bool>(), "the parent failed");
        transfer.source.expect_blank();
        transfer.target.expect(transfer.phase);
    });

    for (const auto opcode : operations)
        transfer.run(opcode);
    child.line.tell(true);
    child.expect_success();
    for (const auto opcode : operations)
        transfer.run(opcode);
}

} // namespace

Cases memory_cases()
{
    Cases cases{
        {"windows/2/zero-based", zero_based_window},
        {"windows/2/outlives-its-qp", window_outlives_its_qp},
        {"regions/reregistration", reregistration},
        {"regions/reregistration-takes-rights-away", reregistration_takes_rights_away},
        {"regions/chosen-address", chosen_address},
        {"regions/very-many", very_many_regions},
        {"regions/fork", fork_after_registration},
    };

    for (const auto type : {IBV_MW_TYPE_1, IBV_MW_TYPE_2}) {
        const auto add_case = [&](const char *name, void (*run)(const Rig &, ibv_mw_type)) {
            cases.push_back({text("windows/", type, '/', name), [=](const Rig &rig) { run(rig, type); }});
        };

        add_case("access", window_access);
        add_case("bounds", window_bounds);
        add_case("rights", window_lacks_right);
        add_case("rebinding", window_rebinding);
        add_case("withdrawn", window_withdrawn);
        add_case("from-other-qp", window_from_other_qp);
        add_case("bad-binds", bad_binds);
        add_case("bind-then-send", bind_then_send);
        add_case("invalidate-in-mid-message", invalidate_in_mid_message);
        add_case("key-is-not-local", window_key_is_not_local);
        add_case("remote-invalidation", remote_invalidation);
    }
    return cases;
}

} // namespace verbs_test
