// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// When a peer counts as gone, by what TCP shows.
#include <memory>

#include "tests/core/support.h"

extern "C" {
#include "core/keepalive.h"
}

namespace zwarp::model {
namespace {

constexpr u32 second = 1000, hour = 3600 * second, peer_timeout = 30, request_timeout = 10 * second;

// TCP's state this many milliseconds after the trouble began.
using Trouble = zw_tcp_status (*)(u32 time);

zw_tcp_status outage(u32 time)
{
    return {time, static_cast<u8>(time / (3 * second)), 0, true, true};
}

// Each probe for a window is answered, and they come two minutes apart.
zw_tcp_status stopped_reader(u32 time)
{
    const u32 since_probe = time % (120 * second);

    return {since_probe != 0 ? since_probe : 120 * second, 0, static_cast<u8>(since_probe == 0), false, true};
}

struct Keepalive : testing::Test {
    void start(const Mode &mode, bool with_request)
    {
        conn = std::make_unique<Connection>(mode);
        zw_keepalive_init(&watch, mode.transport, peer_timeout);
        if (with_request)
            conn->a.post_write({}, {});
        conn->a.transmit_all();
    }

    // Returns how long the peer was waited for, or 0 if it still is after a day.
    u32 endure(Trouble trouble, u32 own_timeout = request_timeout)
    {
        constexpr u64 origin = hour;

        for (u32 time = 0; time < 24 * hour; time = watch.next_check - origin) {
            const zw_tcp_status tcp = trouble(time);

            if (zw_keepalive_check(&watch, &conn->a, &tcp, own_timeout, origin + time))
                return time;
            // Nor may TCP give up by itself.
            if (watch.user_timeout != 0 && watch.user_timeout <= time + second)
                return time;
        }
        return 0;
    }

    std::unique_ptr<Connection> conn;
    zw_peer_watch watch{};
};

TEST_F(Keepalive, ARequestWaitsAsLongAsItsTransportSays)
{
    for (const auto &[mode, limit] :
         {std::pair(extended, peer_timeout * second), std::pair(reliable, request_timeout),
          std::pair(unreliable, peer_timeout * second)}) {
        start(mode, true);

        // The try after the limit comes within three seconds.
        const u32 waited = endure(outage);

        EXPECT_TRUE(waited > limit && waited <= limit + 4 * second) << waited;
    }
}

TEST_F(Keepalive, AnOutageThatEndsBetweenTwoTriesIsSurvived)
{
    start(reliable, true);
    EXPECT_EQ(
        endure([](u32 time) {
            constexpr u32 next_try = 12 * second;

            return time < next_try ? outage(std::min(time, 7 * second)) : zw_tcp_status{0, 0, 0, false, true};
        }),
        0U);
}

TEST_F(Keepalive, TcpsLastTryIsNotAwaitedForLong)
{
    start(reliable, true);
    EXPECT_NEAR(endure([](u32 time) {
                    return zw_tcp_status{time, outage(std::min(time, 7 * second)).retransmits, 0, true, true};
                }),
                request_timeout + ZW_RETRANSMIT_TIME + second, second);
}

TEST_F(Keepalive, AnInfiniteTimeOutIsOne)
{
    start(reliable, true);
    EXPECT_EQ(endure(outage, 0), 0U);
}

TEST_F(Keepalive, AnIdleQpConnectedByHandOutlivesAnyOutage)
{
    start(reliable, false);
    EXPECT_EQ(endure(outage), 0U);
    EXPECT_TRUE(watch.user_timeout != 0 && !watch.keepalive);
}

TEST_F(Keepalive, APeerThatTakesNothingButAnswersIsAlive)
{
    for (const Mode &mode : {extended, reliable}) {
        start(mode, true);
        EXPECT_EQ(endure(stopped_reader), 0U);
        EXPECT_EQ(watch.user_timeout, 0U);
    }
}

TEST_F(Keepalive, ARequestThatOnlyTcpHasAcknowledgedIsFollowedByProbes)
{
    start(reliable, true);
    EXPECT_NEAR(endure([](u32 time) {
                    return zw_tcp_status{time, 0, static_cast<u8>(time / second), false, false};
                }),
                request_timeout + second, second);
    EXPECT_TRUE(watch.keepalive);
}

TEST_F(Keepalive, AnIdleStreamNeedsNoTimer)
{
    const zw_tcp_status quiet{};

    start(reliable, true);
    conn->settle();
    EXPECT_TRUE(zw_keepalive_is_active(&watch, &conn->a));
    EXPECT_FALSE(zw_keepalive_check(&watch, &conn->a, &quiet, request_timeout, hour));
    EXPECT_FALSE(zw_keepalive_is_active(&watch, &conn->a));
}

TEST_F(Keepalive, KeepAliveProbesFitThePeerTimeout)
{
    for (const u32 seconds : {2, 3, 30, 31, 3600}) {
        const auto [idle, interval, count] = zw_keepalive_init(&watch, ZW_IWARP, seconds);

        EXPECT_TRUE(watch.keepalive && idle != 0 && count != 0);
        EXPECT_LT(idle + (count - 1) * interval - seconds, interval) << seconds;
    }
    // TCP refuses 0.
    EXPECT_EQ(zw_keepalive_init(&watch, ZW_IWARP, 1).count, 1U);
    zw_keepalive_init(&watch, ZW_IWARP, 0);
    EXPECT_FALSE(watch.keepalive);
}

} // namespace
} // namespace zwarp::model
