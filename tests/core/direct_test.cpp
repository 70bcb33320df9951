// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Reaching a queue pair by GID and number: ports, direct connections, and datagrams.
#include <set>

#include "tests/core/support.h"

namespace zwarp::model {
namespace {

zw_gid gid_of(std::string_view digits)
{
    zw_gid gid{};

    memcpy(gid.raw, hex(digits).data(), sizeof(gid.raw));
    return gid;
}

Bytes bytes_of(const zw_gid &gid)
{
    return {std::begin(gid.raw), std::end(gid.raw)};
}

constexpr std::string_view low_gid = "00000000 00000000 0000ffff c0000201";
constexpr std::string_view high_gid = "20010db8 00000000 00000000 00000001";

TEST(Ports, FollowFromTheNumberAndTheLastIsMulticasts)
{
    const zw_ports ports{ZW_FIRST_PORT, ZW_LAST_PORT};

    EXPECT_EQ(zw_port_of(ports, 1000), 62500);
    EXPECT_EQ(zw_port_of(ports, 1234999), 63499);
    EXPECT_EQ(zw_port_of(ports, ZW_MULTICAST_QP), 63500);
}

TEST(Ports, ShareOutEveryOrdinaryNumber)
{
    for (const zw_ports ports :
         {zw_ports{ZW_FIRST_PORT, ZW_LAST_PORT}, {7, 8}, {7, 9}, {7, 10}, {1, 65535}}) {
        u32 total = 0;

        for (u16 port = ports.first; port < ports.last; port++) {
            const u32 count = zw_numbers_at(ports, port);

            for (const u32 nth : {0U, count / 2, count - 1}) {
                const u32 number = zw_number_at(ports, port, nth);

                ASSERT_TRUE(number > 1 && number < 0xffffff && zw_port_of(ports, number) == port) << number;
            }
            total += count;
        }
        EXPECT_EQ(total, 0x1000000U - 3);
    }
}

TEST(Ports, EachIsTriedOnceAndQp1sLast)
{
    for (const zw_ports ports : {zw_ports{5, 6}, zw_ports{5, 7}, zw_ports{ZW_FIRST_PORT, ZW_LAST_PORT}}) {
        const u32 count = ports.last - ports.first;

        for (const u32 random : {0U, 1U, count - 1, UINT32_MAX}) {
            std::set<u16> tried;

            for (u32 nth = 0; nth < count; nth++)
                tried.insert(zw_port_to_try(ports, random, nth));
            EXPECT_TRUE(tried.size() == count && *tried.begin() == ports.first &&
                        *tried.rbegin() < ports.last);
            EXPECT_EQ(zw_port_to_try(ports, random, count - 1), ports.first + (count > 1 ? ZW_GSI_QP : 0));
        }
    }
}

// A start-up request as the passive side gets it, after these flags.
struct Arrival {
    Arrival(u8 flags, const Bytes &greeting)
        : frame(join({hex("4d504120 49442052 65712046 72616d65"),
                      {flags, 2},
                      big_endian(4 + greeting.size(), 2),
                      hex("c080 c080"),
                      greeting}))
    {
        zw_startup_init(&peer, false);
        EXPECT_EQ(feed(peer, frame), ZW_STARTUP_DONE);
    }

    Bytes frame;
    zw_startup peer{};
};

TEST(Greeting, NamesTheTransportAndBothEndsWhateverTheSettings)
{
    for (const u8 type : {0, 1, 2, 3}) {
        const zw_xrc xrc = std::array{ZW_NOT_XRC, ZW_NOT_XRC, ZW_XRC_INITIATOR, ZW_XRC_TARGET}[type];
        const zw_greeting sent{type == 1 ? ZW_UC : ZW_RC, xrc, 0x123456, 0xabcdef, 0x0102030405060708, 9};
        const bool crc = type;
        const Arrival attempt(crc ? 0x55 : 0x15,
                              join({hex("7a777276 02"),
                                    {type},
                                    hex("0000 00123456 00abcdef 01020304 05060708 00000000 00000009")}));
        zw_mpa_params params{nullptr, 0, 1, 1, 1, crc, false, false, true, true, {}};
        Bytes buffer(ZW_GREETING_SIZE, 0xff), frame(ZW_STARTUP_MAX);
        zw_greeting heard{};

        zw_direct_params(&params, &sent, buffer.data());
        frame.resize(zw_startup_request(&params, frame.data()));
        EXPECT_EQ(frame, attempt.frame);
        ASSERT_TRUE(zw_greeting_decode(&heard, &attempt.peer));
        EXPECT_TRUE(heard.transport == sent.transport && heard.from == sent.from && heard.to == sent.to);
        EXPECT_TRUE(heard.xrc == xrc && heard.token == sent.token && heard.echo == sent.echo);
    }
}

TEST(Greeting, IsAnsweredWithExtensionsAndNoPrivateData)
{
    const Arrival attempt(0x55, hex("7a777276 01000000 00000002 00000003"));
    zw_mpa_params params{"stale", 5, 1, 1, 1, true, false, false, true, false, {}};
    Bytes reply(ZW_STARTUP_MAX);
    zw_negotiated negotiated;

    zw_direct_params(&params, nullptr, nullptr);
    reply.resize(zw_startup_accept(&attempt.peer, &params, &negotiated, reply.data()));
    EXPECT_EQ(reply, hex("4d504120 49442052 65702046 72616d65 5202000c 8080 8080 7a777270 03080000"));
}

TEST(Greeting, MayBeOfALaterVersionButNothingElse)
{
    const std::tuple<const char *, u8, const char *, bool> cases[] = {
        {"later and longer", 0x55,
         "7a777276 03000102 00000002 00000003 00000000 00000001 00000000 00000001 ffff", true},
        {"of this version", 0x55, "7a777276 02000000 00000002 00000003 00000000 00000001 00000000 00000001",
         true},
        {"no offer", 0x50, "7a777276 02000000 00000002 00000003 00000000 00000001 00000000 00000001", false},
        {"empty", 0x55, "", false},
        {"short", 0x55, "7a777276 02000000 00000002 00000003 00000000 00000001 00000000 000000", false},
        {"other magic", 0x55, "7a777277 02000000 00000002 00000003 00000000 00000001 00000000 00000001",
         false},
        {"version 1", 0x55, "7a777276 01000000 00000002 00000003 00000000 00000001 00000000 00000001", false},
        {"unknown transport", 0x55, "7a777276 02040000 00000002 00000003 00000000 00000001 00000000 00000001",
         false},
    };

    for (const auto &[what, flags, digits, good] : cases) {
        const Arrival attempt(flags, hex(digits));
        zw_greeting greeting;

        EXPECT_EQ(zw_greeting_decode(&greeting, &attempt.peer), good) << what;
    }
}

struct Party : zw_pairing {
    Party(u32 number, const zw_gid &local, u32 peer_number, const zw_gid &remote)
        : zw_pairing{{}, local, remote}
    {
        zw_pairing_begin(this, ZW_RC, ZW_NOT_XRC, number, peer_number, u64{number} << 8 | local.raw[0]);
    }

    zw_answer answer(const zw_greeting &attempt, bool crossed = false)
    {
        return zw_pairing_answer(this, &attempt, &remote, &local, crossed);
    }
};

struct Direct : testing::Test {
    const zw_gid low = gid_of(low_gid), high = gid_of(high_gid);
    Party one{2, low, 3, high}, other{3, high, 2, low};
};

TEST_F(Direct, TheFirstAttemptIsReturnedAndThatOneIsAccepted)
{
    EXPECT_EQ(one.answer(other.greeting), ZW_CONNECT_BACK);
    EXPECT_EQ(other.answer(one.greeting, true), ZW_ACCEPT);
    // And from then on either may connect.
    EXPECT_EQ(one.answer(other.greeting), ZW_ACCEPT);
}

TEST_F(Direct, WhoeverHasNotBeenToldTheTokenIsNeverAccepted)
{
    for (const u64 guess : {u64{0}, u64{77}, one.greeting.token ^ 2})
        EXPECT_EQ(one.answer({ZW_RC, ZW_NOT_XRC, 3, 2, 77, guess}), ZW_CONNECT_BACK);
    // The attempt that this causes brings the two together all the same.
    EXPECT_EQ(other.answer(one.greeting), ZW_CONNECT_BACK);
    EXPECT_EQ(one.answer(other.greeting, true), ZW_ACCEPT);
}

TEST_F(Direct, AnAttemptThatCanSucceedIsNotReplaced)
{
    EXPECT_EQ(one.answer(other.greeting, true), ZW_CONNECT_BACK);
    EXPECT_EQ(one.answer(other.greeting, true), ZW_DEFER);
}

TEST_F(Direct, OfTwoCrossingAttemptsTheHigherNumberPrevailsAndThenTheHigherGid)
{
    const std::pair<u32, const zw_gid *> rising[] = {{2, &low}, {2, &high}, {3, &low}, {0xfffffe, &low}};

    for (const auto &ours : rising) {
        for (const auto &theirs : rising) {
            Party here(ours.first, *ours.second, theirs.first, *theirs.second);
            const zw_greeting attempt{ZW_RC, ZW_NOT_XRC, theirs.first, ours.first, 77, here.greeting.token};

            EXPECT_EQ(here.answer(attempt), ZW_ACCEPT);
            EXPECT_EQ(here.answer(attempt, true), &ours <= &theirs ? ZW_ACCEPT : ZW_DEFER);
        }
    }
}

TEST_F(Direct, OnlyTheNamedPeerIsAnswered)
{
    const zw_gid third{{9}};
    const auto answer = [&](zw_transport transport, u32 number, const zw_gid &from, const zw_gid &to) {
        const zw_greeting attempt{transport, ZW_NOT_XRC, number, 2, 77, one.greeting.token};

        return zw_pairing_answer(&one, &attempt, &from, &to, false);
    };

    EXPECT_EQ(answer(ZW_UC, 3, high, low), ZW_REJECT);
    EXPECT_EQ(answer(ZW_RC, 4, high, low), ZW_REJECT);
    EXPECT_EQ(answer(ZW_RC, 3, third, low), ZW_REJECT);
    EXPECT_EQ(answer(ZW_RC, 3, high, third), ZW_REJECT);
    EXPECT_EQ(one.greeting.echo, 0U);
    EXPECT_EQ(answer(ZW_RC, 3, high, low), ZW_ACCEPT);
    EXPECT_EQ(answer(ZW_RC, 3, low, low), ZW_ACCEPT);
}

TEST_F(Direct, AnXrcQpPairsOnlyWithItsOtherHalf)
{
    const std::set<std::pair<zw_xrc, zw_xrc>> pairs{
        {ZW_NOT_XRC, ZW_NOT_XRC}, {ZW_XRC_INITIATOR, ZW_XRC_TARGET}, {ZW_XRC_TARGET, ZW_XRC_INITIATOR}};

    for (const zw_xrc ours : {ZW_NOT_XRC, ZW_XRC_INITIATOR, ZW_XRC_TARGET}) {
        for (const zw_xrc theirs : {ZW_NOT_XRC, ZW_XRC_INITIATOR, ZW_XRC_TARGET}) {
            zw_pairing_begin(&one, ZW_RC, ours, 2, 3, 5);
            EXPECT_EQ(one.answer({ZW_RC, theirs, 3, 2, 77, one.greeting.token}),
                      pairs.contains({ours, theirs}) ? ZW_ACCEPT : ZW_REJECT);
        }
    }
}

TEST_F(Direct, TheTimeOutIsInfinibandsButAtLeastTenSeconds)
{
    const std::tuple<u8, u8, u32> cases[] = {
        {0, 0, 0},      {0, 7, 0},      {1, 0, 10000},  {14, 7, 10000},    {18, 7, 10000},
        {19, 4, 10738}, {22, 0, 17180}, {20, 7, 34360}, {31, 7, 70368745},
    };

    for (const auto &[timeout, retries, milliseconds] : cases) {
        zw_qp qp{};

        qp.attr.timeout = timeout;
        qp.attr.retry_cnt = retries;
        qp.setup.transport = ZW_RC;
        EXPECT_EQ(zw_qp_timeout(&qp), milliseconds) << int{timeout};
        qp.setup.transport = ZW_UC;
        EXPECT_EQ(zw_qp_timeout(&qp), 10000U);
    }
}

// A host whose peer does not answer. Its times are in milliseconds.
struct Retry : testing::Test {
    static constexpr u64 millisecond = 1000000;
    using Times = std::vector<u64>;

    enum Attempt { none, pending, heard, deferred, failed };

    // The time-out is ten seconds.
    Retry()
    {
        end.setup.transport = ZW_RC;
        end.attr.qp_state = ZW_QPS_RTS;
        end.attr.timeout = 14;
    }

    zw_retry_step next(Attempt attempt)
    {
        constexpr int errors[] = {0, -EINPROGRESS, -EINPROGRESS, -EAGAIN, -ENXIO};
        zw_connect connect{};

        connect.requested = attempt == heard;
        return zw_direct_step(&retry, &end, errors[attempt] == -EINPROGRESS ? &connect : nullptr,
                              errors[attempt], now);
    }

    // Every attempt fails at once. Returns when each was made, and last when it was given up.
    Times until_given_up()
    {
        const u64 start = now;
        Attempt attempt = none;
        Times times;

        end.post({});
        for (zw_retry_step step = ZW_RETRY_WAIT; step != ZW_RETRY_GIVEN_UP;) {
            step = next(attempt);
            attempt = step == ZW_RETRY_CONNECT ? failed : none;
            if (step == ZW_RETRY_WAIT)
                now = zw_retry_due(&retry, &end, false);
            else
                times.push_back((now - start) / millisecond);
        }
        zw_sq_retire(&end);
        return times;
    }

    Endpoint end{0xa000};
    zw_retry retry{};
    u64 now = 777 * millisecond;
};

TEST_F(Retry, NothingIsDueUnlessARequestWaitsAtRts)
{
    const auto outcome = [this] {
        const zw_retry_step step = next(failed);

        return std::pair(step, zw_retry_due(&retry, &end, false));
    };

    EXPECT_EQ(outcome(), std::pair(ZW_RETRY_WAIT, u64{ZW_NEVER}));
    end.post({});
    end.attr.qp_state = ZW_QPS_RTR;
    EXPECT_EQ(outcome(), std::pair(ZW_RETRY_WAIT, u64{ZW_NEVER}));
    end.attr.qp_state = ZW_QPS_RTS;
    EXPECT_EQ(outcome(), std::pair(ZW_RETRY_CONNECT, now + 5 * millisecond));
}

TEST_F(Retry, AttemptsComeEverMoreSlowlyUntilTheTimeOut)
{
    Times times{0, 5, 15, 35, 75, 155, 315, 635};

    while (times.back() < 10000)
        times.push_back(std::min<u64>(times.back() + 500, 10000));
    EXPECT_EQ(until_given_up(), times);
    EXPECT_EQ(zw_sq_failure(&end), ZW_NO_ANSWER);
}

TEST_F(Retry, ADeferredAttemptIsNoFailureAndIsNotRepeatedAtOnce)
{
    end.setup.transport = ZW_UC;
    retry.peer_gone = true;
    end.post({});
    EXPECT_EQ(next(none), ZW_RETRY_CONNECT);
    now += 100 * millisecond;
    EXPECT_EQ(next(deferred), ZW_RETRY_WAIT);
    EXPECT_EQ(zw_retry_due(&retry, &end, false), now + 500 * millisecond);
}

TEST_F(Retry, AnAttemptInProgressIsAwaitedAndWithoutATimeOutForEver)
{
    end.attr.timeout = 0;
    end.post({});
    EXPECT_EQ(next(none), ZW_RETRY_CONNECT);
    now += 100000 * millisecond;
    EXPECT_EQ(next(pending), ZW_RETRY_WAIT);
    EXPECT_EQ(zw_retry_due(&retry, &end, true), ZW_NEVER);
    EXPECT_EQ(next(failed), ZW_RETRY_CONNECT);
}

TEST_F(Retry, APeerThatRefusesEveryAttemptIsGivenUp)
{
    const u64 start = now;
    zw_retry_step step = ZW_RETRY_WAIT;

    end.post({});
    while (step != ZW_RETRY_GIVEN_UP && now - start < 60000 * millisecond) {
        step = next(none);
        if (step == ZW_RETRY_CONNECT)
            step = next(heard) == ZW_RETRY_WAIT ? next(failed) : ZW_RETRY_GIVEN_UP;
        now += millisecond;
    }
    EXPECT_LT(now - start, 11000 * millisecond);
}

TEST_F(Retry, TheTimeOutStopsWhileThePeersKernelHoldsARequest)
{
    end.post({});
    EXPECT_EQ(next(none), ZW_RETRY_CONNECT);
    for (int checks = 0; checks < 100; checks++) {
        EXPECT_EQ(next(heard), ZW_RETRY_WAIT);
        now = zw_retry_due(&retry, &end, true);
    }
    EXPECT_EQ(next(failed), ZW_RETRY_CONNECT);
    now += 10000 * millisecond;
    EXPECT_EQ(next(pending), ZW_RETRY_GIVEN_UP);
}

TEST_F(Retry, APeerThatHasBeenAndGoneIsNotConnectedTo)
{
    EXPECT_TRUE(zw_retry_restart(&retry, &end, false));
    EXPECT_FALSE(zw_retry_restart(&retry, &end, true));
    EXPECT_FALSE(zw_retry_restart(&retry, &end, false));
    end.attr.timeout = 0;
    EXPECT_EQ(until_given_up(), (Times{250}));
    EXPECT_EQ(zw_sq_failure(&end), ZW_NO_ANSWER);
}

TEST_F(Retry, UnreliableRequestsAreDroppedAndAfterTheFirstTimeAtOnce)
{
    end.setup.transport = ZW_UC;
    end.post({});
    EXPECT_EQ(until_given_up().back(), 10000U);
    EXPECT_EQ(until_given_up(), (Times{0, 0}));
    EXPECT_EQ(outcomes(end.requests_done), "1 ok, 2 ok, 3 ok");
    EXPECT_EQ(end.counters[ZW_DATAGRAMS_DROPPED], 3U);
}

constexpr u32 sender_number = 77, qkey = 0x11223344;

struct Datagrams : testing::Test {
    Datagrams() { sender.setup.transport = receiver.setup.transport = ZW_UD; }

    // These two act as a host does around its UDP socket.
    Bytes send(Request request, u32 remote_qkey = qkey)
    {
        Bytes datagram(ZW_DATAGRAM_HEADER, 0xff);

        request.remote.key = remote_qkey;
        request.destination = {gid_of(high_gid), 0xabcdef, 0, 0xb8, 64};
        sender.post(request);
        if (const zw_request *head = zw_sq_head(&sender)) {
            zw_datagram_encode(head, sender_number, 0x5e1f, datagram.data());
            append(datagram, join({request.inline_data, gather(sender, request.sges)}));
            zw_sq_skip(&sender);
        }
        zw_sq_retire(&sender);
        return datagram;
    }

    void deliver(View bytes)
    {
        zw_datagram datagram;
        zw_cursor cursor;

        ASSERT_TRUE(zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &destination));
        datagram.source = gid_of(low_gid);
        if (!zw_datagram_open(&receiver, qkey, &datagram, &cursor))
            return;
        for (View rest = bytes.subspan(ZW_DATAGRAM_HEADER); !rest.empty();) {
            u64 addr;
            const u32 piece = zw_cursor_next(&cursor, rest.size(), &addr);

            zw_host_place_last(cursor.sge->mr, addr, rest.data(), piece);
            rest = rest.subspan(piece);
        }
        zw_datagram_placed(&receiver, &datagram);
    }

    const zw_gid destination = gid_of(high_gid);
    Endpoint sender{0xa000}, receiver{0xb000};
    Mr &source = sender.add_mr(ZW_DATAGRAM_MAX);
    Mr &sink = receiver.add_mr(2 * ZW_DATAGRAM_MAX);
};

TEST_F(Datagrams, TheHeaderHasTheAddressAndTheKey)
{
    const u8 flags = ZW_WORK_SIGNALED | ZW_WORK_SOLICITED;

    EXPECT_EQ(
        send({.inline_data = hex("d1d2d3"), .immediate = 9}),
        join({hex("7a770100 00abcdef 0000004d 11223344 00000000 b8400000"), hex(high_gid), hex("d1d2d3")}));
    // A Q_Key with its top bit set stands for the sender's own.
    EXPECT_EQ(send(with_immediate({.flags = flags}, 0xc1c2c3c4), 0x80000001),
              join({hex("7a770103 00abcdef 0000004d 00005e1f c1c2c3c4 b8400000"), hex(high_gid)}));
    EXPECT_EQ(outcomes(sender.requests_done), "1 ok, 2 ok");
}

TEST_F(Datagrams, AReceiveGetsAGrhAndThenThePayload)
{
    for (const u32 size : {0, 1, ZW_DATAGRAM_MAX}) {
        const Mr &mr = receiver.add_mr(size + 100);
        const Sges sges{mr.sge(size + 60, 7), mr.sge(0, 0), mr.sge(1, size + 33)};
        const Request request{ZW_OP_SEND, {source.sge(0, size)}, {}, u8(size ? 0 : ZW_WORK_SOLICITED)};
        const Bytes grh =
            join({hex("6b800000"), big_endian(size, 2), hex("1b40"), hex(low_gid), hex(high_gid)});

        receiver.post_receive(sges);
        deliver(send(size == 1 ? with_immediate(request, 7) : request));
        EXPECT_EQ(mr.bytes(), scattered(mr, sges, join({grh, source.bytes(0, size)})));
    }
    EXPECT_EQ(arrivals(receiver.receives_done),
              "Send of 40 from 77 solicited, Send of 41 with 7 from 77, Send of 4136 from 77");
    EXPECT_EQ(receiver.counters[ZW_RX_PLACED_BYTES], 4097U);
}

TEST_F(Datagrams, OnRoceTheGrhIsTheIpHeader)
{
    const auto grh_of = [this](std::string_view from, std::string_view to) {
        const Mr &mr = receiver.add_mr(45);
        zw_datagram datagram{};
        zw_cursor sink{};

        std::ranges::copy(hex(from), datagram.source.raw);
        std::ranges::copy(hex(to), datagram.to.gid.raw);
        datagram.to.traffic_class = 0xb8;
        datagram.to.hop_limit = 64;
        datagram.length = 5;
        receiver.post_receive({mr.sge(0, 45)});
        EXPECT_TRUE(zw_datagram_open(&receiver, 0, &datagram, &sink));
        zw_datagram_placed(&receiver, &datagram);
        return mr.bytes(0, 40);
    };

    receiver.setup.roce = true;
    EXPECT_EQ(grh_of("00000000 00000000 0000ffff c0a80001", "00000000 00000000 0000ffff c0a800c7"),
              join({Bytes(20), hex("45b8003c 00004000 4011b7e0 c0a80001 c0a800c7")}));
    EXPECT_EQ(grh_of(low_gid, high_gid), join({hex("6b800000 00281140"), hex(low_gid), hex(high_gid)}));
}

TEST_F(Datagrams, AnIsatapGidTravelsAsIpv4AndComesBackInTheGrh)
{
    const std::string_view mapped = "00000000 00000000 0000ffff c0a800c7";
    const std::string_view isatap = "fe800000 00000000 00005efe c0a800c7";
    const zw_gid address = gid_of(mapped);
    const Mr &mr = receiver.add_mr(40);
    Bytes header(ZW_DATAGRAM_HEADER);
    zw_request request{};
    zw_datagram datagram;
    zw_cursor cursor;

    request.destination = {gid_of(isatap), 5, 0, 0, 64};
    zw_datagram_encode(&request, sender_number, qkey, header.data());
    EXPECT_EQ(header, join({hex("7a770100 00000005 0000004d 00000000 00000000 00400000"), hex(mapped)}));
    zw_datagram_from_isatap(&request.destination, header.data());
    EXPECT_EQ(header[3], 4);

    ASSERT_TRUE(zw_datagram_decode(&datagram, header.data(), header.size(), &address));
    datagram.source = gid_of("00000000 00000000 0000ffff c0a80001");
    receiver.setup.roce = true;
    receiver.post_receive({mr.whole()});
    ASSERT_TRUE(zw_datagram_open(&receiver, 0, &datagram, &cursor));
    zw_datagram_placed(&receiver, &datagram);
    EXPECT_EQ(mr.bytes(), join({hex("60000000 00201b40 fe800000 00000000 00005efe c0a80001"), hex(isatap)}));
}

TEST_F(Datagrams, WhatIsNotOneIsNotDecoded)
{
    Bytes bytes = send({ZW_OP_SEND, {source.whole()}});
    zw_datagram datagram;

    for (size_t size = 0; size < ZW_DATAGRAM_HEADER; size++)
        EXPECT_FALSE(zw_datagram_decode(&datagram, Bytes(bytes.begin(), bytes.begin() + size).data(), size,
                                        &destination));
    // The magic number and the version.
    for (size_t at = 0; at < 3; at++) {
        bytes[at]++;
        EXPECT_FALSE(zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &destination));
        bytes[at]--;
    }
    bytes.push_back(0);
    EXPECT_FALSE(zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &destination));
}

TEST_F(Datagrams, TheHeaderMustNameTheAddressThatItWasSentTo)
{
    Bytes bytes = send({});
    const zw_gid other = gid_of(low_gid), group = zw_multicast_address(&destination, true);
    zw_datagram datagram;

    EXPECT_FALSE(zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &other));
    EXPECT_FALSE(zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &group));
    std::fill_n(&bytes[5], 3, 0xff);
    EXPECT_FALSE(zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &destination));
    EXPECT_TRUE(zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &group));
}

TEST_F(Datagrams, UnknownFlagsAndTheTopOfTheSourceNumberAreIgnored)
{
    Bytes bytes = send({});

    bytes[3] = 0xfc;
    bytes[8] = 0xff;
    receiver.post_receive({sink.whole()});
    deliver(bytes);
    EXPECT_EQ(arrivals(receiver.receives_done), "Send of 40 from 77");
}

TEST_F(Datagrams, OneIsDroppedWithoutAReceiveWithAWrongKeyOrAfterTheEnd)
{
    deliver(send({}));
    receiver.post_receive({sink.whole()});
    deliver(send({}, qkey + 1));
    zw_qp_close(&receiver);
    deliver(send({}));
    EXPECT_EQ(receiver.counters[ZW_DATAGRAMS_DROPPED], 3U);
    EXPECT_TRUE(receiver.receives.size() == 1 && sink.unchanged());
}

TEST_F(Datagrams, OneThatIsTooLongFailsItsReceiveAndNothingElse)
{
    receiver.post_receive({sink.sge(0, 49)});
    receiver.post_receive({sink.sge(0, 50)});
    deliver(send({ZW_OP_SEND, {source.sge(0, 10)}}));
    EXPECT_TRUE(sink.unchanged());
    deliver(send({ZW_OP_SEND, {source.sge(0, 10)}}));
    EXPECT_EQ(arrivals(receiver.receives_done), "local length, Send of 50 from 77");
    EXPECT_EQ(sink.bytes(40, 10), source.bytes(0, 10));
}

TEST_F(Datagrams, ABadReceiveEndsTheQueuePair)
{
    receiver.post_receive({receiver.add_mr(100, ZW_REMOTE_ACCESS).whole()});
    receiver.post_receive({sink.whole()});
    deliver(send({}));
    receiver.hang_up();
    EXPECT_EQ(outcomes(receiver.receives_done), "1 local protection, 2 flushed");
    expect_memory_unchanged(receiver);
}

TEST_F(Datagrams, OnlyAPlainSendCanBePosted)
{
    const Request requests[] = {
        {ZW_OP_WRITE}, {ZW_OP_READ}, {ZW_OP_FETCH_ADD}, {ZW_OP_INVALIDATE}, {.flags = ZW_WORK_INVALIDATE}};

    for (const Request &request : requests) {
        send(request);
        sender.hang_up();
        zw_qp_reset(&sender);
    }
    EXPECT_EQ(arrivals(sender.requests_done),
              "local operation, local operation, local operation, local operation, local operation");
}

TEST(Multicast, AnyGidIsHashedIntoASiteLocalGroup)
{
    for (u64 seed = 0; seed < 20; seed++) {
        const Bytes raw = join({{0xff}, noise(15, seed)}), hash = big_endian(bitwise_crc32c(raw), 2);
        zw_gid group;

        memcpy(group.raw, raw.data(), sizeof(group.raw));
        EXPECT_EQ(bytes_of(zw_multicast_address(&group, true)),
                  join({hex("00000000 00000000 0000ffff efc2"), hash}));
        EXPECT_EQ(bytes_of(zw_multicast_address(&group, false)),
                  join({hex("ff150000 00000000 00000000 fa77"), hash}));
    }
}

} // namespace
} // namespace zwarp::model
