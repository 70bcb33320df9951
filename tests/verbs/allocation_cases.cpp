// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Fails each allocation of a step in turn. The step must give an error or work, and must work
// when it is tried again. These need a kernel with fault injection, set up by whoever runs them.
#include "call.h"
#include "cases.h"
#include "datagram.h"
#include "fault_injection.h"
#include "talker.h"
#include "transfer.h"
#include "window.h"

namespace verbs_test {
namespace {

constexpr int before_peer_timeout = 20'000; // milliseconds

using Trial = std::function<void(const Rig &, Fault &)>;

Case sweep(const std::string &name, const Trial &trial)
{
    return {"allocations/thread/" + name, [trial](const Rig &rig) {
                std::size_t refusals = 0;

                for (std::size_t nth = 1;; nth++) {
                    Fault fault(nth);

                    during(text("allocation ", nth), [&] { trial(rig, fault); });
                    refusals += fault.refused ? 1 : 0;
                    if (!fault.struck) {
                        std::cout << nth - 1 << " failed, " << refusals << " refusals, ";
                        return require(refusals > 0, "no failure had any effect");
                    }
                }
            }};
}

void send_one(const Endpoint &from, const Endpoint &to)
{
    Transfer(from, to, 100).run(IBV_WR_SEND);
}

void join(const Endpoint &one, const Endpoint &other)
{
    one.join(other.address());
    other.join(one.address());
}

// Sends from a QP that is made of these parts.
void use(const Rig &rig, const Shape &parts)
{
    const Endpoint near = rig.active_by_hand(parts);
    const Endpoint far = rig.passive_by_hand();

    join(near, far);
    send_one(near, far);
}

ibv_context *context_of(const Rig &rig)
{
    return Device::of(rig.options.active).context();
}

void open_device(const Rig &rig, Fault &fault)
{
    ibv_device *const device = context_of(rig)->device;
    Context context;

    fault.inflict_and_repeat([&] { context.reset(created(ibv_open_device(device), "ibv_open_device")); });

    const Cq cq = make_cq(context.get(), 1);
}

void alloc_pd(const Rig &rig, Fault &fault)
{
    ibv_context *const context = context_of(rig);
    Pd pd;

    fault.inflict_and_repeat([&] { pd = make_pd(context); });
    use(rig, {.pd = pd.get()});
}

void create_cq(const Rig &rig, Fault &fault)
{
    ibv_context *const context = context_of(rig);
    Cq cq;

    fault.inflict_and_repeat([&] { cq = make_cq(context, 100); });
    use(rig, {.cq = cq.get()});
}

void resize_cq(const Rig &rig, Fault &fault)
{
    const Cq cq = make_cq(context_of(rig), 1);

    fault.inflict_and_repeat([&] { succeed(ibv_resize_cq(cq.get(), 100), "ibv_resize_cq"); });
    use(rig, {.cq = cq.get()});
}

void create_srq(const Rig &rig, Fault &fault)
{
    const Pd pd = make_pd(context_of(rig));
    ibv_srq_init_attr wanted{nullptr, {4, 1, 0}};
    Srq srq;

    fault.inflict_and_repeat(
        [&] { srq.reset(created(ibv_create_srq(pd.get(), &wanted), "ibv_create_srq")); });

    const Link link(rig, {.pd = pd.get(), .srq = srq.get(), .by_hand = true}, {});
    Transfer transfer(link.passive, link.active, 100);
    Sges room = transfer.target.sges();
    ibv_recv_wr receive{1, nullptr, room.data(), 1};
    ibv_recv_wr *refused = nullptr;

    succeed(ibv_post_srq_recv(srq.get(), &receive, &refused), "ibv_post_srq_recv");
    link.passive.post(transfer.prepare_request(IBV_WR_SEND));
    transfer.complete();
    transfer.verify_arrival();
}

void write_to(const Link &link, const Region &region, Remote remote)
{
    const Region source(link.passive.pd(), region.size());

    source.fill(5);
    link.passive.post({1, IBV_WR_RDMA_WRITE, source.sges(), remote});
    link.passive.expect_send(1);
    region.expect(5);
}

void register_region(const Rig &rig, Fault &fault)
{
    const Link link(rig, {.by_hand = true});
    const Region memory(link.active.pd(), 3 * page);
    Mr mr;

    fault.inflict_and_repeat([&] {
        mr.reset(created(ibv_reg_mr(link.active.pd(), memory.bytes().data(), memory.size(), all_rights),
                         "ibv_reg_mr"));
    });
    write_to(link, memory, {memory.remote().address, mr->rkey});
}

void alloc_window(const Rig &rig, Fault &fault)
{
    const Link link(rig, {.by_hand = true});
    const Region memory(link.active.pd(), 100, window_rights);
    std::unique_ptr<Window> window;

    fault.inflict_and_repeat([&] { window = std::make_unique<Window>(link.active, IBV_MW_TYPE_2); });
    write_to(link, memory, window->bind(memory, {0, memory.size()}));
}

// With no other QP on the device, this also opens the port.
void create_qp(const Rig &rig, Fault &fault, ibv_qp_type type)
{
    const Device &device = Device::of(rig.options.active);
    const Pd pd = make_pd(device.context());
    const Cq cq = make_cq(device.context(), 8);
    const Endpoint far = rig.passive_by_hand({.type = type});
    std::unique_ptr<Endpoint> near;

    fault.inflict_and_repeat([&] {
        near = std::make_unique<Endpoint>(device,
                                          Shape{.depth = 4, .pd = pd.get(), .cq = cq.get(), .type = type});
    });
    if (type == IBV_QPT_RC) {
        join(*near, far);
        return send_one(*near, far);
    }

    const Route route(*near, far.address());
    const Region source(pd.get(), 100);
    const Region target(far.pd(), grh_size + source.size());

    source.fill(0);
    far.receive(1, target.sges());
    near->post(route.datagram(1, source.sges()));
    far.expect_receive(1, target.size());
    require(match_pattern(target.bytes().subspan(grh_size), 0) == source.size(), "the datagram changed");
}

// The first to get there listens in vain, and the second finds it.
void move_to_rtr(const Rig &rig, Fault &fault, bool first)
{
    const Endpoint near = rig.active_by_hand();
    const Endpoint far = rig.passive_by_hand();

    if (!first)
        far.join(near.address());
    fault.inflict_and_repeat([&] { near.modify(near.to_rtr(far.address())); });
    near.modify(near.to_rts());
    if (first)
        far.join(near.address());
    send_one(near, far);
}

enum class Stage { none, listen, connect, accept };

bool call_and_send(const Rig &rig, Stage faulty, const Call::Step &inflict)
{
    const auto step = [&](Stage stage) { return stage == faulty ? inflict : Call::plainly; };
    Call call(rig);

    if (!call.listen(step(Stage::listen)) || !call.connect(step(Stage::connect)))
        return false;
    call.prepare_answer();
    if (!call.accept(step(Stage::accept)))
        return false;
    return Talk(*call.active, *call.passive, 100).try_rounds(1);
}

Trial in_call(Stage stage)
{
    return [stage](const Rig &rig, Fault &fault) {
        if (call_and_send(rig, stage, [&](const auto &step) { return fault.inflict(step); }))
            return;
        require(fault.struck, "a connection failed by itself");
        require(call_and_send(rig, Stage::none, {}), "a clean attempt failed");
    };
}

// The first round is part of a connection's set-up, since it makes the stage and framing pages.
bool talk_under(const SharedFault &fault, const Endpoint &one, const Endpoint &other, std::size_t size)
{
    fault.enable(false);

    Talk talk(one, other, size);

    fault.enable(true);

    const bool worked = talk.try_rounds(1);

    fault.enable(false);
    return worked;
}

bool call_under(const Rig &rig, const SharedFault &fault)
{
    const auto take = [&](const std::function<void()> &step) {
        fault.enable(true);
        try {
            return Call::plainly(step);
        } catch (const std::system_error &) {
            return false;
        }
    };
    Call call(rig);

    if (!call.listen(take) || !call.connect(take))
        return false;
    fault.enable(false);
    call.prepare_answer();
    if (!call.accept(take))
        return false;
    // A connection that had fallen back to MPA revision 1 would not carry this.
    fault.enable(false);
    send_one(*call.passive, *call.active);
    return true;
}

bool talk_and_part_under(const Rig &rig, const SharedFault &fault)
{
    fault.enable(false);

    const Link link(rig);

    if (!talk_under(fault, link.active, link.passive, by_reference))
        return false;
    fault.enable(true);
    link.active.disconnect();
    require(readable(link.passive.events()->fd, before_peer_timeout), "the peer heard nothing of the close");
    return true;
}

// Small enough to be copied, and large enough to ask for pages in bulk.
bool copy_under(const Rig &rig, const SharedFault &fault)
{
    fault.enable(false);

    const Link link(rig);
    Transfer transfer(link.active, link.passive, 28 * kib);

    fault.enable(true);
    transfer.run(IBV_WR_SEND);
    return true;
}

bool join_under(const Rig &rig, const SharedFault &fault)
{
    const Endpoint near = rig.active_by_hand();
    const Endpoint far = rig.passive_by_hand();

    fault.enable(true);
    try {
        join(near, far);
    } catch (const std::system_error &) {
        return false;
    }
    return talk_under(fault, near, far, 100);
}

Case sweep_shared(const std::string &name, const std::string &kind,
                  bool (*attempt)(const Rig &, const SharedFault &))
{
    return {text("allocations/module/", name, '/', kind), [=](const Rig &rig) {
                const SharedFault fault(kind);
                std::size_t errors = 0;
                std::size_t nth = 0;
                std::size_t attempts = 0;

                // Until a fault is past the end of one attempt, and strikes in a later one.
                while (attempts <= 1) {
                    fault.prepare(++nth);
                    std::cout << '.' << std::flush;
                    during(text("allocation ", nth), [&] {
                        for (attempts = 0; !fault.struck(); attempts++) {
                            require(attempts < 100, "the fault never struck");
                            if (attempt(rig, fault))
                                continue;
                            errors++;
                            require(fault.struck(), "a connection failed by itself");
                            require(attempt(rig, fault), "a clean attempt failed");
                        }
                        fault.enable(false);
                    });
                }
                std::cout << nth << " failed, " << errors << " errors, ";
            }};
}

} // namespace

Cases allocation_cases()
{
    return {
        sweep("open", open_device),
        sweep("pd", alloc_pd),
        sweep("cq", create_cq),
        sweep("resize-cq", resize_cq),
        sweep("srq", create_srq),
        sweep("region", register_region),
        sweep("window", alloc_window),
        sweep("rc-qp", [](const Rig &rig, Fault &fault) { create_qp(rig, fault, IBV_QPT_RC); }),
        sweep("ud-qp", [](const Rig &rig, Fault &fault) { create_qp(rig, fault, IBV_QPT_UD); }),
        sweep("first-rtr", [](const Rig &rig, Fault &fault) { move_to_rtr(rig, fault, true); }),
        sweep("second-rtr", [](const Rig &rig, Fault &fault) { move_to_rtr(rig, fault, false); }),
        sweep("listen", in_call(Stage::listen)),
        sweep("connect", in_call(Stage::connect)),
        sweep("accept", in_call(Stage::accept)),
        sweep_shared("rdma-cm", "failslab", call_under),
        sweep_shared("rdma-cm", "fail_page_alloc", call_under),
        sweep_shared("talk", "failslab", talk_and_part_under),
        sweep_shared("talk", "fail_page_alloc", talk_and_part_under),
        sweep_shared("copy", "fail_page_alloc", copy_under),
        sweep_shared("by-hand", "failslab", join_under),
        sweep_shared("by-hand", "fail_page_alloc", join_under),
    };
}

} // namespace verbs_test
