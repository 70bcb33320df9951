// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// MPA's markers, and the placement out of order that they allow. Frames go from a to b.
#include "tests/core/marking.h"
#include "tests/core/support.h"

namespace zwarp::model {
namespace {

constexpr u32 period = 512;

// A plain stream towards b with markers, wound to a position.
struct Marked : Connection {
    explicit Marked(u64 start = 0, bool crc = true, Asks asks = Asks::markers)
        : Connection({.extended = false, .crc = crc, .rfc7306 = true, .b_asks = asks})
    {
        wind(start);
    }

    void wind(u64 to) { position = a.tx.position = a.tx.confirmed = b.rx.position = to; }

    // The frame as it would come next from a peer.
    Bytes next(const Frame &frame)
    {
        Bytes bytes = mark(position, frame.encode());

        position += bytes.size();
        return bytes;
    }

    u64 position = 0;
};

u16 terminate_code(Endpoint &end)
{
    const std::vector<Frame> frames = output_frames(end);

    if (frames.size() != 1 || frames[0].opcode() != ZW_TERMINATE)
        return 0;
    return frames[0].payload.at(0) << 8 | frames[0].payload.at(1);
}

// A Send of zeros must leave as exactly these bytes, and they must arrive as that Send.
void expect_send_of_zeros(Marked &conn, u32 size, const Bytes &expected)
{
    const Mr &sink = conn.b.add_mr(size);

    conn.a.post({.inline_data = Bytes(size)});
    EXPECT_EQ(output(conn.a), expected);
    conn.b.post_receive({sink.whole()});
    conn.b.receive(expected);
    EXPECT_EQ(sink.bytes(), Bytes(size));
    ASSERT_EQ(conn.b.receives_done.size(), conn.b.receives_taken);
    ASSERT_FALSE(conn.b.receives_done.empty());
    EXPECT_EQ(conn.b.receives_done.back().length, size);
}

// The first Send of a stream, of which all but the ends and the MSN is zero.
Bytes first_send(size_t size, std::string_view start, std::string_view end)
{
    Bytes bytes = hex(start);

    append(bytes, hex("00000000 00000000 00000001"));
    bytes.resize(size - hex(end).size());
    append(bytes, hex(end));
    return bytes;
}

TEST(Markers, Rfc5044Figure5)
{
    Marked conn;

    expect_send_of_zeros(conn, 24,
                         hex("00000000 002a4143 00000000 00000000 00000001 00000000"
                             "00000000 00000000 00000000 00000000 00000000 00000000 52239983"));
}

TEST(Markers, Rfc5044Figure6)
{
    Marked conn;

    expect_send_of_zeros(conn, 464, first_send(492, "00000000 01e24143", "a01ee4fd"));
    expect_send_of_zeros(conn, 24,
                         hex("002a4143 00000000 00000000 00000002 00000000 00000014"
                             "00000000 00000000 00000000 00000000 00000000 00000000 84925898"));
}

TEST(Markers, OneBehindTheCrcBelongsToTheNextFrame)
{
    Marked conn;

    expect_send_of_zeros(conn, 484, first_send(512, "00000000 01f64143", "a09bb55b"));
    expect_send_of_zeros(conn, 4, mark(0, send_frame(2, Bytes(4)).encode()));
}

TEST(Markers, OneJustBeforeTheCrcIsCoveredByIt)
{
    Marked conn;

    expect_send_of_zeros(conn, 488, first_send(520, "00000000 01fa4143", "000001fc 38cf64e8"));
}

TEST(Markers, OneInThePayloadPointsAtTheLengthField)
{
    Marked conn;

    expect_send_of_zeros(conn, 492, first_send(524, "00000000 01fe4143", "000001fc 00000000 7e9e78ee"));
}

TEST(Markers, TheFirstComesBeforeTheFirstFrame)
{
    for (const bool initiator : {true, false}) {
        Endpoint end(0xa000);
        zw_negotiated negotiated{};

        negotiated.initiator = initiator;
        negotiated.crc = negotiated.markers_out = true;
        zw_qp_start(&end, &negotiated);
        end.post_send({});
        if (!initiator) {
            EXPECT_EQ(output(end), Bytes());
            end.receive(write_frame({}, {}).encode());
        }
        EXPECT_EQ(output(end), mark(0, send_frame(1, {}).encode()));
    }
}

TEST(Markers, AreSentAndTakenAtEveryPositionInAFrame)
{
    for (u32 start = 0; start < period; start += 4) {
        for (const u32 size : {0, 1, 2, 3, 8, 1021}) {
            SCOPED_TRACE(testing::Message() << size << " bytes at " << start);
            Marked conn(start);
            const Mr &source = conn.a.add_mr(size), &first = conn.b.add_mr(size),
                     &second = conn.b.add_mr(size);
            const Sges halves{source.sge(0, size / 2), source.sge(size / 2, size - size / 2)};

            conn.a.mss = 8948;
            conn.a.post_write(halves, remote(first));
            conn.a.post_send(halves);
            conn.b.post_receive({second.sge(0, size / 3), second.sge(size / 3, size - size / 3)});
            const Bytes stream = join({conn.next(write_frame(remote(first), source.bytes())),
                                       conn.next(send_frame(1, source.bytes()))});

            ASSERT_EQ(output(conn.a), stream);
            conn.b.receive(stream);
            ASSERT_EQ(std::tuple(first.bytes(), second.bytes(), outcomes(conn.b.receives_done)),
                      std::tuple(source.bytes(), source.bytes(), "1 ok"));
        }
    }
}

TEST(Markers, MayFallAnywhereInReadsAtomicsAndTheirAnswers)
{
    for (u32 start = period - 160; start <= period; start += 4) {
        SCOPED_TRACE(start);
        Connection conn(
            {.extended = false, .rfc7306 = true, .a_asks = Asks::markers, .b_asks = Asks::markers});
        const Mr &sink = conn.a.add_mr(40), &result = conn.a.add_mr(8);
        const Mr &source = conn.b.add_mr(40), &word = conn.b.add_mr(first_word + 8);
        const u64 old = word.word(first_word);

        conn.age(start);
        conn.a.post_read({sink.whole()}, remote(source));
        conn.a.post(fetch_add({result.whole()}, remote(word, first_word), 5));
        conn.settle();
        ASSERT_EQ(
            std::tuple(outcomes(conn.a.requests_done), sink.bytes(), result.word(0), word.word(first_word)),
            std::tuple("1 ok, 2 ok", source.bytes(), old, old + 5));
    }
}

TEST(Markers, AFrameMayBeSplitAtAnyByte)
{
    const Bytes data = noise(521, 1);

    // A marker leads the frame, or is in its header, or is before its CRC.
    for (const u32 start : {0, 504, 480}) {
        for (const bool crc : {true, false}) {
            Marked conn(start, crc);
            Mr &sink = conn.b.add_mr(data.size());

            for (size_t split = 1, size = 2; split < size; split++) {
                conn.wind(start);
                sink.scribble();
                conn.b.post_receive({sink.whole()});
                const Bytes before = sink.bytes(), frame = conn.next(send_frame(split, data));

                size = frame.size();
                conn.b.receive(View(frame).first(split));
                ASSERT_TRUE(sink.bytes() == before) << split << " at " << start;
                conn.b.receive(View(frame).subspan(split));
                ASSERT_TRUE(sink.bytes() == data && conn.b.receives_done.size() == split)
                    << split << " at " << start;
            }
        }
    }
}

TEST(Markers, EveryPositionSurvivesAStreamOfSingleBytes)
{
    Marked conn;
    const Mr &sink = conn.b.add_mr(12 * period);
    const Bytes data = noise(sink.length, 1);

    // Frames of 44 bytes have no other factor than 4 in common with the 508 between markers.
    for (u32 at = 0; at < data.size(); at += 24)
        for (const u8 byte : conn.next(write_frame(remote(sink, at), {&data[at], &data[at] + 24})))
            conn.b.receive({&byte, 1});
    EXPECT_EQ(sink.bytes(), data);
}

// A Write of 1200 bytes whose marker at this distance holds another value. Returns the Terminate, or 0.
u16 outcome_of_marker(u64 start, size_t distance, u32 value, bool crc = true, bool resummed = true)
{
    Marked conn(start, crc);
    const Mr &sink = conn.b.add_mr(1200);
    Bytes frame = conn.next(write_frame(remote(sink), Bytes(1200, 7)));

    std::ranges::copy(big_endian(value, 4), &frame.at(distance));
    if (resummed)
        crc_field(frame);
    conn.b.receive(frame);
    const u16 code = terminate_code(conn.b);

    EXPECT_EQ(sink.bytes(), code ? sink.original() : Bytes(1200, 7));
    return code;
}

TEST(Markers, AWrongPointerEndsTheStreamAndPlacesNothing)
{
    for (const bool crc : {true, false}) {
        EXPECT_EQ(outcome_of_marker(0, 0, 4, crc), 0x2003);
        EXPECT_EQ(outcome_of_marker(0, 1024, 1016, crc), 0x2003);
        for (const u32 pointer : {0, 408, 416, 412 + 512, 0xfffc})
            EXPECT_EQ(outcome_of_marker(100, 412, pointer, crc), 0x2003) << pointer;
    }
}

TEST(Markers, TheCrcIsCheckedBeforeThePointers)
{
    EXPECT_EQ(outcome_of_marker(100, 412, 408, true, false), 0x2002);
}

TEST(Markers, ReservedBitsAreIgnoredButSummed)
{
    EXPECT_EQ(outcome_of_marker(100, 412, 0xffff0003 | 412), 0);
    EXPECT_EQ(outcome_of_marker(100, 412, 0xffff0003 | 412, true, false), 0x2002);
}

TEST(Markers, APointerMayCountTheMarkerThatLeadsItsFrame)
{
    EXPECT_EQ(outcome_of_marker(0, 512, 508), 0);
    EXPECT_EQ(outcome_of_marker(0, 512, 512), 0);
}

// The frames of a batch, which starts a TCP segment, must not cross the end of one.
void expect_aligned(u64 start, const Bytes &batch, u32 segment)
{
    size_t at = 0;

    for (const Frame &frame : parse(unmark(start, batch, true), false)) {
        const size_t size = mark(start + at, Bytes(frame.size())).size();

        EXPECT_EQ(at / segment, (at + size - 1) / segment) << size << " bytes at " << at;
        at += size;
    }
}

TEST(Markers, FramesFitTheSegmentAndAreAlwaysCopied)
{
    for (const bool with_extensions : {false, true}) {
        for (const u32 mss : {136, 512, 536, 1448, 1461, 8948, 65483}) {
            SCOPED_TRACE(mss);
            Connection conn({.extended = with_extensions, .b_asks = Asks::markers});
            const Mr &source = conn.a.add_mr(midway), &sink = conn.b.add_mr(midway);

            conn.a.mss = mss;
            for (const u32 size : {1U, 700U, 90U, u32{midway}, 0U, 333U})
                conn.a.post_write({source.sge(0, size)}, remote(sink));
            for (bool more = true; more;) {
                const u64 start = conn.a.tx.position;

                more = conn.a.transmit();
                const Bytes batch = conn.a.wire.take();

                expect_aligned(start, batch, std::min(mss, 64774U) / 4 * 4);
                conn.b.receive(batch);
            }
            EXPECT_EQ(conn.a.tx.last_zc, 0U);
            EXPECT_TRUE(sink.bytes() == source.bytes());
        }
    }
}

struct EarlyPlacement : testing::Test, Marked {
    // Every frame with this much payload holds a marker.
    static constexpr u32 piece = 600;

    EarlyPlacement() : Marked(0, true, Asks::early) {}

    Bytes part(u32 index) const { return {&data[index * piece], &data[index * piece] + piece}; }
    void queue(const Frame &frame)
    {
        append(stream, next(frame));
        starts.push_back(stream.size());
    }
    void queue_writes(u32 first, u32 end)
    {
        for (u32 index = first; index < end; index++)
            queue(write_frame(remote(sink, index * piece), part(index)));
    }
    // Three parts, as one message.
    void queue_message(Frame frame)
    {
        for (u32 index = 0; index < 3; index++) {
            frame.control = index == 2 ? frame.control | 0x4000 : frame.control & ~0x4000;
            frame.offset = u64{index} * piece;
            frame.payload = part(index);
            queue(frame);
        }
    }

    void show_bytes(size_t from, size_t to)
    {
        b.receive_early(from - arrived, View(stream).first(to).subspan(from));
    }
    // These two count frames.
    void show(size_t first, size_t end) { show_bytes(starts.at(first), starts.at(end)); }
    void arrive(size_t end)
    {
        b.receive(View(stream).first(starts.at(end)).subspan(arrived));
        arrived = starts[end];
    }

    // One character for each of the sink's first parts: '#' if it has its data, '.' if it is untouched.
    std::string picture(u32 count) const
    {
        const Bytes original = sink.original();
        std::string text;

        for (u32 index = 0; index < count; index++) {
            const Bytes now = sink.bytes(index * piece, piece);
            const bool untouched = std::equal(now.begin(), now.end(), &original[index * piece]);

            text += now == part(index) ? '#' : untouched ? '.' : '?';
        }
        return text;
    }
    // In parts: those placed early, and all.
    auto counted() const
    {
        return std::pair(double(b.counters[ZW_RX_EARLY_PLACED_BYTES]) / piece,
                         double(b.counters[ZW_RX_PLACED_BYTES]) / piece);
    }

    Mr &sink = b.add_mr(80 * piece);
    const Bytes data = noise(sink.length, 1);
    Bytes stream;
    std::vector<size_t> starts{0};
    size_t arrived = 0;
};

TEST_F(EarlyPlacement, EachByteIsPlacedOnce)
{
    queue_writes(0, 6);
    show(2, 4);
    EXPECT_EQ(picture(6), "..##..");
    show(1, 6);
    EXPECT_EQ(picture(6), ".#####");

    // A second copy would undo this.
    sink.scribble();
    show(1, 6);
    arrive(6);
    EXPECT_EQ(picture(6), "#?????");
    EXPECT_EQ(counted(), std::pair(5.0, 6.0));
}

TEST_F(EarlyPlacement, OnlyWholeFramesArePlaced)
{
    queue_writes(0, 5);
    show_bytes(starts[1] + 1, starts[4] - 1);
    EXPECT_EQ(picture(5), "..#..");
    arrive(5);
    EXPECT_EQ(picture(5), "#####");
}

TEST_F(EarlyPlacement, AFrameIsFoundByAMarkerAtAnyPosition)
{
    for (u32 start = 0; start < period; start += 4) {
        Marked conn(start, true, Asks::early);
        const Mr &target = conn.b.add_mr(piece);
        const Bytes gap = conn.next(write_frame({}, {})),
                    frame = conn.next(write_frame(remote(target), part(0)));

        conn.b.receive_early(gap.size(), frame);
        ASSERT_EQ(target.bytes(), part(0)) << start;
        conn.b.receive(join({gap, frame}));
        ASSERT_EQ(conn.b.counters[ZW_RX_PLACED_BYTES], piece) << start;
    }
}

TEST_F(EarlyPlacement, IsOffWithMarkersAlone)
{
    b.negotiated.early = false;
    queue_writes(0, 2);
    show(1, 2);
    EXPECT_EQ(picture(2), "..");
}

TEST_F(EarlyPlacement, ABadCrcPlacesNothingAndIsReportedInItsTurn)
{
    queue_writes(0, 4);
    stream[starts[3] - 1] ^= 1;
    show(1, 4);
    EXPECT_EQ(picture(4), ".#..");
    EXPECT_EQ(b.state, ZW_RUNNING);
    arrive(4);
    EXPECT_EQ(picture(4), "##..");
    EXPECT_EQ(std::pair(terminate_code(b), b.counters[ZW_CRC_ERRORS]), std::pair(u16{0x2002}, u64{1}));
}

TEST_F(EarlyPlacement, AWriteWithoutTheRightWaitsForItsTerminate)
{
    const Mr &closed = b.add_mr(piece, ZW_LOCAL_WRITE);

    queue_writes(0, 1);
    queue(write_frame(remote(closed), part(1)));
    show(1, 2);
    EXPECT_EQ(b.state, ZW_RUNNING);
    arrive(2);
    EXPECT_NE(terminate_code(b), 0);
    EXPECT_TRUE(closed.unchanged());
}

TEST_F(EarlyPlacement, NeverGoesThroughAWindow)
{
    const u32 key = b.add_mw(true);
    Frame invalidation = send_frame(1, {});

    ASSERT_TRUE(b.bind(bind_mw(key, sink.whole())));
    invalidation.control = 0x4144;
    invalidation.stag = key;
    b.post_receive({});
    queue(invalidation);
    queue(write_frame({sink.base, key}, part(0)));
    show(1, 2);
    arrive(2);
    EXPECT_EQ(picture(1), ".");
    EXPECT_EQ(terminate_code(b), 0x1100);
}

TEST_F(EarlyPlacement, FillsOnlyTheReceiveThatIsInUse)
{
    const Mr &later = b.add_mr(piece);

    b.post_receive({sink.sge(0, 1000), sink.sge(1000, 1000)});
    b.post_receive({later.whole()});
    queue_message(send_frame(1, {}));
    queue(send_frame(2, part(3)));
    show(2, 4);
    EXPECT_EQ(picture(3), "...");
    arrive(1);
    show(2, 4);
    EXPECT_EQ(std::tuple(picture(3), later.unchanged(), outcomes(b.receives_done)),
              std::tuple("#.#", true, ""));
    arrive(4);
    EXPECT_EQ(std::tuple(picture(3), later.bytes(), outcomes(b.receives_done)),
              std::tuple("###", part(3), "1 ok, 2 ok"));
    EXPECT_EQ(counted(), std::pair(1.0, 4.0));
}

TEST_F(EarlyPlacement, TakesAResponseWhileOneReadIsOutstanding)
{
    b.post_read({sink.sge(0, 3 * piece)}, {0x5000, 0x51});
    output(b);
    queue_message(response_frame(read_sink, {}));
    show(1, 3);
    EXPECT_EQ(std::tuple(picture(3), outcomes(b.requests_done)), std::tuple(".##", ""));
    arrive(3);
    EXPECT_EQ(std::tuple(picture(3), outcomes(b.requests_done)), std::tuple("###", "1 ok"));
    EXPECT_EQ(counted(), std::pair(2.0, 3.0));
}

TEST_F(EarlyPlacement, LeavesResponsesWhileTwoReadsAreOutstanding)
{
    for (u32 index = 0; index < 2; index++) {
        b.post_read({sink.sge(index * piece, piece)}, {0x5000, 0x51});
        queue(response_frame(read_sink, part(index)));
    }
    output(b);
    show(1, 2);
    EXPECT_EQ(picture(2), "..");
    arrive(2);
    EXPECT_EQ(std::tuple(picture(2), outcomes(b.requests_done)), std::tuple("##", "1 ok, 2 ok"));
}

TEST_F(EarlyPlacement, CompletionsReadsAndAtomicsKeepTheirOrder)
{
    const Mr &word = b.add_mr(first_word + 8);
    std::string seen;

    b.on_completion = [&](const zw_completion &) { seen += picture(4) + " "; };
    b.post_receive({});
    b.post_receive({});
    queue_writes(0, 2);
    queue(immediate_frame(1, Bytes(8)));
    queue(read_frame(1, remote(sink), piece));
    queue(atomic_frame(2, ZW_FETCH_ADD, remote(word, first_word), {1, 0, 0, ~u64{0}}));
    queue_writes(2, 4);
    queue(send_frame(2, {}));
    show(1, 8);
    EXPECT_EQ(std::tuple(picture(4), seen, output(b), word.unchanged()),
              std::tuple(".###", "", Bytes(), true));

    arrive(8);
    b.on_completion = nullptr;
    EXPECT_EQ(std::tuple(seen, outcomes(b.receives_done)), std::tuple("#### #### ", "1 ok, 2 ok"));
    const std::vector<Frame> answers = output_frames(b);
    ASSERT_EQ(answers.size(), 2U);
    EXPECT_EQ(std::tuple(answers[0].payload, answers[1].opcode()), std::tuple(part(0), ZW_ATOMIC_RESPONSE));
}

TEST_F(EarlyPlacement, WithMoreGapsThanStretchesTheRestWaits)
{
    constexpr u32 frames = 2 * (ZW_EARLY_STRETCHES + 3);

    queue_writes(0, frames);
    for (u32 index = 1; index < frames; index += 2)
        show(index, index + 1);
    EXPECT_EQ(picture(frames).substr(frames - 10), ".#.#......");

    // Joining two stretches makes room for another.
    show(2, 3);
    show(frames - 1, frames);
    EXPECT_EQ(picture(frames).substr(frames - 10), ".#.#.....#");
    arrive(frames);
    EXPECT_EQ(picture(frames), std::string(frames, '#'));
    EXPECT_EQ(counted(), std::pair(ZW_EARLY_STRETCHES + 2.0, double{frames}));
}

} // namespace
} // namespace zwarp::model
