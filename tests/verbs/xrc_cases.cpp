// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// XRC: one connection reaches every SRQ of its target's domain, and no other.
#include <future>

#include "cases.h"
#include "child.h"
#include "paged.h"
#include "xrc.h"

namespace verbs_test {
namespace {

constexpr Shape initiator{.type = IBV_QPT_XRC_SEND};

struct Domain {
    explicit Domain(const Rig &rig, int file = -1) : xrcd(open_xrcd(rig.passive_context(true), file)) {}

    Xrcd xrcd;
    XrcSrq first{xrcd.get(), size};
    XrcSrq second{xrcd.get(), size};
};

Request to(std::uint32_t srq, Request request)
{
    request.srq_num = srq;
    return request;
}

void send(const Endpoint &from, std::uint32_t srq, std::uint64_t id)
{
    const Region source(from.pd(), size);

    source.fill(id);
    run_request(from, to(srq, {id, IBV_WR_SEND, source.sges()}));
}

void deliver(const Link &link, const XrcSrq &srq, std::uint64_t id)
{
    srq.receive(id);
    send(link.active, srq.number, id);
    srq.expect(id, link.passive.qp()->qp_num);
}

void every_operation(const Rig &rig)
{
    const Domain domain(rig);
    const Link link(rig, initiator, target_in(domain.xrcd));
    const Region local(link.active.pd(), size);
    std::size_t phase = 0;

    for (const XrcSrq *srq : {&domain.first, &domain.second, &domain.first}) {
        const auto run = [&](ibv_wr_opcode opcode, std::size_t length = size) {
            run_request(link.active, to(srq->number, {.id = 1,
                                                      .opcode = opcode,
                                                      .local = local.sges({{0, length}}),
                                                      .remote = srq->buffer.remote(),
                                                      .operand = 5}));
        };
        const auto word = [](const Region &region) {
            return *reinterpret_cast<std::uint64_t *>(region.bytes().data());
        };

        deliver(link, *srq, ++phase);
        run(IBV_WR_RDMA_READ);
        local.expect(phase);
        local.fill(++phase);
        srq->receive(phase);
        run(IBV_WR_RDMA_WRITE_WITH_IMM);
        srq->expect(phase, link.passive.qp()->qp_num);
        run(IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
        require(word(srq->buffer) == word(local) + 5, "an atomic was lost");
    }
}

// The Sends behind one that finds no receive are sent again, each to its own SRQ.
void late_receives(const Rig &rig)
{
    const Domain domain(rig);
    const Link link(rig, initiator, target_in(domain.xrcd));
    const Region source(link.active.pd(), size + 8);
    const auto srq_of = [&](std::size_t id) -> const XrcSrq & {
        return id % 3 == 0 ? domain.first : domain.second;
    };

    source.fill(0);
    for (std::size_t id = 0; id < 8; id++)
        link.active.post(to(srq_of(id).number, {id, IBV_WR_SEND, source.sges({{id, size}})}));
    for (std::size_t id = 0; id < 8; id++) {
        link.active.expect_quiet();
        srq_of(id).receive(id);
        srq_of(id).expect(id, link.passive.qp()->qp_num);
        link.active.expect_send(id);
    }
}

void out_of_reach(const Rig &rig)
{
    const Domain domain(rig);
    const Domain other(rig);
    const auto refused = [&](ibv_wr_opcode opcode, std::uint32_t srq, Remote remote, ibv_wc_status status) {
        const Link link(rig, initiator, target_in(domain.xrcd));
        const Region source(link.active.pd(), page);

        source.fill(1);
        link.expect_refusal(to(srq, {1, opcode, source.sges(), remote}), status);
        link.passive.expect_async_event(status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
                                                                        : IBV_EVENT_QP_REQ_ERR);
    };

    other.first.receive(1);
    refused(IBV_WR_SEND, other.first.number, {}, IBV_WC_REM_INV_REQ_ERR);
    refused(IBV_WR_SEND, 0, {}, IBV_WC_REM_INV_REQ_ERR);
    refused(IBV_WR_RDMA_WRITE, other.first.number, other.first.buffer.remote(), IBV_WC_REM_INV_REQ_ERR);
    // A key counts only in the PD of the SRQ that is named.
    refused(IBV_WR_RDMA_WRITE, domain.first.number, domain.second.buffer.remote(), IBV_WC_REM_ACCESS_ERR);
    other.first.buffer.expect_blank();
    domain.second.buffer.expect_blank();
    require(!poll_completion(other.first.cq.get()), "another domain's SRQ was reached");
}

void srq_destroyed(const Rig &rig)
{
    for (const bool waiting : {false, true}) {
        Domain domain(rig);
        const Link link(rig, initiator, target_in(domain.xrcd));

        deliver(link, domain.first, 1);
        domain.first.srq.reset();
        deliver(link, domain.second, 2);
        if (!waiting)
            domain.second.srq.reset();
        link.active.post(to(domain.second.number, {3, IBV_WR_SEND}));
        std::this_thread::sleep_for(moment);
        domain.second.srq.reset();
        link.active.expect_send(3, IBV_WC_REM_INV_REQ_ERR);
    }
}

void opened_qp(const Rig &rig)
{
    const Domain domain(rig);
    const Domain other(rig);
    Link link(rig, initiator, target_in(domain.xrcd));
    const std::uint32_t number = link.passive.qp()->qp_num;
    Qp opened(created(try_open_qp(domain.xrcd.get(), number), "ibv_open_qp"));

    require(try_open_qp(other.xrcd.get(), number) == nullptr, "a QP was opened in another domain");
    link.passive.destroy_qp();
    domain.first.receive(1);
    send(link.active, domain.first.number, 1);
    domain.first.expect(1, number);

    link.active.post(to(0, {2, IBV_WR_SEND}));
    link.active.expect_send(2, IBV_WC_REM_INV_REQ_ERR);
    await("the target to be in error", [&] {
        ibv_qp_attr now{};
        ibv_qp_init_attr initial{};

        succeed(ibv_query_qp(opened.get(), &now, IBV_QP_STATE, &initial), "ibv_query_qp");
        return now.qp_state == IBV_QPS_ERR;
    });
    opened.reset();
    require(try_open_qp(domain.xrcd.get(), number) == nullptr, "a QP outlived its last user");
}

void domain_by_file(const Rig &rig)
{
    const Descriptor file(memfd_create("domain", 0));
    ibv_context *context = rig.passive_context(true);

    require(try_open_xrcd(context, file.get(), 0) == nullptr, "a domain was there before it was made");

    const Domain domain(rig, file.get());
    const Device second_context(rig.options.passive);
    const Xrcd same = open_xrcd(second_context.context(), file.get(), 0);
    const XrcSrq srq(same.get(), size);

    require(try_open_xrcd(context, file.get(), O_CREAT | O_EXCL) == nullptr, "a domain was made twice");
    deliver(Link(rig, initiator, target_in(domain.xrcd)), srq, 1);
}

void wrong_peer(const Rig &rig)
{
    const Domain domain(rig);
    const Link link(rig, {.by_hand = true, .timeout = 12}, target_in(domain.xrcd));

    domain.first.receive(1);
    link.active.post(to(domain.first.number, {1, IBV_WR_SEND}));
    link.active.expect_send(1, IBV_WC_RETRY_EXC_ERR);
    require(!poll_completion(domain.first.cq.get()), "an RC QP reached an XRC target");
}

// Only rdma_create_ep() can give an id another type than RC.
CmId synchronous_id(const Rig &rig, ibv_qp_type type)
{
    rdma_addrinfo hints{};
    rdma_addrinfo *found = nullptr;
    rdma_cm_id *id = nullptr;

    hints.ai_flags = type == IBV_QPT_XRC_RECV ? RAI_PASSIVE : 0;
    hints.ai_port_space = RDMA_PS_IB;
    hints.ai_qp_type = type;
    succeed(rdma_getaddrinfo(rig.options.passive.address.c_str(), text(rig.options.port + 1).c_str(), &hints,
                             &found),
            "rdma_getaddrinfo");

    const int result = rdma_create_ep(&id, found, nullptr, nullptr);

    rdma_freeaddrinfo(found);
    succeed(result, "rdma_create_ep");
    return CmId(id);
}

void through_rdma_cm(const Rig &rig)
{
    const CmId listener = synchronous_id(rig, IBV_QPT_XRC_RECV);
    const CmId caller = synchronous_id(rig, IBV_QPT_XRC_SEND);
    const Xrcd domain = open_xrcd(listener->verbs);
    const XrcSrq srq(domain.get(), size);
    const Region source(caller->pd, size);
    ibv_qp_init_attr_ex wanted{};
    rdma_cm_id *request = nullptr;

    wanted.qp_type = IBV_QPT_XRC_SEND;
    wanted.cap = {1, 0, 1, 0, 0};
    succeed(rdma_create_qp_ex(caller.get(), &wanted), "rdma_create_qp_ex");
    succeed(rdma_listen(listener.get(), 1), "rdma_listen");

    const CmQp sender(caller.get());
    auto connected =
        std::async(std::launch::async, [&] { succeed(rdma_connect(caller.get(), nullptr), "rdma_connect"); });

    succeed(rdma_get_request(listener.get(), &request), "rdma_get_request");

    const CmId callee(request);

    wanted = {};
    wanted.qp_type = IBV_QPT_XRC_RECV;
    wanted.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    wanted.xrcd = domain.get();
    succeed(rdma_create_qp_ex(request, &wanted), "rdma_create_qp_ex");

    const CmQp target(request);

    succeed(rdma_accept(request, nullptr), "rdma_accept");
    connected.get();
    source.fill(1);
    srq.receive(1);
    succeed(post_as_list(caller->qp, {to(srq.number, {1, IBV_WR_SEND, source.sges()})}), "ibv_post_send");
    srq.expect(1, request->qp->qp_num);
    require(next_completion(caller->send_cq).status == IBV_WC_SUCCESS, "the Send failed");
}

// One process makes the target and is killed. Another has the SRQ, and has opened the target.
void between_processes(const Rig &rig)
{
    const Descriptor file(memfd_create("domain", 0));
    const auto make_target = [&](Line parent) {
        const Device device(rig.options.passive);
        const Xrcd domain = open_xrcd(device.context(), file.get());
        const Endpoint target(device, target_in(domain));

        parent.tell(target.address());
        target.join(parent.hear<QpAddress>());
        parent.tell(true);
        pause();
    };
    auto maker = std::make_unique<Child>(make_target);
    const auto target = maker->line.hear<QpAddress>();
    const Xrcd domain = open_xrcd(rig.passive_context(true), file.get(), 0);
    const XrcSrq srq(domain.get(), size);
    const Endpoint sender = rig.active_by_hand(initiator);
    Qp opened;

    maker->line.tell(sender.address());
    sender.join(target);
    require(maker->line.hear<bool>(), "the target is not ready");
    for (std::uint64_t id = 1; id <= 2; id++) {
        srq.receive(id);
        send(sender, srq.number, id);
        srq.expect(id, target.number);
        if (id == 1)
            opened.reset(created(try_open_qp(domain.get(), target.number), "ibv_open_qp"));
        maker.reset();
    }
    opened.reset();
    sender.notice_peer_gone();
}

// A process is killed while messages flow into its SRQ, through a target that is not its own.
void srq_owner_killed(const Rig &rig)
{
    const Descriptor file(memfd_create("domain", 0));
    auto owner = std::make_unique<Child>([&](Line parent) {
        const Device device(rig.options.passive);
        const Xrcd domain = open_xrcd(device.context(), file.get());
        const XrcSrq srq(domain.get(), size);

        parent.tell(srq.number);
        for (;; next_completion(srq.cq.get()))
            srq.receive(1);
    });
    const auto number = owner->line.hear<std::uint32_t>();
    const Domain domain(rig, file.get());
    const Link doomed(rig, initiator, target_in(domain.xrcd));
    const Link spared(rig, initiator, target_in(domain.xrcd));
    const Region source(doomed.active.pd(), size);

    send(spared.active, number, 1);
    for (std::size_t id = 0; id < 60; id++)
        doomed.active.post(to(number, {id, IBV_WR_SEND, source.sges()}));
    doomed.active.expect_send(0);
    owner.reset();
    doomed.active.post(to(number, {60, IBV_WR_SEND}));
    doomed.active.await_error();
    deliver(spared, domain.first, 2);
}

} // namespace

Cases xrc_cases()
{
    return {{"xrc/every-operation", every_operation},
            {"xrc/late-receives", late_receives},
            {"xrc/out-of-reach", out_of_reach},
            {"xrc/srq-destroyed", srq_destroyed},
            {"xrc/opened-qp", opened_qp},
            {"xrc/domain-by-file", domain_by_file},
            {"absent/xrc-initiator", wrong_peer},
            {"cm-xrc", through_rdma_cm},
            {"shared-xrc/between-processes", between_processes},
            {"shared-xrc/srq-owner-killed", srq_owner_killed}};
}

} // namespace verbs_test
