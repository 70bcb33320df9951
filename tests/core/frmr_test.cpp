// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Regions that are used locally and can be invalidated, as ULPs have them.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

struct FastMrs : ModeTest {
    void read_and_invalidate(const Sges &sink)
    {
        a.post({ZW_OP_READ, sink, remote(far), ZW_WORK_SIGNALED | ZW_WORK_INVALIDATE});
    }

    Mr &near = a.add_fast_mr(large);
    Mr &far = b.add_fast_mr(large);
};
IN_EVERY_MODE(FastMrs);

TEST_P(FastMrs, AReadInvalidatesItsSinkAfterTheLastByteAndBeforeItCompletes)
{
    read_and_invalidate({near.whole()});
    a.transmit_all();
    deliver(a);
    b.transmit_all();
    deliver(b, midway);
    EXPECT_TRUE(near.registered);

    a.on_completion = [this](const zw_completion &) { EXPECT_FALSE(near.registered); };
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok");
    EXPECT_EQ(near.bytes(), far.bytes());
    EXPECT_TRUE(far.registered);
}

TEST_P(FastMrs, ARegionAnswersToItsAliasWithinTheSameBounds)
{
    Remote aliased = remote(far);

    far.alias = 0xffff888000000000 - far.base;
    aliased.addr += far.alias;
    a.post({ZW_OP_WRITE, {near.whole()}, aliased});
    settle();
    EXPECT_EQ(far.bytes(), near.bytes());

    aliased.addr++;
    a.post({ZW_OP_READ, {near.whole()}, aliased});
    settle();
    EXPECT_EQ(b.error, ZW_ERR_SOURCE_BOUNDS);
}

TEST_P(FastMrs, AReadFailsIfItsSinkCannotBeInvalidated)
{
    read_and_invalidate({a.add_mr(10).whole()});
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_EQ(a.requests_done[0].status, ZW_MW_BIND_ERROR);
    EXPECT_EQ(a.error, ZW_ERR_LOCAL);
}

TEST_P(FastMrs, AnEmptyReadHasNoSinkToInvalidate)
{
    read_and_invalidate({});
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_EQ(a.requests_done[0].status, ZW_MW_BIND_ERROR);
    EXPECT_TRUE(near.registered);
}

TEST_P(FastMrs, ARequestFailsIfItsSourceIsInvalidatedUnderIt)
{
    const Bytes untouched = far.bytes(midway, large - midway);

    a.can_zc = false;
    a.post_write({near.whole()}, remote(far));
    ASSERT_TRUE(a.transmit(midway));
    ASSERT_TRUE(a.invalidate(near.key));
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_EQ(a.requests_done[0].status, ZW_LOCAL_PROTECTION_ERROR);
    EXPECT_EQ(far.bytes(midway, large - midway), untouched);
}

TEST_P(FastMrs, AResponseIsNotPlacedOnceItsSinkIsInvalidated)
{
    a.post_read({near.whole()}, remote(far));
    a.transmit_all();
    ASSERT_TRUE(a.invalidate(near.key));
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_NE(a.requests_done[0].status, ZW_SUCCESS);
    EXPECT_TRUE(near.unchanged());
}

TEST_P(FastMrs, AnInOrderEndTakesWholeMessagesAndCopiesEveryResponse)
{
    a.setup.in_order_only = b.setup.in_order_only = true;
    const Mr &sink = b.add_mr(large);

    for (int round = 0; round < 2; round++) {
        b.post_receive({sink.whole()});
        a.post_send({near.whole()});
        settle();
        EXPECT_EQ(sink.bytes(), near.bytes());
        a.post_read({near.whole()}, remote(far));
        settle();
    }
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok, 4 ok");
    EXPECT_EQ(near.bytes(), far.bytes());
    EXPECT_EQ(b.counters[ZW_TX_COPIED_BYTES], 2 * large);
}

TEST_P(FastMrs, AnInOrderEndRefusesASendWithAGap)
{
    Frame frame = send_frame(1, Bytes(10));

    frame.offset = 1;
    b.setup.in_order_only = true;
    b.post_receive({far.whole()});
    b.receive(frame.encode());
    EXPECT_EQ(b.error, ZW_ERR_MESSAGE_OFFSET);
    EXPECT_TRUE(far.unchanged());
}

TEST_P(FastMrs, AnInOrderEndRefusesAResponseThatRepeatsOneHalf)
{
    Frame half = response_frame(read_sink, Bytes(10));
    const Bytes last = half.encode();

    half.control &= ~0x4000;
    a.setup.in_order_only = true;
    a.post_read({near.sge(0, 20)}, remote(far));
    a.transmit_all();
    a.receive(join({half.encode(), last}));
    EXPECT_EQ(a.error, ZW_ERR_SINK_BOUNDS);
    EXPECT_EQ(outcomes(a.requests_done), "");
}

} // namespace
} // namespace zwarp::model
