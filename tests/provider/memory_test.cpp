// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/verbs.h"

#include "tests/provider/fake_device.h"

namespace zwarp {
namespace {

using Memory = FakeDevice;

TEST_F(Memory, AParentDomainStandsForItsPdAndKeepsItAlive)
{
    ibv_parent_domain_init_attr attr{};

    EXPECT_EQ(failure(alloc_parent_domain(&context, &attr)), EINVAL);
    attr.pd = alloc_pd(&context);
    attr.pd->context = &context;
    attr.pd->handle = 6;
    ibv_pd *parent = alloc_parent_domain(&context, &attr);

    EXPECT_EQ(dealloc_mw(alloc_mw(parent, IBV_MW_TYPE_1)), 0);
    EXPECT_EQ(parent->handle, 6U);
    EXPECT_EQ(dealloc_pd(attr.pd), EBUSY);
    EXPECT_EQ(dealloc_pd(parent), 0);
    EXPECT_EQ(kernel.command, IB_USER_VERBS_CMD_DEALLOC_MW);
    EXPECT_EQ(dealloc_pd(attr.pd), 0);
    EXPECT_EQ(kernel.command, IB_USER_VERBS_CMD_DEALLOC_PD);
}

TEST_F(Memory, ReregistrationBringsNewKeysAndRefusesAForeignPd)
{
    constexpr int changes =
        IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS;
    ibv_mr *mr = reg_mr(&pd, nullptr, 0, 0, 0);
    ibv_pd foreign{};

    mr->context = &context;
    EXPECT_EQ(rereg_mr(mr, changes, &foreign, &pd, 8, 0), EINVAL);
    EXPECT_EQ(rereg_mr(mr, changes, nullptr, &pd, 8, 0), EINVAL);
    EXPECT_EQ(rereg_mr(mr, changes, &pd, &pd, 8, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING), 0);

    const auto &request = kernel.request<ib_uverbs_rereg_mr>();
    const auto address = reinterpret_cast<uintptr_t>(&pd);

    EXPECT_EQ((std::vector<uint64_t>{request.flags, request.pd_handle, request.start, request.hca_va,
                                     request.length, request.access_flags, mr->lkey, mr->rkey}),
              (std::vector<uint64_t>{changes, pd.handle, address, address, 8, IBV_ACCESS_REMOTE_READ,
                                     FakeKernel::key, FakeKernel::key}));
    dereg_mr(mr);
}

TEST_F(Memory, AdviceReachesTheKernelInListsThatFitAnAttribute)
{
    constexpr auto advice = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
    constexpr uint32_t flags = IBV_ADVISE_MR_FLAG_FLUSH;
    std::vector<ibv_sge> sges(4096);

    EXPECT_EQ(advise_mr(&pd, advice, flags, sges.data(), sges.size()), 0);
    EXPECT_EQ(kernel.advice, (std::vector<Advice>{{pd.handle, advice, flags, sges.data(), 4095},
                                                  {pd.handle, advice, flags, &sges.back(), 1}}));
    kernel.error = EFAULT;
    EXPECT_EQ(advise_mr(&pd, advice, flags, sges.data(), 1), EFAULT);
}

TEST_F(Memory, AWindowGetsItsNextKeyOnlyFromABindThatIsPosted)
{
    const Ring sends = ring(send_ring);
    ibv_mw *window = alloc_mw(&pd, IBV_MW_TYPE_1);
    ibv_mw_bind how{};

    how.wr_id = 9;
    sends.flags() = ZW_RING_CLOSED;
    EXPECT_EQ(bind_mw(qp, window, &how), EINVAL);
    EXPECT_EQ(window->rkey, FakeKernel::key);

    sends.flags() = ZW_RING_DOORBELL;
    EXPECT_EQ(bind_mw(qp, window, &how), 0);
    EXPECT_EQ(window->rkey, 0x12345600U);
    EXPECT_EQ(kernel.doorbells.size(), 1U);

    const auto &entry = sends.at<zw_send_entry>(0);

    EXPECT_EQ((std::vector<uint64_t>{sends.tail(), entry.wr_id, entry.opcode, entry.rkey, entry.bind.key}),
              (std::vector<uint64_t>{1, 9, IB_UVERBS_WR_BIND_MW, FakeKernel::key, 0}));
    EXPECT_EQ(dealloc_mw(window), 0);
    EXPECT_EQ(kernel.request<ib_uverbs_dealloc_mw>().mw_handle, FakeKernel::handle);
}

} // namespace
} // namespace zwarp
