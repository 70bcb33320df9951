// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Datagrams from and to on-demand regions.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

constexpr u32 grh_size = 40, size = 3000;

struct OdpDatagrams : testing::Test, Endpoint {
    OdpDatagrams() : Endpoint(0xa000)
    {
        setup.transport = ZW_UD;
        attr.qkey = datagram.qkey = 0x1111;
        datagram.length = size;
        mr.set_pages(Page::absent);
    }

    // These act as a host does. Each payload is the noise of a seed.
    void arrive(u64 seed, u32 qkey = 0x1111)
    {
        zw_datagram arrived = datagram;
        zw_cursor sink;

        arrived.qkey = qkey;
        ASSERT_FALSE(waiting.empty() && zw_datagram_open(this, attr.qkey, &arrived, &sink));
        if (zw_datagram_is_to_wait(this, &arrived, waiting.size()))
            waiting.push_back(noise(size, seed));
        run();
    }

    void run()
    {
        while (!waiting.empty() && zw_datagram_store(this, &datagram, waiting.front().data()))
            waiting.pop_front();
    }

    void settle()
    {
        for (; has_fault_to_serve(); run())
            serve_faults();
    }

    bool may_leave() { return zw_datagram_may_leave(this, zw_sq_head(this)); }

    Mr &mr = add_mr(10000);
    zw_datagram datagram{};
    std::deque<Bytes> waiting;
};

TEST_F(OdpDatagrams, WaitInOrderAndNoMoreThanThereAreReceives)
{
    const Mr &pinned = add_mr(grh_size + size);

    post_receive({mr.whole()});
    post_receive({pinned.whole()});
    for (const u64 seed : {1, 2, 3})
        arrive(seed);
    EXPECT_EQ(std::tuple(waiting.size(), receives_done.size(), counters[ZW_DATAGRAMS_DROPPED]),
              std::tuple(2, 0, 1));
    settle();
    EXPECT_EQ(std::tuple(outcomes(receives_done), mr.bytes(grh_size, size), pinned.bytes(grh_size, size)),
              std::tuple("1 ok, 2 ok", noise(size, 1), noise(size, 2)));
}

TEST_F(OdpDatagrams, WithAnotherQkeyNeverWait)
{
    post_receive({mr.whole()});
    post_receive({mr.whole()});
    arrive(1);
    arrive(2, 0x2222);
    EXPECT_EQ(std::tuple(waiting.size(), counters[ZW_DATAGRAMS_DROPPED]), std::tuple(1, 1));
}

TEST_F(OdpDatagrams, AreStoredAgainIfAPageGoes)
{
    for (const u32 at : {0U, size}) {
        mr.set_pages(Page::present);
        mr.set_pages(Page::going, at, 1);
        post_receive({mr.whole()});
        arrive(at);
        settle();
        EXPECT_EQ(mr.bytes(grh_size, size), noise(size, at));
    }
    EXPECT_EQ(std::tuple(outcomes(receives_done), counters[ZW_PAGE_FAULTS]), std::tuple("1 ok, 2 ok", 2));
}

TEST_F(OdpDatagrams, FailAReceiveWithAHoleAndItsQp)
{
    mr.set_pages(Page::hole, size, 1);
    post_receive({mr.whole()});
    arrive(1);
    settle();
    EXPECT_EQ(std::tuple(state, waiting.size()), std::tuple(ZW_CLOSING, 0));
    finish();
    EXPECT_EQ(std::tuple(outcomes(receives_done), mr.unchanged()), std::tuple("1 local protection", true));
}

TEST_F(OdpDatagrams, LeaveOnceTheirSourceIsPresentAndFailAtAHole)
{
    mr.set_pages(Page::hole, 9999, 1);
    post_send({add_mr(1).whole()});
    post_send({mr.sge(0, size)});
    post_send({mr.sge(7000, size)});
    EXPECT_TRUE(may_leave());
    zw_sq_skip(this);
    for (const bool good : {true, false}) {
        EXPECT_FALSE(may_leave());
        EXPECT_FALSE(may_leave());
        serve_faults();
        ASSERT_EQ(may_leave(), good);
        if (good)
            zw_sq_skip(this);
    }
    zw_sq_retire(this);
    finish();
    EXPECT_EQ(outcomes(requests_done), "1 ok, 2 ok, 3 local protection");
}

} // namespace
} // namespace zwarp::model
