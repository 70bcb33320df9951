// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/ring/work_ring.h"

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <thread>

#include "tests/provider/plain_ring.h"

namespace zwarp {
namespace {

constexpr uint32_t ring_size = 4;
constexpr uint32_t start = PlainRing::start;

template <typename Format>
constexpr Format limits{.max_sge = 2};
template <>
constexpr SendFormat limits<SendFormat>{.max_sge = 2, .max_inline = 40};

template <typename Format>
struct Posting : testing::Test {
    using Request = typename Format::Request;
    using Entry = typename Format::Entry;

    Posting() { ring.attach(memory, limits<Format>); }

    // Requests with no SGE, numbered from 0.
    static std::vector<Request> list(size_t length)
    {
        std::vector<Request> requests(length);

        for (size_t i = 0; i < length; i++) {
            requests[i].wr_id = i;
            requests[i].next = i + 1 < length ? &requests[i + 1] : nullptr;
        }
        return requests;
    }

    int post(Request &first)
    {
        return ring.post(&first, &bad, [this] { used_at_doorbell.push_back(memory.used()); });
    }

    // As if they had completed, and been polled.
    void finish(uint32_t count)
    {
        memory.head() += count;
        ring.polled() += count;
    }

    [[nodiscard]] const Entry &entry(uint32_t position) const { return memory.at<Entry>(start + position); }

    PlainRing memory{ring_size, limits<Format>.entry_size()};
    WorkRing<Format> ring;
    Request *bad = nullptr;
    std::vector<uint32_t> used_at_doorbell;
};

using Formats = testing::Types<SendFormat, RecvFormat>;
TYPED_TEST_SUITE(Posting, Formats, );

TYPED_TEST(Posting, KeepsOrderAcrossTheWrap)
{
    for (uint32_t lap = 0; lap < 5; lap++) {
        ASSERT_EQ(this->post(this->list(3)[0]), 0);
        ASSERT_EQ(this->memory.used(), 3U);
        for (uint32_t i = 0; i < 3; i++)
            EXPECT_EQ(this->entry(lap * 3 + i).wr_id, i);
        this->finish(3);
    }
    EXPECT_EQ(this->bad, nullptr);
}

TYPED_TEST(Posting, FillsEverySlotAndThenRefuses)
{
    auto requests = this->list(ring_size + 1);

    EXPECT_EQ(this->post(requests[0]), ENOMEM);
    EXPECT_EQ(this->bad, &requests[ring_size]);
    EXPECT_EQ(this->memory.used(), ring_size);
    EXPECT_EQ(this->entry(0).wr_id, 0U);

    this->memory.head() += 1;
    EXPECT_EQ(this->post(requests[ring_size]), ENOMEM) << "it has not been polled";
    this->ring.polled() += 1;
    EXPECT_EQ(this->post(requests[ring_size]), 0);
    EXPECT_EQ(this->entry(ring_size).wr_id, ring_size);
}

TYPED_TEST(Posting, StopsAtABadSgeCountAndPostsWhatCameBefore)
{
    this->memory.flags() = ZW_RING_DOORBELL;
    for (const int count : {3, -1, 256}) {
        auto requests = this->list(3);

        requests[1].num_sge = count;
        EXPECT_EQ(this->post(requests[0]), EINVAL);
        EXPECT_EQ(this->bad, &requests[1]);
    }
    EXPECT_EQ(this->used_at_doorbell, (std::vector<uint32_t>{1, 2, 3}));
}

TYPED_TEST(Posting, IsRefusedOnlyWhileTheRingIsClosed)
{
    auto requests = this->list(2);

    this->memory.flags() = ZW_RING_CLOSED | ZW_RING_DOORBELL;
    EXPECT_EQ(this->post(requests[0]), EINVAL);
    EXPECT_EQ(this->bad, requests.data());
    EXPECT_EQ(this->memory.used(), 0U);
    EXPECT_TRUE(this->used_at_doorbell.empty());

    this->memory.flags() = ~ZW_RING_CLOSED;
    EXPECT_EQ(this->post(requests[0]), 0);
}

TYPED_TEST(Posting, RingsOnceForAListAndOnlyWhenAsked)
{
    EXPECT_EQ(this->post(this->list(1)[0]), 0);
    EXPECT_TRUE(this->used_at_doorbell.empty());

    this->memory.flags() = ZW_RING_DOORBELL;
    EXPECT_EQ(this->post(this->list(3)[0]), 0);
    EXPECT_EQ(this->used_at_doorbell, std::vector<uint32_t>{4});
}

TYPED_TEST(Posting, CopiesTheSges)
{
    std::array<ibv_sge, 2> sges{{{0x1122334455667788, 10, 11}, {20, 0, 21}}};
    auto request = this->list(1)[0];

    request.sg_list = sges.data();
    request.num_sge = 2;
    ASSERT_EQ(this->post(request), 0);
    if constexpr (std::is_same_v<TypeParam, SendFormat>)
        EXPECT_EQ(this->entry(0).count, 2U);
    else
        EXPECT_EQ(this->entry(0).num_sge, 2U);
    EXPECT_EQ(std::memcmp(&this->entry(0) + 1, sges.data(), sizeof(sges)), 0);
}

TYPED_TEST(Posting, LosesNothingFromManyThreads)
{
    constexpr uint32_t posters = 3;
    constexpr uint32_t each = 2000;
    std::array<uint32_t, posters> seen{};
    std::vector<std::jthread> threads;

    threads.reserve(posters);
    for (uint64_t poster = 0; poster < posters; poster++) {
        threads.emplace_back([this, poster] {
            typename TypeParam::Request request{};
            typename TypeParam::Request *refused = nullptr;

            for (request.wr_id = poster; request.wr_id < uint64_t{posters} * each; request.wr_id += posters) {
                while (this->ring.post(&request, &refused, [] {}) == ENOMEM)
                    std::this_thread::yield();
            }
        });
    }
    for (uint32_t i = 0; i < posters * each; i++) {
        while (this->memory.used() == 0)
            std::this_thread::yield();
        const uint64_t id = this->entry(i).wr_id;

        EXPECT_EQ(id / posters, seen.at(id % posters)++);
        this->finish(1);
    }
}

using Receiving = Posting<RecvFormat>;

TEST_F(Receiving, ZeroesTheReservedField)
{
    ASSERT_EQ(post(list(1)[0]), 0);
    EXPECT_EQ(entry(0).reserved, 0U);
}

struct Sending : Posting<SendFormat> {
    // Fills in the fields of every opcode, so that a stray copy shows.
    static ibv_send_wr request(ibv_wr_opcode opcode, unsigned flags = 0, std::span<ibv_sge> sges = {})
    {
        ibv_send_wr request{};

        request.opcode = opcode;
        request.send_flags = flags;
        request.sg_list = sges.data();
        request.num_sge = static_cast<int>(sges.size());
        request.invalidate_rkey = 7;
        request.wr.rdma = {.remote_addr = 0x100000008, .rkey = 9};
        return request;
    }

    static ibv_sge sge(const std::string &text)
    {
        return {reinterpret_cast<uintptr_t>(text.data()), static_cast<uint32_t>(text.size()), 0};
    }

    void expect_entry(ibv_send_wr request, const zw_send_entry &expected)
    {
        ASSERT_EQ(post(request), 0);
        EXPECT_EQ(std::memcmp(&memory.at<Entry>(memory.head()), &expected, sizeof(expected)), 0)
            << "opcode " << request.opcode;
        finish(1);
    }

    void expect_refusal(ibv_send_wr request, int error)
    {
        EXPECT_EQ(post(request), error) << "opcode " << request.opcode;
        EXPECT_EQ(bad, &request);
        EXPECT_EQ(memory.used(), 0U);
        bad = nullptr;
    }
};

TEST_F(Sending, SetsOnlyTheFieldsOfItsOpcode)
{
    zw_send_entry expected{};

    expected.opcode = IB_UVERBS_WR_SEND;
    expect_entry(request(IBV_WR_SEND), expected);

    expected.opcode = IB_UVERBS_WR_SEND_WITH_INV;
    expected.flags = ZW_SEND_SOLICITED;
    expected.rkey = 7;
    expect_entry(request(IBV_WR_SEND_WITH_INV, IBV_SEND_SOLICITED), expected);

    expected.opcode = IB_UVERBS_WR_RDMA_WRITE;
    expected.flags = ZW_SEND_FENCE;
    expected.remote.addr = 0x100000008;
    expected.rkey = 9;
    expect_entry(request(IBV_WR_RDMA_WRITE, IBV_SEND_FENCE), expected);

    expected.opcode = IB_UVERBS_WR_RDMA_READ;
    expected.flags = ZW_SEND_SIGNALED;
    expect_entry(request(IBV_WR_RDMA_READ, IBV_SEND_SIGNALED), expected);
}

TEST_F(Sending, CarriesImmediateDataAndAtomicOperands)
{
    zw_send_entry expected{};

    expected.opcode = IB_UVERBS_WR_SEND_WITH_IMM;
    expected.immediate = 7;
    expect_entry(request(IBV_WR_SEND_WITH_IMM), expected);

    expected.opcode = IB_UVERBS_WR_RDMA_WRITE_WITH_IMM;
    expected.remote.addr = 0x100000008;
    expected.rkey = 9;
    expect_entry(request(IBV_WR_RDMA_WRITE_WITH_IMM), expected);

    ibv_send_wr atomic = request(IBV_WR_ATOMIC_FETCH_AND_ADD);

    atomic.wr.atomic = {.remote_addr = 16, .compare_add = 1ULL << 40U, .swap = 1ULL << 50U, .rkey = 9};
    expected.opcode = IB_UVERBS_WR_ATOMIC_FETCH_AND_ADD;
    expected.immediate = 0;
    expected.remote = {.addr = 16, .compare_add = 1ULL << 40U, .swap = 0};
    expect_entry(atomic, expected);

    atomic.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
    expected.opcode = IB_UVERBS_WR_ATOMIC_CMP_AND_SWP;
    expected.remote.swap = 1ULL << 50U;
    expect_entry(atomic, expected);
}

TEST_F(Sending, BindsAndInvalidatesWithoutTheList)
{
    std::array<ibv_sge, 3> leftovers{};
    ibv_send_wr bind = request(IBV_WR_BIND_MW, IBV_SEND_INLINE, leftovers);
    ibv_mw window{.context = nullptr, .pd = nullptr, .rkey = 0xabcd01, .handle = 0, .type = IBV_MW_TYPE_2};
    ibv_mr region{};
    zw_send_entry expected{};

    expected.opcode = IB_UVERBS_WR_LOCAL_INV;
    expected.rkey = 7;
    expect_entry(request(IBV_WR_LOCAL_INV, 0, leftovers), expected);

    region.lkey = 5;
    bind.bind_mw = {&window, 0xabcd42, {&region, 3, 4, IBV_ACCESS_ZERO_BASED | IBV_ACCESS_RELAXED_ORDERING}};
    expected.opcode = IB_UVERBS_WR_BIND_MW;
    expected.rkey = 0xabcd01;
    expected.bind = {
        .addr = 3, .length = 4, .lkey = 5, .access = IBV_ACCESS_ZERO_BASED, .key = 0x42, .reserved = 0};
    expect_entry(bind, expected);

    window.type = IBV_MW_TYPE_1;
    expect_refusal(bind, EINVAL);
    window.type = IBV_MW_TYPE_2;
    bind.bind_mw.bind_info = {&region, 3, 4, 1U << 8U};
    expect_refusal(bind, EINVAL);
    bind.bind_mw.bind_info = {nullptr, 3, 4, 0};
    expect_refusal(bind, EINVAL);
}

TEST_F(Sending, GathersInlineDataUpToTheLimit)
{
    const std::string first(13, 'a');
    const std::string second(27, 'b');
    std::array sges{sge(first), sge(second)};
    zw_send_entry expected{};

    expected.opcode = IB_UVERBS_WR_SEND;
    expected.flags = ZW_SEND_INLINE;
    expected.count = 40;
    expect_entry(request(IBV_WR_SEND, IBV_SEND_INLINE, sges), expected);
    EXPECT_EQ(std::string(reinterpret_cast<const char *>(&entry(0) + 1), 40), first + second);

    sges = {};
    expected.count = 0;
    expect_entry(request(IBV_WR_SEND, IBV_SEND_INLINE, sges), expected);
}

TEST_F(Sending, RefusesTooMuchInlineData)
{
    const std::string text(28, 'a');
    std::array sges{sge(text), sge(text)};

    // The second would wrap a 32-bit sum to 0.
    for (const uint32_t length : {13U, UINT32_MAX - 27}) {
        sges[1].length = length;
        expect_refusal(request(IBV_WR_SEND, IBV_SEND_INLINE, sges), EINVAL);
    }
}

TEST_F(Sending, RefusesAnInlineReadAndUnknownFlags)
{
    expect_refusal(request(IBV_WR_RDMA_READ, IBV_SEND_INLINE), EINVAL);
    expect_refusal(request(IBV_WR_ATOMIC_CMP_AND_SWP, IBV_SEND_INLINE), EINVAL);
    expect_refusal(request(IBV_WR_SEND, IBV_SEND_IP_CSUM), EINVAL);
    expect_refusal(request(IBV_WR_SEND, 1U << 8U), EINVAL);
}

TEST_F(Sending, RefusesWhatTheTypeOfQpLacks)
{
    expect_refusal(request(IBV_WR_TSO), EOPNOTSUPP);

    ring.attach(memory, {.type = IBV_QPT_UC});
    for (const auto opcode :
         {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV})
        expect_refusal(request(opcode), EINVAL);

    ring.attach(memory, {.type = IBV_QPT_UD});
    for (const auto opcode :
         {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ, IBV_WR_LOCAL_INV})
        expect_refusal(request(opcode), EINVAL);

    ibv_send_wr unaddressed = request(IBV_WR_SEND);

    unaddressed.wr.ud.ah = nullptr;
    expect_refusal(unaddressed, EINVAL);
}

} // namespace
} // namespace zwarp
