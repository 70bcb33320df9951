// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What every host decides alike.
#include "tests/core/support.h"

extern "C" {
#include "core/policy.h"
}

namespace zwarp::model {
namespace {

TEST(Policy, ARefusedCallIsRepeatedEverMoreSlowlyForASecond)
{
    std::vector<u32> times{0};

    while (const u32 pause = zw_reconnect_pause(times.back()))
        times.push_back(times.back() + pause);
    EXPECT_EQ(times, (std::vector<u32>{0, 20, 50, 95, 162, 263, 414, 641, 981, 1491}));
}

TEST(Policy, AnEntryIsUnpolledUntilTheHeadPassesIt)
{
    EXPECT_FALSE(zw_is_unpolled(0, 0, 8));
    EXPECT_TRUE(zw_is_unpolled(8, 0, 8));
    EXPECT_TRUE(zw_is_unpolled(0, UINT32_MAX, 8));
    EXPECT_FALSE(zw_is_unpolled(5, 5, 8));
    EXPECT_FALSE(zw_is_unpolled(5, 100, 8));
}

TEST(Policy, OnlyAPeersDisconnectWaitsForAPollAndOnlyBriefly)
{
    Endpoint end{0xa000};
    const zw_negotiated negotiated{};

    zw_qp_start(&end, &negotiated);
    zw_qp_lose(&end);
    zw_qp_flush(&end);
    EXPECT_EQ(zw_disconnect_pause(&end, 0), 1U);
    EXPECT_EQ(zw_disconnect_pause(&end, 249), 63U);
    EXPECT_EQ(zw_disconnect_pause(&end, 250), 0U);
    zw_qp_close(&end);
    EXPECT_EQ(zw_disconnect_pause(&end, 0), 0U);
}

TEST(Policy, OnlyASilentCloseLeadsToRevision1AndOnlyOnce)
{
    zw_mpa_params params{};
    zw_startup peer{};

    params.revision = 2;
    peer.received = 1;
    EXPECT_FALSE(zw_fall_back(&peer, &params));
    peer.received = 0;
    EXPECT_TRUE(zw_fall_back(&peer, &params) && params.revision == 1);
    EXPECT_FALSE(zw_fall_back(&peer, &params));
}

TEST(Policy, AFailureIsJudgedByTheService)
{
    for (const zw_transport transport : {ZW_IWARP, ZW_RC, ZW_UC}) {
        Endpoint end{0xa000};

        end.setup.transport = transport;
        EXPECT_EQ(zw_rnr_is_limited(&end, 6), transport == ZW_RC);
        EXPECT_FALSE(zw_rnr_is_limited(&end, 7));

        end.error = ZW_ERR_CRC;
        EXPECT_EQ(zw_terminate_alarm(&end), ZW_ALARM_FATAL);
        end.error = ZW_ERR_SINK_STAG;
        EXPECT_EQ(zw_terminate_alarm(&end), ZW_ALARM_ACCESS);
        end.peer_terminated = true;
        EXPECT_EQ(zw_terminate_alarm(&end), transport == ZW_IWARP ? ZW_ALARM_FATAL : ZW_NO_ALARM);
    }
}

} // namespace
} // namespace zwarp::model
