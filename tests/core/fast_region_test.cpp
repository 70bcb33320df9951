// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Regions that are used locally and can be invalidated, as kernel consumers have them.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

struct FastRegions : ModeTest {
    void read_and_invalidate(const Spans &sink)
    {
        a.post({ZW_OP_READ, sink, remote(far), ZW_WORK_SIGNALED | ZW_WORK_INVALIDATE});
    }

    Region &near = a.add_fast_region(large);
    Region &far = b.add_fast_region(large);
};
IN_EVERY_MODE(FastRegions);

TEST_P(FastRegions, AReadInvalidatesItsSinkAfterTheLastByteAndBeforeItCompletes)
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

TEST_P(FastRegions, AReadFailsIfItsSinkCannotBeInvalidated)
{
    read_and_invalidate({a.add_region(10).whole()});
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_EQ(a.requests_done[0].status, ZW_WINDOW_ERROR);
    EXPECT_EQ(a.error, ZW_ERR_LOCAL);
}

TEST_P(FastRegions, AnEmptyReadHasNoSinkToInvalidate)
{
    read_and_invalidate({});
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_EQ(a.requests_done[0].status, ZW_WINDOW_ERROR);
    EXPECT_TRUE(near.registered);
}

TEST_P(FastRegions, ARequestFailsIfItsSourceIsInvalidatedUnderIt)
{
    const Bytes untouched = far.bytes(midway, large - midway);

    a.can_lend = false;
    a.post_write({near.whole()}, remote(far));
    ASSERT_TRUE(a.transmit(midway));
    ASSERT_TRUE(a.invalidate(near.key));
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_EQ(a.requests_done[0].status, ZW_LOCAL_PROTECTION_ERROR);
    EXPECT_EQ(far.bytes(midway, large - midway), untouched);
}

TEST_P(FastRegions, AResponseIsNotPlacedOnceItsSinkIsInvalidated)
{
    a.post_read({near.whole()}, remote(far));
    a.transmit_all();
    ASSERT_TRUE(a.invalidate(near.key));
    settle();
    ASSERT_EQ(a.requests_done.size(), 1U);
    EXPECT_NE(a.requests_done[0].status, ZW_SUCCESS);
    EXPECT_TRUE(near.unchanged());
}

} // namespace
} // namespace zwarp::model
