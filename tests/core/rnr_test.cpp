// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A Send that finds no receive: a zwarp peer is told to send it again, and a plain one is kept waiting.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

struct LateReceive : ModeTest {};
IN_MODES(LateReceive, plain, plain_without_crc, extended, extended_without_crc, reliable);

TEST_P(LateReceive, NothingOvertakesTheSendAndAllIsCarriedOutOnce)
{
    for (const u32 size : {0U, 100U, large}) {
        SCOPED_TRACE(size);
        Connection conn(GetParam());
        Endpoint &sender = conn.a, &receiver = conn.b;
        const Mr &source = sender.add_mr(size), &copy = sender.add_mr(size);
        const Mr &sink = receiver.add_mr(size), &target = receiver.add_mr(size);

        sender.post_send({source.whole()});
        sender.post_write({source.whole()}, remote(target));
        sender.post_read({copy.whole()}, remote(sink));
        conn.settle();
        conn.settle();
        EXPECT_TRUE(target.unchanged() && copy.unchanged() && zw_qp_wants_receive(&receiver));
        EXPECT_EQ(zw_rx_stalled(&receiver), !GetParam().extended);

        receiver.post_receive({sink.whole()});
        conn.settle();
        EXPECT_EQ(join({sink.bytes(), target.bytes(), copy.bytes()}),
                  join({source.bytes(), source.bytes(), source.bytes()}));
        EXPECT_EQ(std::tuple(outcomes(sender.requests_done), outcomes(receiver.receives_done),
                             receiver.counters[ZW_LATE_RECEIVES], receiver.counters[ZW_RX_PLACED_BYTES]),
                  std::tuple("1 ok, 2 ok, 3 ok", "1 ok", 1U, 2 * size));
    }
}

TEST_P(LateReceive, EachReceiveLetsOneSendThrough)
{
    const Mr &source = a.add_mr(40), &sink = b.add_mr(40);

    for (u32 i = 0; i < 40; i++)
        a.post({.inline_data = source.bytes(i, 1)});
    for (u32 i = 0; i < 40; i++) {
        settle();
        ASSERT_EQ(b.receives_done.size(), i);
        b.post_receive({sink.sge(i, 1)});
    }
    settle();
    EXPECT_EQ(sink.bytes(), source.bytes());
}

struct Stall : ModeTest {};
IN_MODES(Stall, plain, plain_without_crc);

TEST_P(Stall, GivingUpBlamesTheSend)
{
    a.mss = 8948;
    a.post_send({a.add_mr(large).whole()});
    const Bytes sent = output(a);
    b.receive(sent);
    EXPECT_EQ(b.input, sent);

    b.give_up_stall();
    const Bytes answer = output(b);
    EXPECT_EQ(parse(answer, false).at(0).payload, join({hex("1202c000"), parse(sent, false).at(0).header()}));
    a.receive(answer);
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 not ready");
}

struct RnrNak : ModeTest {
    Mr &source = a.add_mr(large);
    Mr &sink = b.add_mr(large);
};
IN_MODES(RnrNak, extended, extended_without_crc);

TEST_P(RnrNak, TheSenderKeepsQuietUntilToldAndTheReceiverKeepsNothing)
{
    a.post_send({source.sge(0, 10)});
    b.receive(output(a));
    EXPECT_EQ(b.input, Bytes());
    const Bytes refused = output(b);
    // The hello and the Send were 64 bytes.
    EXPECT_EQ(parse(refused, false).at(0).payload, hex("02010000 00000040 00000001 00000001"));

    a.receive(refused);
    a.post_write({}, {});
    EXPECT_EQ(std::tuple(output(a), outcomes(a.requests_done)), std::tuple(Bytes(), ""));

    b.post_receive({sink.whole()});
    EXPECT_EQ(output_frames(b).at(0).payload, hex("02020000 00000040 00000001 00000001"));
}

TEST_P(RnrNak, ResponsesAndAcksGetPastAWaitingSend)
{
    const Mr &early = a.add_mr(large), &copy = b.add_mr(large), &target = a.add_mr(large);

    a.post_read({early.whole()}, remote(sink));
    a.post_send({source.whole()});
    settle();
    b.post_read({copy.whole()}, remote(source));
    b.post_write({sink.whole()}, remote(target));
    settle();
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.requests_done), "1 ok; 1 ok, 2 ok");
    EXPECT_EQ(join({early.bytes(), copy.bytes(), target.bytes()}),
              join({sink.bytes(), source.bytes(), sink.bytes()}));
}

TEST_P(RnrNak, AHalfSentMessageStartsAgainEvenIfTheReceiveComesAtOnce)
{
    a.post_send({source.whole()});
    EXPECT_TRUE(a.transmit(70000));
    deliver(a);
    b.post_receive({sink.whole()});
    a.receive(output(b));
    settle();
    EXPECT_EQ(sink.bytes(), source.bytes());
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.receives_done), "1 ok; 1 ok");
}

TEST_P(RnrNak, ASendWhoseNumberHasWrappedIsFoundAgain)
{
    age(UINT32_MAX);
    b.post_receive({sink.sge(0, 1)});
    a.post_send({source.sge(0, 1)});
    a.transmit_all();
    deliver(a);
    a.post_send({source.sge(1, 1)});
    a.transmit_all();
    a.receive(output(b));
    EXPECT_EQ(outcomes(a.requests_done), "1 ok");

    settle();
    b.post_receive({sink.sge(1, 1)});
    settle();
    EXPECT_EQ(sink.bytes(0, 2), source.bytes(0, 2));
}

TEST_P(RnrNak, AWaitingSendIsFlushedAndNeverSucceeds)
{
    a.post_send({source.sge(0, 10)});
    a.post_write({}, {});
    b.receive(output(a));
    // The RNR NAK leaves in the closing ack, which also confirms both frames.
    b.finish();
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 flushed, 2 flushed");
}

// The first attempt is only dropped, but its CRC is checked before that.
TEST_P(RnrNak, ACopiedReplayDoesNotCompleteWhileTheFirstAttemptIsInFlight)
{
    a.on_completion = [&](const zw_completion &) { source.scribble(); };
    a.post_send({source.whole()});
    a.transmit_all();
    deliver(a, 70000);
    b.post_receive({sink.whole()});
    a.can_zc = false;
    a.receive(output(b));
    a.transmit_all();
    EXPECT_EQ(outcomes(a.requests_done), "");
    settle();
    EXPECT_EQ(std::tuple(outcomes(b.receives_done), b.error), std::tuple("1 ok", 0U));
    EXPECT_EQ(sink.bytes(), source.original());
}

TEST(RetryTime, IsTheReceiversAndFollowsTheTableOfVerbs)
{
    const u32 microseconds[32] = {655360, 10,    20,    30,     40,     60,     80,     120,
                                  160,    240,   320,   480,    640,    960,    1280,   1920,
                                  2560,   3840,  5120,  7680,   10240,  15360,  20480,  30720,
                                  40960,  61440, 81920, 122880, 163840, 245760, 327680, 491520};

    // Only five bits count.
    for (u32 code = 0; code <= UINT8_MAX; code++) {
        Connection conn(reliable);

        conn.a.attr.rnr_retry = 1;
        conn.a.setup.rnr_timer = 12;
        conn.b.setup.rnr_timer = code;
        conn.a.post_send({});
        conn.settle();
        ASSERT_TRUE(conn.a.ext.waiting);
        EXPECT_EQ(zw_qp_limit_waits(&conn.a, 0), u64{1000} * microseconds[code % 32]) << code;
    }
}

} // namespace
} // namespace zwarp::model
