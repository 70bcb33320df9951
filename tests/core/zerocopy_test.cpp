// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Payload that is sent by reference: when it comes back, and what becomes of it if it is given up.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

struct ZeroCopy : ModeTest {
    ZeroCopy() { a.mss = b.mss = 8948; }

    Mr &source = a.add_mr(large);
    Mr &target = b.add_mr(large);
    // A plain peer would not survive a change of the source.
    const bool is_zc = GetParam().extended || !GetParam().crc;
};
IN_EVERY_MODE(ZeroCopy);

TEST_P(ZeroCopy, AZeroCopyRequestAndThoseBehindItCompleteOnlyOnceConfirmed)
{
    a.post_write({source.whole()}, remote(target));
    a.post_write({}, {});
    b.receive(output(a));
    EXPECT_EQ(target.bytes(), source.bytes());
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), zw_qp_zc_in_flight(&a), source.holders),
              std::tuple("", is_zc, 1));

    if (GetParam().extended)
        a.receive(output(b));
    else
        a.acknowledge();
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), zw_qp_zc_in_flight(&a), source.holders),
              std::tuple("1 ok, 2 ok", false, 0));
    EXPECT_EQ(a.counters[ZW_TX_COPIED_BYTES], is_zc ? 0U : large);
}

TEST_P(ZeroCopy, NothingIsInFlightIfTcpCopies)
{
    a.setup.tcp_copies = true;
    a.post_write({source.whole()}, remote(target));
    b.receive(output(a));
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), zw_qp_zc_in_flight(&a), a.counters[ZW_TX_COPIED_BYTES]),
              std::tuple("", false, large));
    EXPECT_FALSE(a.deregister(source));
    settle();
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), target.bytes()), std::tuple("1 ok", source.bytes()));
}

TEST_P(ZeroCopy, AConfirmationCoversOnlyWhatHasArrivedWhole)
{
    a.post_write({source.whole()}, remote(target));
    a.post({ZW_OP_WRITE, {source.whole()}, remote(target), 0});
    a.transmit_all();
    deliver(a, 2 * large);
    a.receive(output(b));
    EXPECT_EQ(std::tuple(a.requests_retired, source.holders), std::tuple(1U, 1));
    settle();
    EXPECT_EQ(std::tuple(a.requests_retired, source.holders), std::tuple(2U, 0));
}

TEST_P(ZeroCopy, ASourceMayBeOverwrittenAtItsCompletion)
{
    const struct {
        u32 size, mss;
        bool host_can, zc;
    } cases[] = {
        {ZW_ZC_MIN - 1, 8948, true, false},
        {ZW_ZC_MIN, 8948, true, true},
        {large, 8948, false, false},
        {large, 4116, true, true},
        {large, 4115, true, GetParam().extended},
    };

    for (const auto &one : cases) {
        const Bytes data = source.bytes(0, one.size);

        a.mss = one.mss;
        a.can_zc = one.host_can;
        a.on_completion = [&](const zw_completion &) { source.scribble(); };
        a.post_write({source.sge(0, one.size)}, remote(target));
        a.transmit_all();
        EXPECT_EQ(zw_qp_zc_in_flight(&a), one.zc && is_zc) << one.size << " bytes, MSS " << one.mss;
        settle();
        EXPECT_EQ(target.bytes(0, one.size), data);
    }
}

TEST_P(ZeroCopy, AReadResponseIsZeroCopyOnlyWithoutCrc)
{
    const bool zc = !GetParam().crc;

    b.post_read({target.whole()}, remote(source));
    a.receive(output(b));
    a.transmit_all();
    EXPECT_EQ(std::tuple(zw_qp_zc_in_flight(&a), source.holders), std::tuple(zc, int{zc}));
    // The owner may do this at any time, and it must not break the stream.
    source.scribble();
    settle();
    EXPECT_EQ(target.bytes(), zc ? source.bytes() : source.original());
    EXPECT_EQ(std::tuple(outcomes(b.requests_done), source.holders), std::tuple("1 ok", 0));
}

TEST(InFlight, ResponsesAreCopiedWhileTooManyAreUnconfirmed)
{
    Connection conn(plain_without_crc);
    Endpoint &end = conn.b;
    const Mr &source = end.add_mr(ZW_ZC_MIN);

    end.mss = 65483;
    for (u32 msn = 1; msn <= ZW_MAX_READS + 2; msn++) {
        end.receive(read_frame(msn, remote(source), ZW_ZC_MIN).encode());
        ASSERT_EQ(output_frames(end).at(0).payload, source.bytes());
    }
    EXPECT_EQ(std::tuple(source.holders, end.counters[ZW_TX_COPIED_BYTES]),
              std::tuple(ZW_MAX_READS, 2U * ZW_ZC_MIN));
    end.acknowledge();
    EXPECT_EQ(source.holders, 0);
}

struct Withholding : ModeTest {
    Mr &source = a.add_mr(large);
    Mr &target = b.add_mr(large);
};
IN_MODES(Withholding, reliable, reliable_without_crc);

TEST_P(Withholding, AnAckWaitsForTheAnswerAndCompletesTheRequestBeforeIt)
{
    std::string order;

    a.on_completion = [&](const zw_completion &done) { order += is_receive(done) ? "receive " : "request "; };
    a.post_receive({});
    b.post_receive({});
    settle();
    a.post_send({});
    b.receive(output(a));
    ASSERT_TRUE(zw_ext_may_withhold(&b));
    b.ext.withheld = true;
    EXPECT_EQ(output(b), Bytes{});

    b.post_send({});
    a.receive(output(b));
    EXPECT_EQ(std::tuple(order, b.ext.withheld), std::tuple("request receive ", false));
}

TEST_P(Withholding, AnAckThatGivesPagesBackNeverWaits)
{
    const Request write{ZW_OP_WRITE, {source.whole()}, remote(target)};

    b.post_receive({});
    settle();
    for (const Request &request : {write, with_immediate(write, 7)}) {
        a.post(request);
        b.receive(output(a));
        EXPECT_FALSE(zw_ext_may_withhold(&b));
        b.ext.withheld = true;
        a.receive(output(b));
        EXPECT_EQ(source.holders, 0);
    }
}

// Closing would reset the connection to get the pages back, and lose the ack.
TEST_P(Withholding, NorDoesOneFromAnEndWithPagesInFlight)
{
    a.post_write({source.whole()}, remote(target));
    a.transmit_all();
    b.post_write({}, {});
    a.receive(output(b));
    EXPECT_EQ(std::tuple(a.ext.ack_owed, zw_ext_may_withhold(&a)), std::tuple(true, false));
}

TEST_P(Withholding, ALoneRequestHoldsTheNextBackUntilItsAck)
{
    settle();
    zw_ext_offer_lone(&a, true);
    a.post_write({}, {});
    a.post_write({}, {});
    b.receive(output(a));
    EXPECT_EQ(std::tuple(a.sq.sent, zw_ext_may_cork(&b)), std::tuple(1U, true));
    EXPECT_EQ(output(a), Bytes{});

    zw_ext_offer_lone(&a, false);
    a.receive(output(b));
    b.receive(output(a));
    EXPECT_EQ(std::tuple(a.sq.sent, b.ext.ack_owed, zw_ext_may_cork(&b)), std::tuple(2U, true, false));
}

TEST_P(Withholding, ARequestBehindAnOutstandingOneIsNotLone)
{
    settle();
    zw_ext_offer_lone(&a, true);
    a.post_write({}, {});
    a.post_write({}, {});
    b.receive(output(a));
    zw_ext_stop_holding(&a);
    b.receive(output(a));
    EXPECT_EQ(std::tuple(a.sq.sent, zw_ext_holds_back(&a), zw_ext_may_cork(&b)),
              std::tuple(2U, false, false));
}

// The peer's ack would be unread if the process died.
TEST_P(Withholding, AnEndThatAwaitsAnAckCorksNone)
{
    settle();
    b.post_write({}, {});
    b.transmit_all();
    zw_ext_offer_lone(&a, true);
    a.post_write({}, {});
    b.receive(output(a));
    EXPECT_EQ(std::tuple(b.ext.peer_lone, zw_ext_may_cork(&b)), std::tuple(true, false));
}

// A plain peer gets zero-copy frames only without CRC, and cannot tell. There the host waits for its queues
// to drain.
struct Poisoning : ModeTest {};
IN_MODES(Poisoning, extended, extended_without_crc);

TEST_P(Poisoning, AFlushedRequestPlacesNoLastByteAndCompletesNothing)
{
    // Before and after the control byte, in each frame's payload, and near the very end.
    for (const size_t arrived : {0U, 2U, 3U, 20U, 5000U, 61470U, 70000U, large + 20}) {
        for (const u8 op : {ZW_OP_SEND, ZW_OP_WRITE}) {
            SCOPED_TRACE(arrived);
            Connection conn(GetParam());
            Mr &source = conn.a.add_mr(large), &sink = conn.b.add_mr(large);
            const Bytes last = sink.bytes(large - 8, 8);

            conn.a.mss = 65483;
            conn.b.post_receive({sink.whole()});
            conn.a.post({op, {source.whole()}, remote(sink)});
            conn.a.transmit_all();
            conn.deliver(conn.a, arrived);
            conn.a.finish();
            source.scribble();
            conn.deliver(conn.a);

            conn.settle();
            EXPECT_EQ(sink.bytes(large - 8, 8), last);
            EXPECT_EQ(outcomes(conn.a.requests_done) + "; " + outcomes(conn.b.receives_done),
                      "1 flushed; 1 flushed");
        }
    }
}

TEST_P(Poisoning, AfterAResetOnlyWhatWasCopiedIsTaken)
{
    const Mr &small = a.add_mr(100), &early = b.add_mr(100), &late = b.add_mr(large);

    b.post_write({}, {});
    a.receive(output(b));
    a.post_write({small.whole()}, remote(early));
    a.post_write({a.add_mr(large).whole()}, remote(late));
    zw_rx_reset(&b);
    b.receive(output(a));
    EXPECT_EQ(std::tuple(outcomes(b.requests_done), early.bytes(), late.unchanged(), b.state),
              std::tuple("1 ok", small.bytes(), true, ZW_CLOSING));
}

TEST_P(Poisoning, APoisonedHeaderClosesWithoutATerminate)
{
    const Mr &target = b.add_mr(large);

    a.post_write({a.add_mr(large).whole()}, remote(target));
    a.transmit_all();
    a.finish();
    deliver(a);
    EXPECT_EQ(std::tuple(b.state, b.error, target.unchanged()), std::tuple(ZW_CLOSING, 0U, true));
}

// On a local path the receiver reads the sender's own pages, so this can happen after the CRC is checked.
TEST_P(Poisoning, AFramePoisonedWhileItIsPlacedIsNotDelivered)
{
    const Mr &sink = b.add_mr(ZW_ZC_MIN);
    const Bytes last = sink.bytes(ZW_ZC_MIN - 8, 8);

    b.post_receive({sink.whole()});
    b.on_placement = [&] { zw_poison_trailer(b.input.data() + b.input.size()); };
    a.post_send({a.add_mr(ZW_ZC_MIN).whole()});
    settle();
    EXPECT_EQ(sink.bytes(ZW_ZC_MIN - 8, 8), last);
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.receives_done), "1 flushed; 1 flushed");
}

} // namespace
} // namespace zwarp::model
