// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An XRC initiator, and a target with two SRQs.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

struct Xrc : ModeTest {
    void send(u32 number, const Sges &sges = {}) { a.post(with_srq({ZW_OP_SEND, sges}, number)); }

    XrcSrq &first = b.add_srq(1), &second = b.add_srq(0xabcdef);
    Mr &source = a.add_mr(large), &sink = b.add_mr(large), &other_sink = b.add_mr(large);
};
IN_MODES(Xrc, Mode{.transport = ZW_RC, .xrc = true}, Mode{.crc = false, .transport = ZW_RC, .xrc = true});

TEST_P(Xrc, TheNumberIsSentWhenItChanges)
{
    std::vector<Bytes> payloads;

    for (const u32 number : {1, 1, 0xabcdef, 1})
        send(number);
    for (const Frame &frame : output_frames(a))
        payloads.push_back(frame.opcode() == ZW_EXTENSION ? frame.payload : Bytes());
    EXPECT_EQ(
        payloads,
        (std::vector<Bytes>{
            hex("03000000 00000001"), {}, {}, hex("03000000 00abcdef"), {}, hex("03000000 00000001"), {}}));
}

TEST_P(Xrc, EachMessageTakesAReceiveOfTheSrqThatItNames)
{
    first.receives = {{{sink.whole()}}, {}};
    second.receives = {{{other_sink.whole()}}};
    send(1, {source.whole()});
    send(0xabcdef, {source.sge(1, 9)});
    a.post(with_srq(with_immediate({ZW_OP_WRITE, {source.sge(0, 5)}, remote(other_sink, 9)}, 7), 1));
    // No frame fits a batch of this size, the number's included.
    EXPECT_TRUE(a.transmit(8));
    settle();
    EXPECT_EQ(std::tuple(arrivals(first.done), arrivals(second.done)),
              std::tuple("Send of 100000, Write of 5 with 7", "Send of 9"));
    EXPECT_EQ(std::tuple(sink.bytes(), other_sink.bytes(0, 14)),
              std::tuple(source.bytes(), join({source.bytes(1, 9), source.bytes(0, 5)})));
}

TEST_P(Xrc, AfterAnRnrNakEachRequestStillReachesItsOwnSrq)
{
    second.receives = {{{other_sink.whole()}}};
    send(1, {source.sge(0, 10)});
    send(0xabcdef, {source.sge(10, 20)});
    a.post(with_srq(with_immediate({ZW_OP_WRITE, {source.sge(10, 5)}, remote(sink, 10)}, 7), 1));
    send(0xabcdef);
    settle();
    EXPECT_EQ(outcomes(*this), "; ");
    for (XrcSrq *srq : {&first, &first, &second}) {
        srq->receives.push_back({{sink.sge(0, 10)}});
        settle();
    }
    EXPECT_EQ(std::tuple(arrivals(first.done), arrivals(second.done), b.counters[ZW_LATE_RECEIVES]),
              std::tuple("Send of 10, Write of 5 with 7", "Send of 20, Send of 0", 3));
    EXPECT_EQ(std::tuple(sink.bytes(0, 15), other_sink.bytes(0, 20)),
              std::tuple(source.bytes(0, 15), source.bytes(10, 20)));
}

TEST_P(Xrc, ARepeatedFrameGoesOnInItsSrqThoughAnotherHasBeenNamed)
{
    first.receives = {{{sink.whole()}}};
    second.receives = {{}};
    send(1, {source.whole()});
    send(0xabcdef);
    a.transmit_all();
    deliver(a, midway);
    source.scribble();
    settle();
    EXPECT_EQ(std::tuple(arrivals(first.done), arrivals(second.done), b.counters[ZW_RX_CHANGED_FRAMES]),
              std::tuple("Send of 100000", "Send of 0", GetParam().crc));
    EXPECT_EQ(sink.bytes(midway, 1000), source.bytes(midway, 1000));
}

TEST_P(Xrc, AnyRequestForAnUnknownSrqIsInvalid)
{
    for (const u8 op : {ZW_OP_SEND, ZW_OP_WRITE, ZW_OP_READ, ZW_OP_FETCH_ADD}) {
        for (const auto &[number, size] : {std::pair{0, 8}, std::pair{2, op == ZW_OP_FETCH_ADD ? 8 : 0}}) {
            Connection conn(GetParam());
            const Request request{op, {conn.a.add_mr(size).whole()}, remote(conn.b.add_mr(64), first_word)};

            conn.b.add_srq(1).receives = {{}};
            conn.a.post(with_srq({ZW_OP_WRITE}, 1));
            conn.a.post(with_srq(request, number));
            conn.a.post(with_srq({}, 1));
            conn.settle();
            EXPECT_EQ(std::tuple(outcomes(conn), conn.b.error),
                      std::tuple("1 ok, 2 invalid request, 3 flushed; ", 0x11201))
                << int{op} << " to " << number;
            expect_memory_unchanged(conn.b);
        }
    }
}

TEST_P(Xrc, KeysBelongToThePdOfTheSrq)
{
    second.pd = other_sink.pd = &second;
    second.receives = {{{other_sink.sge(100, 10)}}};
    a.post(with_srq({ZW_OP_WRITE, {source.sge(0, 10)}, remote(other_sink)}, 0xabcdef));
    a.post(with_srq({ZW_OP_READ, {source.sge(50, 10)}, remote(sink)}, 1));
    send(0xabcdef, {source.sge(10, 10)});
    a.post(with_srq({ZW_OP_WRITE, {source.sge(0, 10)}, remote(sink)}, 0xabcdef));
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), b.error, sink.unchanged()),
              std::tuple("1 ok, 2 ok, 3 ok, 4 remote access; 1 ok", ZW_ERR_SINK_PD, true));
    EXPECT_EQ(gather(b, {other_sink.sge(0, 10), other_sink.sge(100, 10), sink.sge(0, 10)}),
              gather(a, {source.sge(0, 20), source.sge(50, 10)}));
}

TEST_P(Xrc, AnSrqThatGoesBetweenMessagesLeavesTheOthersInUse)
{
    first.receives = second.receives = {{}};
    send(1);
    settle();
    b.destroy_srq(1);
    send(0xabcdef);
    send(1);
    settle();
    EXPECT_EQ(outcomes(*this), "1 ok, 2 ok, 3 invalid request; 1 ok, 2 ok");
}

TEST_P(Xrc, AnSrqThatGoesInTheMiddleOfASendFailsItAndGetsNoCompletion)
{
    first.receives = {{{sink.whole()}}};
    send(1, {source.whole()});
    a.transmit_all();
    deliver(a, midway);
    b.destroy_srq(1);
    EXPECT_EQ(sink.holders, 0);

    const Bytes before = sink.bytes();

    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), sink.bytes()), std::tuple("1 invalid request; ", before));
}

TEST_P(Xrc, AnSrqThatGoesDuringAFaultEndsTheWait)
{
    sink.set_pages(Page::absent);
    b.slow_faults = true;
    first.receives = {{{sink.whole()}}};
    send(1, {source.sge(0, 10)});
    settle();
    b.destroy_srq(1);
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), sink.unchanged()), std::tuple("1 invalid request; ", true));
}

TEST_P(Xrc, ASendThatWaitsForAReceiveLearnsThatItsSrqHasGone)
{
    send(1);
    settle();
    b.destroy_srq(1);
    settle();
    EXPECT_EQ(outcomes(*this), "1 invalid request; ");
}

TEST_P(Xrc, AFlushTakesOnlyTheReceiveInHand)
{
    first.receives = {{{sink.whole()}}, {}};
    send(1, {source.whole()});
    a.transmit_all();
    deliver(a, midway);
    b.finish();
    EXPECT_EQ(std::tuple(outcomes(first.done), first.receives.size()), std::tuple("1 flushed", 1));
}

TEST_P(Xrc, ANewStreamNamesItsSrqAgain)
{
    first.receives = {{}, {}};
    send(1);
    settle();
    a.hang_up();
    b.hang_up();
    open(GetParam());
    send(1);
    settle();
    EXPECT_EQ(outcomes(*this), "1 ok, 2 ok; 1 ok, 2 ok");
}

TEST_P(Xrc, ASendCannotChangeItsSrqHalfway)
{
    Frame start = send_frame(1, {1}), rest = send_frame(1, {2});

    start.control &= ~0x4000;
    rest.offset = 1;
    first.receives = second.receives = {{{sink.whole()}}};
    b.receive(join({extension_frame(hex("03000000 00000001")).encode(), start.encode(),
                    extension_frame(hex("03000000 00abcdef")).encode(), rest.encode()}));
    expect_terminate(b, 0x02ff, rest.header());
    EXPECT_EQ(second.receives.size(), 1U);
}

TEST_P(Xrc, AnInitiatorServesNoRequest)
{
    const Frame write = write_frame(remote(source), {1});

    a.receive(write.encode());
    expect_terminate(a, 0x0206, write.header());
    expect_memory_unchanged(a);
}

TEST_P(Xrc, OnlyATargetTakesANumberAndOnlyAWholeOne)
{
    const Frame whole = extension_frame(hex("03000000 00000001")),
                cut = extension_frame(hex("03000000 000001"));
    Connection ordinary(reliable);

    for (const auto &[end, frame] :
         {std::pair{&a, &whole}, std::pair{&ordinary.b, &whole}, std::pair{&b, &cut}}) {
        end->receive(frame->encode());
        expect_terminate(*end, 0x02ff, frame->header());
    }
}

} // namespace
} // namespace zwarp::model
