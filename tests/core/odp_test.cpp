// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Streams over on-demand regions: pages that are absent, that go at the last moment, and holes.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

constexpr Mode marked{.a_asks = Asks::markers, .b_asks = Asks::markers};
constexpr Mode marked_plain{.extended = false, .rfc7306 = true, .a_asks = Asks::early, .b_asks = Asks::early};

Mr &on_demand(Endpoint &end, u32 length, Page state = Page::absent)
{
    Mr &mr = end.add_mr(length);

    mr.set_pages(state);
    return mr;
}

struct Paged : ModeTest {
    void hold_faults(bool held) { a.slow_faults = b.slow_faults = held; }

    Mr &here = on_demand(a, large), &there = on_demand(b, large);
    Mr &pinned_here = a.add_mr(large), &pinned_there = b.add_mr(large);
};

struct Odp : Paged {};
IN_MODES(Odp, plain, plain_without_crc, extended, extended_without_crc, reliable, marked, marked_plain);

TEST_P(Odp, EachTransferFaultsAtBothEndsAndIsCopied)
{
    const Sges from{here.sge(5, 40000), pinned_here.sge(0, 7), here.sge(50000, 30000)};
    const Mr &inbox = on_demand(b, large), &copy = on_demand(a, large), &book = on_demand(b, large);
    const Sges into{inbox.sge(60000, 30000), inbox.sge(3, 40007)},
        back{copy.sge(9000, 91000), copy.sge(0, 9000)};
    const Bytes data = gather(a, from);

    b.post_receive(into);
    a.post_write(from, remote(there, 1));
    a.post_send(from);
    a.post_read(back, remote(book));
    settle();
    EXPECT_EQ(outcomes(*this), "1 ok, 2 ok, 3 ok; 1 ok");
    EXPECT_EQ(there.bytes(), scattered(there, {there.sge(1, data.size())}, data));
    EXPECT_EQ(std::tuple(inbox.bytes(), gather(a, back)),
              std::tuple(scattered(inbox, into, data), book.bytes()));
    // One for each SGE that is absent, since a fault also brings in what its SGE will need later.
    EXPECT_EQ(std::tuple(a.counters[ZW_PAGE_FAULTS], a.counters[ZW_TX_COPIED_BYTES]),
              std::tuple(4, 2 * data.size()));
    EXPECT_EQ(b.counters[ZW_TX_COPIED_BYTES], large);
}

TEST_P(Odp, PresentPagesCostNoFault)
{
    here.set_pages(Page::present);
    there.set_pages(Page::present);
    a.post_write({here.whole()}, remote(there));
    settle();
    EXPECT_EQ(std::tuple(there.bytes(), a.counters[ZW_PAGE_FAULTS], b.counters[ZW_PAGE_FAULTS]),
              std::tuple(here.bytes(), 0, 0));
}

TEST_P(Odp, AFaultStopsOnlyItsOwnDirectionForAsLongAsItTakes)
{
    const Mr &other = a.add_mr(100);

    hold_faults(true);
    b.post_receive({});
    a.post_write({pinned_here.sge(0, 100)}, remote(there));
    a.post_send({});
    settle();
    b.post_write({pinned_there.sge(0, 100)}, remote(other));
    b.transmit_all();
    deliver(b);
    EXPECT_EQ(std::tuple(there.unchanged(), b.receives_done.size(), other.bytes()),
              std::tuple(true, 0, pinned_there.bytes(0, 100)));
    EXPECT_EQ(std::tuple(zw_rx_is_faulting(&b), zw_qp_limit_waits(&b, 1), b.counters[ZW_PAGE_FAULTS]),
              std::tuple(true, ZW_NEVER, 1));
    hold_faults(false);
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), there.bytes(0, 100)),
              std::tuple("1 ok, 2 ok; 1 ok", pinned_here.bytes(0, 100)));
}

TEST_P(Odp, PagesThatAreTakenAwayAgainAreAskedForAgain)
{
    hold_faults(true);
    a.post_write({here.sge(0, 100)}, remote(there));
    for (const auto &[end, mr] : {std::pair{&a, &here}, std::pair{&b, &there}}) {
        settle();
        end->serve_faults();
        mr->set_pages(Page::absent);
        settle();
        EXPECT_EQ(std::tuple(there.unchanged(), end->counters[ZW_PAGE_FAULTS]), std::tuple(true, 2));
        end->serve_faults();
    }
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), there.bytes(0, 100)), std::tuple("1 ok; ", here.bytes(0, 100)));
}

TEST_P(Odp, APageMayGoBetweenTheQuestionAndTheAccess)
{
    // The last page holds only bytes that are stored apart from the rest.
    constexpr u32 size = 70 * page_size + 3;

    for (const u32 at : {0U, 65 * page_size, size - 1}) {
        for (const u8 op : {ZW_OP_WRITE, ZW_OP_SEND, ZW_OP_READ}) {
            Mr &ours = on_demand(a, size, Page::present), &theirs = on_demand(b, size, Page::present);
            const Bytes data = (op == ZW_OP_READ ? theirs : ours).bytes();

            ours.set_pages(Page::going, at, 1);
            theirs.set_pages(Page::going, at, 1);
            if (op == ZW_OP_SEND)
                b.post_receive({theirs.whole()});
            a.post({op, {ours.whole()}, remote(theirs)});
            settle();
            ASSERT_TRUE(ours.bytes() == data && theirs.bytes() == data) << int{op} << " at " << at;
        }
    }
    EXPECT_EQ(
        std::tuple(a.requests_done.size(), a.state, a.counters[ZW_PAGE_FAULTS], b.counters[ZW_PAGE_FAULTS]),
        std::tuple(9, ZW_RUNNING, 9, 9));
}

TEST_P(Odp, AnSrqsReceiveAndAWindowFaultToo)
{
    const u32 key = b.add_mw(true);

    b.setup.srq_pd = b.pd;
    ASSERT_TRUE(b.bind(bind_mw(key, there.sge(5000, 3000), ZW_REMOTE_ACCESS | ZW_ZERO_BASED)));
    b.post_receive({there.sge(20000, 100)});
    a.post_write({here.sge(0, 100)}, {10, key});
    a.post_read({here.sge(1000, 100)}, {2900, key});
    a.post_send({here.sge(100, 100)});
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), b.counters[ZW_PAGE_FAULTS]),
              std::tuple("1 ok, 2 ok, 3 ok; 1 ok", 3));
    EXPECT_EQ(gather(b, {there.sge(5010, 100), there.sge(20000, 100), there.sge(7900, 100)}),
              gather(a, {here.sge(0, 200), here.sge(1000, 100)}));
}

TEST_P(Odp, AWindowThatEndsDuringAFaultIsNotWritten)
{
    const u32 key = b.add_mw(true);

    ASSERT_TRUE(b.bind(bind_mw(key, there.whole())));
    hold_faults(true);
    a.post_write({pinned_here.sge(0, 100)}, {there.base, key});
    settle();
    ASSERT_TRUE(b.invalidate(key));
    b.serve_faults();
    there.set_pages(Page::absent);
    settle();
    EXPECT_EQ(std::tuple(there.unchanged(), b.error), std::tuple(true, ZW_ERR_SINK_STAG));
}

TEST_P(Odp, ALateReceiveAndFaultsGoTogether)
{
    a.post_send({here.sge(0, 70000)});
    a.post_write({here.sge(70000, 30000)}, remote(there, 70000));
    settle();
    EXPECT_EQ(b.counters[ZW_LATE_RECEIVES], 1U);
    here.set_pages(Page::absent);
    b.post_receive({there.sge(0, 70000)});
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), there.bytes()), std::tuple("1 ok, 2 ok; 1 ok", here.bytes()));
}

TEST_P(Odp, DeregistrationEndsAWaitAtEitherEnd)
{
    hold_faults(true);
    a.post_write({pinned_here.sge(0, 100)}, remote(there));
    a.post_send({here.whole()});
    settle();
    ASSERT_TRUE(a.host_faults[0] && b.host_faults[1]);
    EXPECT_TRUE(b.deregister(there));
    EXPECT_TRUE(a.deregister(here));
    EXPECT_EQ(std::tuple(there.unchanged(), b.error, a.requests_done.back().status),
              std::tuple(true, ZW_ERR_SINK_STAG, ZW_LOCAL_PROTECTION_ERROR));
}

TEST_P(Odp, AFrameOfAPeerThatHasClosedWaitsFiveSeconds)
{
    constexpr u64 second = 1000000000;

    hold_faults(true);
    b.post_receive({there.whole()});
    a.post_send({pinned_here.sge(0, 100)});
    settle();
    EXPECT_EQ(zw_qp_limit_fault(&b, second), 6 * second);
    EXPECT_EQ(std::tuple(zw_qp_limit_fault(&b, 6 * second - 1), zw_rx_stalled(&b)),
              std::tuple(6 * second, true));
    EXPECT_EQ(zw_qp_limit_fault(&b, 6 * second), ZW_NEVER);
    EXPECT_EQ(std::tuple(b.state, zw_rx_stalled(&b)), std::tuple(ZW_CLOSING, false));
    b.finish();
    EXPECT_EQ(std::tuple(outcomes(b.receives_done), there.unchanged()), std::tuple("1 flushed", true));
}

TEST_P(Odp, AQpThatIsResetDuringFaultsStartsAfresh)
{
    hold_faults(true);
    a.post_write({pinned_here.sge(0, 100)}, remote(there));
    a.post_write({here.whole()}, remote(there));
    settle();
    for (Endpoint *end : {&a, &b}) {
        end->finish();
        zw_qp_reset(end);
    }
    hold_faults(false);
    open(GetParam());
    a.post_write({here.whole()}, remote(there));
    settle();
    EXPECT_EQ(std::tuple(a.requests_done.back().id, a.requests_done.back().status, there.bytes()),
              std::tuple(3, ZW_SUCCESS, here.bytes()));
}

// Between zwarp ends, where each fault comes back on its own request.
struct Holes : Paged {
    Holes()
    {
        here.set_pages(Page::hole, large - 1, 1);
        there.set_pages(Page::hole, large - 1, 1);
    }

    std::string between_good_requests(const Request &request)
    {
        a.post_write({here.sge(0, 10)}, remote(there));
        a.post(request);
        a.post_send({});
        settle();
        return outcomes(*this);
    }
};
IN_MODES(Holes, extended, reliable, reliable_without_crc, marked);

TEST_P(Holes, InTheTargetOfAWriteIsOutOfBounds)
{
    EXPECT_EQ(between_good_requests({ZW_OP_WRITE, {pinned_here.whole()}, remote(there)}),
              "1 ok, 2 remote access, 3 flushed; ");
    EXPECT_EQ(b.error, ZW_ERR_SINK_BOUNDS);
}

TEST_P(Holes, InTheSourceOfAReadIsOutOfBounds)
{
    EXPECT_EQ(between_good_requests({ZW_OP_READ, {pinned_here.whole()}, remote(there)}),
              "1 ok, 2 remote access, 3 flushed; ");
    EXPECT_EQ(b.error, ZW_ERR_SOURCE_BOUNDS);
}

TEST_P(Holes, UnderAnAtomicsWordIsOutOfBounds)
{
    EXPECT_EQ(between_good_requests(fetch_add({here.sge(16, 8)}, remote(there, large - 11), 1)),
              "1 ok, 2 remote access, 3 flushed; ");
    EXPECT_EQ(b.error, ZW_ERR_SOURCE_BOUNDS);
}

TEST_P(Holes, InAReceiveFailsThatAndItsSend)
{
    b.post_receive({there.whole()});
    EXPECT_EQ(between_good_requests({ZW_OP_SEND, {pinned_here.whole()}}),
              "1 ok, 2 remote operation, 3 flushed; 1 local protection");
}

TEST_P(Holes, InALocalSourceFailsItsRequest)
{
    EXPECT_EQ(between_good_requests({ZW_OP_WRITE, {here.whole()}, remote(pinned_there)}),
              "1 ok, 2 local protection, 3 flushed; ");
}

TEST_P(Holes, InTheSinkOfAReadFailsIt)
{
    EXPECT_EQ(between_good_requests({ZW_OP_READ, {here.whole()}, remote(pinned_there)}),
              "1 ok, 2 local protection, 3 flushed; ");
}

TEST_P(Holes, UnderAnAtomicsResultFailsIt)
{
    EXPECT_EQ(between_good_requests(fetch_add({here.sge(large - 8, 8)}, remote(pinned_there, first_word), 1)),
              "1 ok, 2 local protection, 3 flushed; ");
}

TEST_P(Holes, ThatNoByteFallsInDoNoHarm)
{
    b.post_receive({there.whole()});
    b.post_receive({there.whole()});
    EXPECT_EQ(between_good_requests({ZW_OP_SEND, {here.sge(0, midway)}}), "1 ok, 2 ok, 3 ok; 1 ok, 2 ok");
    EXPECT_EQ(there.bytes(0, midway), here.bytes(0, midway));
}

TEST_P(Holes, InARequestDoNotHoldUpTheAnswersToEarlierReads)
{
    a.post_read({pinned_here.sge(0, 100)}, remote(pinned_there, 100));
    b.post_read({pinned_there.sge(0, 100)}, remote(pinned_here, 100));
    a.post_send({here.sge(large - 1, 1)});
    b.post_send({there.sge(large - 1, 1)});
    a.transmit_all();
    b.transmit_all();
    settle();
    // The end that fails first takes the other's stream away.
    EXPECT_TRUE(outcomes(a.requests_done) == "1 ok, 2 local protection" ||
                outcomes(b.requests_done) == "1 ok, 2 local protection");
}

TEST_P(Holes, InASendThatHasBegunStillLetAnRnrNakNameIt)
{
    a.post_read({pinned_here.sge(0, 100)}, remote(there));
    a.post_send({here.whole()});
    for (a.transmit_all(); a.has_fault_to_serve(); a.transmit_all())
        a.serve_faults();
    b.slow_faults = true;
    settle();
    EXPECT_EQ(std::tuple(a.state, b.counters[ZW_LATE_RECEIVES]), std::tuple(ZW_RUNNING, 1));
    b.slow_faults = false;
    settle();
    EXPECT_EQ(outcomes(*this), "1 ok, 2 local protection; ");
}

TEST_P(Holes, AreNotHeldAgainstAShorterRequestAtTheSameAddress)
{
    a.post_send({here.sge(large - 3000, 100)});
    a.post_send({here.sge(large - 3000, 3000)});
    a.transmit_all();
    a.serve_faults(false);
    a.transmit_all();
    // The RNR NAK comes before the verdict on the second request is heard.
    deliver(a);
    a.receive(output(b));
    a.serve_faults();
    here.set_pages(Page::absent, large - 3000, 100);
    b.receives = {{{pinned_there.whole()}}, {{pinned_there.whole()}}};
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 local protection");
}

TEST(LoopedHole, InASendComesAfterTheReadBeforeIt)
{
    Loop end;
    const Mr &pinned = end.add_mr(200);

    end.post_read({pinned.sge(0, 100)}, remote(pinned, 100));
    end.post_send({on_demand(end, 1, Page::hole).whole()});
    end.settle();
    EXPECT_EQ(outcomes(end.requests_done), "1 ok, 2 local protection");
}

TEST(LoopedHole, InTheSourceOfAReadIsBlamedOnThatRead)
{
    Loop end;

    end.post_write({}, {});
    end.post_read({end.add_mr(1).whole()}, remote(on_demand(end, 1, Page::hole)));
    end.settle();
    EXPECT_EQ(outcomes(end.requests_done), "1 ok, 2 remote access");
}

struct OdpAtomics : Paged {};
IN_MODES(OdpAtomics, plain_with_rfc7306, extended_without_crc, reliable, marked);

TEST_P(OdpAtomics, HappenOnceWhateverTheirPagesDo)
{
    there.set_word(first_word, 100);
    for (const Page state : {Page::absent, Page::going}) {
        here.set_pages(state);
        there.set_pages(state);
        a.post(fetch_add({here.sge(page_size - 4, 8)}, remote(there, first_word), 1));
        settle();
    }
    EXPECT_EQ(std::tuple(outcomes(*this), here.word(page_size - 4), there.word(first_word)),
              std::tuple("1 ok, 2 ok; ", 101, 102));
}

// A peer on this machine may still own the pages that the frame lies in.
TEST_P(OdpAtomics, ThatTurnIntoAWriteMeanwhileLetTheirRegionGo)
{
    hold_faults(true);
    a.post(fetch_add({pinned_here.sge(0, 8)}, remote(there, first_word), 1));
    settle();
    ASSERT_EQ(there.holders, 1);
    b.input = write_frame(remote(pinned_there), Bytes(b.input.size() - 20)).encode();
    hold_faults(false);
    settle();
    EXPECT_EQ(there.holders, 0);
}

TEST_P(OdpAtomics, ThatWaitAreEndedByDeregistration)
{
    hold_faults(true);
    a.post(fetch_add({pinned_here.sge(0, 8)}, remote(there, first_word), 1));
    settle();
    EXPECT_TRUE(b.deregister(there));
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), there.unchanged()), std::tuple("1 remote access; ", true));
}

struct OdpRepeat : Paged {};
IN_MODES(OdpRepeat, extended, reliable, unreliable);

TEST_P(OdpRepeat, AChangedFrameIsSentAgainToAbsentPagesWhileALaterSourceFaults)
{
    a.post_write({pinned_here.whole()}, remote(there));
    a.post_write({here.whole()}, remote(pinned_there));
    a.slow_faults = true;
    a.transmit_all();
    pinned_here.scribble();
    settle();
    EXPECT_EQ(std::tuple(there.bytes(), b.counters[ZW_RX_CHANGED_FRAMES]),
              std::tuple(pinned_here.bytes(), 1));
    a.slow_faults = false;
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), pinned_there.bytes()), std::tuple("1 ok, 2 ok; ", here.bytes()));
}

struct OdpUc : Paged {};
IN_MODES(OdpUc, unreliable, unreliable_without_crc, Mode{.transport = ZW_UC, .b_asks = Asks::markers});

TEST_P(OdpUc, AWriteIntoAHoleIsDroppedWithItsImmediate)
{
    there.set_pages(Page::hole, 0, 1);
    b.post_receive({there.sge(page_size, midway)});
    a.post(with_immediate({ZW_OP_WRITE, {here.whole()}, remote(there)}, 7));
    a.post_send({here.sge(0, midway)});
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), arrivals(b.receives_done)),
              std::tuple("1 ok, 2 ok; 1 ok", "Send of 70000"));
    EXPECT_EQ(there.bytes(), scattered(there, {there.sge(page_size, midway)}, here.bytes()));
}

TEST_P(OdpUc, ALocalHoleIsReportedEvenIfTheStreamIsLost)
{
    here.set_pages(Page::hole);
    a.post_write({pinned_here.sge(0, 10)}, remote(pinned_there));
    a.post_send({here.whole()});
    a.transmit_all();
    a.serve_faults();
    a.transmit_all();
    a.hang_up();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 local protection");
}

TEST(OdpEarly, NothingIsPlacedOutOfOrder)
{
    for (const u8 op : {ZW_OP_WRITE, ZW_OP_SEND, ZW_OP_READ}) {
        Connection conn(marked_plain);
        const Mr &source = conn.a.add_mr(10000), &sink = on_demand(conn.b, 10000, Page::present);

        conn.b.post_receive({sink.whole()});
        if (op == ZW_OP_READ)
            conn.b.post_read({sink.whole()}, remote(source));
        else
            conn.a.post({op, {source.whole()}, remote(sink)});
        conn.a.receive(output(conn.b));
        conn.a.transmit_all();
        conn.deliver(conn.a, 2000);
        conn.b.receive_early(1000, conn.a.wire.peek(1000, unlimited));
        EXPECT_EQ(conn.b.counters[ZW_RX_EARLY_PLACED_BYTES], 0U);
        conn.settle();
        EXPECT_EQ(sink.bytes(), source.bytes());
    }
}

TEST(OdpMarkers, AFrameThatChangesWhileItWaitsEndsTheStream)
{
    Connection conn({.crc = false, .b_asks = Asks::markers});
    const Mr &sink = on_demand(conn.b, 100);

    conn.b.slow_faults = true;
    conn.a.post_write({conn.a.add_mr(100).whole()}, remote(sink));
    conn.settle();
    // Its length shrinks by one, which leaves its size as it is.
    conn.b.input.at(1)--;
    conn.b.slow_faults = false;
    conn.settle();
    EXPECT_EQ(std::tuple(conn.b.error, sink.unchanged()), std::tuple(ZW_ERR_MALFORMED, true));
}

TEST(Prefetch, IsRefusedWithTheErrorsOfVerbs)
{
    Endpoint end(0xa000);
    Mr &mr = on_demand(end, 100);
    const u32 key = end.add_mw(true);

    ASSERT_TRUE(end.bind(bind_mw(key, mr.whole())));
    EXPECT_EQ(zw_mr_check_prefetch(&mr, end.pd, mr.base, 100, true), 0);
    EXPECT_EQ(zw_mr_check_prefetch(nullptr, end.pd, mr.base, 1, false), -ENOENT);
    EXPECT_EQ(zw_mr_check_prefetch(&end.add_mr(1), end.pd, mr.base, 1, false), -EINVAL);
    EXPECT_EQ(zw_mr_check_prefetch(end.find_mr(key), end.pd, mr.base, 1, false), -EINVAL);
    EXPECT_EQ(zw_mr_check_prefetch(&mr, &mr, mr.base, 1, false), -EPERM);
    EXPECT_EQ(zw_mr_check_prefetch(&mr, end.pd, mr.base + 1, 100, false), -EFAULT);
    mr.access = 0;
    EXPECT_EQ(zw_mr_check_prefetch(&mr, end.pd, mr.base, 1, false), 0);
    EXPECT_EQ(zw_mr_check_prefetch(&mr, end.pd, mr.base, 1, true), -EPERM);
}

} // namespace
} // namespace zwarp::model
