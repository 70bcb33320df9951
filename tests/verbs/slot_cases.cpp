// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A work queue's slot is free only once its completion has been polled.
#include "cases.h"
#include "datagram.h"
#include "transfer.h"

namespace verbs_test {
namespace {

constexpr std::uint32_t depth = 8;

// Each posts until the queue is full, and requires that this many fitted.
void fill_sends(const Endpoint &end, std::size_t room, const Request &request = {1, IBV_WR_RDMA_WRITE})
{
    for (; room > 0; room--)
        end.post(request);
    // By then the device has finished with them.
    std::this_thread::sleep_for(moment);
    expect_error(end.try_post({request}), ENOMEM, "a send queue whose completions are unread");
}

void fill_receives(const Endpoint &end, std::size_t room)
{
    ibv_srq *const srq = end.qp()->srq;
    ibv_recv_wr request{1, nullptr, nullptr, 0};
    ibv_recv_wr *refused = nullptr;
    const auto try_post = [&] {
        return srq != nullptr ? ibv_post_srq_recv(srq, &request, &refused) : end.try_receive(1, {});
    };

    for (; room > 0; room--)
        succeed(try_post(), "posting a receive");
    expect_error(try_post(), ENOMEM, "a receive queue whose completions are unread");
}

// Returns once the peer has taken them.
void send(const Endpoint &end, std::size_t count)
{
    for (; count > 0; count--) {
        end.post({1, IBV_WR_SEND});
        end.expect_send(1);
    }
    end.post({2, IBV_WR_RDMA_READ});
    end.expect_send(2);
}

// Its CQ is just as large as the queue.
void sends(const Rig &rig)
{
    const Cq cq = make_cq(rig.passive_context(), depth);
    const Link link(rig, {}, {.depth = depth, .cq = cq.get()});
    const Endpoint &end = link.passive;

    fill_sends(end, depth);
    end.expect_send(1);
    fill_sends(end, 1);
    succeed(ibv_resize_cq(cq.get(), 2 * depth), "ibv_resize_cq");
    fill_sends(end, 0);
    for (std::uint32_t count = 0; count < depth; count++)
        end.expect_send(1);
    fill_sends(end, depth);
}

void unsignalled_sends(const Rig &rig)
{
    const Link link(rig, {.depth = depth});
    const Endpoint &end = link.active;
    const Request quiet{.id = 2, .opcode = IBV_WR_RDMA_WRITE, .flags = 0};

    end.post({quiet, quiet, {1, IBV_WR_RDMA_WRITE}});
    fill_sends(end, depth - 3, quiet);
    end.expect_send(1);
    fill_sends(end, 3, quiet);
}

void extended_polling(const Rig &rig)
{
    ibv_cq_init_attr_ex wanted{};
    ibv_poll_cq_attr nothing{};

    wanted.cqe = depth;

    ibv_cq_ex *const cq = created(ibv_create_cq_ex(rig.passive_context(), &wanted), "ibv_create_cq_ex");
    const Cq owned(ibv_cq_ex_to_cq(cq));
    const Link link(rig, {}, {.depth = depth, .cq = owned.get()});

    fill_sends(link.passive, depth);
    await("a completion", [&] { return ibv_start_poll(cq, &nothing) == 0; });
    await("another", [&] { return ibv_next_poll(cq) == 0; });
    ibv_end_poll(cq);
    fill_sends(link.passive, 2);
}

void datagrams(const Rig &rig)
{
    const Endpoint end = rig.active_by_hand({.depth = depth, .type = IBV_QPT_UD});
    const Route route(end, end.address());

    fill_sends(end, depth, route.datagram(1, {}));
    end.expect_send(1);
    fill_sends(end, 1, route.datagram(1, {}));
}

void receives(const Rig &rig)
{
    const Link link(rig, {.depth = depth});

    fill_receives(link.passive, depth);
    send(link.active, 3);
    fill_receives(link.passive, 0);
    link.passive.expect_receive(1, 0);
    fill_receives(link.passive, 1);
}

void flush_and_reset(const Rig &rig)
{
    const Endpoint end = rig.active_by_hand({.depth = depth});

    for (int round = 0; round < 2; round++) {
        fill_receives(end, depth);
        end.move_to_error();
        fill_sends(end, depth);
        fill_receives(end, 0);
        end.expect_send(1, IBV_WC_WR_FLUSH_ERR);
        end.expect_failed_receive(1);
        fill_sends(end, 1);
        fill_receives(end, 1);
        end.move_to(IBV_QPS_RESET);
        end.modify(end.to_init());
        // These never complete.
        fill_receives(end, depth);
        end.move_to(IBV_QPS_RESET);
        end.modify(end.to_init());
    }
}

// The SRQ outlives its QPs, and must not lose the slots of their completions.
void shared_receives(const Rig &rig)
{
    const Pd pd = make_pd(rig.passive_context());
    ibv_srq_init_attr wanted{nullptr, {depth, 1, 0}};
    const Srq srq(created(ibv_create_srq(pd.get(), &wanted), "ibv_create_srq"));
    const Shape shape{.pd = pd.get(), .srq = srq.get()};
    std::array<Link, 3> links{Link(rig, {}, shape), Link(rig, {}, shape), Link(rig, {}, shape)};
    const Endpoint &stayer = links[0].passive;

    fill_receives(stayer, depth);
    for (std::size_t index = 0; index < links.size(); index++)
        send(links[index].active, index + 1);
    fill_receives(stayer, 0);
    stayer.expect_receive(1, 0);
    fill_receives(stayer, 1);
    links[1].passive.move_to(IBV_QPS_RESET);
    fill_receives(stayer, 2);
    links[2].passive.destroy_qp();
    fill_receives(stayer, 3);
}

// The sender is paced, so its Send is half there when the receiving QP goes.
void shared_receive_in_use(const Rig &rig)
{
    const Pd pd = make_pd(rig.passive_context(true));
    Mailbox mailbox;
    ibv_srq_init_attr wanted{&mailbox, {1, 1, 0}};
    ibv_srq_attr alarm{0, 0, 1};
    const Srq srq(created(ibv_create_srq(pd.get(), &wanted), "ibv_create_srq"));
    const Region target(pd.get(), 8 * mib);
    Link link(rig, {.by_hand = true}, {.pd = pd.get(), .srq = srq.get()});
    const Region source(link.active.pd(), target.size());
    ibv_qp_rate_limit_attr slow{.rate_limit = 2000, .max_burst_sz = 0, .typical_pkt_sz = 0, .comp_mask = 0};
    Sges room = target.sges();
    ibv_recv_wr request{1, nullptr, room.data(), 1};
    ibv_recv_wr *refused = nullptr;

    succeed(ibv_modify_qp_rate_limit(link.active.qp(), &slow), "ibv_modify_qp_rate_limit");
    succeed(ibv_post_srq_recv(srq.get(), &request, &refused), "ibv_post_srq_recv");
    succeed(ibv_modify_srq(srq.get(), &alarm, IBV_SRQ_LIMIT), "ibv_modify_srq");
    link.active.post({1, IBV_WR_SEND, source.sges()});
    mailbox.expect(pd->context, IBV_EVENT_SRQ_LIMIT_REACHED);
    expect_error(ibv_post_srq_recv(srq.get(), &request, &refused), ENOMEM, "an SRQ whose receive is in use");
    link.passive.destroy_qp();
    succeed(ibv_post_srq_recv(srq.get(), &request, &refused), "posting in place of a receive that was lost");
}

} // namespace

Cases slot_cases()
{
    return {
        {"cq/slots/sends", sends},
        {"cq/slots/unsignalled-sends", unsignalled_sends},
        {"cq/slots/extended-polling", extended_polling},
        {"cq/slots/datagrams", datagrams},
        {"cq/slots/receives", receives},
        {"cq/slots/flush-and-reset", flush_and_reset},
        {"srq/slots/unread", shared_receives},
        {"srq/slots/in-use", shared_receive_in_use},
    };
}

} // namespace verbs_test
