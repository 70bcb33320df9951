// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Immediate data and atomics.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

constexpr u64 ones = UINT64_MAX;

Request solicited(Request request)
{
    request.flags |= ZW_WORK_SOLICITED;
    return request;
}

struct Rfc7306 : testing::Test, Connection {
    Rfc7306() : Connection(plain_with_rfc7306) {}

    const Remote far{0x0102030405060708, 0xa1a2a3a4};
};

TEST_F(Rfc7306, AWriteIsFollowedByItsImmediateOnTheSendQueue)
{
    a.post(with_immediate({ZW_OP_WRITE, {}, far, 0, hex("d1d2d3")}, 0xc1c2c3c4));
    a.post_send({});
    a.post(solicited(with_immediate({ZW_OP_WRITE, {}, far}, 5)));
    EXPECT_EQ(output(a), join({fpdu(hex("c140 a1a2a3a4 0102030405060708 d1d2d3")),
                               fpdu(hex("4148 00000000 00000000 00000001 00000000 c1c2c3c4 00000000")),
                               fpdu(hex("4143 00000000 00000000 00000002 00000000")),
                               fpdu(hex("c140 a1a2a3a4 0102030405060708")),
                               fpdu(hex("4149 00000000 00000000 00000003 00000000 00000005 00000000"))}));
}

TEST_F(Rfc7306, AtomicsShareTheReadQueueAndAreAnsweredOnTheirOwn)
{
    const Mr &results = a.add_mr(16);

    a.post_read({}, {});
    output(a);
    a.post(fetch_add({results.sge(0, 8)}, far, 0x1112131415161718));
    EXPECT_EQ(output(a), fpdu(hex("414a 00000000 00000001 00000002 00000000"
                                  "00000000 00000002 a1a2a3a4 0102030405060708"
                                  "1112131415161718 0000000000000000 0000000000000000 ffffffffffffffff")));
    a.post(compare_swap({results.sge(8, 8)}, far, 0x2122232425262728, 0x3132333435363738));
    EXPECT_EQ(output(a), fpdu(hex("414a 00000000 00000001 00000003 00000000"
                                  "00000002 00000003 a1a2a3a4 0102030405060708"
                                  "3132333435363738 ffffffffffffffff 2122232425262728 ffffffffffffffff")));

    a.receive(join({response_frame(read_sink, {}).encode(),
                    fpdu(hex("414b 00000000 00000003 00000001 00000000 00000002 4142434445464748")),
                    fpdu(hex("414b 00000000 00000003 00000002 00000000 00000003 5152535455565758"))}));
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok");
    EXPECT_EQ(results.word(0), 0x4142434445464748U);
    EXPECT_EQ(results.word(8), 0x5152535455565758U);
}

TEST_F(Rfc7306, AnAtomicResponseMustFitItsRequest)
{
    const std::tuple<const char *, u8, u16, Frame> cases[] = {
        {"out of turn", ZW_OP_FETCH_ADD, 0x1203, atomic_response_frame(2, 1, 0)},
        {"other id", ZW_OP_FETCH_ADD, 0x02ff, atomic_response_frame(1, 2, 0)},
        {"short", ZW_OP_FETCH_ADD, 0x02ff, {0x414b, 0, 0, 3, 1, Bytes(11)}},
        {"long", ZW_OP_FETCH_ADD, 0x1205, {0x414b, 0, 0, 3, 1, Bytes(13)}},
        {"a Read Response", ZW_OP_FETCH_ADD, 0x0206, response_frame(read_sink, Bytes(8))},
        {"for a Read", ZW_OP_READ, 0x0206, atomic_response_frame(1, 1, 0)},
    };

    for (const auto &[what, op, code, frame] : cases) {
        SCOPED_TRACE(what);
        Connection conn(plain_with_rfc7306);

        conn.a.post({op, {conn.a.add_mr(8).whole()}, far});
        output(conn.a);
        conn.a.receive(frame.encode());
        expect_terminate(conn.a, code, frame.header());
        expect_memory_unchanged(conn.a);
    }
}

struct PlainPeer : testing::Test, Connection {
    PlainPeer() : Connection(plain) {}
};

TEST_F(PlainPeer, IsNotSentWhatItIsNotKnownToHave)
{
    for (const auto &[mode, op] : {std::pair<Mode, u8>{plain, ZW_OP_WRITE},
                                   {plain, ZW_OP_FETCH_ADD},
                                   {plain, ZW_OP_COMPARE_SWAP},
                                   {plain, ZW_OP_SEND},
                                   {plain_with_rfc7306, ZW_OP_SEND}}) {
        SCOPED_TRACE(int{op});
        Connection conn(mode);
        const Request request{op, {conn.a.add_mr(8).whole()}, remote(conn.b.add_mr(16), first_word)};

        conn.a.post_write({}, {});
        conn.a.post(op == ZW_OP_WRITE || op == ZW_OP_SEND ? with_immediate(request, 7) : request);
        conn.a.post_write({}, {});
        // Only the first Write and the Terminate leave.
        EXPECT_EQ(output_frames(conn.a).size(), 1U);
        conn.a.acknowledge();
        EXPECT_EQ(parse(expect_terminate(conn.a, 0x0001), true).size(), 1U);
        conn.a.finish();
        EXPECT_EQ(outcomes(conn.a.requests_done), "1 ok, 2 local operation, 3 flushed");
        EXPECT_EQ(conn.a.requests_done.at(1).error, ZW_ERR_NOT_AGREED);
    }
}

TEST_F(PlainPeer, MaySendImmediatesWithOrWithoutAWrite)
{
    const Mr &target = b.add_mr(9), &sink = b.add_mr(8);
    Frame alone = immediate_frame(2, hex("00000008 ffffffff"));

    alone.control = 0x4149;
    b.post_receive({sink.whole()});
    b.post_receive({sink.whole()});
    b.receive(join({write_frame(remote(target), noise(9, 1)).encode(),
                    immediate_frame(1, hex("00000007 00000000")).encode(), alone.encode()}));
    EXPECT_EQ(arrivals(b.receives_done), "Write of 9 with 7, Write of 0 with 8 solicited");
    EXPECT_EQ(join({target.bytes(), sink.bytes()}), join({noise(9, 1), sink.original()}));
}

TEST_F(PlainPeer, CannotPutAnImmediateInASendByAReservedBit)
{
    b.post_receive({});
    b.receive(Frame{0x4943, 7, 0, 0, 1}.encode());
    EXPECT_EQ(arrivals(b.receives_done), "Send of 0");
}

TEST_F(PlainPeer, MayUseTheMasks)
{
    const struct {
        u32 code;
        std::array<u64, 4> operands;
        u64 before, after;
    } cases[] = {
        {0, {1, 0}, 0x00000000ffffffff, 0x0000000100000000},
        {0, {2, 0}, ones, 1},
        // Two counters of 32 bits, and eight of 8.
        {0, {0x0000000100000001, 0x8000000080000000}, 0x00000005ffffffff, 0x0000000600000000},
        {0, {0x0180ff0101010101, 0x8080808080808080}, 0xff80ff7f00fe0102, 0x0000fe8001ff0203},
        // An addition compares nothing.
        {0, {1, 0, 9, ones}, 5, 6},
        {2, {7, ones, 5, ones}, 5, 7},
        {2, {7, ones, 5, ones}, 0x8000000000000005, 0x8000000000000005},
        {2, {0xabcd, 0xff00, 0xff34, 0x00ff}, 0x1234, 0xab34},
        {2, {0xabcd, 0xff00, 0x1235, 0x00ff}, 0x1234, 0x1234},
        {2, {7, ones, 9, 0}, 5, 7},
        // Only the low four bits are the code.
        {0xfffffff2, {7, ones, 5, ones}, 5, 7},
    };
    Mr &target = b.add_mr(16);
    u32 msn = 0;

    for (const auto &one : cases) {
        SCOPED_TRACE(++msn);
        target.set_word(first_word, one.before);
        b.receive(atomic_frame(msn, one.code, remote(target, first_word), one.operands, ~msn).encode());
        EXPECT_EQ(output(b), atomic_response_frame(msn, ~msn, one.before).encode());
        EXPECT_EQ(target.word(first_word), one.after);
    }
}

TEST_F(PlainPeer, GetsNoAtomicBeyondTheIrd)
{
    Mr &target = b.add_mr(16);
    const Frame fifth = atomic_frame(5, 0, remote(target, first_word), {1});

    for (u32 msn = 1; msn < 5; msn++)
        b.receive(read_frame(msn, {}, 0).encode());
    b.receive(fifth.encode());
    expect_terminate(b, 0x1202, fifth.header());
    EXPECT_TRUE(target.unchanged());
}

TEST(MaskedAdd, CarriesWithinEachFieldAndNoFurther)
{
    Random random(1);

    for (int round = 0; round < 2000; round++) {
        const u64 old = random.next(), sparse = random.next();
        zw_atomic atomic{};
        u64 sum = 0, carry = 0;

        atomic.data = random.next();
        atomic.mask = sparse & random.next();
        for (int bit = 0; bit < 64; bit++) {
            const u64 total = (old >> bit & 1) + (atomic.data >> bit & 1) + carry;

            sum |= (total & 1) << bit;
            carry = atomic.mask >> bit & 1 ? 0 : total >> 1;
        }
        ASSERT_EQ(zw_atomic_apply(&atomic, old), sum);
    }
}

struct WriteImmediate : ModeTest {
    Mr &source = a.add_mr(large);
    Mr &target = b.add_mr(large);
};
IN_MODES(WriteImmediate, plain_with_rfc7306, extended, extended_without_crc, reliable);

TEST_P(WriteImmediate, CompletesAReceiveWithItsOwnLengthOnceThePayloadIsThere)
{
    const Mr &unused = b.add_mr(8), &elsewhere = b.add_mr(3);

    b.on_completion = [&](const zw_completion &done) {
        EXPECT_EQ(target.bytes(0, done.length), source.bytes(0, done.length));
    };
    for (const u32 size : {0U, 9U, large}) {
        b.post_receive({unused.whole()});
        a.post({ZW_OP_WRITE, {source.sge(0, 3)}, remote(elsewhere), 0});
        a.post(with_immediate({ZW_OP_WRITE, {source.sge(0, size)}, size ? remote(target) : Remote()}, ~size));
    }
    b.post_receive({});
    a.post(solicited(with_immediate({ZW_OP_WRITE, {}, remote(target), 0, source.bytes(0, 5)}, 0)));
    settle();
    EXPECT_EQ(outcomes(*this), "2 ok, 4 ok, 6 ok; 1 ok, 2 ok, 3 ok, 4 ok");
    EXPECT_EQ(arrivals(b.receives_done), "Write of 0 with 4294967295, Write of 9 with 4294967286, "
                                         "Write of 100000 with 4294867295, Write of 5 with 0 solicited");
    EXPECT_TRUE(unused.unchanged());
}

TEST_P(WriteImmediate, WaitsForItsReceiveAndIsNotWrittenAgain)
{
    const Mr &later = b.add_mr(20);

    a.post(with_immediate({ZW_OP_WRITE, {source.whole()}, remote(target)}, 1));
    a.post(with_immediate({ZW_OP_WRITE, {source.sge(0, 20)}, remote(later)}, 2));
    a.post(with_immediate({ZW_OP_WRITE}, 3));
    settle();
    EXPECT_EQ(join({target.bytes(), later.bytes()}), join({source.bytes(), later.original()}));
    target.scribble();
    const Bytes reused = target.bytes();

    for (size_t count = 0; count < 3; count++) {
        EXPECT_EQ(b.receives_done.size(), count);
        if (GetParam().extended) {
            EXPECT_EQ(a.requests_done.size(), count);
        }
        b.post_receive({});
        settle();
    }
    EXPECT_EQ(arrivals(b.receives_done), "Write of 100000 with 1, Write of 20 with 2, Write of 0 with 3");
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok");
    EXPECT_EQ(join({target.bytes(), later.bytes()}), join({reused, source.bytes(0, 20)}));
    EXPECT_EQ(b.counters[ZW_RX_PLACED_BYTES], large + 20);
}

TEST_P(WriteImmediate, IsNotDeliveredIfItsWriteFails)
{
    a.mss = 8948;
    b.post_receive({});
    a.post(with_immediate({ZW_OP_WRITE, {source.whole()}, remote(target, 1)}, 1));
    a.transmit_all();
    b.receive(a.wire.take());
    a.receive(output(b));
    settle();
    EXPECT_EQ(outcomes(*this), "1 remote access; 1 flushed");
}

struct Replay : ModeTest {
    Mr &source = a.add_mr(large);
    Mr &sink = b.add_mr(large);
};
IN_MODES(Replay, extended, extended_without_crc, reliable);

TEST_P(Replay, ASendKeepsItsImmediate)
{
    for (const u32 size : {0U, 9U, large}) {
        const Request request = with_immediate({ZW_OP_SEND, {source.sge(0, size)}}, size + 1);

        a.post(size == 9 ? solicited(request) : request);
    }
    for (const u32 size : {0U, 9U, large}) {
        settle();
        b.post_receive({sink.whole()});
        settle();
        EXPECT_EQ(sink.bytes(), scattered(sink, {sink.sge(0, size)}, source.bytes()));
    }
    EXPECT_EQ(arrivals(b.receives_done),
              "Send of 0 with 1, Send of 9 with 10 solicited, Send of 100000 with 100001");
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok");
}

TEST_P(Replay, ASendCarriesItsImmediateInPlaceOfTheKey)
{
    a.post(with_immediate({.inline_data = hex("d1d2d3")}, 0xc1c2c3c4));
    EXPECT_EQ(output_frames(a).at(0).header(), hex("0015 6943 c1c2c3c4 00000000 00000001 00000000"));
}

TEST_P(Replay, ADroppedWriteIsSentAgainEvenIfItsImmediateHadNotLeft)
{
    a.post_send({});
    a.post(with_immediate({ZW_OP_WRITE, {source.sge(0, 100)}, remote(sink)}, 7));
    // Room for the Send and the Write.
    EXPECT_TRUE(a.transmit(24 + 120));
    deliver(a);
    a.receive(output(b));
    EXPECT_TRUE(sink.unchanged());

    b.post_receive({});
    b.post_receive({});
    settle();
    EXPECT_EQ(arrivals(b.receives_done), "Send of 0, Write of 100 with 7");
    EXPECT_EQ(sink.bytes(0, 100), source.bytes(0, 100));
}

TEST_P(Replay, NoAtomicIsCarriedOutTwice)
{
    sink.set_word(first_word, 0);
    for (u32 i = 0; i < 4; i++) {
        a.post(fetch_add({source.sge(8 * i, 8)}, remote(sink, first_word), 1));
        a.post(i % 2 ? with_immediate({ZW_OP_WRITE}, i) : Request());
    }
    for (u32 i = 0; i < 4; i++) {
        settle();
        EXPECT_EQ(sink.word(first_word), i + 1);
        EXPECT_EQ(source.word(8 * i), i);
        b.post_receive({});
    }
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok, 4 ok, 5 ok, 6 ok, 7 ok, 8 ok");
    EXPECT_EQ(sink.word(first_word), 4U);
}

TEST_P(Replay, LocalWorkIsDoneOnceAndCompletesInItsTurn)
{
    const u32 key = a.add_mw(true);

    a.post_send({});
    a.post(bind_mw(key | 1, source.sge(0, 10)));
    a.post_send({});
    a.post(invalidate_mw(key | 1));
    a.post(bind_mw(key | 2, source.sge(10, 10)));
    for (const char *outcome : {"", "1 ok, 2 ok"}) {
        settle();
        EXPECT_EQ(outcomes(a.requests_done), outcome);
        b.post_receive({});
    }
    b.post_read({sink.sge(0, 10)}, {source.base + 10, key | 2});
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok, 4 ok, 5 ok");
    EXPECT_EQ(a.local_operations, 3U);
    EXPECT_EQ(sink.bytes(0, 10), source.bytes(10, 10));
}

struct Atomic : ModeTest {
    Mr &results = a.add_mr(100, ZW_LOCAL_WRITE);
    Mr &target = b.add_mr(24);
    const Remote word = remote(target, first_word);
};
IN_MODES(Atomic, plain_with_rfc7306, extended, reliable_without_crc);

TEST_P(Atomic, ReturnsTheOldValueAndChangesOneWord)
{
    const u64 start = target.word(first_word), swapped = 0x0102030405060708;

    target.access = ZW_REMOTE_ATOMIC;
    a.post(fetch_add({results.sge(0, 8)}, word, ones));
    a.post(compare_swap({results.sge(8, 8)}, word, start, 1));
    a.post(
        compare_swap({results.sge(16, 3), results.sge(0, 0), results.sge(19, 5)}, word, start - 1, swapped));
    settle();
    EXPECT_EQ((std::array{results.word(0), results.word(8), results.word(16), target.word(first_word)}),
              (std::array{start, start - 1, start - 1, swapped}));
    EXPECT_EQ(results.bytes(), scattered(results, {results.sge(0, 24)}, results.bytes()));
    EXPECT_EQ(target.bytes(), scattered(target, {target.sge(first_word, 8)}, target.bytes(first_word, 8)));

    const Completions &done = a.requests_done;
    EXPECT_EQ(outcomes(done), "1 ok, 2 ok, 3 ok");
    EXPECT_TRUE(done.at(0).op == ZW_OP_FETCH_ADD && done.at(1).op == ZW_OP_COMPARE_SWAP &&
                done[0].length == 8);
}

TEST_P(Atomic, SeesEarlierWritesAndIsAnsweredInOrderWithReads)
{
    const Mr &source = b.add_mr(large), &copy = a.add_mr(large);
    std::string order;

    results.set_word(0, 40);
    a.post_read({copy.whole()}, remote(source));
    a.post_write({results.sge(0, 8)}, word);
    a.post(fetch_add({results.sge(8, 8)}, word, 2));
    a.post_read({results.sge(16, 8)}, word);
    b.receive(output(a));
    a.acknowledge();
    const Bytes answers = output(b);

    for (const Frame &frame : parse(answers, false))
        if (frame.last() && frame.opcode() != ZW_EXTENSION)
            order += frame.tagged() ? "Read " : "atomic ";
    EXPECT_EQ(order, "Read atomic Read ");
    a.receive(answers);
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 ok, 4 ok");
    EXPECT_EQ(copy.bytes(), source.bytes());
    EXPECT_EQ(results.word(8), 40U);
    EXPECT_EQ(results.word(16), 42U);
}

TEST_P(Atomic, WithAFenceIsNotSeenByAnEarlierRead)
{
    const u64 start = target.word(first_word);
    Request fenced = fetch_add({results.sge(8, 8)}, word, 1);

    fenced.flags |= ZW_WORK_FENCE;
    a.post_read({results.sge(0, 8)}, word);
    a.post(fenced);
    settle();
    EXPECT_EQ(results.word(0), start);
    EXPECT_EQ(target.word(first_word), start + 1);
}

TEST_P(Atomic, CountsAsAnOutstandingRead)
{
    target.set_word(first_word, 0);
    a.post_read({}, {});
    for (u32 i = 0; i < 10; i++)
        a.post(fetch_add({results.sge(8 * i, 8)}, word, 1));
    b.receive(output(a));
    EXPECT_EQ(target.word(first_word), GetParam().reads - 1U);
    settle();
    for (u32 i = 0; i < 10; i++)
        EXPECT_EQ(results.word(8 * i), i);
}

TEST_P(Atomic, ThatIsNotAllowedIsBlamedAndChangesNothing)
{
    const struct {
        u32 offset, access;
        u16 code;
        const char *outcome;
    } cases[] = {
        {first_word + 1, all_access, 0x0207, "1 invalid request, 2 flushed"},
        {first_word + 4, all_access, 0x0207, "1 invalid request, 2 flushed"},
        {first_word, all_access & ~ZW_REMOTE_ATOMIC, 0x0102, "1 remote access, 2 flushed"},
        // Its last byte is outside.
        {first_word + 8, all_access, 0x0101, "1 remote access, 2 flushed"},
    };

    for (const auto &one : cases) {
        Connection conn(GetParam());
        const Mr &result = conn.a.add_mr(8), &mr = conn.b.add_mr(first_word + 15, one.access);

        conn.a.post(fetch_add({result.whole()}, remote(mr, one.offset), 1));
        conn.a.post(fetch_add({result.whole()}, remote(conn.b.add_mr(16), first_word), 1));
        const Bytes sent = output(conn.a);
        conn.b.receive(sent);
        conn.a.receive(expect_terminate(conn.b, one.code, parse(sent, false).at(0).header()));
        conn.settle();
        EXPECT_EQ(outcomes(conn.a.requests_done), one.outcome);
        expect_memory_unchanged(conn.a);
        expect_memory_unchanged(conn.b);
    }
}

TEST_P(Atomic, NeedsEightWritableBytesForItsResult)
{
    const std::tuple<u32, u32, const char *> cases[] = {
        {0, all_access, "1 local length"},
        {7, all_access, "1 local length"},
        {9, all_access, "1 local length"},
        {8, ZW_REMOTE_ACCESS, "1 local protection"},
    };

    for (const auto &[size, access, outcome] : cases) {
        Connection conn(GetParam());

        conn.a.post(
            fetch_add({conn.a.add_mr(size, access).whole()}, remote(conn.b.add_mr(16), first_word), 1));
        conn.settle();
        EXPECT_EQ(outcomes(conn.a.requests_done), outcome);
        expect_memory_unchanged(conn.b);
    }
}

} // namespace
} // namespace zwarp::model
