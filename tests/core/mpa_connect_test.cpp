// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The steps of start-up. Times are in milliseconds from the first.
#include "tests/core/host/active.h"
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

constexpr u64 origin = 777 * ZW_MSEC;
constexpr u16 named_port = 4420;

struct Connect : testing::Test {
    Connect() { params.revision = 2; }

    int start(zw_connect_kind kind, bool may_ask = false)
    {
        const zw_gid gid{{0xfd}};

        active = {};
        active.connect_errors = errors;
        zw_query_init(&active.query, 1, &gid, 50000, &gid, named_port);
        active.query.over = !may_ask;
        return zw_connect_start(&active, &end, kind, &params, named_port, origin);
    }

    int advance(u64 time = 0) { return zw_connect_advance(&active, origin + time * ZW_MSEC); }
    u64 due() const { return (active.due - origin) / ZW_MSEC; }
    u8 revision_sent() const { return active.socket.sent.at(17); }

    // Takes the passive side's steps, and returns what the active side makes of them.
    int answer(bool accept, const Bytes &private_data = {}, bool strict = false)
    {
        zw_startup_result result = ZW_STARTUP_MORE;
        zw_mpa_params theirs{};
        zw_negotiated negotiated;
        zw_startup peer;
        Socket passive;

        EXPECT_EQ(advance(), -EINPROGRESS);
        theirs.private_data = private_data.data();
        theirs.private_length = private_data.size();
        theirs.strict = strict;
        theirs.cm = their_cm;
        passive.input = active.socket.sent;
        zw_startup_init(&peer, false);
        EXPECT_EQ(zw_startup_read(&passive, &peer, &result), 0);
        heard_cm = peer.cm;
        heard.assign(peer.private_data, peer.private_data + peer.private_length);
        EXPECT_EQ(accept ? zw_passive_accept(&passive, &peer, &theirs, &negotiated)
                         : zw_passive_reject(&passive, &peer, &theirs),
                  0);
        active.socket.input = passive.sent;
        return advance();
    }

    void map_to(u16 port)
    {
        Bytes reply = active.mapper_sent.at(0);

        ASSERT_TRUE(zw_mapper_answer(reply.data(), reply.size()));
        reply.resize(ZW_MAPPER_REPLY_SIZE);
        zw_put16(&reply[4], port);
        active.mapper_input.push_back(reply);
    }

    Endpoint end{0xa000};
    zw_mpa_params params{};
    std::deque<int> errors;
    Active active;
    Bytes heard;
    zw_cm_params their_cm{}, heard_cm{};
};

// From an end that looks like RoCE.
struct RoceConnect : Connect {
    void lead(bool roce_only = false, u8 space = ZW_SPACE_TCP)
    {
        const zw_gid gid{{0xfd}};

        active = {};
        params.cm.qp_num = 0xabcdef;
        their_cm.present = true;
        their_cm.qp_num = 0x123456;
        zw_query_init(&active.query, 1, &gid, 50000, &gid, named_port);
        zw_query_lead(&active.query, space, 1000, roce_only);
        ASSERT_EQ(zw_connect_start(&active, nullptr, ZW_CONNECT_CM, &params, named_port, origin), 0);
        ASSERT_EQ(advance(), -EINPROGRESS);
        ASSERT_EQ(active.mapper_sent.size(), 1U);
        ASSERT_TRUE(active.ports.empty());
    }

    void redirect(u16 port)
    {
        map_to(named_port);
        zw_mapper_redirect(active.mapper_input.back().data(), port);
    }
};

TEST_F(RoceConnect, AListenerOfItsKindGetsAndGivesInfinibandsFieldsBesideThePrivateData)
{
    const Bytes question(ZW_CM_PRIVATE_MAX, 7);

    params.private_data = question.data();
    params.private_length = question.size();
    params.cm = {false, true, true, false, ZW_SPACE_UDP, 6, 5, 4, 3, 0xb8, 17, 1000, 2000, 0, {{0xfd, 1}}};
    lead(true, ZW_SPACE_UDP);

    const zw_service service = zw_mapper_service(active.mapper_sent[0].data());

    EXPECT_EQ(std::tuple(service.space, service.port, service.address.raw[0]),
              std::tuple(ZW_SPACE_UDP, named_port, 0xfd));
    redirect(62501);
    advance();
    EXPECT_EQ(answer(true, {9}), 0);
    EXPECT_EQ(active.ports, std::vector<u16>{62501});
    EXPECT_EQ(heard, question);
    EXPECT_TRUE(heard_cm.present && heard_cm.carries_data && heard_cm.srq && !heard_cm.flow_control);
    EXPECT_EQ(std::tuple(heard_cm.space, heard_cm.retry_count, heard_cm.rnr_retry_count,
                         heard_cm.responder_resources, heard_cm.initiator_depth, heard_cm.source_port,
                         heard_cm.destination_port, heard_cm.qp_num, heard_cm.gid.raw[1]),
              std::tuple(ZW_SPACE_UDP, 6, 5, 4, 3, 1000, 2000, 0xabcdefU, 1));
    EXPECT_EQ(std::tuple(heard_cm.traffic_class, heard_cm.timeout), std::tuple(0xb8, 17));
    EXPECT_EQ(std::tuple(active.peer.cm.qp_num, active.peer.private_length, active.peer.private_data[0]),
              std::tuple(0x123456U, 1, 9));
}

TEST_F(RoceConnect, AnyOtherAnswerOrNoneMeansAnOrdinaryRequestToTheNamedPort)
{
    for (const int way : {0, 1, 2}) {
        lead();
        if (way == 0)
            map_to(named_port);
        if (way == 1)
            active.mapper_error = -ECONNREFUSED;
        if (way == 2) {
            advance(999);
            EXPECT_TRUE(active.ports.empty());
        }
        advance(way == 2 ? 1000 : 0);
        EXPECT_EQ(answer(true), 0);
        EXPECT_EQ(active.ports, std::vector<u16>{named_port});
        EXPECT_FALSE(heard_cm.present || active.peer.cm.present);
    }
}

TEST_F(RoceConnect, AListenerThatComesLateBesideASilentTcpServiceIsFound)
{
    lead();
    map_to(named_port);
    advance();
    advance(500);
    EXPECT_TRUE(active.requested);
    redirect(62501);
    advance(501);
    EXPECT_EQ(active.ports, (std::vector<u16>{named_port, 62501}));
}

TEST_F(RoceConnect, ACallThatNoIwarpListenerCouldTakeIsRefusedWithoutAConnection)
{
    int result = -EINPROGRESS;
    u64 time = 0;

    lead(true);
    active.mapper_error = -ECONNREFUSED;
    for (; result == -EINPROGRESS && time < 5000; time += 10)
        result = advance(time);
    EXPECT_EQ(result, -ECONNREFUSED);
    EXPECT_TRUE(time > 1000 && time < 2000) << time;
    EXPECT_TRUE(active.ports.empty());
}

TEST_F(Connect, TheRequestLeavesOnceTcpHasConnectedWithItsOwnCopyOfThePrivateData)
{
    Bytes private_data{1, 2, 3};
    zw_negotiated negotiated;

    params.private_data = private_data.data();
    params.private_length = private_data.size();
    ASSERT_EQ(start(ZW_CONNECT_CM, true), 0);
    private_data = Bytes(3);
    active.socket.send_error = -EAGAIN;
    EXPECT_EQ(advance(), -EINPROGRESS);
    EXPECT_FALSE(active.requested);
    active.socket.send_error = 0;
    EXPECT_EQ(answer(true), 0);
    zw_connect_conclude(&active, &negotiated);
    EXPECT_EQ(heard, (Bytes{1, 2, 3}));
    EXPECT_TRUE(negotiated.initiator && negotiated.extension && active.mapper_sent.empty());
}

TEST_F(Connect, AReplyIsJudgedByTheKindOfConnection)
{
    Bytes deferral(ZW_DEFERRAL_SIZE);
    const auto outcome = [this](zw_connect_kind kind, bool accept, const Bytes &data, bool strict = false) {
        start(kind);
        return answer(accept, data, strict);
    };

    zw_deferral_encode(deferral.data());
    EXPECT_EQ(outcome(ZW_CONNECT_CM, true, {}, true), 0);
    EXPECT_EQ(outcome(ZW_CONNECT_CM, true, Bytes(300)), 0);
    EXPECT_EQ(outcome(ZW_CONNECT_CM, true, Bytes(256, 1)), -EMSGSIZE);
    EXPECT_EQ(outcome(ZW_CONNECT_CM, false, Bytes(256, 1)), -ECONNREFUSED);
    EXPECT_EQ(outcome(ZW_CONNECT_DIRECT, true, {}), 0);
    EXPECT_EQ(outcome(ZW_CONNECT_DIRECT, true, {}, true), -EPROTO);
    EXPECT_EQ(outcome(ZW_CONNECT_DIRECT, false, {}), -ENXIO);
    EXPECT_EQ(outcome(ZW_CONNECT_DIRECT, false, deferral), -EAGAIN);
    start(ZW_CONNECT_CM);
    active.socket.input = {'H', 'T', 'T', 'P'};
    EXPECT_EQ(advance(), -EPROTO);
}

TEST_F(Connect, ALoopHasNoFrames)
{
    zw_negotiated negotiated;

    start(ZW_CONNECT_LOOP);
    EXPECT_EQ(advance(), 0);
    zw_connect_conclude(&active, &negotiated);
    EXPECT_TRUE(negotiated.looped && active.socket.sent.empty());
}

TEST_F(Connect, RdmaCmsRefusedConnectIsRepeatedEverMoreSlowlyForASecond)
{
    std::vector<u64> times{0};

    start(ZW_CONNECT_CM);
    for (;;) {
        active.socket.send_error = -ECONNREFUSED;
        if (const int error = advance(times.back()); error != -EINPROGRESS) {
            EXPECT_EQ(error, -ECONNREFUSED);
            break;
        }
        EXPECT_EQ(advance(due() - 1), -EINPROGRESS);
        ASSERT_TRUE(zw_connect_is_paused(&active) && active.ports.size() == times.size());
        times.push_back((active.due - origin + ZW_MSEC - 1) / ZW_MSEC);
        advance(times.back());
    }
    EXPECT_EQ(times, (std::vector<u64>{0, 20, 50, 95, 163, 265, 418, 647, 991, 1507}));

    start(ZW_CONNECT_DIRECT);
    active.socket.send_error = -ECONNREFUSED;
    EXPECT_EQ(advance(), -ECONNREFUSED);
}

TEST_F(Connect, EndsThatAreStillInUseAreTriedAgainAndTheHostHearsOfTheLastTry)
{
    errors = {-EADDRNOTAVAIL, -EADDRNOTAVAIL};
    EXPECT_EQ(start(ZW_CONNECT_CM), 0);
    EXPECT_FALSE(active.was_last);
    EXPECT_EQ(advance(1001), -EADDRNOTAVAIL);
    EXPECT_TRUE(active.was_last);
    EXPECT_EQ(start(ZW_CONNECT_DIRECT), -EADDRNOTAVAIL);
}

TEST_F(Connect, OnlyRdmaCmsSilentCloseLeadsToRevision1AndOnlyOnce)
{
    const auto hang_up = [this](const Bytes &said = {}) {
        active.socket.input = said;
        active.socket.after_input = 0;
        return advance();
    };

    start(ZW_CONNECT_CM);
    EXPECT_EQ(hang_up(), -EINPROGRESS);
    EXPECT_EQ(hang_up(), -ECONNRESET);
    EXPECT_EQ(revision_sent(), 1);
    start(ZW_CONNECT_CM);
    EXPECT_EQ(hang_up({'M'}), -ECONNRESET);
    start(ZW_CONNECT_DIRECT);
    EXPECT_EQ(hang_up(), -ECONNRESET);
}

TEST_F(Connect, ItEndsAfterThirtySecondsOrWithItsQp)
{
    start(ZW_CONNECT_DIRECT);
    EXPECT_EQ(advance(29999), -EINPROGRESS);
    EXPECT_EQ(due(), 30000U);
    EXPECT_EQ(advance(30000), -ETIMEDOUT);
    start(ZW_CONNECT_CM);
    zw_qp_close(&end);
    EXPECT_EQ(advance(), -ECONNABORTED);
    EXPECT_TRUE(active.socket.sent.empty());
}

TEST_F(Connect, APortMapperIsAskedAfterAFailureAndItsPortGetsRevision2)
{
    start(ZW_CONNECT_CM, true);
    active.socket.after_input = 0;
    advance();
    active.socket.input = {'H', 'T', 'T', 'P'};
    EXPECT_EQ(advance(), -EINPROGRESS);
    EXPECT_EQ(std::tuple(revision_sent(), active.mapper_sent.size(), due()), std::tuple(1, 1U, 20U));
    map_to(40000);
    EXPECT_EQ(advance(), -EINPROGRESS);
    EXPECT_EQ(answer(true), 0);
    EXPECT_EQ(std::tuple(revision_sent(), active.ports.back(), active.mapper_sent.size()),
              std::tuple(2, 40000, 2U));
    EXPECT_TRUE(active.query.over);
}

TEST_F(Connect, AFailureStandsIfTheMapperIsAbsentSilentOrNamesTheSamePort)
{
    const auto fail = [this] {
        start(ZW_CONNECT_CM, true);
        active.socket.send_error = -EHOSTUNREACH;
        EXPECT_EQ(advance(), -EINPROGRESS);
    };

    fail();
    active.mapper_error = -ECONNREFUSED;
    EXPECT_EQ(advance(), -EHOSTUNREACH);
    fail();
    EXPECT_EQ(advance(999), -EINPROGRESS);
    EXPECT_EQ(advance(1000), -EHOSTUNREACH);
    fail();
    map_to(named_port);
    EXPECT_EQ(advance(), -EHOSTUNREACH);
}

TEST_F(Connect, ThePassiveSideNeverWaitsToReply)
{
    zw_startup peer{};
    Socket socket;

    socket.send_error = -EAGAIN;
    EXPECT_EQ(zw_passive_reject(&socket, &peer, &params), -ENOMEM);
    socket.send_error = -EPIPE;
    EXPECT_EQ(zw_passive_reject(&socket, &peer, &params), -ECONNRESET);
}

} // namespace
} // namespace zwarp::model
