// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/verbs.h"

#include <thread>

#include "lib/ring/clock.h"
#include "tests/provider/fake_device.h"

namespace zwarp {
namespace {

struct Cqs : FakeDevice {
    static void complete(const Ring &ring, uint64_t wr_id)
    {
        ring.at<zw_completion_entry>(ring.tail()).wr_id = wr_id;
        ring.tail() += 1;
    }

    // As the module resizes. It then spoils the old ring, so that any further use shows.
    static void move(const Ring &from, const Ring &to)
    {
        to.head() = from.head().load();
        to.tail() = from.tail().load();
        to.arm() = from.arm().exchange(0);
        for (uint32_t index = from.head(); index != from.tail(); index++)
            to.at<zw_completion_entry>(index) = std::exchange(from.at<zw_completion_entry>(index), {});
    }

    // The next completion's id, or 0.
    uint64_t next()
    {
        ibv_wc completion{};

        return poll_cq(cq, 1, &completion) == 1 ? completion.wr_id : 0;
    }

    // The flags that creation passes to the kernel, or minus an errno value.
    int kernel_flags(uint64_t fields, uint32_t mask = 0, uint32_t flags = 0)
    {
        ibv_cq_init_attr_ex attr{};

        attr.wc_flags = fields;
        attr.comp_mask = mask;
        attr.flags = flags;
        ibv_cq_ex *made = create_cq_ex(&context, &attr);
        if (made == nullptr)
            return -errno;

        const uint32_t passed = kernel.request<ib_uverbs_ex_create_cq>().flags;

        destroy_cq(ibv_cq_ex_to_cq(made));
        return static_cast<int>(passed);
    }

    ibv_cq_ex *extended() { return reinterpret_cast<ibv_cq_ex *>(cq); }

    ibv_poll_cq_attr plain{};
};

TEST_F(Cqs, CreationAsksForTimestampsOnlyIfTheyWillBeRead)
{
    constexpr int stamped = IB_UVERBS_CQ_FLAGS_TIMESTAMP_COMPLETION;

    EXPECT_EQ(kernel_flags(IBV_WC_STANDARD_FLAGS), 0);
    EXPECT_EQ(kernel_flags(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP), stamped);
    EXPECT_EQ(kernel_flags(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK), stamped);
}

TEST_F(Cqs, CreationRefusesWhatItCannotHonour)
{
    for (const auto field : {IBV_WC_EX_WITH_CVLAN, IBV_WC_EX_WITH_FLOW_TAG, IBV_WC_EX_WITH_TM_INFO})
        EXPECT_EQ(kernel_flags(field), -EOPNOTSUPP);
    EXPECT_EQ(kernel_flags(0, IBV_CQ_INIT_ATTR_MASK_PD << 1U), -EOPNOTSUPP);
    EXPECT_EQ(kernel_flags(0, IBV_CQ_INIT_ATTR_MASK_PD), 0);
    EXPECT_EQ(kernel_flags(0, IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN), -EOPNOTSUPP);
    EXPECT_EQ(kernel_flags(0, IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED), 0);
    EXPECT_EQ(kernel_flags(0, 0, UINT32_MAX), 0);
}

TEST_F(Cqs, AThreadBusyPollsOnlyWhenAskedAndWithNothingElseToDo)
{
    const FakeKernel::Doorbells one_call{{ZW_DOORBELL_BUSY_POLL, 77}};

    EXPECT_EQ(next(), 0U);
    complete(ring(cq_ring), 5);
    views.at(cq_ring).ring().busy_poll() = 77;
    EXPECT_EQ(next(), 5U);
    EXPECT_TRUE(kernel.doorbells.empty());

    EXPECT_EQ(next(), 0U);
    EXPECT_EQ(std::exchange(kernel.doorbells, {}), one_call);
    EXPECT_EQ(ibv_start_poll(extended(), &plain), ENOENT);
    EXPECT_EQ(std::exchange(kernel.doorbells, {}), one_call);
    EXPECT_EQ(req_notify_cq(cq, 0), 0);
    EXPECT_EQ(kernel.doorbells, one_call);
}

TEST_F(Cqs, AThreadThatSpinsOnAnIdleCqServesOneThatNobodyPolls)
{
    constexpr int long_spin = 10000;
    ibv_cq *other = create_cq(&context, 4, nullptr, 0);

    kernel.resize = [] { return ring_info(resized_ring); };
    ASSERT_EQ(resize_cq(other, 4), 0);
    ring(resized_ring);
    views.at(resized_ring).ring().busy_poll() = 88;
    for (int polls = 0; polls < long_spin / 10; polls++)
        next();
    EXPECT_TRUE(kernel.doorbells.empty());

    for (int polls = 0; polls < long_spin && kernel.doorbells.empty(); polls++)
        next();
    EXPECT_EQ(std::exchange(kernel.doorbells, {}), (FakeKernel::Doorbells{{ZW_DOORBELL_BUSY_POLL, 88}}));

    destroy_cq(other);
    for (int polls = 0; polls < long_spin; polls++)
        next();
    EXPECT_TRUE(kernel.doorbells.empty());
}

TEST_F(Cqs, ABatchReadsEveryField)
{
    const Ring completions = ring(cq_ring);
    auto &entry = completions.at<zw_completion_entry>(0);
    ibv_cq_ex *batch = extended();
    const uint64_t before = read_clock(CLOCK_REALTIME);
    const uint64_t stamp = read_clock(CLOCK_MONOTONIC);
    const uint64_t after = read_clock(CLOCK_REALTIME);

    entry.status = IBV_WC_LOC_LEN_ERR;
    entry.opcode = IBV_WC_RECV;
    entry.flags = IBV_WC_GRH | IBV_WC_WITH_IMM;
    entry.length = 2;
    entry.qp_num = 3;
    entry.immediate = 4;
    entry.vendor_error = 5;
    entry.source_qp = 6;
    entry.timestamp = stamp;
    complete(completions, 1);

    ASSERT_EQ(ibv_start_poll(batch, &plain), 0);
    entry = {}; // the slot is the module's again
    EXPECT_EQ((std::vector<uint64_t>{batch->wr_id, ibv_wc_read_byte_len(batch), ibv_wc_read_qp_num(batch),
                                     ibv_wc_read_imm_data(batch), ibv_wc_read_vendor_err(batch),
                                     ibv_wc_read_src_qp(batch), batch->status, ibv_wc_read_opcode(batch),
                                     ibv_wc_read_wc_flags(batch), ibv_wc_read_completion_ts(batch),
                                     ibv_wc_read_slid(batch), ibv_wc_read_sl(batch),
                                     ibv_wc_read_dlid_path_bits(batch)}),
              (std::vector<uint64_t>{1, 2, 3, 4, 5, 6, IBV_WC_LOC_LEN_ERR, IBV_WC_RECV,
                                     IBV_WC_GRH | IBV_WC_WITH_IMM, stamp, 0, 0, 0}));
    EXPECT_GE(ibv_wc_read_completion_wallclock_ns(batch), before);
    EXPECT_LE(ibv_wc_read_completion_wallclock_ns(batch), after);
    ibv_end_poll(batch);
}

TEST_F(Cqs, ABatchTakesOnlyWhatItHasShownAndLetsOtherVerbsIn)
{
    const Ring completions = ring(cq_ring);
    ibv_poll_cq_attr unknown{.comp_mask = 1};

    EXPECT_EQ(ibv_start_poll(extended(), &plain), ENOENT);
    for (uint64_t id = 1; id <= 3; id++)
        complete(completions, id);
    EXPECT_EQ(ibv_start_poll(extended(), &unknown), EINVAL);

    ASSERT_EQ(ibv_start_poll(extended(), &plain), 0);
    req_notify_cq(cq, 0);
    EXPECT_EQ(kernel.command, IB_USER_VERBS_CMD_REQ_NOTIFY_CQ) << "a batch is waiting";
    destroy_qp(std::exchange(qp, nullptr));
    EXPECT_EQ(ibv_next_poll(extended()), 0);
    EXPECT_EQ(extended()->wr_id, 2U);
    ibv_end_poll(extended());
    EXPECT_EQ(next(), 3U);

    completions.flags() = ZW_RING_OVERRUN;
    EXPECT_EQ(ibv_start_poll(extended(), &plain), EOVERFLOW);
}

TEST_F(Cqs, ResizingLosesNothingWhileAnotherThreadPollsAndArms)
{
    constexpr uint64_t total = 300;
    const std::array rings{ring(cq_ring), ring(resized_ring)};
    size_t current = 0;
    const std::jthread poller([this] {
        for (uint64_t expected = 1; expected <= total; std::this_thread::yield()) {
            req_notify_cq(cq, 1); // this kind sends no command, and the fake kernel has one thread
            if (const uint64_t id = next()) {
                EXPECT_EQ(id, expected++);
            }
        }
    });

    kernel.resize = [&] {
        EXPECT_EQ(rings.at(1 - current).arm(), 0U);
        move(rings.at(current), rings.at(1 - current));
        current = 1 - current;
        return ring_info(current == 0 ? cq_ring : resized_ring);
    };
    for (uint64_t id = 1; id <= total; id++) {
        while (rings.at(current).tail() - rings.at(current).head() == 4)
            std::this_thread::yield();
        complete(rings.at(current), id);
        EXPECT_EQ(resize_cq(cq, 3), 0);
    }
    EXPECT_EQ(cq->cqe, 4);
}

TEST_F(Cqs, ARefusedResizeChangesNothing)
{
    kernel.error = EINVAL;
    EXPECT_EQ(resize_cq(cq, 1), EINVAL);
    complete(ring(cq_ring), 1);
    EXPECT_EQ(next(), 1U);
}

TEST_F(Cqs, ANewRingThatCannotBeMappedIsAnOverrunUntilAResizeSucceeds)
{
    const Ring first = ring(cq_ring);
    const Ring second = ring(resized_ring);
    ibv_wc completion{};

    complete(first, 1);
    complete(second, 1);
    complete(second, 2);
    kernel.resize = [] { return zw_ring_info{}; };
    EXPECT_EQ(resize_cq(cq, 4), EPROTO);
    EXPECT_EQ(poll_cq(cq, 1, &completion), -EOVERFLOW);
    EXPECT_EQ(first.head() + first.flags(), 0U) << "the old ring is no longer this CQ's";

    kernel.resize = [] { return ring_info(resized_ring); };
    EXPECT_EQ(resize_cq(cq, 4), 0);
    EXPECT_EQ(next(), 1U);
    EXPECT_EQ(next(), 2U);
}

} // namespace
} // namespace zwarp
