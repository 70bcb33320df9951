// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The MPA request and reply, and the first frame after them.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

Bytes text(std::string_view letters)
{
    return {letters.begin(), letters.end()};
}

// The digits are flags, revision, length and private data.
Bytes request(std::string_view digits)
{
    return join({text("MPA ID Req Frame"), hex(digits)});
}

Bytes reply(std::string_view digits)
{
    return join({text("MPA ID Rep Frame"), hex(digits)});
}

struct Side {
    explicit Side(bool initiator) { zw_startup_init(&peer, initiator); }

    void say(const Bytes &data)
    {
        said = data;
        params.private_data = said.data();
        params.private_length = said.size();
    }
    Bytes heard() const { return {peer.private_data, peer.private_data + peer.private_length}; }

    zw_mpa_params params{nullptr, 0, 8, 4, 2, true, false, false, false, false, {}};
    zw_startup peer;
    zw_negotiated negotiated{};
    Bytes said;
    Endpoint end{0x100};
};

struct Initiator : Side {
    Initiator() : Side(true) {}

    Bytes ask()
    {
        Bytes frame(ZW_STARTUP_MAX);
        frame.resize(zw_startup_request(&params, frame.data()));
        return frame;
    }
    void conclude(View frame, size_t step = unlimited)
    {
        require(feed(peer, frame, step) == ZW_STARTUP_DONE, "a good reply is understood");
        zw_startup_conclude(&peer, &params, &negotiated);
        zw_qp_start(&end, &negotiated);
    }
};

struct Responder : Side {
    Responder() : Side(false) {}

    Bytes accept(View frame, size_t step = unlimited)
    {
        Bytes answer(ZW_STARTUP_MAX);

        require(feed(peer, frame, step) == ZW_STARTUP_DONE, "a good request is understood");
        answer.resize(zw_startup_accept(&peer, &params, &negotiated, answer.data()));
        zw_qp_start(&end, &negotiated);
        return answer;
    }
};

struct Startup : testing::Test {
    Initiator initiator;
    Responder responder;
};

TEST_F(Startup, RequestsAreAsSpecified)
{
    initiator.say(hex("abcd"));
    EXPECT_EQ(initiator.ask(), request("55 02 0006 c008 c004 abcd"));
    initiator.params.strict = true;
    EXPECT_EQ(initiator.ask(), request("50 02 0006 c008 c004 abcd"));
    initiator.params.strict = false;
    initiator.params.revision = 1;
    initiator.params.crc = false;
    EXPECT_EQ(initiator.ask(), request("00 01 0002 abcd"));
}

TEST_F(Startup, EachRequestGetsItsReply)
{
    const struct {
        const char *what, *request, *reply;
        int ord, rtr, extension;
    } cases[] = {
        {"revision 1", "00 01 0000", "40 01 0000", 4, 0, 0},
        {"revision 1 has no S bit or offer", "15 01 0000", "40 01 0000", 4, 0, 0},
        {"revision 2, not enhanced", "40 02 0000", "40 02 0000", 4, 0, 0},
        {"R means nothing in a request", "60 01 0000", "40 01 0000", 4, 0, 0},
        {"ORD comes down to the IRD", "50 02 0004 0002 0003", "50 02 0004 0008 0002", 2, 0, 0},
        {"RTR bits without A", "50 02 0004 4010 c003", "50 02 0004 0008 0004", 4, 0, 0},
        {"IRD not negotiated", "50 02 0004 3fff 0003", "50 02 0004 0008 3fff", 4, 0, 0},
        {"ORD not negotiated", "50 02 0004 0002 3fff", "50 02 0004 3fff 0002", 2, 0, 0},
        {"every RTR", "50 02 0004 c010 c003", "50 02 0004 8008 8004", 4, ZW_RTR_WRITE, 0},
        {"Read or Send", "50 02 0004 c010 4003", "50 02 0004 8008 4004", 4, ZW_RTR_READ, 0},
        {"Send only", "50 02 0004 c010 0003", "50 02 0004 c008 0004", 4, ZW_RTR_SEND, 0},
        {"no RTR named", "50 02 0004 8010 0003", "50 02 0004 8008 8004", 4, ZW_RTR_WRITE, 0},
        {"the offer", "55 02 0004 8010 c003", "52 02 000c 8008 8004 7a777270 03 08 0000", 4, ZW_RTR_WRITE, 3},
        {"another pattern", "5d 02 0004 8010 c003", "50 02 0004 8008 8004", 4, ZW_RTR_WRITE, 0},
    };

    for (const auto &one : cases) {
        Responder side;

        EXPECT_EQ(side.accept(request(one.request)), reply(one.reply)) << one.what;
        EXPECT_EQ(std::tuple(side.negotiated.ird, side.negotiated.ord, side.negotiated.rtr,
                             side.negotiated.extension),
                  std::tuple(8, one.ord, one.rtr, one.extension))
            << one.what;
    }
}

TEST_F(Startup, EachReplyLeadsToItsOutcomeAndFirstFrame)
{
    const Bytes write = write_frame(read_sink, {}).encode();
    const struct {
        const char *what, *reply;
        int ird, ord;
        Bytes first;
    } cases[] = {
        {"revision 1", "40 01 0000", 8, 4, {}},
        {"ORD comes down, IRD goes up", "50 02 0004 0002 0080", 128, 2, {}},
        {"no negotiation", "50 02 0004 3fff 3fff", 8, 4, {}},
        {"Write", "50 02 0004 8008 8004", 8, 4, write},
        {"Read", "50 02 0004 8008 4004", 8, 4, read_frame(1, read_sink, 0, read_sink).encode()},
        {"Send", "50 02 0004 c008 0004", 8, 4, send_frame(1, {}).encode()},
        {"the answer", "52 02 000c 8008 8004 7a777270 01080000", 8, 4,
         extension_frame(hex("01010000")).encode()},
        {"too many Reads", "50 02 0004 0008 0081", 8, 4, terminate_frame(hex("20060000")).encode()},
        {"no RTR", "50 02 0004 8008 0004", 8, 4, terminate_frame(hex("20070000")).encode()},
    };

    for (const auto &one : cases) {
        Initiator side;

        side.conclude(reply(one.reply));
        EXPECT_EQ(std::tuple(side.negotiated.ird, side.negotiated.ord), std::tuple(one.ird, one.ord))
            << one.what;
        EXPECT_EQ(output(side.end), one.first) << one.what;
    }
}

TEST_F(Startup, OnlyTheExactAnswerTurnsExtensionsOn)
{
    const struct {
        const char *what, *reply;
        int extension;
        const char *private_data;
    } cases[] = {
        {"the answer", "52 02 000d 8008 8004 7a777270 01080000 ee", 1, "ee"},
        {"a later version", "52 02 000f 8008 8004 7a777270 070a0000 0000 ee", 3, "ee"},
        {"an echo", "55 02 000c 8008 8004 7a777270 01080000", 0, "7a777270 01080000"},
        {"no block", "52 02 0005 8008 8004 ee", 0, "ee"},
        {"wrong magic", "52 02 000c 8008 8004 7a777271 01080000", 0, "7a777271 01080000"},
        {"version 0", "52 02 000c 8008 8004 7a777270 00080000", 0, "7a777270 00080000"},
        {"too small a block", "52 02 000c 8008 8004 7a777270 01070000", 0, "7a777270 01070000"},
        {"a block past the end", "52 02 000c 8008 8004 7a777270 01090000", 0, "7a777270 01090000"},
    };

    for (const auto &one : cases) {
        Initiator side;

        side.conclude(reply(one.reply));
        EXPECT_EQ(side.negotiated.extension, one.extension) << one.what;
        EXPECT_EQ(side.heard(), hex(one.private_data)) << one.what;
    }
}

TEST_F(Startup, CrcNeedsOneEndAndExtensionsNeedBoth)
{
    for (int bits = 0; bits < 16; bits++) {
        Initiator first;
        Responder second;

        first.params.crc = bits & 1;
        second.params.crc = bits & 2;
        first.params.strict = bits & 4;
        second.params.strict = bits & 8;
        first.conclude(second.accept(first.ask()));
        second.end.receive(output(first.end));

        const bool crc = bits & 3, on = !(bits & 12);
        EXPECT_EQ(
            std::tuple(first.negotiated.crc, second.negotiated.crc, first.end.ext.on, second.end.ext.on),
            std::tuple(crc, crc, on, on))
            << bits;
    }
}

TEST_F(Startup, PrivateDataArrivesUnchangedInAnyStepsAndTheStreamIsLeftAlone)
{
    const Bytes stream = noise(600, 3);

    for (const u8 revision : {1, 2}) {
        for (const size_t size : {0, 1, 256, ZW_PRIVATE_MAX}) {
            for (const size_t step : {size_t{1}, size_t{7}, unlimited}) {
                Initiator first;
                Responder second;

                first.params.revision = revision;
                first.say(noise(size, 1));
                second.say(noise(size, 2));
                first.conclude(join({second.accept(join({first.ask(), stream}), step), stream}), step);
                EXPECT_EQ(second.heard(), first.said);
                EXPECT_EQ(first.heard(), second.said);
            }
        }
    }
}

TEST_F(Startup, APlainPeerMayUseAll512Bytes)
{
    responder.accept(join({request("40 01 0200"), noise(512, 1)}));
    EXPECT_EQ(responder.heard(), noise(512, 1));
}

TEST_F(Startup, ARejectionCarriesPrivateDataAndDepthsButNoAnswer)
{
    Bytes frame(ZW_STARTUP_MAX);

    responder.say(hex("abcd"));
    feed(responder.peer, initiator.ask());
    frame.resize(zw_startup_reject(&responder.peer, &responder.params, frame.data()));
    EXPECT_EQ(frame, reply("70 02 0006 8008 8004 abcd"));
    ASSERT_EQ(feed(initiator.peer, frame), ZW_STARTUP_REJECTED);
    EXPECT_EQ(std::tuple(initiator.heard(), initiator.peer.ird, initiator.peer.ord),
              std::tuple(hex("abcd"), 8, 4));
}

TEST_F(Startup, ABadFrameIsRefusedAsSoonAsItShows)
{
    const std::tuple<bool, Bytes, zw_startup_result> cases[] = {
        {false, text("G"), ZW_STARTUP_MALFORMED},
        {false, text("MPA ID Rep"), ZW_STARTUP_MALFORMED},
        {true, text("MPA ID Req"), ZW_STARTUP_MALFORMED},
        {false, request("40 00 0000"), ZW_STARTUP_MALFORMED},
        {false, request("40 03 0000"), ZW_STARTUP_MALFORMED},
        {false, request("40 01 0201"), ZW_STARTUP_MALFORMED},
        {true, reply("40 01 ffff"), ZW_STARTUP_MALFORMED},
        {false, request("50 02 0003 000000"), ZW_STARTUP_MALFORMED},
        {true, reply("e0 01 0000"), ZW_STARTUP_REJECTED},
        {false, request("40 01 0002 00"), ZW_STARTUP_MORE},
    };

    for (const auto &[is_initiator, bytes, result] : cases) {
        for (const size_t step : {size_t{1}, unlimited}) {
            Side side(is_initiator);
            EXPECT_EQ(feed(side.peer, bytes, step), result) << testing::PrintToString(bytes);
        }
    }
}

TEST_F(Startup, EachKindOfRtrFreesTheResponderAndShowsToNoProgram)
{
    for (const char *words : {"8008 8004", "8008 4004", "c008 0004"}) {
        SCOPED_TRACE(words);
        Initiator first;
        Responder second;
        Endpoint &a = first.end, &b = second.end;
        const Mr &source = a.add_mr(30), &sink = b.add_mr(30);
        const Mr &shared = b.add_mr(40), &copy = a.add_mr(40), &note = a.add_mr(5);

        first.conclude(second.accept(request(std::string("50 02 0004") + words)));
        b.post({.inline_data = noise(5, 1)});
        EXPECT_EQ(output(b), Bytes());
        EXPECT_FALSE(zw_qp_wants_request(&b)) << "a doorbell now would be the last that it got";

        a.post_receive({note.whole()});
        b.post_receive({sink.whole()});
        a.post_send({source.whole()});
        a.post_read({copy.whole()}, remote(shared));
        b.receive(output(a));
        a.acknowledge();
        a.receive(output(b));
        EXPECT_EQ(outcomes(a.requests_done) + "; " + outcomes(b.receives_done), "1 ok, 2 ok; 1 ok");
        EXPECT_EQ(join({sink.bytes(), copy.bytes(), note.bytes()}),
                  join({source.bytes(), shared.bytes(), noise(5, 1)}));
    }
}

TEST_F(Startup, AReadRtrIsServedEvenWithNoIrd)
{
    responder.params.ird = 0;
    EXPECT_EQ(responder.accept(request("50 02 0004 8008 4000")), reply("50 02 0004 8001 4004"));
    responder.end.receive(read_frame(1, {}, 0, {7, 9}).encode());
    EXPECT_EQ(output(responder.end), response_frame({7, 9}, {}).encode());
}

TEST_F(Startup, WithoutAHelloTheOfferWasAnAccident)
{
    responder.accept(initiator.ask());
    responder.end.receive(write_frame({}, {}).encode());
    responder.end.post_send({responder.end.add_mr(2000).whole()});
    EXPECT_EQ(output_frames(responder.end).size(), 2U);

    responder.end.receive(extension_frame(hex("01010000")).encode());
    EXPECT_EQ(responder.end.error, ZW_ERR_QUEUE);
}

TEST_F(Startup, ABadHelloEndsTheStream)
{
    for (const char *hello : {"01000000", "01040000", "010100", "02000000 00000000 00000001 00000001"}) {
        Responder side;

        side.accept(initiator.ask());
        side.end.receive(extension_frame(hex(hello)).encode());
        EXPECT_EQ(side.end.error, ZW_ERR_MALFORMED) << hello;
    }
}

TEST_F(Startup, TheFirstFrameWaitsForRoom)
{
    for (const bool strict : {false, true}) {
        Initiator first;

        first.params.strict = strict;
        first.conclude(Responder().accept(first.ask()));
        EXPECT_TRUE(first.end.transmit(19));
        EXPECT_EQ(output(first.end),
                  (strict ? write_frame(read_sink, {}) : extension_frame(hex("01030000"))).encode());
    }
}

} // namespace
} // namespace zwarp::model
