// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/ring/qp_completions.h"

#include <gtest/gtest.h>

#include <deque>

#include "tests/provider/plain_ring.h"

namespace zwarp {
namespace {

constexpr uint32_t depth = 4;

template <typename Producer>
struct WorkQueue {
    WorkQueue() { ring.attach(memory, {}); }

    // Posts until it is full, and returns how many fitted.
    uint32_t fill()
    {
        typename Producer::Request request{};
        typename Producer::Request *bad = nullptr;
        uint32_t count = 0;

        while (ring.post(&request, &bad, [] {}) == 0)
            count++;
        return count;
    }

    PlainRing memory{depth, sizeof(zw_send_entry)};
    Producer ring;
};

struct PlainCq {
    PlainCq() { ring.attach(memory); }

    zw_completion_entry &add(uint32_t qp_num, ibv_wc_opcode opcode)
    {
        auto &entry = memory.at<zw_completion_entry>(memory.tail()++);

        entry = {};
        entry.qp_num = qp_num;
        entry.opcode = opcode;
        return entry;
    }

    void poll()
    {
        ibv_wc completion{};

        EXPECT_EQ(ring.poll(1, &completion), 1);
    }

    PlainRing memory{2 * depth, sizeof(zw_completion_entry)};
    CompletionRing ring;
};

// It starts with both queues full.
struct FullQp {
    FullQp(uint32_t number, PlainCq &cq, WorkQueue<RecvRing> &receives)
        : number(number), cq(cq), receives(receives)
    {
        completions.attach(number, sends.ring, cq.ring, receives.ring, cq.ring);
        sends.fill();
        receives.fill();
    }

    // Only the last is signalled.
    void complete_sends(uint32_t count) const
    {
        cq.add(number, IBV_WC_SEND).send_head = sends.memory.head() += count;
    }

    void complete_receive() const
    {
        receives.memory.head()++;
        cq.add(number, IBV_WC_RECV_RDMA_WITH_IMM);
    }

    uint32_t number;
    PlainCq &cq;
    WorkQueue<SendRing> sends;
    WorkQueue<RecvRing> &receives;
    QpCompletions completions;
};

struct Slots : testing::Test {
    PlainCq cq;
    WorkQueue<RecvRing> receives;
    FullQp qp{7, cq, receives};
};

TEST_F(Slots, ACompletionFreesItsOwnQueueUpToItsRequest)
{
    qp.complete_sends(3);
    qp.complete_receive();
    qp.complete_sends(1);
    EXPECT_EQ(qp.sends.fill() + receives.fill(), 0U);
    cq.poll();
    EXPECT_EQ(receives.fill(), 0U);
    EXPECT_EQ(qp.sends.fill(), 3U);
    cq.poll();
    EXPECT_EQ(qp.sends.fill(), 0U);
    EXPECT_EQ(receives.fill(), 1U);
}

TEST_F(Slots, SharedReceivesComeBackWhetherPolledDiscardedOrDropped)
{
    PlainCq other_cq;
    FullQp other(8, other_cq, receives);

    qp.complete_receive();
    other.complete_receive();
    other.complete_sends(1);
    other.complete_receive();
    other.completions.discard();
    other.completions.detach();
    EXPECT_EQ(receives.fill(), 2U);
    receives.memory.head()++;
    receives.memory.dropped()++;
    EXPECT_EQ(receives.fill(), 1U);
    cq.poll();
    EXPECT_EQ(receives.fill(), 1U);
}

TEST_F(Slots, AResetFreesRequestsThatHadNoCompletion)
{
    qp.complete_sends(1);
    qp.sends.memory.head() += depth - 1;
    qp.completions.reset();
    EXPECT_EQ(cq.memory.used(), 0U);
    EXPECT_EQ(qp.sends.fill(), depth);
}

TEST_F(Slots, EachOfManyQpsIsFoundUntilItIsDetached)
{
    std::deque<FullQp> crowd;

    for (uint32_t index = 1; index <= 1000; index++)
        crowd.emplace_back(index * 1024, cq, receives);
    for (size_t index = 0; index < crowd.size(); index += 2)
        crowd[index].completions.detach();
    for (size_t index = 0; index < crowd.size(); index++) {
        crowd[index].complete_sends(1);
        cq.poll();
        ASSERT_EQ(crowd[index].sends.fill(), index % 2) << "QP " << index;
    }
}

} // namespace
} // namespace zwarp
