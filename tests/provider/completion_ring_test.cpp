// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/ring/completion_ring.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <thread>

#include "tests/provider/plain_ring.h"

namespace zwarp {
namespace {

using Ids = std::vector<uint64_t>;

struct Polling : testing::Test {
    static constexpr uint32_t ring_size = 8;

    Polling() { ring.attach(memory); }

    void complete(uint64_t wr_id, uint32_t qp_num = 1)
    {
        auto &entry = memory.at<zw_completion_entry>(memory.tail());

        entry = {};
        entry.wr_id = wr_id;
        entry.qp_num = qp_num;
        memory.tail() += 1;
    }

    Ids poll(int capacity = ring_size)
    {
        std::vector<ibv_wc> completions(capacity);
        const int count = ring.poll(capacity, completions.data());
        Ids ids;

        EXPECT_GE(count, 0);
        for (int i = 0; i < count; i++)
            ids.push_back(completions.at(i).wr_id);
        return ids;
    }

    PlainRing memory{ring_size, sizeof(zw_completion_entry)};
    CompletionRing ring;
};

TEST_F(Polling, FillsInAWholeCompletion)
{
    ibv_wc completion{};

    complete(0x1122334455667788, 5);
    auto &entry = memory.at<zw_completion_entry>(PlainRing::start);
    entry.status = IBV_WC_REM_ACCESS_ERR;
    entry.opcode = IBV_WC_RECV;
    entry.flags = IBV_WC_WITH_INV;
    entry.length = 6;
    entry.invalidated_rkey = 7;
    entry.vendor_error = 0x11100;
    entry.source_qp = 8;
    std::memset(&completion, 1, sizeof(completion));

    ASSERT_EQ(ring.poll(1, &completion), 1);
    EXPECT_EQ(completion.wr_id, 0x1122334455667788U);
    EXPECT_EQ(completion.status, IBV_WC_REM_ACCESS_ERR);
    EXPECT_EQ(completion.opcode, IBV_WC_RECV);
    EXPECT_EQ(completion.wc_flags, IBV_WC_WITH_INV);
    EXPECT_EQ(completion.qp_num, 5U);
    EXPECT_EQ(completion.byte_len, 6U);
    EXPECT_EQ(completion.invalidated_rkey, 7U);
    EXPECT_EQ(completion.vendor_err, 0x11100U);
    EXPECT_EQ(completion.src_qp, 8U);
    EXPECT_EQ(completion.slid, 0U);
}

TEST_F(Polling, TakesNoMoreThanAskedInOrderAcrossTheWrap)
{
    for (uint64_t id = 0; id < ring_size; id++)
        complete(id);

    EXPECT_EQ(poll(0), Ids{});
    EXPECT_EQ(ring.poll(-1, nullptr), 0);
    EXPECT_EQ(poll(3), (Ids{0, 1, 2}));
    EXPECT_EQ(memory.used(), 5U);
    complete(8);
    EXPECT_EQ(poll(), (Ids{3, 4, 5, 6, 7, 8}));
    EXPECT_EQ(poll(), Ids{});
}

TEST_F(Polling, ReportsAnOverrunAfterTheLastEntry)
{
    ibv_wc completion{};

    complete(1);
    memory.flags() = ZW_RING_OVERRUN;
    EXPECT_EQ(poll(), Ids{1});
    EXPECT_EQ(ring.poll(1, &completion), -EOVERFLOW);
}

TEST_F(Polling, TakesImpossibleIndicesForAnEmptyRing)
{
    memory.tail() += ring_size + 1;
    ring.discard(UINT32_MAX);
    EXPECT_EQ(poll(), Ids{});
    EXPECT_EQ(memory.head(), PlainRing::start);
}

TEST_F(Polling, ArmingNeverNarrowsAnEarlierRequest)
{
    ring.arm(false);
    EXPECT_EQ(memory.arm(), ZW_ARM_ANY);
    ring.arm(true);
    EXPECT_EQ(memory.arm(), ZW_ARM_ANY | ZW_ARM_SOLICITED);

    memory.arm() = 0;
    ring.arm(true);
    EXPECT_EQ(memory.arm(), ZW_ARM_SOLICITED);
}

TEST_F(Polling, DiscardsOneQpFromAnyMixture)
{
    for (uint32_t stale = 0; stale < 1U << ring_size; stale++) {
        Ids kept;

        for (uint32_t id = 0; id < ring_size; id++) {
            const bool is_stale = (stale >> id & 1U) != 0;

            complete(id, is_stale ? 2 : 1);
            if (!is_stale)
                kept.push_back(id);
        }
        ring.discard(2);
        ASSERT_EQ(poll(), kept) << "mixture " << stale;
    }
}

TEST_F(Polling, GetsATurnBetweenEndlessReplacements)
{
    std::atomic<int> replacements = 0;
    const std::jthread resizer([&](const std::stop_token &stop) {
        while (!stop.stop_requested() && replacements < 1000) {
            ring.replace([&](Ring &) {
                replacements++;
                return usleep(1000);
            });
        }
    });

    for (int seen = 0, polls = 0; polls < 20 && seen < 1000; polls++, seen = replacements) {
        while (replacements == seen)
            std::this_thread::yield();
        poll();
    }
    EXPECT_LT(replacements, 1000);
}

TEST_F(Polling, GivesEachCompletionToOneOfManyThreads)
{
    constexpr uint32_t total = 5000;
    std::array<Ids, 3> taken;
    std::vector<std::jthread> threads;

    threads.reserve(taken.size());
    for (Ids &mine : taken) {
        threads.emplace_back([this, &mine](const std::stop_token &stop) {
            while (!stop.stop_requested() || memory.used() != 0) {
                std::ranges::copy(poll(2), std::back_inserter(mine));
                ring.discard(2);
                std::this_thread::yield();
            }
        });
    }
    for (uint32_t id = 0; id < total; id++) {
        while (memory.used() > ring_size - 2)
            std::this_thread::yield();
        complete(id);
        complete(total, 2);
    }
    threads.clear();

    Ids all;
    Ids expected(total);
    for (const Ids &mine : taken)
        std::ranges::remove_copy(mine, std::back_inserter(all), total);
    std::ranges::sort(all);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_EQ(all, expected);
}

} // namespace
} // namespace zwarp
