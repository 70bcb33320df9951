// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// How long a Send waits for a receive, and a disconnect for a poll.
#include "tests/core/support.h"

extern "C" {
#include "core/wqe.h"
}

namespace zwarp::model {
namespace {

constexpr u64 start = 777 * ZW_MSEC;

void send_to_nobody(Connection &conn)
{
    conn.a.post_send({});
    conn.settle();
}

TEST(Waits, APlainPeersSendWaitsFiveSecondsEach)
{
    constexpr u64 limit = 5000 * ZW_MSEC;
    Connection conn(plain);

    EXPECT_FALSE(zw_qp_is_waiting(&conn.b));
    send_to_nobody(conn);
    ASSERT_TRUE(zw_qp_is_waiting(&conn.b));
    EXPECT_EQ(zw_qp_limit_waits(&conn.b, start), start + limit);
    EXPECT_EQ(zw_qp_limit_waits(&conn.b, start + limit - 1), start + limit);

    conn.b.post_receive({});
    send_to_nobody(conn);
    EXPECT_EQ(zw_qp_limit_waits(&conn.b, start + limit), start + 2 * limit);
    EXPECT_EQ(zw_qp_limit_waits(&conn.b, start + 2 * limit), ZW_NEVER);
    EXPECT_EQ(std::tuple(conn.b.state, conn.b.error), std::tuple(ZW_CLOSING, ZW_ERR_NO_BUFFER));
}

TEST(Waits, OneEmptyWriteFollowsARequestThatAPlainPeerIsSlowToAcknowledge)
{
    constexpr u64 due = start + ZW_MSEC / 10;
    Connection conn(plain);

    conn.settle();
    conn.a.post_send({});
    ASSERT_EQ(output_frames(conn.a).size(), 1U);
    ASSERT_TRUE(zw_qp_may_prompt_ack(&conn.a));
    EXPECT_EQ(zw_qp_prompt_ack(&conn.a, start), due);
    EXPECT_EQ(zw_qp_prompt_ack(&conn.a, due - 1), due);
    EXPECT_TRUE(output(conn.a).empty());

    EXPECT_EQ(zw_qp_prompt_ack(&conn.a, due), 0U);
    EXPECT_FALSE(zw_qp_may_prompt_ack(&conn.a));
    EXPECT_EQ(output(conn.a).size(), size_t{ZW_LENGTH_SIZE + ZW_TAGGED_SIZE + ZW_CRC_SIZE});
    EXPECT_TRUE(output(conn.a).empty());
}

TEST(Waits, NoPromptFollowsARequestThatIsConfirmedUnsignaledOrForZwarp)
{
    Connection confirmed(plain), unsignaled(plain), zwarp(extended);

    confirmed.b.post_receive({});
    confirmed.a.post_send({});
    confirmed.settle();
    unsignaled.a.post({.flags = 0});
    unsignaled.a.transmit_all();
    zwarp.a.post_send({});
    zwarp.a.transmit_all();
    for (const Connection *conn : {&confirmed, &unsignaled, &zwarp})
        EXPECT_FALSE(zw_qp_may_prompt_ack(&conn->a));
}

TEST(Waits, OnlyRcByHandGivesUpAfterAnRnrNakAndNotWithSevenRetries)
{
    for (const auto &[mode, retries, time] : {std::tuple(reliable, 3, u64{3} * 640000),
                                              {reliable, 0, 0},
                                              {reliable, 7, ZW_NEVER},
                                              {extended, 3, ZW_NEVER}}) {
        Connection conn(mode);

        conn.a.attr.rnr_retry = retries;
        conn.b.setup.rnr_timer = 12;
        send_to_nobody(conn);
        ASSERT_TRUE(zw_qp_is_waiting(&conn.a));
        EXPECT_EQ(zw_qp_limit_waits(&conn.a, 0), time != 0 ? time : ZW_NEVER);
        EXPECT_EQ(zw_sq_failure(&conn.a), time != 0 ? ZW_SUCCESS : ZW_RECEIVER_NOT_READY);
        EXPECT_EQ(zw_qp_limit_waits(&conn.a, time), ZW_NEVER);
        EXPECT_EQ(zw_sq_failure(&conn.a), time == ZW_NEVER ? ZW_SUCCESS : ZW_RECEIVER_NOT_READY);
    }
}

TEST(Waits, AnEntryIsUnpolledUntilTheHeadPassesIt)
{
    const auto holds = [](u32 end, u32 head, u32 moved_end) {
        zw_ring_header header{};
        zw_ring ring{};

        header.head = head;
        header.moved_end = moved_end;
        ring.header = &header;
        ring.entries = 8;
        return zw_cq_ring_holds(&ring, end);
    };

    EXPECT_FALSE(holds(0, 0, 0));
    EXPECT_TRUE(holds(8, 0, 0));
    EXPECT_TRUE(holds(0, UINT32_MAX, UINT32_MAX));
    EXPECT_FALSE(holds(5, 5, 0));
    EXPECT_FALSE(holds(5, 100, 0));
    EXPECT_TRUE(holds(5, 5, 6));
    EXPECT_FALSE(holds(5, 6, 6));
}

TEST(Waits, OnlyAPeersDisconnectWaitsForSuccessesToBePolledAndOnlyBriefly)
{
    for (const u8 op : {ZW_OP_SEND, ZW_OP_RECEIVE}) {
        Connection conn;
        Endpoint &end = conn.a;
        zw_completion done{};

        done.op = op;
        zw_completion_added(&end, &done, 1);
        done.status = ZW_FLUSHED;
        zw_completion_added(&end, &done, 2);
        zw_qp_lose(&end);
        zw_qp_enter_error(&end, start);
        zw_qp_enter_error(&end, 2 * start);
        EXPECT_EQ(zw_qp_disconnect_due(&end, start), start + ZW_MSEC);
        EXPECT_EQ(zw_qp_disconnect_due(&end, start + 248 * ZW_MSEC), start + 250 * ZW_MSEC);
        EXPECT_EQ(zw_qp_disconnect_due(&end, start + 250 * ZW_MSEC), 0U);
        end.polled.at(op == ZW_OP_RECEIVE) = 1;
        EXPECT_EQ(zw_qp_disconnect_due(&end, start), 0U);
        end.polled = {};
        zw_qp_close(&end);
        EXPECT_EQ(zw_qp_disconnect_due(&end, start), 0U);
    }
}

} // namespace
} // namespace zwarp::model
