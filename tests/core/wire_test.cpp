// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What frames look like, byte for byte, and how they are cut.
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

u32 crc(View bytes)
{
    return ~zw_host_crc32c(ZW_CRC_SEED, bytes.data(), bytes.size());
}

TEST(Crc32c, MatchesThePublishedVectors)
{
    const std::pair<Bytes, u32> vectors[] = {
        {hex("313233343536373839"), 0xe3069283},
        // RFC 5044, figures 5 and 6, with their markers.
        {join({hex("00000000 002a4143 00000000 00000000 00000001 00000000"), Bytes(24)}), 0x83992352},
        {join({hex("002a4143 00000000 00000000 00000002 00000000 00000014"), Bytes(24)}), 0x98589284},
    };

    for (const auto &[bytes, sum] : vectors) {
        EXPECT_EQ(crc(bytes), sum);
        EXPECT_EQ(bitwise_crc32c(bytes), sum);
    }
}

TEST(Crc32c, IsTheSameAtAnyAlignmentAndInAnyTwoParts)
{
    const Bytes bytes = noise(100, 1);

    for (size_t start = 0; start < 17; start++) {
        const View data = View(bytes).subspan(start);

        for (size_t cut = 0; cut <= data.size(); cut++) {
            const u32 first = zw_host_crc32c(ZW_CRC_SEED, data.data(), cut);
            ASSERT_EQ(~zw_crc32c(first, data.data() + cut, data.size() - cut), bitwise_crc32c(data));
        }
    }
}

TEST(Header, OfFigure5IsDecodedAndEncoded)
{
    const Bytes raw = hex("002a4143 00000000 00000000 00000001 00000000");
    Bytes again(ZW_HEADER_MAX);
    zw_header header;

    ASSERT_TRUE(zw_header_decode(&header, raw.data(), raw.size()));
    EXPECT_EQ(std::tuple(header.opcode, header.length, header.queue, header.msn, header.offset),
              std::tuple(ZW_SEND, 24, 0U, 1U, 0U));
    EXPECT_EQ(zw_frame_size(raw.data()), 48U);
    again.resize(zw_header_encode(&header, again.data()));
    EXPECT_EQ(again, raw);
}

TEST(Header, IsNotDecodedFromTooFewBytes)
{
    zw_header header;

    for (const Frame &frame : {send_frame(1, {}), write_frame({}, {})}) {
        Bytes raw = frame.header();

        for (size_t size = 0; size < raw.size(); size++)
            EXPECT_FALSE(zw_header_decode(&header, Bytes(raw.begin(), raw.begin() + size).data(), size));
        raw[1]--;
        EXPECT_FALSE(zw_header_decode(&header, raw.data(), raw.size()));
    }
}

struct PlainWire : testing::Test, Connection {
    PlainWire() : Connection(plain) {}
};

TEST_F(PlainWire, EachRequestLeavesAsTheRfcsSay)
{
    const Remote far{0x0102030405060708, 0xa1a2a3a4};
    const Bytes data = hex("d1d2d3");
    const u8 both = ZW_WORK_SOLICITED | ZW_WORK_INVALIDATE;
    const std::pair<Request, const char *> vectors[] = {
        {{ZW_OP_SEND, {}, far, 0, data}, "4143 00000000 00000000 00000001 00000000 d1d2d3"},
        {{ZW_OP_WRITE, {}, far, 0, data}, "c140 a1a2a3a4 0102030405060708 d1d2d3"},
        {{ZW_OP_SEND, {}, far, ZW_WORK_INVALIDATE}, "4144 a1a2a3a4 00000000 00000002 00000000"},
        {{ZW_OP_SEND, {}, far, ZW_WORK_SOLICITED}, "4145 00000000 00000000 00000003 00000000"},
        {{ZW_OP_SEND, {}, far, both}, "4146 a1a2a3a4 00000000 00000004 00000000"},
        {{ZW_OP_READ, {a.add_mr(0x123).whole()}, far},
         "4141 00000000 00000001 00000001 00000000 7a770001 0000000000000000 00000123 a1a2a3a4 "
         "0102030405060708"},
        // Some adapters refuse STag 0 even with no data.
        {{ZW_OP_WRITE}, "c140 7a770001 0000000000000000"},
        {{ZW_OP_READ},
         "4141 00000000 00000001 00000002 00000000 7a770001 0000000000000000 00000000 7a770001 "
         "0000000000000000"},
    };

    for (const auto &[request, ulpdu] : vectors) {
        a.post(request);
        EXPECT_EQ(output(a), fpdu(hex(ulpdu))) << ulpdu;
    }
}

TEST_F(PlainWire, AReadIsAnsweredToTheSinkThatItNames)
{
    const Mr &source = b.add_mr(100);
    const Remote sink{0x1122334455667788, 0x99aabbcc};

    b.receive(read_frame(1, remote(source, 7), 50, sink).encode());
    EXPECT_EQ(output(b), response_frame(sink, source.bytes(7, 50)).encode());
}

TEST_F(PlainWire, ReservedBitsAreIgnoredAndTheLargestFrameIsTaken)
{
    const Bytes data = noise(64768 - 14, 1);
    const Mr &target = b.add_mr(data.size());
    Frame frame = write_frame(remote(target), data);

    frame.control |= 0x3c30;
    b.receive(frame.encode());
    EXPECT_EQ(target.bytes(), data);
    EXPECT_EQ(output(b), Bytes());
}

TEST(Wire, TheCrcFieldMayHoldAnythingWhenCrcIsOff)
{
    Connection conn(plain_without_crc);
    const Mr &target = conn.b.add_mr(9);
    Bytes bytes = write_frame(remote(target), noise(9, 1)).encode();

    bytes.back() ^= 0x55;
    conn.b.receive(bytes);
    EXPECT_EQ(target.bytes(), noise(9, 1));
}

// Checks one batch after another, and returns the payload of them all.
Bytes send_in_segments(Endpoint &end, size_t segment)
{
    Bytes payload;

    for (bool more = true; more;) {
        size_t at = 0;

        more = end.transmit();
        for (const Frame &frame : parse(end.wire.take(), true)) {
            EXPECT_LE(at % segment + frame.size(), segment);
            at += frame.size();
            append(payload, frame.payload);
        }
    }
    return payload;
}

TEST_F(PlainWire, NoFrameCrossesTheEndOfASegmentWhateverItsSize)
{
    const Mr &source = a.add_mr(large);

    for (const u32 mss : {136, 536, 1448, 1461, 8948, 65483}) {
        SCOPED_TRACE(mss);
        Bytes expected;

        a.mss = mss;
        for (const u32 size : {0U, 1U, mss - 25, mss - 24, mss - 23, mss - 20, 70U, large, 3U, 2 * 1448U}) {
            a.post({u8(size % 2 ? ZW_OP_WRITE : ZW_OP_SEND), {source.sge(0, size)}});
            append(expected, source.bytes(0, size));
        }
        EXPECT_EQ(send_in_segments(a, std::min(mss, 64774U) / 4 * 4), expected);
        a.acknowledge();
    }
}

TEST_F(PlainWire, ALongMessageFillsItsSegmentsInOneBatch)
{
    // ULPDUs of 1442 bytes, as RFC 5044 4.5 has it; and of 130, the least that needs no pad.
    for (const auto &[mss, full] : {std::pair{1448U, 1442U - 18}, {40U, 130U - 18}}) {
        a.mss = mss;
        a.post_send({a.add_mr(3 * full + 1).whole()});
        EXPECT_FALSE(a.transmit());

        std::vector<std::tuple<u64, size_t, bool>> cuts;
        for (const Frame &frame : parse(a.wire.take(), true))
            cuts.emplace_back(frame.offset, frame.payload.size(), frame.last());
        EXPECT_EQ(cuts,
                  (decltype(cuts){
                      {0, full, false}, {full, full, false}, {2 * full, full, false}, {3 * full, 1, true}}));
    }
}

TEST(Wire, AZeroCopyFrameForAPlainPeerHasNoExtensionBits)
{
    Connection conn(plain_without_crc);
    Endpoint &a = conn.a;

    a.mss = 8948;
    a.post_send({a.add_mr(large).whole()});
    for (const Frame &frame : output_frames(a))
        EXPECT_EQ(frame.control & 0x3c30, 0);
    EXPECT_TRUE(zw_qp_zc_in_flight(&a));
}

TEST(Wire, ZwarpEndsUseLargeFramesAndAskForOneAck)
{
    Connection conn;
    const Mr &source = conn.a.add_mr(large), &target = conn.b.add_mr(large);
    Frame first = write_frame(remote(target), source.bytes(0, 61440));
    Frame second = write_frame(remote(target, 61440), source.bytes(61440, large - 61440));

    first.control = 0x9140;
    second.control = 0xf140;
    conn.a.post_write({source.whole()}, remote(target));
    const Bytes sent = output(conn.a);
    EXPECT_EQ(sent, join({first.encode(), second.encode()}));

    // 100,068 bytes with the hello, no Send has a receive, and Send 1 is next.
    conn.b.receive(sent);
    EXPECT_EQ(output(conn.b), extension_frame(hex("02000000 000186e4 00000001 00000001")).encode());
}

} // namespace
} // namespace zwarp::model
