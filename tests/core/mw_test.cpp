// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Memory windows.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

TEST(MwRules, AllowOnlyPartOfABindableRegionOfTheSamePd)
{
    constexpr u32 writable = ZW_BINDABLE | ZW_LOCAL_WRITE;
    const struct {
        const char *what;
        u64 addr, length;
        u32 region_rights;
        u8 access;
        bool untied, tied;
    } cases[] = {
        {"whole", 1000, 100, writable, ZW_REMOTE_ACCESS, true, true},
        {"last byte", 1099, 1, writable, ZW_REMOTE_ACCESS, true, true},
        {"empty", 1000, 0, writable, ZW_REMOTE_READ, false, false},
        {"one byte before", 999, 2, writable, ZW_REMOTE_READ, false, false},
        {"one byte beyond", 1001, 100, writable, ZW_REMOTE_READ, false, false},
        {"4 GiB too long", 1000, (u64{1} << 32) + 1, writable, ZW_REMOTE_READ, false, false},
        {"wrap", 1050, UINT64_MAX - 9, writable, ZW_REMOTE_READ, false, false},
        {"not bindable", 1000, 100, all_access & ~ZW_BINDABLE, ZW_REMOTE_READ, false, false},
        {"reading what is read-only", 1000, 100, ZW_BINDABLE, ZW_REMOTE_READ, true, true},
        {"writing it", 1000, 100, ZW_BINDABLE, ZW_REMOTE_WRITE, false, false},
        {"atomics on it", 1000, 100, ZW_BINDABLE, ZW_REMOTE_ATOMIC, false, false},
        {"zero-based", 1010, 10, writable, ZW_ZERO_BASED, false, true},
    };
    const Endpoint end(0x100);
    zw_mr mw;

    for (const auto &one : cases) {
        SCOPED_TRACE(one.what);
        zw_mr parent{end.pd, 1000, 100, one.region_rights, false, false, nullptr, nullptr, 0, 0};
        const zw_binding binding{one.length, 0, one.access, 0};

        EXPECT_EQ(zw_mw_describe(&mw, &end, &parent, one.addr, &binding, false), one.untied);
        EXPECT_EQ(zw_mw_describe(&mw, &end, &parent, one.addr, &binding, true), one.tied);
        parent.pd = &parent;
        EXPECT_FALSE(zw_mw_describe(&mw, &end, &parent, one.addr, &binding, true));
    }
}

TEST(MwRules, GiveAWindowNoLocalAccessAndNoWindowsOfItsOwn)
{
    const Endpoint end(0x100);
    const zw_binding binding{10, 0, all_access, 0};
    zw_mr parent{end.pd, 1000, 100, all_access, false, false, nullptr, nullptr, 0, 0}, mw, second;

    ASSERT_TRUE(zw_mw_describe(&mw, &end, &parent, 1010, &binding, false));
    EXPECT_EQ(mw.access, u32{ZW_REMOTE_ACCESS});
    EXPECT_FALSE(zw_mw_describe(&second, &end, &mw, 1010, &binding, false));
}

// The windows are b's, on a region that a cannot reach otherwise.
struct Mws : ModeTest {
    Remote open_mw(const zw_bound_sge &range, u8 access = ZW_REMOTE_ACCESS)
    {
        b.post(bind_mw(key, range, access));
        settle();
        return {access & ZW_ZERO_BASED ? 0 : range.addr, key};
    }

    Mr &near = a.add_mr(large);
    Mr &far = b.add_mr(large, ZW_LOCAL_WRITE | ZW_BINDABLE);
    const u32 key = b.add_mw(true) | 0x5a;
};
IN_MODES(Mws, reliable, reliable_without_crc);

TEST_P(Mws, AZeroBasedOneServesWritesReadsAndAtomics)
{
    open_mw(far.sge(first_word, 24), ZW_REMOTE_ACCESS | ZW_ZERO_BASED);
    near.set_word(0, 40);
    a.post_write({near.sge(0, 8)}, {16, key});
    a.post(fetch_add({near.sge(8, 8)}, {16, key}, 2));
    a.post_read({near.sge(16, 24)}, {0, key});
    settle();
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.requests_done), "1 ok, 2 ok, 3 ok; 1 ok");
    EXPECT_EQ(b.requests_done.at(0).op, ZW_OP_BIND);
    EXPECT_EQ(far.word(first_word + 16), 42U);
    EXPECT_EQ(near.bytes(16, 24), far.bytes(first_word, 24));
}

TEST_P(Mws, ItsOwnBoundsAccessAndKeyCountAndNotItsRegions)
{
    const struct {
        u32 offset;
        u8 access, key;
        u32 error;
    } cases[] = {
        {10, ZW_REMOTE_WRITE, 1, ZW_NO_ERROR},        {9, ZW_REMOTE_WRITE, 1, ZW_ERR_SINK_BOUNDS},
        {11, ZW_REMOTE_WRITE, 1, ZW_ERR_SINK_BOUNDS}, {10, ZW_REMOTE_READ, 1, ZW_ERR_ACCESS},
        {10, ZW_REMOTE_WRITE, 2, ZW_ERR_SINK_STAG},
    };

    for (const auto &one : cases) {
        Connection conn(GetParam());
        const Mr &source = conn.a.add_mr(10), &mr = conn.b.add_mr(30);
        const u32 mw = conn.b.add_mw(false);

        ASSERT_TRUE(conn.b.bind(bind_mw(mw | 1, mr.sge(10, 10), one.access)));
        conn.a.post_write({source.whole()}, {mr.base + one.offset, mw | one.key});
        conn.settle();
        EXPECT_EQ(conn.b.error, one.error);
        EXPECT_EQ(mr.bytes(), scattered(mr, {mr.sge(10, one.error ? 0 : 10)}, source.bytes()));
    }
}

TEST_P(Mws, ATiedOneIsClosedToThePeersOfOtherQueuePairs)
{
    for (const bool tied : {false, true}) {
        Connection other(GetParam());
        const Mr &copy = other.a.add_mr(10);
        const u32 mw = b.add_mw(tied);

        other.b.share(b);
        ASSERT_TRUE(b.bind(bind_mw(mw, far.whole())));
        other.a.post_read({copy.whole()}, {far.base, mw});
        other.settle();
        EXPECT_EQ(other.b.error, tied ? ZW_ERR_SOURCE_PD : ZW_NO_ERROR);
        EXPECT_EQ(copy.bytes(), tied ? copy.original() : far.bytes(0, 10));
    }
}

TEST_P(Mws, ItsKeyIsNoLocalKey)
{
    const Remote where = open_mw(far.whole());

    b.post_write({{where.addr, 10, where.key, nullptr}}, remote(near));
    settle();
    EXPECT_EQ(outcomes(b.requests_done), "1 ok, 2 local protection");
    EXPECT_TRUE(near.unchanged());
}

TEST_P(Mws, ABadBindFailsInItsTurnAndStopsWhatFollows)
{
    b.post_write({far.sge(0, 10)}, remote(near));
    b.post(bind_mw(key, far.sge(1, large)));
    b.post(bind_mw(key, far.whole()));
    settle();
    EXPECT_EQ(outcomes(b.requests_done), "1 ok, 2 window, 3 flushed");
    EXPECT_EQ(b.find_mr(key), nullptr);
}

TEST_P(Mws, ABadInvalidationFailsLikewise)
{
    b.post(invalidate_mw(far.key));
    settle();
    EXPECT_EQ(outcomes(b.requests_done), "1 window");
}

TEST_P(Mws, AFencedInvalidationWaitsForEarlierReads)
{
    Request fenced = invalidate_mw(open_mw(far.whole()).key);

    fenced.flags |= ZW_WORK_FENCE;
    b.post_read({}, {});
    b.post(fenced);
    b.transmit_all();
    EXPECT_NE(b.find_mr(key), nullptr);
    settle();
    EXPECT_EQ(b.find_mr(key), nullptr);
}

TEST_P(Mws, ASendWithInvalidateDividesTheWritesAroundIt)
{
    const Remote where = open_mw(far.whole());

    b.post_receive({});
    a.post_write({near.sge(0, 10)}, where);
    a.post({ZW_OP_SEND, {}, where, ZW_WORK_SIGNALED | ZW_WORK_INVALIDATE});
    a.post_write({near.sge(10, 10)}, where);
    settle();
    EXPECT_EQ(outcomes(*this), "1 ok, 2 ok, 3 remote access; 1 ok");
    EXPECT_EQ(b.receives_done.at(0).invalidated_key, key);
    EXPECT_EQ(far.bytes(), scattered(far, {far.sge(0, 10)}, near.bytes()));
}

TEST_P(Mws, OneThatEndsInMidWriteGetsNoFurtherByte)
{
    a.post_write({near.whole()}, open_mw(far.whole()));
    a.transmit_all();
    deliver(a, midway);
    ASSERT_TRUE(b.invalidate(key));
    const Bytes then = far.bytes();

    settle();
    EXPECT_EQ(far.bytes(), then);
    EXPECT_EQ(outcomes(a.requests_done), "1 remote access");
    EXPECT_EQ(b.error, ZW_ERR_SINK_STAG);
}

TEST_P(Mws, OneThatEndsJustBeforeTheLastWordGetsNeitherThatNorTheImmediate)
{
    a.post(with_immediate({ZW_OP_WRITE, {near.sge(0, 100)}, open_mw(far.whole())}, 7));
    b.post_receive({});
    b.on_placement = [&] { b.invalidate(key); };
    settle();
    EXPECT_EQ(far.bytes(), scattered(far, {far.sge(0, 92)}, near.bytes()));
    EXPECT_EQ(outcomes(*this), "1 remote access; 1 flushed");
}

TEST_P(Mws, OneThatEndsJustBeforeAnAtomicIsNotChanged)
{
    a.post(fetch_add({near.sge(0, 8)}, open_mw(far.sge(first_word, 8)), 1));
    b.on_lookup = [&] { b.invalidate(key); };
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 remote access");
    EXPECT_TRUE(far.unchanged() && near.unchanged());
}

TEST_P(Mws, OneThatEndsBeforeItsReadIsAnsweredGivesNothingAway)
{
    a.post_read({near.whole()}, open_mw(far.whole()));
    b.receive(output(a));
    ASSERT_TRUE(b.invalidate(key));
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 remote access");
    EXPECT_TRUE(near.unchanged());
}

TEST_P(Mws, RevokingTheRegionReachesAResponseThroughAnEndedWindow)
{
    a.post_read({near.whole()}, open_mw(far.whole()));
    b.receive(output(a));
    ASSERT_TRUE(b.invalidate(key));
    EXPECT_TRUE(b.deregister(far));
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 remote access");
    EXPECT_TRUE(near.unchanged());
}

TEST_P(Mws, RevokingTheRegionReachesAWriteThroughAnEndedWindow)
{
    a.post_write({near.whole()}, open_mw(far.whole()));
    a.transmit_all();
    deliver(a, midway);
    ASSERT_TRUE(b.invalidate(key));
    // With CRC on, a region is held only while a whole frame is placed.
    EXPECT_EQ(b.deregister(far), !GetParam().crc);
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 remote access");
}

} // namespace
} // namespace zwarp::model
