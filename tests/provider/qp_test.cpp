// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// QPs, and the objects that they post with: SRQs and address handles.

#include <bit>
#include <future>

#include "provider/verbs.h"
#include "tests/provider/fake_device.h"

namespace zwarp {
namespace {

constexpr uint32_t qp_num = FakeKernel::qp_num;

struct QpLife : FakeDevice {
    int creation_error() { return failure(create_qp(&pd, &init)); }

    ibv_srq_init_attr srq_init{};
};

bool blocks(const std::future<int> &call)
{
    return call.wait_for(std::chrono::milliseconds(30)) == std::future_status::timeout;
}

TEST_F(QpLife, CreationReportsWhatWasGranted)
{
    EXPECT_EQ(qp->qp_num, qp_num);
    EXPECT_EQ(init.cap.max_inline_data, 64U);
}

TEST_F(QpLife, CreationRefusesOtherTypesAndAMissingCq)
{
    init.qp_type = IBV_QPT_RAW_PACKET;
    EXPECT_EQ(creation_error(), EOPNOTSUPP);
    init.qp_type = IBV_QPT_RC;
    init.recv_cq = nullptr;
    EXPECT_EQ(creation_error(), EINVAL);
}

TEST_F(QpLife, CreationIsUndoneIfARingIsUnusable)
{
    kernel.qp_rings.recv.stride = 8;
    EXPECT_EQ(creation_error(), EPROTO);
    EXPECT_EQ(kernel.command, IB_USER_VERBS_CMD_DESTROY_QP);
}

TEST_F(QpLife, EachRingAsksForItsOwnDoorbell)
{
    ibv_send_wr send{};
    ibv_recv_wr recv{};

    ring(recv_ring).flags() = ZW_RING_DOORBELL;
    EXPECT_EQ(post_send(qp, &send, nullptr), 0);
    EXPECT_EQ(ring(send_ring).tail(), 1U);
    EXPECT_TRUE(kernel.doorbells.empty());
    EXPECT_EQ(post_recv(qp, &recv, nullptr), 0);
    EXPECT_EQ(kernel.doorbells, (FakeKernel::Doorbells{{ZW_DOORBELL_QP, qp_num}}));
}

TEST_F(QpLife, OnlyResetAndDestroyDiscardCompletions)
{
    const Ring completions = ring(cq_ring);
    ibv_qp_attr attr{};

    completions.at<zw_completion_entry>(completions.tail()++).qp_num = qp_num;
    attr.qp_state = IBV_QPS_RESET;
    EXPECT_EQ(modify_qp(qp, &attr, IBV_QP_ACCESS_FLAGS), 0);
    EXPECT_EQ(completions.head(), 0U);
    EXPECT_EQ(modify_qp(qp, &attr, IBV_QP_STATE), 0);
    EXPECT_EQ(completions.head(), 1U);

    completions.at<zw_completion_entry>(completions.tail()++).qp_num = qp_num;
    EXPECT_EQ(destroy_qp(std::exchange(qp, nullptr)), 0);
    EXPECT_EQ(completions.head(), 2U);
}

TEST_F(QpLife, DestroyWaitsForEveryEventToBeAcknowledged)
{
    ibv_async_event event{};

    kernel.events = 1;
    event.element.qp = qp;
    event.event_type = IBV_EVENT_QP_FATAL;
    auto call = std::async(std::launch::async, destroy_qp, std::exchange(qp, nullptr));
    ASSERT_TRUE(blocks(call));
    ibv_ack_async_event(&event);
    EXPECT_EQ(call.get(), 0);

    event.element.srq = create_srq(&pd, &srq_init);
    event.event_type = IBV_EVENT_SRQ_LIMIT_REACHED;
    call = std::async(std::launch::async, destroy_srq, event.element.srq);
    ASSERT_TRUE(blocks(call));
    ibv_ack_async_event(&event);
    EXPECT_EQ(call.get(), 0);

    event.element.cq = cq;
    event.event_type = IBV_EVENT_CQ_ERR;
    call = std::async(std::launch::async, destroy_cq, std::exchange(cq, nullptr));
    ASSERT_TRUE(blocks(call));
    ibv_ack_cq_events(event.element.cq, 1);
    ASSERT_TRUE(blocks(call));
    ibv_ack_async_event(&event);
    EXPECT_EQ(call.get(), 0);
}

TEST_F(QpLife, DestroySucceedsWithoutTheDeviceButNotWhileBusy)
{
    ibv_pd *other_pd = alloc_pd(&context);
    ibv_mr *mr = reg_mr(&pd, nullptr, 0, 0, 0);

    other_pd->context = mr->context = &context;
    kernel.error = EBUSY;
    EXPECT_EQ(destroy_cq(cq), EBUSY);
    EXPECT_EQ(dealloc_pd(other_pd), EBUSY);

    kernel.error = EIO;
    EXPECT_EQ(creation_error(), EIO);
    EXPECT_EQ(destroy_qp(std::exchange(qp, nullptr)), 0);
    EXPECT_EQ(destroy_cq(std::exchange(cq, nullptr)), 0);
    EXPECT_EQ(dereg_mr(mr), 0);
    EXPECT_EQ(dealloc_pd(other_pd), 0);
}

TEST_F(QpLife, ExtendedCreationRefusesWhatTheTypeCannotDo)
{
    ibv_qp_init_attr_ex attr{};

    attr.send_cq = attr.recv_cq = cq;
    attr.pd = &pd;
    attr.qp_type = IBV_QPT_UC;
    attr.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    EXPECT_EQ(failure(create_qp_ex(&context, &attr)), EINVAL);

    attr.comp_mask |= IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS;
    attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_READ;
    EXPECT_EQ(failure(create_qp_ex(&context, &attr)), EOPNOTSUPP);
    attr.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
    attr.create_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
    EXPECT_EQ(failure(create_qp_ex(&context, &attr)), EOPNOTSUPP);

    attr.create_flags = 0;
    destroy_qp(qp);
    qp = create_qp_ex(&context, &attr);
    ASSERT_NE(qp, nullptr);
    EXPECT_EQ(attr.cap.max_inline_data, 64U);
    EXPECT_NE(reinterpret_cast<ibv_qp_ex *>(qp)->wr_start, nullptr);
}

TEST_F(QpLife, ARateLimitIsRememberedUntilReset)
{
    ibv_qp_rate_limit_attr limit{.rate_limit = 5000, .max_burst_sz = 0, .typical_pkt_sz = 0, .comp_mask = 0};
    ibv_qp_attr attr{};
    const auto reported = [&] { return query_qp(qp, &attr, 0, &init), attr.rate_limit; };

    EXPECT_EQ(limit_qp_rate(qp, &limit), 0);
    EXPECT_EQ(kernel.request<ib_uverbs_ex_modify_qp>().base.attr_mask, IBV_QP_RATE_LIMIT);
    EXPECT_EQ(kernel.request<ib_uverbs_ex_modify_qp>().rate_limit, 5000U);

    limit.rate_limit = 1;
    kernel.error = EINVAL;
    EXPECT_EQ(limit_qp_rate(qp, &limit), EINVAL);
    kernel.error = 0;
    EXPECT_EQ(reported(), 5000U);

    attr.qp_state = IBV_QPS_RESET;
    EXPECT_EQ(modify_qp(qp, &attr, IBV_QP_STATE), 0);
    EXPECT_EQ(reported(), 0U);
}

TEST_F(QpLife, WithAnSrqReceivesGoOnlyThere)
{
    const Ring shared = ring(srq_ring);
    ibv_recv_wr recv{.wr_id = 9, .next = nullptr, .sg_list = nullptr, .num_sge = 0};
    ibv_recv_wr *bad = nullptr;

    init.srq = create_srq(&pd, &srq_init);
    EXPECT_EQ(srq_init.attr.max_wr, 4U);
    kernel.qp_rings.recv = {};
    remake_qp();
    ASSERT_NE(qp, nullptr);
    EXPECT_EQ(kernel.request<ib_uverbs_create_qp>().is_srq, 1);
    EXPECT_EQ(kernel.request<ib_uverbs_create_qp>().srq_handle, FakeKernel::handle);
    EXPECT_EQ(post_recv(qp, &recv, &bad), EINVAL);
    EXPECT_EQ(bad, &recv);

    EXPECT_EQ(post_srq_recv(init.srq, &recv, &bad), 0);
    shared.flags() = ZW_RING_DOORBELL;
    EXPECT_EQ(post_srq_recv(init.srq, &recv, &bad), 0);
    EXPECT_EQ(shared.at<zw_recv_entry>(1).wr_id, 9U);
    EXPECT_EQ(kernel.doorbells, (FakeKernel::Doorbells{{ZW_DOORBELL_SRQ, FakeKernel::srq_num}}));
    destroy_qp(std::exchange(qp, nullptr));
    destroy_srq(init.srq);
}

TEST_F(QpLife, AnSrqMustNotMatchTagsAndMustHaveAUsableRing)
{
    ibv_srq_init_attr_ex attr{};

    attr.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ;
    attr.pd = &pd;
    attr.srq_type = IBV_SRQT_TM;
    EXPECT_EQ(failure(create_srq_ex(&context, &attr)), EOPNOTSUPP);
    attr.srq_type = IBV_SRQT_BASIC;
    kernel.shared_ring.stride = 40;
    EXPECT_EQ(failure(create_srq_ex(&context, &attr)), EPROTO);
    EXPECT_EQ(kernel.command, IB_USER_VERBS_CMD_DESTROY_SRQ);
}

// The kernel finds no route between a link-local GID and an IPv4 one.
TEST_F(QpLife, TheKernelGetsAnIpv4DestinationInTheFormOfTheSource)
{
    using Gid = std::array<uint8_t, sizeof(ibv_gid)>;
    const Gid mapped{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 10, 0, 0, 2};
    const Gid isatap{0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0, 0, 0x5e, 0xfe, 10, 0, 0, 2};
    const Gid group{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 0, 0, 2};
    const auto passed_on = [this](uint8_t source_index, const Gid &destination) {
        ibv_qp_attr attr{};

        attr.ah_attr.grh.sgid_index = source_index;
        attr.ah_attr.grh.dgid = std::bit_cast<ibv_gid>(destination);
        EXPECT_EQ(modify_qp(qp, &attr, IBV_QP_AV), 0);
        return std::to_array(kernel.request<ib_uverbs_ex_modify_qp>().base.dest.dgid);
    };

    for (const Gid &either : {mapped, isatap}) {
        EXPECT_EQ(passed_on(0, either), isatap);
        EXPECT_EQ(passed_on(3, either), mapped);
    }
    EXPECT_EQ(passed_on(0, group), group);
}

TEST_F(QpLife, ADatagramKeepsItsAddressAfterTheHandleHasGone)
{
    const zw_address expected{{0xfe, 0x80, 1}, 2, 3, 4, 0};
    ibv_ah_attr attr{};
    ibv_send_wr send{};

    init.qp_type = IBV_QPT_UD;
    remake_qp();
    attr.grh = {
        .dgid = {{0xfe, 0x80, 1}}, .flow_label = 0, .sgid_index = 2, .hop_limit = 4, .traffic_class = 3};
    send.opcode = IBV_WR_SEND;
    send.wr.ud = {.ah = create_ah(&pd, &attr), .remote_qpn = UINT32_MAX, .remote_qkey = 6};
    EXPECT_EQ(kernel.request<ib_uverbs_create_ah>().attr.grh.dgid[1], 0x80);
    send.wr.ud.ah->context = &context;
    EXPECT_EQ(post_send(qp, &send, nullptr), 0);
    EXPECT_EQ(destroy_ah(send.wr.ud.ah), 0);

    const auto &entry = ring(send_ring).at<zw_send_entry>(0);

    EXPECT_EQ(std::memcmp(&entry.datagram.address, &expected, sizeof(expected)), 0);
    EXPECT_EQ(entry.datagram.qp_num, 0xffffffU);
    EXPECT_EQ(entry.rkey, 6U);
}

} // namespace
} // namespace zwarp
