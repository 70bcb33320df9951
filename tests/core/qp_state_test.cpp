// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The states, attributes and events that verbs shows. The masks are libibverbs' own.
#include <infiniband/verbs.h>

#include "tests/core/support.h"

namespace zwarp::model {
namespace {

constexpr u32 basics = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr u32 path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr u32 responding = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr u32 requesting = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;

// What it takes to reach INIT, RTR and RTS.
const std::map<zw_transport, std::array<u32, 3>> steps{
    {ZW_RC, {basics | IBV_QP_ACCESS_FLAGS, path | responding, IBV_QP_SQ_PSN | requesting}},
    {ZW_UC, {basics | IBV_QP_ACCESS_FLAGS, path, IBV_QP_SQ_PSN}},
    {ZW_UD, {basics | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN}},
};

struct QpState : testing::Test, Connection {
    QpState()
    {
        wanted.port_num = 1;
        wanted.path_mtu = IBV_MTU_1024;
        create(ZW_RC);
    }

    void create(zw_transport type)
    {
        zw_qp_reset(&a);
        zw_qp_init_state(&a, type);
    }

    int check(u32 mask)
    {
        zw_copy_qp_attr(&change, &wanted);
        return zw_qp_check_modify(&a, 9, managed, &change, mask, why);
    }

    int move(ibv_qp_state to, u32 mask = 0)
    {
        wanted.qp_state = to;

        const int verdict = check(mask | IBV_QP_STATE);

        if (verdict >= 0)
            zw_qp_modify(&a, &change, mask | IBV_QP_STATE);
        return verdict;
    }

    void bring_to(zw_transport type, int state)
    {
        create(type);
        move(IBV_QPS_RESET);
        for (int step = 0; step < state; step++)
            ASSERT_GE(move(ibv_qp_state(step + 1), steps.at(type).at(step)), 0) << why;
    }

    ibv_qp_attr query()
    {
        ibv_qp_attr attr{};

        zw_qp_query(&a, &change);
        zw_copy_qp_attr(&attr, &change);
        return attr;
    }

    ibv_qp_attr wanted{};
    zw_qp_attr change{};
    bool managed = false;
    char why[ZW_TEXT_SIZE] = "";
};

TEST_F(QpState, RdmaCmRepeatsItsStepsAndOnlyAConnectionLeadsToRts)
{
    zw_negotiated negotiated{};

    EXPECT_EQ(query().qp_state, IBV_QPS_INIT);
    for (const ibv_qp_state to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTR, IBV_QPS_INIT})
        EXPECT_EQ(move(to), ZW_MOVE_PLAIN);
    EXPECT_EQ(move(IBV_QPS_RTS), -EINVAL);
    EXPECT_STREQ(why, "QP 9 cannot be moved from state 1 to 3 with attributes 0x1");
    EXPECT_TRUE(zw_qp_is_connectable(&a));

    negotiated.ird = 3;
    negotiated.ord = 2;
    zw_qp_start(&a, &negotiated);
    EXPECT_FALSE(zw_qp_is_connectable(&a));
    EXPECT_EQ(std::tuple(query().qp_state, query().max_rd_atomic, query().max_dest_rd_atomic),
              std::tuple(IBV_QPS_RTS, 2, 3));
    EXPECT_EQ(move(IBV_QPS_RTS), ZW_MOVE_PLAIN);
    EXPECT_EQ(move(IBV_QPS_INIT), -EINVAL);
    EXPECT_EQ(move(IBV_QPS_SQD), ZW_MOVE_DISCONNECT);
    EXPECT_EQ(move(IBV_QPS_ERR), ZW_MOVE_ERROR);
    EXPECT_EQ(std::tuple(query().qp_state, a.setup.denied, a.setup.paused),
              std::tuple(IBV_QPS_RTS, 0U, false));
    zw_qp_close(&a);
    EXPECT_EQ(query().qp_state, IBV_QPS_ERR);
}

TEST_F(QpState, ByHandEachStepNeedsAllItsAttributesAndNoneOfAnotherType)
{
    for (const auto &[type, masks] : steps) {
        // Until it has a path, an RC QP is rdma_cm's.
        for (int step = type == ZW_RC ? 1 : 0; step < 3; step++) {
            const auto to = ibv_qp_state(step + 1);
            const u32 foreign = type == ZW_UD ? IBV_QP_ACCESS_FLAGS : IBV_QP_QKEY;

            SCOPED_TRACE(testing::Message() << type << " to " << to);
            bring_to(type, step);
            for (u32 rest = masks.at(step); rest != 0; rest &= rest - 1)
                EXPECT_EQ(move(to, masks.at(step) & ~(rest & -rest)), -EINVAL) << rest;
            EXPECT_EQ(move(to, masks.at(step) | foreign), -EINVAL);
            EXPECT_EQ(move(to, masks.at(step)),
                      to == IBV_QPS_RTR && type != ZW_UD ? ZW_MOVE_CONNECT : ZW_MOVE_PLAIN);
            EXPECT_EQ(std::tuple(query().qp_state, a.setup.transport, a.setup.paused),
                      std::tuple(to, type, to != IBV_QPS_RTS));
        }
        EXPECT_EQ(move(IBV_QPS_INIT), -EINVAL);
        EXPECT_EQ(move(IBV_QPS_SQD), ZW_MOVE_PLAIN);
        EXPECT_EQ(move(IBV_QPS_SQD, IBV_QP_PORT), type == ZW_RC ? ZW_MOVE_PLAIN : -EINVAL);
        EXPECT_EQ(move(IBV_QPS_SQD, IBV_QP_AV), -EINVAL);
        EXPECT_EQ(move(IBV_QPS_ERR, IBV_QP_PORT), -EINVAL);
        EXPECT_EQ(move(IBV_QPS_ERR), ZW_MOVE_ERROR);
    }
    bring_to(ZW_UC, IBV_QPS_RESET);
    EXPECT_EQ(move(IBV_QPS_ERR), -EINVAL);
    bring_to(ZW_RC, IBV_QPS_INIT);
    managed = true;
    EXPECT_EQ(move(IBV_QPS_RTR, path | responding), -EINVAL);
}

TEST_F(QpState, ValuesAreCheckedOnlyIfTheyAreInTheMask)
{
    using Attr = ibv_qp_attr;
    const std::pair<u32, void (*)(Attr &)> cases[] = {
        {IBV_QP_STATE, [](Attr &attr) { attr.qp_state = IBV_QPS_UNKNOWN; }},
        {IBV_QP_PORT, [](Attr &attr) { attr.port_num = 2; }},
        {IBV_QP_PKEY_INDEX, [](Attr &attr) { attr.pkey_index = 1; }},
        {IBV_QP_PATH_MTU, [](Attr &attr) { attr.path_mtu = {}; }},
        {IBV_QP_TIMEOUT, [](Attr &attr) { attr.timeout = 32; }},
        {IBV_QP_MIN_RNR_TIMER, [](Attr &attr) { attr.min_rnr_timer = 32; }},
        {IBV_QP_RETRY_CNT, [](Attr &attr) { attr.retry_cnt = 8; }},
        {IBV_QP_RNR_RETRY, [](Attr &attr) { attr.rnr_retry = 8; }},
        {IBV_QP_MAX_QP_RD_ATOMIC, [](Attr &attr) { attr.max_rd_atomic = 129; }},
        {IBV_QP_MAX_DEST_RD_ATOMIC, [](Attr &attr) { attr.max_dest_rd_atomic = 129; }},
    };

    for (const auto &[mask, exceed] : cases) {
        EXPECT_GE(check(mask), 0) << mask;
        exceed(wanted);
        EXPECT_EQ(check(mask), -EINVAL) << mask;
    }
    change.path_mtu = IBV_MTU_4096 + 1;
    EXPECT_EQ(zw_qp_check_modify(&a, 9, false, &change, IBV_QP_PATH_MTU, why), -EINVAL);
    EXPECT_EQ(check(IBV_QP_ALT_PATH), -EOPNOTSUPP);
    EXPECT_EQ(check(IBV_QP_CAP), -EOPNOTSUPP);
    create(ZW_UD);
    EXPECT_EQ(check(IBV_QP_RATE_LIMIT), -EOPNOTSUPP);
}

TEST_F(QpState, AttributesAreKeptUntilAReset)
{
    wanted.qp_access_flags = IBV_ACCESS_REMOTE_READ;
    wanted.rq_psn = 0x12345678;
    wanted.dest_qp_num = 77;
    wanted.min_rnr_timer = 12;
    wanted.timeout = 20;
    wanted.retry_cnt = 7;
    wanted.qkey = 5;
    bring_to(ZW_RC, IBV_QPS_RTS);

    const ibv_qp_attr kept = query();

    EXPECT_EQ(std::tuple(kept.rq_psn, kept.dest_qp_num, kept.path_mtu, kept.qkey),
              std::tuple(0x345678U, 77U, IBV_MTU_1024, 0U));
    EXPECT_EQ(std::tuple(a.setup.denied, a.setup.rnr_timer, zw_qp_timeout(&a)),
              std::tuple(u32{ZW_REMOTE_WRITE | ZW_REMOTE_ATOMIC}, 12, 34360U));
    EXPECT_EQ(move(IBV_QPS_RESET), ZW_MOVE_RESET);
    EXPECT_EQ(std::tuple(query().qp_state, query().dest_qp_num, query().rnr_retry, a.setup.transport,
                         a.setup.denied),
              std::tuple(IBV_QPS_RESET, 0U, 7, ZW_IWARP, 0U));
}

TEST_F(QpState, TheRateIsTheLowerOfTwoLimits)
{
    EXPECT_EQ(zw_qp_rate(&a, -1), ~0UL);
    EXPECT_EQ(zw_qp_rate(&a, 2500), 312500000U);
    a.attr.rate_limit = 8000;
    EXPECT_EQ(zw_qp_rate(&a, 0), 1000000U);
    EXPECT_EQ(zw_qp_rate(&a, 2500), 1000000U);
    EXPECT_EQ(zw_qp_rate(&a, 4), 500000U);
}

TEST_F(QpState, EachEventComesOnceAndOnlyWhenItIsDue)
{
    const auto event = [this] { return int{zw_qp_take_event(&a)}; };

    bring_to(ZW_RC, IBV_QPS_RTR);
    zw_qp_reset(&b);
    open(reliable);
    EXPECT_EQ(event(), ZW_NO_EVENT);
    b.post_write({}, {});
    settle();
    EXPECT_EQ(event(), IBV_EVENT_COMM_EST);
    EXPECT_EQ(event(), ZW_NO_EVENT);

    move(IBV_QPS_RTS, steps.at(ZW_RC)[2]);
    a.post_write({}, {});
    a.transmit_all();
    wanted.en_sqd_async_notify = 1;
    move(IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
    EXPECT_EQ(std::tuple(event(), query().sq_draining), std::tuple(ZW_NO_EVENT, 1));
    settle();
    EXPECT_EQ(std::tuple(event(), query().sq_draining), std::tuple(IBV_EVENT_SQ_DRAINED, 0));

    a.setup.srq_pd = &a;
    zw_qp_enter_error(&a, 0);
    EXPECT_EQ(event(), IBV_EVENT_QP_LAST_WQE_REACHED);
    zw_qp_enter_error(&a, 0);
    EXPECT_EQ(event(), ZW_NO_EVENT);
}

TEST_F(QpState, ByHandALostPeerIsNoErrorYet)
{
    const zw_negotiated negotiated{};

    bring_to(ZW_RC, IBV_QPS_RTS);
    zw_qp_start(&a, &negotiated);
    zw_qp_lose(&a);
    EXPECT_EQ(query().qp_state, IBV_QPS_RTS);
    zw_qp_close(&a);
    EXPECT_EQ(query().qp_state, IBV_QPS_ERR);
}

TEST_F(QpState, OnRoceANewQpIsInResetAndFollowsInfinibandsRulesUnderRdmaCmToo)
{
    std::array<char, ZW_TEXT_SIZE> why{};
    zw_qp_attr change{};
    const auto check = [&](u32 mask) { return zw_qp_check_modify(&a, 2, true, &change, mask, why.data()); };

    a.setup.roce = true;
    zw_qp_init_state(&a, ZW_RC);
    EXPECT_EQ(query().qp_state, IBV_QPS_RESET);
    change.qp_state = ZW_QPS_INIT;
    change.port_num = 1;
    EXPECT_EQ(check(ZW_QP_STATE), -EINVAL);
    EXPECT_EQ(check(ZW_QP_STATE | ZW_QP_PORT | ZW_QP_PKEY_INDEX | ZW_QP_ACCESS_FLAGS), ZW_MOVE_PLAIN);
}

TEST_F(QpState, ATerminatesEventDependsOnItsErrorItsSenderAndTheTransport)
{
    const auto event = [this] { return int{zw_qp_terminate_event(&a)}; };

    EXPECT_EQ(event(), ZW_NO_EVENT);
    for (const zw_transport transport : {ZW_IWARP, ZW_RC, ZW_UC}) {
        a.setup.transport = transport;
        a.peer_terminated = false;
        a.error = ZW_ERR_CRC;
        EXPECT_EQ(event(), IBV_EVENT_QP_FATAL);
        a.error = ZW_ERR_MISALIGNED;
        EXPECT_EQ(event(), transport == ZW_IWARP ? IBV_EVENT_QP_FATAL : IBV_EVENT_QP_REQ_ERR);
        a.error = ZW_ERR_SINK_STAG;
        EXPECT_EQ(event(), IBV_EVENT_QP_ACCESS_ERR);
        a.peer_terminated = true;
        EXPECT_EQ(event(), transport == ZW_IWARP ? int{IBV_EVENT_QP_FATAL} : ZW_NO_EVENT);
    }
}

TEST_F(QpState, AnXrcQpNeedsOnlyTheAttributesOfItsHalfAndIgnoresTheOthers)
{
    wanted.min_rnr_timer = wanted.rnr_retry = 3;
    for (const zw_xrc half : {ZW_XRC_INITIATOR, ZW_XRC_TARGET}) {
        const bool target = half == ZW_XRC_TARGET;

        a.setup.xrc = half;
        bring_to(ZW_RC, IBV_QPS_RTS);
        EXPECT_EQ(std::tuple(query().min_rnr_timer, query().rnr_retry == 3),
                  std::tuple(target ? 3 : 0, !target));

        bring_to(ZW_RC, IBV_QPS_INIT);
        EXPECT_EQ(move(IBV_QPS_RTR, path | (target ? responding : 0)), ZW_MOVE_CONNECT);
        EXPECT_EQ(move(IBV_QPS_RTS, IBV_QP_SQ_PSN), -EINVAL);
        EXPECT_EQ(move(IBV_QPS_RTS, IBV_QP_SQ_PSN | (target ? u32{IBV_QP_TIMEOUT} : requesting)),
                  ZW_MOVE_PLAIN);
    }
}

} // namespace
} // namespace zwarp::model
