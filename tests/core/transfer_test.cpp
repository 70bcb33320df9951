// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Sends, Writes and Reads that succeed.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

// Around the pad, the last word, a segment, the least for zero-copy, and a large frame.
constexpr u32 sizes[] = {0,    1,    2,    3,    4,     7,     8,     9,     255,   1423,  1424,
                         1425, 1428, 1429, 4096, 32767, 32768, 61439, 61440, 61441, 61448, 200001};

struct Transfer : ModeTest {
    // Sixteen SGEs over two regions, in falling order and with gaps. Some are empty or tiny.
    static Sges fragments(const Mr &even, const Mr &odd, u32 unit)
    {
        Sges sges;

        for (u32 i = 0; i < ZW_MAX_SGE; i++)
            sges.push_back((i % 2 ? odd : even).sge((15 - i) * unit, i % 3 ? unit - 1 : i / 3));
        return sges;
    }
};
IN_EVERY_MODE(Transfer);

TEST_P(Transfer, ASendOfAnySizeFillsJustTheStartOfItsReceive)
{
    for (const u32 size : sizes) {
        const Mr &source = a.add_mr(size, 0), &sink = b.add_mr(size + 5, ZW_LOCAL_WRITE);

        b.post_receive({sink.whole()});
        a.post_send({source.whole()});
        settle();
        ASSERT_EQ(sink.bytes(), scattered(sink, {sink.whole()}, source.bytes())) << size;
        const zw_completion got = b.receives_done.at(a.requests_done.size() - 1),
                            sent = a.requests_done.back();
        EXPECT_EQ(std::tuple(got.status, got.length, got.flags, sent.status, sent.op),
                  std::tuple(ZW_SUCCESS, size, 0, ZW_SUCCESS, ZW_OP_SEND));
    }
}

TEST_P(Transfer, AWriteOfAnySizeChangesJustItsTargetAndUsesNoReceive)
{
    u64 total = 0;

    b.post_receive({});
    for (const u32 size : sizes) {
        const Mr &source = b.add_mr(size, 0), &target = a.add_mr(size + 9, ZW_REMOTE_WRITE);

        b.post_write({source.whole()}, remote(target, 4));
        settle();
        ASSERT_EQ(target.bytes(), scattered(target, {target.sge(4, size)}, source.bytes())) << size;
        total += size;
    }
    const zw_completion last = b.requests_done.at(std::size(sizes) - 1);
    EXPECT_EQ(std::tuple(last.status, last.op), std::tuple(ZW_SUCCESS, ZW_OP_WRITE));
    EXPECT_EQ(a.counters[ZW_RX_PLACED_BYTES], total);
    EXPECT_EQ(outcomes(a.receives_done) + outcomes(b.receives_done), "");
}

TEST_P(Transfer, AReadOfAnySizeChangesJustItsSink)
{
    size_t count = 0;

    for (const u32 size : sizes) {
        const Mr &sink = a.add_mr(size + 9, ZW_LOCAL_WRITE), &source = b.add_mr(size + 3, ZW_REMOTE_READ);

        a.post_read({sink.sge(4, size)}, remote(source, 3));
        settle();
        ASSERT_EQ(sink.bytes(), scattered(sink, {sink.sge(4, size)}, source.bytes(3, size))) << size;
        const zw_completion done = a.requests_done.at(count++);
        EXPECT_EQ(std::tuple(done.status, done.op, done.length, sink.holders, source.holders),
                  std::tuple(ZW_SUCCESS, ZW_OP_READ, size, 0, 0));
    }
}

TEST_P(Transfer, EveryOperationGathersOrScatters)
{
    for (const u32 unit : {6, 500, 9000}) {
        const Sges from = fragments(a.add_mr(16 * unit), a.add_mr(16 * unit), unit);
        const Bytes data = gather(a, from);
        const Mr &target = b.add_mr(data.size());
        const u32 wider = unit + 1;
        const Mr &b0 = b.add_mr(16 * wider), &b1 = b.add_mr(16 * wider);
        const Mr &a0 = a.add_mr(16 * unit), &a1 = a.add_mr(16 * unit);
        const Sges receive = fragments(b0, b1, wider), sink = fragments(a0, a1, unit);

        b.post_receive(receive);
        a.post_send(from);
        a.post_write(from, remote(target));
        a.post_read(sink, remote(target));
        settle();
        EXPECT_EQ(join({b0.bytes(), b1.bytes()}),
                  join({scattered(b0, receive, data), scattered(b1, receive, data)}));
        EXPECT_EQ(target.bytes(), data);
        EXPECT_EQ(join({a0.bytes(), a1.bytes()}),
                  join({scattered(a0, sink, data), scattered(a1, sink, data)}));
    }
}

TEST_P(Transfer, InlineDataNeedsNoRegionAndMaySpanFrames)
{
    const Mr &sink = b.add_mr(256), &target = b.add_mr(255);

    a.mss = 136;
    b.post_receive({sink.whole()});
    a.post({.inline_data = noise(256, 1)});
    a.post({.op = ZW_OP_WRITE, .remote = remote(target), .inline_data = noise(255, 2)});
    settle();
    EXPECT_EQ(join({sink.bytes(), target.bytes()}), join({noise(256, 1), noise(255, 2)}));
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok");
}

TEST_P(Transfer, AnEmptyMessageHasItsKeysIgnored)
{
    const Sges nothing{{1, 0, unknown_key, nullptr}};

    b.post_receive(nothing);
    a.post_write(nothing, {UINT64_MAX, unknown_key});
    a.post_read(nothing, {UINT64_MAX, unknown_key});
    a.post_send(nothing);
    settle();
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.receives_done), "1 ok, 2 ok, 3 ok; 1 ok");
}

TEST_P(Transfer, ARegionMayEndAtTheTopOfTheAddressSpace)
{
    Mr &target = b.add_mr(10);

    target.base = UINT64_MAX - 9;
    a.post({.op = ZW_OP_WRITE, .remote = remote(target), .inline_data = noise(10, 1)});
    settle();
    EXPECT_EQ(target.bytes(), noise(10, 1));
}

TEST_P(Transfer, UnsignalledRequestsAreCarriedOutAndRetiredInSilence)
{
    const Mr &source = a.add_mr(100), &target = b.add_mr(100);

    for (u32 i = 0; i < 100; i++)
        a.post({ZW_OP_WRITE, {source.sge(i, 1)}, remote(target, i), u8(i == 49 ? ZW_WORK_SIGNALED : 0)});
    settle();
    EXPECT_EQ(target.bytes(), source.bytes());
    EXPECT_EQ(outcomes(a.requests_done), "50 ok");
    EXPECT_EQ(a.requests_retired, 100U);
}

TEST_P(Transfer, AFullQueueMovesOnOnceItsFramesAreConfirmed)
{
    const Mr &source = b.add_mr(1, 0), &target = a.add_mr(1, ZW_REMOTE_WRITE);

    for (u32 count = 0; count <= Endpoint::depth; count++)
        b.post_write({source.whole()}, remote(target));
    b.transmit_all();
    a.receive(b.wire.take());
    settle();
    EXPECT_EQ(b.requests_done.size(), Endpoint::depth + 1);
}

TEST_P(Transfer, RequestsBehindAReadLeaveAtOnceButCompleteAfterIt)
{
    const Mr &source = a.add_mr(10), &target = b.add_mr(10);

    a.post_read({a.add_mr(10).whole()}, remote(b.add_mr(10)));
    a.post_write({source.whole()}, remote(target));
    b.receive(output(a));
    EXPECT_EQ(target.bytes(), source.bytes());
    EXPECT_EQ(outcomes(a.requests_done), "");
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok");
}

TEST_P(Transfer, AFencedRequestSendsWhatTheReadBeforeItFetched)
{
    const Mr &buffer = a.add_mr(large), &source = b.add_mr(large), &target = b.add_mr(large);

    a.post_read({buffer.whole()}, remote(source));
    a.post({ZW_OP_WRITE, {buffer.whole()}, remote(target), ZW_WORK_FENCE});
    a.transmit_all();
    deliver(a);
    EXPECT_TRUE(target.unchanged());
    settle();
    EXPECT_EQ(target.bytes(), source.bytes());
}

TEST_P(Transfer, NoMoreReadsAreOutstandingThanAgreed)
{
    const Mr &sink = a.add_mr(10), &source = b.add_mr(10);

    for (u32 i = 0; i < 10; i++)
        a.post_read({sink.sge(i, 1)}, remote(source, i));
    const Bytes first = output(a);
    EXPECT_EQ(parse(first, false).size(), GetParam().reads);
    b.receive(first);
    settle();
    EXPECT_EQ(sink.bytes(), source.bytes());
}

TEST_P(Transfer, RequestsAndResponsesTakeTurns)
{
    std::vector<int> opcodes;

    for (int i = 0; i < 2; i++) {
        a.post_read({}, {});
        b.post_write({}, {});
    }
    b.receive(output(a));
    for (const Frame &frame : output_frames(b))
        opcodes.push_back(frame.opcode());
    EXPECT_EQ(opcodes, (std::vector<int>{ZW_READ_RESPONSE, ZW_WRITE, ZW_READ_RESPONSE, ZW_WRITE}));
}

TEST_P(Transfer, ASendMaySolicitAndInvalidate)
{
    for (const u8 flags : {ZW_WORK_SOLICITED, ZW_WORK_INVALIDATE, ZW_WORK_SOLICITED | ZW_WORK_INVALIDATE}) {
        const Mr &source = a.add_mr(large), &sink = b.add_mr(large);
        const bool invalidates = flags & ZW_WORK_INVALIDATE;
        Mr &victim = b.add_mr(1);

        victim.peer_may_invalidate = true;
        b.receives_done.clear();
        b.post_receive({sink.whole()});
        a.post({ZW_OP_SEND, {source.whole()}, remote(victim), flags});
        settle();
        const zw_completion done = b.receives_done.at(0);
        EXPECT_EQ(std::tuple(done.status, done.flags, done.invalidated_key, victim.registered),
                  std::tuple(ZW_SUCCESS, flags, invalidates ? victim.key : 0, !invalidates));
        EXPECT_EQ(sink.bytes(), source.bytes());
    }
}

TEST_P(Transfer, TheLastWordOfAWriteLandsWithItsLastByteOnTheWire)
{
    const Mr &source = a.add_mr(1000), &target = b.add_mr(1000);
    const Bytes before = target.bytes(992, 8);

    a.post_write({source.whole()}, remote(target));
    a.transmit_all();
    while (!a.wire.empty()) {
        ASSERT_EQ(target.bytes(992, 8), before);
        deliver(a, 1);
    }
    EXPECT_EQ(target.bytes(), source.bytes());
}

TEST_P(Transfer, AFrameThatFindsNoRoomLeavesWholeInALaterBatch)
{
    const Mr &source = a.add_mr(100), &target = b.add_mr(100);

    a.post_write({source.whole()}, remote(target));
    // Refused at its header, and then at its trailer.
    for (const size_t room : {15, 119})
        EXPECT_TRUE(a.transmit(room) && a.wire.empty() && a.requests_done.empty());
    EXPECT_FALSE(a.transmit(120));
    deliver(a);
    EXPECT_EQ(target.bytes(), source.bytes());
    EXPECT_EQ(a.counters[ZW_TX_COPIED_BYTES], 100U);
}

} // namespace
} // namespace zwarp::model
