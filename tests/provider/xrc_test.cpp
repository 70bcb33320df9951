// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// XRC domains, with their SRQs and both kinds of QP.
#include <fcntl.h>

#include "provider/verbs.h"
#include "tests/provider/fake_device.h"

namespace zwarp {
namespace {

using Numbers = std::vector<uint64_t>;

struct Xrc : FakeDevice {
    void SetUp() override
    {
        ASSERT_NO_FATAL_FAILURE(FakeDevice::SetUp());
        xrcd = open_xrcd(&context, &domain_init);
        ASSERT_NE(xrcd, nullptr);
        srq_init.comp_mask =
            IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        srq_init.srq_type = IBV_SRQT_XRC;
        srq_init.pd = &pd;
        srq_init.xrcd = xrcd;
        srq_init.cq = cq;
    }

    void TearDown() override
    {
        FakeDevice::TearDown();
        if (xrcd != nullptr)
            close_xrcd(xrcd);
    }

    static void expect_no_queues(ibv_qp *target)
    {
        ibv_send_wr send{}, *bad_send = nullptr;
        ibv_recv_wr recv{}, *bad_recv = nullptr;
        ibv_qp_attr reset{};

        EXPECT_EQ(post_send(target, &send, &bad_send), EINVAL);
        EXPECT_EQ(post_recv(target, &recv, &bad_recv), EINVAL);
        EXPECT_EQ(bind_mw(target, nullptr, nullptr), EINVAL);
        EXPECT_TRUE(bad_send == &send && bad_recv == &recv);
        EXPECT_EQ(modify_qp(target, &reset, IBV_QP_STATE), 0);
    }

    ibv_xrcd_init_attr domain_init{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
    ibv_srq_init_attr_ex srq_init{};
    ibv_xrcd *xrcd = nullptr;
};

TEST_F(Xrc, ADomainNeedsItsFileAndFlagsAndStaysWhileBusy)
{
    const ib_uverbs_open_xrcd request = kernel.request<ib_uverbs_open_xrcd>();

    EXPECT_EQ((Numbers{request.fd, request.oflags}), (Numbers{UINT32_MAX, O_CREAT}));
    kernel.error = EBUSY;
    EXPECT_EQ(close_xrcd(xrcd), EBUSY);
    EXPECT_EQ(failure(open_xrcd(&context, &domain_init)), EBUSY);
    kernel.error = 0;
    EXPECT_EQ(close_xrcd(std::exchange(xrcd, nullptr)), 0);
    EXPECT_EQ(kernel.request<ib_uverbs_close_xrcd>().xrcd_handle, FakeKernel::xrcd_handle);

    domain_init.comp_mask = IBV_XRCD_INIT_ATTR_FD;
    EXPECT_EQ(failure(open_xrcd(&context, &domain_init)), EINVAL);
    domain_init.comp_mask = IBV_XRCD_INIT_ATTR_RESERVED;
    EXPECT_EQ(failure(open_xrcd(&context, &domain_init)), EOPNOTSUPP);
}

TEST_F(Xrc, OnlyAnSrqWithADomainAndACqHasANumber)
{
    uint32_t number = 0;

    cq->handle = 12;
    ibv_srq *srq = create_srq_ex(&context, &srq_init);
    const ib_uverbs_create_xsrq request = kernel.request<ib_uverbs_create_xsrq>();

    EXPECT_EQ((Numbers{request.srq_type, request.xrcd_handle, request.cq_handle, request.pd_handle}),
              (Numbers{IBV_SRQT_XRC, FakeKernel::xrcd_handle, 12, pd.handle}));
    EXPECT_EQ(get_srq_num(srq, &number), 0);
    EXPECT_EQ(number, FakeKernel::srq_num);
    destroy_srq(srq);

    srq_init.cq = nullptr;
    EXPECT_EQ(failure(create_srq_ex(&context, &srq_init)), EINVAL);
    srq_init.srq_type = IBV_SRQT_BASIC;
    srq = create_srq_ex(&context, &srq_init);
    EXPECT_EQ(get_srq_num(srq, &number), EOPNOTSUPP);
    destroy_srq(srq);
}

TEST_F(Xrc, CompletionsFreeTheirSrqsSlotsAndOutliveAQpButNotTheSrq)
{
    const Ring shared = ring(srq_ring), completions = ring(cq_ring);
    ibv_srq *srq = create_srq_ex(&context, &srq_init);
    ibv_recv_wr recv{}, *bad = nullptr;
    ibv_wc done{};

    for (uint32_t index = 0; index < 4; index++)
        ASSERT_EQ(post_srq_recv(srq, &recv, &bad), 0);
    for (; shared.head() < 2; shared.head()++) {
        auto &entry = completions.at<zw_completion_entry>(completions.tail()++);

        entry.opcode = IBV_WC_RECV;
        entry.qp_num = FakeKernel::qp_num;
        entry.srq_num = FakeKernel::srq_num;
    }
    destroy_qp(std::exchange(qp, nullptr));
    EXPECT_EQ(post_srq_recv(srq, &recv, &bad), ENOMEM);
    ASSERT_EQ(poll_cq(cq, 1, &done), 1);
    EXPECT_EQ(done.qp_num, FakeKernel::qp_num);
    EXPECT_EQ(post_srq_recv(srq, &recv, &bad), 0);
    EXPECT_EQ(post_srq_recv(srq, &recv, &bad), ENOMEM);
    destroy_srq(srq);
    EXPECT_EQ(completions.head(), 2U);
}

TEST_F(Xrc, AnInitiatorHasOnlyASendQueueAndItsRequestsNameAnSrq)
{
    ibv_send_wr send{};
    ibv_recv_wr recv{}, *bad = nullptr;

    init.qp_type = IBV_QPT_XRC_SEND;
    init.recv_cq = nullptr;
    init.cap.max_recv_wr = 9;
    kernel.qp_rings.recv = {};
    remake_qp();
    ASSERT_NE(qp, nullptr);
    EXPECT_EQ(kernel.request<ib_uverbs_create_qp>().max_recv_wr, 0U);
    send.qp_type.xrc.remote_srqn = 0xff123456;
    EXPECT_EQ(post_send(qp, &send, nullptr), 0);
    EXPECT_EQ(ring(send_ring).at<zw_send_entry>(0).srq_num, 0x123456U);
    EXPECT_EQ(post_recv(qp, &recv, &bad), EINVAL);
}

TEST_F(Xrc, ATargetNeedsADomainAndHasNoQueues)
{
    ibv_qp_init_attr_ex attr{};

    init.qp_type = attr.qp_type = IBV_QPT_XRC_RECV;
    attr.xrcd = xrcd;
    attr.cap.max_send_wr = 9;
    EXPECT_EQ(failure(create_qp(&pd, &init)), EINVAL);
    EXPECT_EQ(failure(create_qp_ex(&context, &attr)), EINVAL);

    attr.comp_mask = IBV_QP_INIT_ATTR_XRCD;
    kernel.qp_rings = {};
    ibv_qp *target = create_qp_ex(&context, &attr);
    const ib_uverbs_create_qp request = kernel.request<ib_uverbs_create_qp>();

    ASSERT_NE(target, nullptr);
    EXPECT_EQ((Numbers{request.pd_handle, request.qp_type, request.max_send_wr, target->qp_num}),
              (Numbers{FakeKernel::xrcd_handle, IBV_QPT_XRC_RECV, 0, FakeKernel::qp_num}));
    expect_no_queues(target);
    EXPECT_EQ(destroy_qp(target), 0);
}

TEST_F(Xrc, ATargetIsOpenedByItsNumber)
{
    ibv_qp_open_attr attr{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_CONTEXT, 55, xrcd,
                          &pd, IBV_QPT_XRC_RECV};

    EXPECT_EQ(failure(open_qp(&context, &attr)), EINVAL);
    attr.comp_mask |= IBV_QP_OPEN_ATTR_TYPE;
    ibv_qp *target = open_qp(&context, &attr);
    const ib_uverbs_open_qp request = kernel.request<ib_uverbs_open_qp>();

    ASSERT_NE(target, nullptr);
    EXPECT_EQ((Numbers{request.user_handle, request.pd_handle, request.qpn, target->qp_num, target->handle}),
              (Numbers{reinterpret_cast<uintptr_t>(target), FakeKernel::xrcd_handle, 55, FakeKernel::qp_num,
                       FakeKernel::handle}));
    EXPECT_TRUE(target->context == &context && target->qp_context == &pd);
    expect_no_queues(target);
    EXPECT_EQ(destroy_qp(target), 0);

    attr.qp_type = IBV_QPT_RC;
    EXPECT_EQ(failure(open_qp(&context, &attr)), EINVAL);
}

} // namespace
} // namespace zwarp
