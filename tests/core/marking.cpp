// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/marking.h"

#include <algorithm>

namespace zwarp::model {
namespace {

constexpr u64 period = 512;

Bytes insert_markers(u64 position, View fpdu)
{
    const size_t length_field = position % period ? 0 : 4;
    Bytes marked;

    marked.reserve(fpdu.size() + fpdu.size() / 64 + 4);
    for (const u8 byte : fpdu) {
        if ((position + marked.size()) % period == 0)
            append(marked, big_endian(marked.empty() ? 0 : marked.size() - length_field, 4));
        marked.push_back(byte);
    }
    return marked;
}

} // namespace

void crc_field(Bytes &fpdu)
{
    const u32 crc = bitwise_crc32c(View(fpdu).first(fpdu.size() - 4));

    std::ranges::copy(big_endian(__builtin_bswap32(crc), 4), fpdu.end() - 4);
}

Bytes mark(u64 position, View fpdu)
{
    Bytes marked = insert_markers(position, fpdu);

    crc_field(marked);
    return marked;
}

Bytes unmark(u64 position, View stream, bool check_crc)
{
    Bytes frames;

    while (!stream.empty()) {
        size_t used = 0;
        Bytes frame;

        for (size_t size = 2; frame.size() < size; used++) {
            used += (position + used) % period ? 0 : 4;
            if (used >= stream.size()) {
                report_breach("only whole frames are sent, and no marker without one");
                return frames;
            }
            frame.push_back(stream[used]);
            if (frame.size() == 2)
                size = (2 + (frame[0] << 8 | frame[1]) + 3) / 4 * 4 + 4;
        }
        require(std::ranges::equal(insert_markers(position, frame), stream.first(used)),
                "markers point at their frame's length field");
        require(!check_crc || bitwise_crc32c(stream.first(used)) == 0x48674bc7, "the CRC covers markers");
        crc_field(frame);
        append(frames, frame);
        position += used;
        stream = stream.subspan(used);
    }
    return frames;
}

} // namespace zwarp::model
