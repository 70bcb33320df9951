// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Atomic Write: one aligned word, stored whole and in its turn.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

Frame atomic_write_frame(Remote word, const Bytes &value)
{
    Frame frame = write_frame(word, value);

    frame.control |= 0x0800;
    return frame;
}

struct Words : ModeTest {
    Mr &source = a.add_mr(large), &target = b.add_mr(large);
    const Request request = atomic_write({source.sge(0, 3), source.sge(3, 5)}, remote(target, first_word));
};

struct AtomicWrite : Words {};
IN_MODES(AtomicWrite, extended, extended_without_crc, reliable);

TEST_P(AtomicWrite, IsAWriteWithOneMoreBitAndCompletesAsItself)
{
    a.post(request);
    a.transmit_all();

    const std::vector<Frame> frames = parse(a.wire.peek(0, unlimited), GetParam().crc);

    ASSERT_EQ(frames.size(), 1U);
    // Tagged, last, asking for an ack, and atomic.
    EXPECT_EQ(std::tuple(frames[0].control, frames[0].payload), std::tuple(0xe940, source.bytes(0, 8)));
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), a.requests_done.at(0).op),
              std::tuple("1 ok; ", ZW_OP_ATOMIC_WRITE));
    EXPECT_EQ(target.bytes(), scattered(target, {target.sge(first_word, 8)}, source.bytes()));
}

TEST_P(AtomicWrite, ShowsWholeAndOnlyAfterTheWritesBeforeIt)
{
    const u64 old = target.word(first_word);

    target.set_pages(Page::going);
    a.post_write({source.sge(0, 2000)}, remote(target, 5000));
    a.post(request);
    for (a.transmit_all(); !a.wire.empty() || b.has_fault_to_serve(); deliver(a, 1)) {
        ASSERT_EQ(target.word(first_word), old);
        b.serve_faults();
    }
    EXPECT_EQ(std::tuple(target.word(first_word), target.bytes(5000, 2000)),
              std::tuple(source.word(0), source.bytes(0, 2000)));
}

TEST_P(AtomicWrite, MustBeAligned)
{
    a.post(atomic_write(request.sges, remote(target, first_word + 4)));
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), b.error, target.unchanged()),
              std::tuple("1 invalid request; ", ZW_ERR_MISALIGNED, true));
}

TEST_P(AtomicWrite, LikeAnAtomicMustBeAlignedInMemoryThroughAZeroBasedWindow)
{
    for (const u8 op : {ZW_OP_WRITE, ZW_OP_FETCH_ADD}) {
        Connection conn(GetParam());
        const Sges value{conn.a.add_mr(8).whole()};

        for (const u32 start : {first_word, first_word + 1}) {
            const u32 key = conn.b.add_mw(true);

            ASSERT_TRUE(conn.b.bind(
                bind_mw(key, conn.b.add_mr(64).sge(start, 32), ZW_REMOTE_ACCESS | ZW_ZERO_BASED)));
            conn.a.post(op == ZW_OP_WRITE ? atomic_write(value, {8, key}) : fetch_add(value, {8, key}, 1));
            conn.settle();
        }
        EXPECT_EQ(outcomes(conn), "1 ok, 2 invalid request; ");
    }
}

TEST_P(AtomicWrite, NeedsTheRightToWrite)
{
    target.access = ZW_LOCAL_WRITE | ZW_REMOTE_ATOMIC;
    a.post(request);
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), target.unchanged()), std::tuple("1 remote access; ", true));
}

TEST_P(AtomicWrite, OfAnotherLengthNeverLeaves)
{
    a.post(atomic_write({source.sge(0, 9)}, request.remote));
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), target.unchanged()), std::tuple("1 local length; ", true));
}

TEST_P(AtomicWrite, ThatIsNotOneWholeWordIsMalformed)
{
    for (const auto &[size, last] :
         {std::pair{0, true}, std::pair{7, true}, std::pair{16, true}, std::pair{8, false}}) {
        Connection conn(GetParam());
        Frame frame = atomic_write_frame(remote(conn.b.add_mr(64), first_word), Bytes(size));

        frame.control &= last ? ~0 : ~0x4000;
        conn.b.receive(frame.encode());
        expect_terminate(conn.b, 0x02ff, frame.header());
        expect_memory_unchanged(conn.b);
    }
}

TEST_P(AtomicWrite, FailsInItsTurnTowardsVersion2)
{
    a.negotiated.extension = b.negotiated.extension = 2;
    a.post_write({}, {});
    a.post(request);
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), target.unchanged()), std::tuple("1 ok, 2 local operation; ", true));
}

struct WithoutAtomicWrite : Words {};
IN_MODES(WithoutAtomicWrite, plain, plain_with_rfc7306, unreliable);

TEST_P(WithoutAtomicWrite, TheRequestFailsLocally)
{
    a.post(request);
    settle();
    EXPECT_EQ(std::tuple(outcomes(*this), target.unchanged()), std::tuple("1 local operation; ", true));
}

TEST_P(WithoutAtomicWrite, UcRefusesTheBitAndAPlainPeersMeansNothing)
{
    const Frame frame = atomic_write_frame(remote(target), {1, 2, 3});

    b.receive(frame.encode());
    if (GetParam().extended)
        expect_terminate(b, 0x0206, frame.header());
    else
        EXPECT_EQ(std::tuple(b.state, target.bytes(0, 3)), std::tuple(ZW_RUNNING, frame.payload));
}

TEST(AtomicWrites, AreNeverPlacedEarly)
{
    Connection conn({.b_asks = Asks::early});
    const Mr &source = conn.a.add_mr(3000), &target = conn.b.add_mr(3000), &flag = conn.b.add_mr(64);

    conn.a.post_write({source.whole()}, remote(target));
    conn.a.post(atomic_write({source.sge(0, 8)}, remote(flag, first_word)));
    conn.a.transmit_all();
    conn.b.receive_early(1, conn.a.wire.peek(1, unlimited));
    EXPECT_TRUE(conn.b.counters[ZW_RX_EARLY_PLACED_BYTES] > 0 && flag.unchanged());
    conn.settle();
    EXPECT_EQ(flag.word(first_word), source.word(0));
}

TEST(AtomicWrites, WorkOnALoopedStream)
{
    Loop end;
    const Mr &mr = end.add_mr(64);

    end.post(atomic_write({mr.sge(32, 8)}, remote(mr, first_word)));
    end.settle();
    EXPECT_EQ(std::tuple(outcomes(end.requests_done), mr.word(first_word)), std::tuple("1 ok", mr.word(32)));
}

} // namespace
} // namespace zwarp::model
