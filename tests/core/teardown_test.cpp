// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Revoking regions, closing, flushing, and using a queue pair again.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

struct Teardown : ModeTest {
    Teardown() { a.mss = b.mss = 8948; }

    Mr &near = a.add_mr(large);
    Mr &far = b.add_mr(large);
};
IN_EVERY_MODE(Teardown);

TEST_P(Teardown, RevokingARegionThatIsNoLongerInUseChangesNothing)
{
    b.post_receive({far.whole()});
    a.post_send({near.whole()});
    a.post_write({near.whole()}, remote(far));
    a.post_read({near.whole()}, remote(far));
    settle();
    EXPECT_FALSE(a.deregister(near) || b.deregister(far));
    a.post_read({}, {});
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok, 4 ok");
}

TEST_P(Teardown, ATargetRevokedInMidWriteGetsNoFurtherByte)
{
    a.post_write({near.whole()}, remote(far));
    a.transmit_all();
    b.receive(a.wire.take(midway));
    // With CRC on, a region is held only while a whole frame is placed.
    EXPECT_EQ(b.deregister(far), !GetParam().crc);
    const Bytes then = far.bytes();

    b.receive(a.wire.take());
    a.receive(output(b));
    settle();
    EXPECT_EQ(far.bytes(), then);
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), a.error),
              std::tuple("1 remote access", ZW_ERR_SINK_STAG));
}

TEST_P(Teardown, AReceiveRevokedInMidSendGetsNoFurtherByte)
{
    b.post_receive({far.whole()});
    b.post_receive({});
    a.post_send({near.whole()});
    a.transmit_all();
    deliver(a, midway);
    EXPECT_TRUE(b.deregister(far));
    const Bytes then = far.bytes();

    deliver(b);
    settle();
    EXPECT_EQ(far.bytes(), then);
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.receives_done),
              "1 remote operation; 1 local protection, 2 flushed");
}

TEST_P(Teardown, ASinkRevokedInMidResponseGetsNoFurtherByte)
{
    a.post_read({near.whole()}, remote(far));
    b.receive(output(a));
    b.transmit_all();
    deliver(b, midway);
    EXPECT_TRUE(a.deregister(near));
    const Bytes then = near.bytes();

    settle();
    EXPECT_EQ(near.bytes(), then);
    EXPECT_EQ(outcomes(a.requests_done), "1 local protection");
}

TEST_P(Teardown, ASourceRevokedInMidResponseFailsTheRead)
{
    b.can_zc = false;
    a.post_read({near.whole()}, remote(far));
    b.receive(output(a));
    b.transmit(midway);
    EXPECT_TRUE(b.deregister(far));
    far.scribble();
    settle();

    const u32 placed = a.counters[ZW_RX_PLACED_BYTES];
    EXPECT_EQ(near.bytes(), scattered(near, {near.sge(0, placed)}, far.original()));
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), a.error),
              std::tuple("1 remote access", ZW_ERR_SOURCE_STAG));
}

TEST_P(Teardown, ASourceRevokedWhileItsResponseIsInFlightIsNotRead)
{
    a.post_read({near.whole()}, remote(far));
    b.receive(output(a));
    b.transmit_all();
    const bool zc = !GetParam().crc;

    EXPECT_EQ(b.deregister(far), zc);
    far.scribble();
    settle();
    EXPECT_EQ(near.bytes(), zc ? near.original() : far.original());
    EXPECT_EQ(outcomes(a.requests_done), zc ? "1 flushed" : "1 ok");
}

TEST_P(Teardown, ASourceRevokedInMidSendFailsItsRequestAndNoOther)
{
    b.post_receive({far.whole()});
    a.post_read({}, {});
    a.post_send({near.whole()});
    a.post_write({}, {});
    a.transmit(midway);
    EXPECT_TRUE(a.deregister(near));
    settle();
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.receives_done),
              "1 flushed, 2 local protection, 3 flushed; 1 flushed");
}

TEST_P(Teardown, AFlushCompletesEverythingInOrderSignalledOrNot)
{
    a.post_write({}, {});
    settle();
    a.post({ZW_OP_READ, {near.whole()}, remote(far), 0});
    a.post({ZW_OP_WRITE, {}, {}, 0});
    a.post({ZW_OP_SEND, {near.whole()}, {}, ZW_WORK_FENCE});
    a.post_write({near.whole()}, remote(far));
    a.post_receive({near.whole()});
    a.post_receive({near.whole()});
    a.transmit_all();
    b.post_send({far.whole()});
    b.transmit_all();
    deliver(b, midway);

    zw_qp_close(&a);
    a.transmit_all();
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(a.receives_done), "1 ok; ");
    a.finish();
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(a.receives_done),
              "1 ok, 2 flushed, 3 flushed, 4 flushed, 5 flushed; 1 flushed, 2 flushed");
}

TEST_P(Teardown, WhatIsPostedAfterAFlushIsFlushedByTheNext)
{
    a.finish();
    output(a);
    EXPECT_TRUE(zw_qp_wants_request(&a) && zw_qp_wants_receive(&a));
    a.post_send({near.whole()});
    a.post_receive({near.whole()});
    EXPECT_EQ(output(a), Bytes());
    zw_qp_flush(&a);
    zw_qp_flush(&a);
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(a.receives_done), "1 flushed; 1 flushed");
}

TEST_P(Teardown, TheFirstEndCounts)
{
    zw_qp_close(&a);
    zw_qp_fail(&a, ZW_ERR_LOCAL);
    zw_qp_fail(&b, ZW_ERR_MALFORMED);
    zw_qp_fail(&b, ZW_ERR_LOCAL);
    EXPECT_EQ(std::tuple(a.error, a.counters[ZW_TERMINATES_SENT]), std::tuple(0U, 0U));

    // A Terminate waits for room, and leaves once.
    EXPECT_TRUE(b.transmit(27));
    EXPECT_EQ(output_frames(b).at(GetParam().extended).payload, hex("02ff0000"));
    EXPECT_EQ(output(b), Bytes());
}

TEST_P(Teardown, AfterAResetNothingOfTheOldStreamRemains)
{
    // A Read, a waiting Send, half a frame and an error.
    a.post_read({near.whole()}, remote(far));
    a.post_send({near.sge(0, 10)});
    b.receive(output(a));
    b.transmit(midway);
    deliver(b, 1000);
    for (Endpoint *end : {&a, &b}) {
        zw_qp_fail(end, ZW_ERR_LOCAL);
        end->finish();
        zw_qp_reset(end);
        EXPECT_EQ(std::tuple(end->state, end->error), std::tuple(ZW_IDLE, 0U));
    }

    const Mr &source = a.add_mr(large), &copy = a.add_mr(large);
    open({!GetParam().extended, !GetParam().crc});
    b.post_receive({far.whole()});
    a.post_send({source.whole()});
    a.post_read({copy.whole()}, remote(far));
    settle();
    EXPECT_EQ(copy.bytes(), source.bytes());
    EXPECT_EQ(outcomes(a.requests_done), "1 flushed, 2 flushed, 3 ok, 4 ok");
}

TEST_P(Teardown, OnlyWhatHasArrivedSucceeds)
{
    b.post_receive({far.whole()});
    a.post_write({near.sge(0, 100)}, remote(far));
    a.post_send({near.sge(0, 100)});
    a.transmit_all();
    // The Write's frame is 120 bytes.
    deliver(a, 119);
    a.receive(output(b));
    EXPECT_EQ(outcomes(a.requests_done), "");
    deliver(a, 1);
    a.receive(output(b));
    a.finish();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 flushed");
}

TEST_P(Teardown, AnAnswerCompletesAfterItsRequest)
{
    std::string order;

    a.on_completion = [&](const zw_completion &done) { order += is_receive(done) ? "receive " : "request "; };
    a.post_receive({});
    b.post_receive({});
    a.post_send({});
    b.receive(output(a));
    b.post_send({});
    if (!GetParam().extended)
        zw_qp_confirm(&a, a.tx.position);
    a.receive(output(b));
    a.on_completion = nullptr;
    EXPECT_EQ(order, "request receive ");
}

TEST_P(Teardown, ASourceMayGoOnceItsBytesHaveBeenCopied)
{
    a.post_read({}, {});
    a.post_write({near.sge(0, 100)}, remote(far));
    a.transmit_all();
    EXPECT_FALSE(a.deregister(near));
    near.scribble();
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok");
    EXPECT_EQ(far.bytes(), scattered(far, {far.sge(0, 100)}, near.original()));
}

TEST_P(Teardown, AZeroCopySourceMayGoOnlyOnceItIsConfirmed)
{
    for (const bool confirmed : {false, true}) {
        Connection conn(GetParam());
        Mr &source = conn.a.add_mr(large);
        const bool gone = confirmed || (GetParam().crc && !GetParam().extended); // or else copied

        conn.a.mss = 8948;
        conn.a.post_read({}, {});
        conn.a.post_write({source.whole()}, remote(conn.b.add_mr(large)));
        conn.b.receive(output(conn.a));
        conn.b.transmit_all();
        if (confirmed) {
            // An ack is 40 bytes, and leaves before the Read Response.
            conn.deliver(conn.b, GetParam().extended ? 40 : 0);
            conn.a.acknowledge();
        }
        EXPECT_EQ(conn.a.deregister(source), !gone);
        conn.settle();
        EXPECT_EQ(outcomes(conn.a.requests_done), gone ? "1 ok, 2 ok" : "1 flushed, 2 local protection");
    }
}

// Requests that lose a region after they have left, and then have to leave again.
struct Stripped : ModeTest {
    Mr &near = a.add_mr(100), &other = a.add_mr(100);
    Mr &far = b.add_mr(200);
};
IN_MODES(Stripped, extended, reliable);

TEST_P(Stripped, AReplayFailsInItsTurnAndSendsNothing)
{
    a.post_send({});
    a.post_write({other.whole(), near.whole()}, remote(far));
    a.post_write({other.whole()}, remote(far));
    a.transmit_all();
    EXPECT_FALSE(a.deregister(near));
    settle();
    EXPECT_EQ(outcomes(*this), "; ");

    b.post_receive({});
    settle();
    EXPECT_EQ(outcomes(*this), "1 ok, 2 local protection, 3 flushed; 1 ok");
    EXPECT_TRUE(far.unchanged());
}

TEST_P(Stripped, AnImmediateWithAnRnrNakNeedsNoSource)
{
    a.post(with_immediate({ZW_OP_WRITE, {near.whole()}, remote(far)}, 7));
    a.transmit_all();
    EXPECT_FALSE(a.deregister(near));
    settle();
    b.post_receive({});
    settle();
    EXPECT_EQ(outcomes(a.requests_done) + "; " + arrivals(b.receives_done), "1 ok; Write of 100 with 7");
    EXPECT_EQ(far.bytes(0, 100), near.bytes());
}

TEST_P(Stripped, ARequestThatIsKnownToComeAgainStillNeedsItsSource)
{
    a.post_send({near.whole()});
    settle();
    EXPECT_TRUE(a.deregister(near));
    EXPECT_EQ(outcomes(a.requests_done), "1 local protection");
}

TEST_P(Stripped, TheNextRequestInTheSameSlotIsWhole)
{
    a.post_read({}, {});
    a.post_write({near.whole()}, remote(far));
    a.transmit_all();
    EXPECT_FALSE(a.deregister(near));
    for (u32 i = 0; i < Endpoint::depth; i++)
        a.post({ZW_OP_WRITE, {other.sge(i, 1)}, remote(far, i), 0});
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok");
    EXPECT_EQ(far.bytes(0, Endpoint::depth), other.bytes(0, Endpoint::depth));
}

} // namespace
} // namespace zwarp::model
