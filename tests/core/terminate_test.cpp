// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Faults: the Terminate on the wire, the completions at both ends, and memory left alone.
#include <set>

#include "tests/core/support.h"

namespace zwarp::model {
namespace {

struct AccessFault {
    const char *what;
    void (*arrange)(Mr &mr, Remote &where);
    u16 write_code, read_code;
};

// Each breaks an access of 100 bytes to a region of that size.
const AccessFault access_faults[] = {
    {"unknown key", [](Mr &, Remote &where) { where.key = unknown_key; }, 0x1100, 0x0100},
    {"deregistered", [](Mr &mr, Remote &) { mr.registered = false; }, 0x1100, 0x0100},
    {"one byte before", [](Mr &, Remote &where) { where.addr--; }, 0x1101, 0x0101},
    {"one byte beyond", [](Mr &, Remote &where) { where.addr++; }, 0x1101, 0x0101},
    {"4 GiB beyond", [](Mr &, Remote &where) { where.addr += u64{1} << 32; }, 0x1101, 0x0101},
    {"other PD", [](Mr &mr, Remote &) { mr.pd = &mr; }, 0x1102, 0x0103},
    {"no access", [](Mr &mr, Remote &) { mr.access = 0; }, 0x0102, 0x0102},
    {"wrap", [](Mr &, Remote &where) { where.addr = UINT64_MAX - 98; }, 0x1103, 0x0104},
};

struct Terminate : ModeTest {};
IN_EVERY_MODE(Terminate);

TEST_P(Terminate, ABadWriteOrReadIsQuotedAndBlamed)
{
    for (const AccessFault &fault : access_faults) {
        for (const bool read : {false, true}) {
            SCOPED_TRACE(std::string(fault.what) + (read ? ", Read" : ", Write"));
            Connection conn(GetParam());
            Mr &mr = conn.b.add_mr(100);
            Remote where = remote(mr);

            fault.arrange(mr, where);
            // The first Read keeps a small Write from completing before the Terminate comes.
            conn.a.post_read({}, {});
            conn.b.receive(output(conn.a));
            const Bytes response = output(conn.b);
            conn.a.post({u8(read ? ZW_OP_READ : ZW_OP_WRITE), {conn.a.add_mr(100).whole()}, where, 0});
            conn.a.post_write({conn.a.add_mr(10).whole()}, remote(conn.b.add_mr(10)));
            conn.b.post_receive({});
            const Bytes sent = output(conn.a);
            const Frame bad = parse(sent, false).at(0);
            const u16 code = read ? fault.read_code : fault.write_code;

            conn.b.receive(sent);
            conn.a.receive(
                join({response, expect_terminate(conn.b, code, bad.header(), read ? bad.payload : Bytes())}));
            conn.settle();
            EXPECT_EQ(outcomes(conn.a.requests_done) + "; " + outcomes(conn.b.receives_done),
                      "1 ok, 2 remote access, 3 flushed; 1 flushed");
            EXPECT_EQ(conn.a.requests_done.at(1).error, 0x10000U | code);
            expect_memory_unchanged(conn.a);
            expect_memory_unchanged(conn.b);
        }
    }
}

TEST_P(Terminate, OneRightDoesNotGiveAnother)
{
    for (const auto &[op, right] :
         {std::pair<u8, u32>{ZW_OP_WRITE, ZW_REMOTE_WRITE}, {ZW_OP_READ, ZW_REMOTE_READ}}) {
        Connection conn(GetParam());

        conn.a.post({op, {conn.a.add_mr(9).whole()}, remote(conn.b.add_mr(9, all_access & ~right))});
        conn.settle();
        EXPECT_EQ(conn.a.error, ZW_ERR_ACCESS);
        expect_memory_unchanged(conn.a);
        expect_memory_unchanged(conn.b);
    }
}

TEST_P(Terminate, ABadLocalSgeFailsItsRequestAfterTheEarlierOnes)
{
    for (const AccessFault &fault : access_faults) {
        SCOPED_TRACE(fault.what);
        Connection conn(GetParam());
        const Mr &good = conn.a.add_mr(100), &source = conn.b.add_mr(200);
        Mr &mr = conn.a.add_mr(100);
        Remote where = remote(mr);

        fault.arrange(mr, where);
        conn.a.post_read({}, {});
        conn.a.post({ZW_OP_READ, {good.whole(), {where.addr, 100, where.key, nullptr}}, remote(source), 0});
        conn.a.post_write({good.whole()}, remote(source));
        conn.b.receive(output(conn.a));
        conn.a.receive(output(conn.b));
        conn.b.receive(expect_terminate(conn.a, 0x0000));
        conn.settle();
        EXPECT_EQ(outcomes(conn.a.requests_done), "1 ok, 2 local protection, 3 flushed");
        expect_memory_unchanged(conn.a);
        expect_memory_unchanged(conn.b);
    }
}

TEST_P(Terminate, ASenselessRequestFailsLocally)
{
    const zw_bound_sge half{0, ZW_MAX_MESSAGE / 2 + 1, unknown_key, nullptr};
    const std::tuple<Request, u16, const char *> cases[] = {
        {{.status = ZW_LOCAL_OPERATION_ERROR}, 1, "1 local operation"},
        {{.op = ZW_OP_READ, .inline_data = {1}}, 1, "1 local operation"},
        {{.op = ZW_OP_READ}, 0, "1 local operation"},
        {{.sges = {half, half}}, 1, "1 local length"},
        {{.sges = {half, half, half, half}}, 1, "1 local length"},
    };

    for (const auto &[request, reads, outcome] : cases) {
        Connection conn({GetParam().extended, GetParam().crc, reads});

        conn.a.post(request);
        expect_terminate(conn.a, 0x0000);
        conn.a.finish();
        EXPECT_EQ(outcomes(conn.a.requests_done), outcome);
    }
}

TEST_P(Terminate, ASendThatItsReceiveCannotTakeFailsBoth)
{
    const struct {
        u32 size, access;
        u8 status;
        u16 code;
        const char *outcome;
    } cases[] = {
        {99, all_access, ZW_SUCCESS, 0x1205, "1 invalid request; 1 local length, 2 flushed"},
        {100, ZW_REMOTE_READ, ZW_SUCCESS, 0x0000, "1 remote operation; 1 local protection, 2 flushed"},
        {0, 0, ZW_LOCAL_OPERATION_ERROR, 0x0000, "1 remote operation; 1 local operation, 2 flushed"},
    };

    for (const auto &one : cases) {
        Connection conn(GetParam());
        const Mr &sink = conn.b.add_mr(one.size, one.access);

        conn.b.receives.push_back({one.status ? Sges() : Sges{sink.whole()}, one.status});
        conn.b.post_receive({conn.b.add_mr(100).whole()});
        conn.a.post_send({conn.a.add_mr(100).whole()});
        const Bytes sent = output(conn.a);
        conn.b.receive(sent);
        conn.a.receive(
            expect_terminate(conn.b, one.code, one.code ? parse(sent, false).at(0).header() : Bytes()));
        conn.settle();

        EXPECT_EQ(outcomes(conn), one.outcome);
        expect_memory_unchanged(conn.b);
    }
}

TEST_P(Terminate, AKeyThatCannotBeInvalidatedFailsTheSend)
{
    const Mr &shared = b.add_mr(1);

    b.post_receive({});
    a.post({ZW_OP_SEND, {}, remote(shared), ZW_WORK_INVALIDATE});
    const Bytes sent = output(a);
    b.receive(sent);
    a.receive(expect_terminate(b, 0x0209, parse(sent, false).at(0).header()));
    settle();
    EXPECT_EQ(outcomes(a.requests_done), "1 remote access");
    EXPECT_EQ(outcomes(b.receives_done), "1 flushed");
}

TEST_P(Terminate, AMalformedFrameGetsItsCodeAndNothingAfterItCounts)
{
    const Bytes data = noise(10, 1), read = read_frame(1, {}, 0).payload;
    const u32 extension_queue = GetParam().extended ? 0x7a78 : 0x7a77;
    const std::tuple<const char *, u16, Frame> cases[] = {
        {"tagged DDP version", 0x1104, {0xc240, 0, 0, 0, 0, data}},
        {"untagged DDP version", 0x1206, {0x4043, 0, 0, 0, 1, data}},
        {"DDP is checked first", 0x1201, {0x4183, 0, 0, 4, 1, data}},
        {"RDMAP version", 0x0205, {0x4183, 0, 0, 0, 1, data}},
        {"queue not agreed", 0x1201, {0x414f, 0, 0, extension_queue, 0, data}},
        {"tagged Send", 0x0206, {0xc143, 0, 0, 0, 0, data}},
        {"untagged Write", 0x0206, {0x4140, 0, 0, 0, 1, data}},
        {"Send on the Read queue", 0x0206, {0x4143, 0, 0, 1, 1, data}},
        {"Send on the Terminate queue", 0x0206, {0x4143, 0, 0, 2, 1, data}},
        {"reserved opcode", 0x0206, {0x414c, 0, 0, 0, 1, data}},
        {"response without a Read", 0x0206, response_frame(read_sink, data)},
        {"Send too early", 0x1203, send_frame(2, data)},
        {"Send too late", 0x1203, send_frame(0, data)},
        {"Send beyond its receive", 0x1204, {0x4143, 0, 101, 0, 1, data}},
        {"Send whose offset wraps", 0x1204, {0x4143, 0, 0xfffffffe, 0, 1, data}},
        {"Send that ends too late", 0x1205, {0x4143, 0, 91, 0, 1, data}},
        {"Read out of turn", 0x1203, read_frame(2, {}, 0)},
        {"Read with an offset", 0x1204, {0x4141, 0, 4, 1, 1, read}},
        {"long Read Request", 0x1205, {0x4141, 0, 0, 1, 1, Bytes(1000)}},
        {"short Read Request", 0x02ff, {0x4141, 0, 0, 1, 1, Bytes(27)}},
        {"unfinished Read Request", 0x02ff, {0x0141, 0, 0, 1, 1, read}},
        {"short immediate", 0x02ff, immediate_frame(1, Bytes(4))},
        {"long immediate", 0x1205, immediate_frame(1, Bytes(9))},
        {"immediate out of turn", 0x1203, immediate_frame(2, Bytes(8))},
        {"immediate on the Read queue", 0x0206, {0x4148, 0, 0, 1, 1, Bytes(8)}},
        {"atomic out of turn", 0x1203, atomic_frame(2, 0, {}, {})},
        {"reserved atomic", 0x0206, atomic_frame(1, 1, {}, {})},
        {"atomic on the Send queue", 0x0206, {0x414a, 0, 0, 0, 1, Bytes(52)}},
        {"short Atomic Request", 0x02ff, {0x414a, 0, 0, 1, 1, Bytes(51)}},
        {"long Atomic Request", 0x1205, {0x414a, 0, 0, 1, 1, Bytes(53)}},
        {"response without an atomic", 0x0206, atomic_response_frame(1, 1, 0)},
        {"Send on the atomic queue", 0x0206, {0x4143, 0, 0, 3, 1, data}},
    };

    for (const auto &[what, code, frame] : cases) {
        SCOPED_TRACE(what);
        Connection conn(GetParam());
        const Mr &sink = conn.b.add_mr(100);

        conn.b.post_receive({sink.whole()});
        conn.b.receive(join({frame.encode(), write_frame(remote(sink), data).encode()}));
        conn.b.receive(send_frame(1, data).encode());
        expect_terminate(conn.b, code, frame.header());
        EXPECT_EQ(outcomes(conn.b.receives_done), "");
        expect_memory_unchanged(conn.b);
    }
}

TEST_P(Terminate, AFrameShorterThanItsHeaderIsMalformed)
{
    for (size_t size = 0; size < 18; size++) {
        Connection conn(GetParam());

        conn.b.receive(fpdu(View(send_frame(1, {}).header()).subspan(2, size)));
        expect_terminate(conn.b, 0x02ff);
    }
}

TEST_P(Terminate, OneReadMoreThanTheIrdFindsNoBuffer)
{
    const Mr &source = b.add_mr(10);
    Frame frame;

    for (u32 msn = 1; msn <= GetParam().reads + 1U; msn++) {
        frame = read_frame(msn, remote(source), 10);
        b.receive(frame.encode());
    }
    expect_terminate(b, 0x1202, frame.header());
}

TEST_P(Terminate, AResponseMustFitItsRead)
{
    const std::tuple<const char *, u16, Frame> cases[] = {
        {"other key", 0x1100, response_frame({0, 0xa000}, Bytes(10))},
        {"too long", 0x1101, response_frame(read_sink, Bytes(11))},
        {"ends too late", 0x1101, response_frame({1, read_sink.key}, Bytes(10))},
        {"offset wraps", 0x1101, response_frame({UINT64_MAX, read_sink.key}, Bytes(2))},
        {"too short", 0x02ff, response_frame(read_sink, {})},
    };

    for (const auto &[what, code, frame] : cases) {
        SCOPED_TRACE(what);
        Connection conn(GetParam());

        conn.a.post_read({conn.a.add_mr(30).sge(10, 10)}, {});
        output(conn.a);
        conn.a.receive(frame.encode());
        expect_terminate(conn.a, code, frame.header());
        conn.a.finish();
        EXPECT_EQ(outcomes(conn.a.requests_done), "1 flushed");
        expect_memory_unchanged(conn.a);
    }
}

TEST_P(Terminate, APeersCodeBecomesAStatusAndIsNotAnswered)
{
    const Bytes second = read_frame(2, {}, 0).header();
    const std::tuple<Bytes, u32, const char *> cases[] = {
        {hex("00000000"), ZW_ERR_LOCAL, "1 remote operation, 2 flushed"},
        {hex("20020000"), ZW_ERR_CRC, "1 remote operation, 2 flushed"},
        {hex("11040000"), ZW_ERR_TAGGED_VERSION, "1 remote operation, 2 flushed"},
        {hex("02060000"), ZW_ERR_OPCODE, "1 invalid request, 2 flushed"},
        {hex("12020000"), ZW_ERR_NO_BUFFER, "1 not ready, 2 flushed"},
        {hex("01"), ZW_ERR_MALFORMED, "1 remote operation, 2 flushed"},
        {hex("0101c000 002e41"), ZW_ERR_SOURCE_BOUNDS, "1 remote access, 2 flushed"},
        {join({hex("0101c000"), second, Bytes(500)}), ZW_ERR_SOURCE_BOUNDS, "1 flushed, 2 remote access"},
        // As siw sends it from a little-endian machine.
        {join({hex("10010300"), second}), ZW_ERR_SOURCE_BOUNDS, "1 flushed, 2 remote access"},
    };

    for (const auto &[payload, error, outcome] : cases) {
        Connection conn(GetParam());

        conn.a.post_read({}, {});
        conn.a.post_read({}, {});
        output(conn.a);
        conn.a.receive(terminate_frame(payload).encode());
        conn.a.finish();
        EXPECT_EQ(
            std::tuple(outcomes(conn.a.requests_done), conn.a.error, conn.a.peer_terminated, output(conn.a)),
            std::tuple(outcome, error, true, Bytes()));
    }
}

TEST_P(Terminate, AWriteThatWasPlacedIsNotBlamedForALongerOneToTheSameAddress)
{
    const Mr &source = a.add_mr(101), &target = b.add_mr(100);

    a.post_read({}, {});
    b.receive(output(a));
    b.transmit_all();
    a.post_write({source.sge(0, 100)}, remote(target));
    a.post_write({source.whole()}, remote(target));
    settle();
    EXPECT_EQ(target.bytes(), source.bytes(0, 100));
    EXPECT_EQ(outcomes(a.requests_done), "1 ok, 2 ok, 3 remote access");
}

struct Checked : ModeTest {};
IN_MODES(Checked, plain, extended);

TEST_P(Checked, AnyFlippedBitBehindTheLengthIsACrcErrorAndPlacesNothing)
{
    for (size_t bit = 16; bit < 32 * 8; bit++) {
        Connection conn(GetParam());
        Bytes bytes = write_frame(remote(conn.b.add_mr(300)), noise(9, 1)).encode();

        bytes.at(bit / 8) ^= 1 << bit % 8;
        conn.b.receive(bytes);
        expect_terminate(conn.b, 0x2002);
        EXPECT_EQ(conn.b.counters[ZW_CRC_ERRORS], 1U);
        expect_memory_unchanged(conn.b);
    }
}

TEST(Ack, ThatMakesNoSenseEndsTheStream)
{
    // Only the hello's 28 bytes have been sent.
    for (const char *body :
         {"02000000 0000001d 00000001 00000001", "02010000 0000001c 00000001 00000001",
          "02000000 0000001c 00000001 000000", "03000000 0000001c 00000001 00000001", "01010000",
          "02040000 0000001c 00000001 00000001", "02040000 0000001c 00000001 00000001 00000000 00000000",
          "02040000 0000001c 00000001 00000001 0000001c 00000000"}) {
        SCOPED_TRACE(body);
        Connection conn;
        const Frame frame = extension_frame(hex(body));

        conn.a.receive(frame.encode());
        expect_terminate(conn.a, 0x02ff, frame.header());
    }
}

TEST(Ack, BeforeATerminateSaysWhichOfTwoEqualWritesWasPlaced)
{
    Connection conn;
    const Mr &source = conn.a.add_mr(ZW_ZC_MIN);
    Mr &target = conn.b.add_mr(ZW_ZC_MIN);

    conn.a.post_write({source.whole()}, remote(target));
    conn.b.receive(output(conn.a));
    conn.b.deregister(target);
    conn.a.post_write({source.whole()}, remote(target));
    conn.settle();
    EXPECT_EQ(outcomes(conn.a.requests_done), "1 ok, 2 remote access");
}

Frame ack_of(u32 position)
{
    return extension_frame(join({hex("02000000"), big_endian(position, 4), hex("00000001 00000001")}));
}

// Otherwise the program would reuse pages that TCP has yet to send.
TEST(Ack, MayConfirmNoMoreThanTcpHasAcknowledged)
{
    const u32 hello = 28, first = 61460, second = large - 61440 + 20;

    for (const u32 excess : {1U, second}) {
        Connection conn;
        const Frame lie = ack_of(hello + first + excess);

        conn.a.post_write({conn.a.add_mr(large).whole()}, remote(conn.b.add_mr(large)));
        conn.a.transmit_all();
        conn.deliver(conn.a, first);
        conn.a.receive(ack_of(hello + first).encode());
        EXPECT_EQ(conn.a.state, ZW_RUNNING);

        conn.a.receive(lie.encode());
        EXPECT_TRUE(zw_qp_zc_in_flight(&conn.a));
        expect_terminate(conn.a, 0x02ff, lie.header());
        conn.a.finish();
        EXPECT_EQ(outcomes(conn.a.requests_done), "1 flushed");
    }
}

TEST(Ack, CannotTakeAConfirmationBack)
{
    Connection conn;

    conn.a.receive(join({ack_of(28).encode(), ack_of(28).encode()}));
    EXPECT_EQ(conn.a.state, ZW_RUNNING);
    conn.a.receive(ack_of(27).encode());
    expect_terminate(conn.a, 0x02ff, ack_of(27).header());
}

TEST(ErrorName, TellsFaultsApartButNotTheLayerThatFoundThem)
{
    // Each row is one fault, as DDP and RDMAP number it.
    const std::vector<u16> faults[] = {
        {0x0100, 0x1100}, {0x0101, 0x1101}, {0x0103, 0x1102}, {0x0104, 0x1103}, {0x0205, 0x1104, 0x1206},
        {0x0000},         {0x0001},         {0x0102},         {0x0206},         {0x0207},
        {0x0209},         {0x02ff},         {0x1201},         {0x1202},         {0x1203},
        {0x1204},         {0x1205},         {0x2002},         {0x2003},         {0x2006},
        {0x2007},
    };
    std::set<std::string> names{"unspecified error"};

    for (const std::vector<u16> &codes : faults) {
        const char *name = zw_error_name(0x10000 | codes[0]);

        EXPECT_TRUE(names.insert(name).second) << name;
        for (const u16 code : codes)
            EXPECT_STREQ(zw_error_name(0x10000 | code), name);
    }
    // A peer may send any code.
    for (u32 code = 0; code <= UINT16_MAX; code++)
        ASSERT_TRUE(names.contains(zw_error_name(0x10000 | code))) << code;
    EXPECT_STREQ(zw_error_name(ZW_ERR_SINK_STAG), "unknown key");
    EXPECT_STREQ(zw_error_name(ZW_ERR_CRC), "bad CRC");
    EXPECT_NE(std::string(zw_error_name(ZW_ERR_NOT_AGREED)).find("rfc7306"), std::string::npos);
}

} // namespace
} // namespace zwarp::model
