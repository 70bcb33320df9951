// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Zero-copy frames that arrive with a wrong sum, because their source has changed or they were damaged.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

constexpr u32 first_payload = 61440;

struct Repeat : ModeTest {
    // Those for changed sources, and for damage.
    std::tuple<u64, u64> counts() const
    {
        return {b.counters[ZW_RX_CHANGED_FRAMES], b.counters[ZW_CRC_ERRORS]};
    }

    Mr &source = a.add_mr(large);
    Mr &target = b.add_mr(large);
};
IN_MODES(Repeat, extended, reliable, unreliable);

TEST_P(Repeat, AChangedSourceIsSentAgainFromTheFrameThatWasHit)
{
    b.post_receive({target.whole()});
    a.post_send({source.whole()});
    a.transmit_all();
    deliver(a, midway);
    source.scribble();
    deliver(a);
    EXPECT_EQ(outcomes(*this), "; ");
    settle();

    Bytes mixture = source.original();

    mixture.resize(first_payload);
    append(mixture, source.bytes(first_payload, large - first_payload));
    EXPECT_EQ(target.bytes(), mixture);
    EXPECT_EQ(std::tuple(outcomes(*this), arrivals(b.receives_done)),
              std::tuple("1 ok; 1 ok", "Send of 100000"));
    EXPECT_EQ(std::tuple(counts(), a.counters[ZW_TX_COPIED_BYTES]),
              std::tuple(std::tuple(1, 0), large - first_payload));
}

TEST_P(Repeat, WhatFollowsWaitsAndHappensOnce)
{
    const Mr &word = b.add_mr(64), &result = a.add_mr(8), &flag = a.add_mr(8);
    const bool has_atomics = GetParam().transport != ZW_UC;

    b.post_receive({});
    b.post_receive({});
    a.post(with_immediate({ZW_OP_WRITE, {source.whole()}, remote(target)}, 7));
    a.post_write({flag.whole()}, remote(word, 32));
    a.post_send({});
    if (has_atomics)
        a.post(fetch_add({result.whole()}, remote(word, first_word), 1));
    a.transmit_all();
    source.scribble();
    deliver(a);
    EXPECT_EQ(std::tuple(target.unchanged(), word.unchanged(), outcomes(*this)),
              std::tuple(true, true, "; "));

    const u64 before = word.word(first_word);

    settle();
    EXPECT_EQ(std::tuple(target.bytes(), word.bytes(32, 8), word.word(first_word) - before),
              std::tuple(source.bytes(), flag.bytes(), has_atomics ? 1 : 0));
    EXPECT_EQ(arrivals(b.receives_done), "Write of 100000 with 7, Send of 0");
    EXPECT_EQ(outcomes(a.requests_done), has_atomics ? "1 ok, 2 ok, 3 ok, 4 ok" : "1 ok, 2 ok, 3 ok");
}

TEST_P(Repeat, BothEndsMayAskAtOnce)
{
    Mr &other_source = b.add_mr(large), &other_target = a.add_mr(large);

    a.post_write({source.whole()}, remote(target));
    b.post_write({other_source.whole()}, remote(other_target));
    a.transmit_all();
    b.transmit_all();
    source.scribble();
    other_source.scribble();
    deliver(a);
    deliver(b);
    settle();
    EXPECT_EQ(std::tuple(target.bytes(), other_target.bytes()),
              std::tuple(source.bytes(), other_source.bytes()));
    EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.requests_done), "1 ok; 1 ok");
}

TEST_P(Repeat, ZeroCopyResumesOnceTheSourceIsLeftAlone)
{
    a.post_write({source.whole()}, remote(target));
    a.transmit_all();
    source.scribble();
    for (int round = 0; round < 20; round++) {
        settle();
        a.post_write({source.whole()}, remote(target));
    }
    a.transmit_all();
    EXPECT_TRUE(zw_qp_zc_in_flight(&a));
    EXPECT_LT(a.counters[ZW_TX_COPIED_BYTES], 10 * large);
}

TEST_P(Repeat, DamagedPayloadIsNotPlacedAndIsCountedApart)
{
    a.post_write({source.whole()}, remote(target));

    Bytes damaged = output(a);

    damaged[1000] ^= 4;
    b.receive(damaged);
    EXPECT_TRUE(target.unchanged());
    settle();
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), target.bytes(), counts()),
              std::tuple("1 ok", source.bytes(), std::tuple(0, 1)));
}

TEST_P(Repeat, ADamagedHeaderEndsTheStream)
{
    constexpr size_t low_byte_of_offset = 15;

    a.post_write({source.whole()}, remote(target));

    Bytes damaged = output(a);

    damaged[low_byte_of_offset] ^= 4;
    b.receive(damaged);
    for (int round = 0; round < 2; round++) {
        a.receive(output(b));
        b.receive(output(a));
    }
    EXPECT_EQ(std::tuple(target.unchanged(), b.error, counts()),
              std::tuple(true, ZW_ERR_CRC, std::tuple(0, 1)));
}

TEST_P(Repeat, ADamagedCopyEndsTheStream)
{
    a.post_write({source.whole()}, remote(target));
    a.transmit_all();
    source.scribble();
    deliver(a);
    a.receive(output(b));

    Bytes damaged = output(a);

    damaged[1000] ^= 4;
    b.receive(damaged);
    EXPECT_EQ(std::tuple(target.unchanged(), b.error, counts()),
              std::tuple(true, ZW_ERR_CRC, std::tuple(0, 1)));
}

TEST_P(Repeat, APeerThatCannotAskIsSentCopies)
{
    a.negotiated.extension = b.negotiated.extension = 1;
    a.post_write({source.whole()}, remote(target));
    a.transmit_all();
    source.scribble();
    settle();
    EXPECT_EQ(std::tuple(outcomes(a.requests_done), target.bytes()), std::tuple("1 ok", source.original()));
}

TEST(RefusedRepeat, ASendMayChangeWhileItWaitsForAReceive)
{
    Connection conn(reliable);
    Mr &source = conn.a.add_mr(large), &target = conn.b.add_mr(large);

    conn.a.post_send({source.whole()});
    conn.a.transmit_all();
    conn.deliver(conn.a, midway);
    source.scribble();
    conn.settle();
    conn.b.post_receive({target.whole()});
    conn.a.receive(output(conn.b));
    conn.a.transmit_all();
    source.scribble();
    conn.settle();
    EXPECT_EQ(std::tuple(outcomes(conn), target.bytes()), std::tuple("1 ok; 1 ok", source.bytes()));
}

} // namespace
} // namespace zwarp::model
