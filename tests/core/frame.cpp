// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/frame.h"

#include <charconv>

namespace zwarp::model {
namespace {

u64 number(View bytes, size_t at, size_t size)
{
    u64 value = 0;

    for (const u8 byte : bytes.subspan(at, size))
        value = value << 8 | byte;
    return value;
}

Bytes ddp_header(const Frame &frame)
{
    const Bytes start = join({big_endian(frame.control, 2), big_endian(frame.stag, 4)});

    if (frame.tagged())
        return join({start, big_endian(frame.offset, 8)});
    return join({start, big_endian(frame.queue, 4), big_endian(frame.msn, 4), big_endian(frame.offset, 4)});
}

Frame decode(View ulpdu)
{
    Frame frame{u16(number(ulpdu, 0, 2)), u32(number(ulpdu, 2, 4))};

    if (frame.tagged()) {
        frame.offset = number(ulpdu, 6, 8);
    } else {
        frame.queue = number(ulpdu, 6, 4);
        frame.msn = number(ulpdu, 10, 4);
        frame.offset = number(ulpdu, 14, 4);
    }
    append(frame.payload, ulpdu.subspan(frame.tagged() ? 14 : 18));
    return frame;
}

} // namespace

Bytes hex(std::string_view digits)
{
    Bytes bytes;

    for (size_t at = 0; at < digits.size(); at++) {
        if (digits[at] != ' ') {
            std::from_chars(&digits[at], &digits[at] + 2, bytes.emplace_back(), 16);
            at++;
        }
    }
    return bytes;
}

Bytes big_endian(u64 value, size_t size)
{
    Bytes bytes(size);

    for (; size--; value >>= 8)
        bytes[size] = value;
    return bytes;
}

Bytes join(std::initializer_list<Bytes> parts)
{
    Bytes whole;

    for (const Bytes &part : parts)
        append(whole, part);
    return whole;
}

u32 bitwise_crc32c(View bytes)
{
    u32 crc = ~0U;

    for (const u8 byte : bytes) {
        crc ^= byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 1 ? crc >> 1 ^ 0x82f63b78 : crc >> 1;
    }
    return ~crc;
}

Bytes fpdu(View ulpdu)
{
    Bytes bytes = big_endian(ulpdu.size(), 2);

    append(bytes, ulpdu);
    bytes.resize((bytes.size() + 3) / 4 * 4);
    append(bytes, big_endian(__builtin_bswap32(bitwise_crc32c(bytes)), 4));
    return bytes;
}

Bytes Frame::header() const
{
    const Bytes ddp = ddp_header(*this);
    return join({big_endian(ddp.size() + payload.size(), 2), ddp});
}

Bytes Frame::encode() const
{
    return fpdu(join({ddp_header(*this), payload}));
}

Frame send_frame(u32 msn, const Bytes &payload)
{
    return {.control = 0x4143, .msn = msn, .payload = payload};
}

Frame write_frame(Remote to, const Bytes &payload)
{
    return {.control = 0xc140, .stag = to.key, .offset = to.addr, .payload = payload};
}

Frame read_frame(u32 msn, Remote from, u32 length, Remote sink)
{
    return {.control = 0x4141,
            .queue = 1,
            .msn = msn,
            .payload = join({big_endian(sink.key, 4), big_endian(sink.addr, 8), big_endian(length, 4),
                             big_endian(from.key, 4), big_endian(from.addr, 8)})};
}

Frame response_frame(Remote sink, const Bytes &payload)
{
    return {.control = 0xc142, .stag = sink.key, .offset = sink.addr, .payload = payload};
}

Frame immediate_frame(u32 msn, const Bytes &payload)
{
    return {.control = 0x4148, .msn = msn, .payload = payload};
}

Frame atomic_frame(u32 msn, u32 code, Remote word, const std::array<u64, 4> &operands, u32 id)
{
    Bytes payload =
        join({big_endian(code, 4), big_endian(id, 4), big_endian(word.key, 4), big_endian(word.addr, 8)});

    for (const u64 operand : operands)
        append(payload, big_endian(operand, 8));
    return {.control = 0x414a, .queue = 1, .msn = msn, .payload = payload};
}

Frame atomic_response_frame(u32 msn, u32 id, u64 old)
{
    return {
        .control = 0x414b, .queue = 3, .msn = msn, .payload = join({big_endian(id, 4), big_endian(old, 8)})};
}

Frame terminate_frame(const Bytes &payload)
{
    return {.control = 0x4147, .queue = 2, .msn = 1, .payload = payload};
}

Frame extension_frame(const Bytes &payload)
{
    return {.control = 0x414f, .queue = 0x7a77, .payload = payload};
}

std::vector<Frame> parse(View stream, bool check_crc)
{
    std::vector<Frame> frames;

    while (!stream.empty()) {
        const size_t length = number(stream, 0, 2), size = (2 + length + 3) / 4 * 4 + 4;

        if (size > stream.size()) {
            report_breach("only whole frames are sent");
            break;
        }
        require(length <= 64768, "a ULPDU has at most 64768 bytes");
        require(number(stream, 2 + length, size - 6 - length) == 0, "padding is zero");
        require(!check_crc || bitwise_crc32c(stream.first(size)) == 0x48674bc7, "the CRC is right");
        frames.push_back(decode(stream.subspan(2, length)));
        stream = stream.subspan(size);
    }
    return frames;
}

} // namespace zwarp::model
