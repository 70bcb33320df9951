// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Words that users see.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

TEST(Names, CountersAreNamedInTheOrderOfTheirNumbers)
{
    EXPECT_STREQ(zw_counter_name(ZW_TX_ZEROCOPY_BYTES), "tx_zerocopy_bytes");
    EXPECT_STREQ(zw_counter_name(ZW_LATE_RECEIVES), "late_receives");
    EXPECT_STREQ(zw_counter_name(ZW_COUNTERS - 1), "page_faults");
}

TEST(Names, ATerminateHasItsLayerTypeAndCodeAndIsNeverCutShort)
{
    char text[ZW_TEXT_SIZE];

    EXPECT_STREQ(zw_terminate_text(text, ZW_ERR_SINK_STAG, false), "sent Terminate 1/1/0x00: unknown key");
    EXPECT_STREQ(zw_terminate_text(text, ZW_ERR_SOURCE_BOUNDS, true),
                 "received Terminate 0/1/0x01: outside the region, or its memory is not mapped");
    for (u32 error = ZW_ERR_LOCAL; error <= (ZW_ERR_LOCAL | 0x2fff); error++)
        ASSERT_TRUE(std::string_view(zw_terminate_text(text, error, true)).ends_with(zw_error_name(error)))
            << error;
}

TEST(Names, ARejectedDirectConnectionHasTheHintOfARefusedOne)
{
    EXPECT_STREQ(zw_direct_hint(-ENXIO), zw_direct_hint(-ECONNREFUSED));
    EXPECT_STREQ(zw_direct_hint(-EPROTO), "something other than zwarp listens there");
    EXPECT_EQ(zw_direct_hint(-ETIMEDOUT), nullptr);
}

} // namespace
} // namespace zwarp::model
