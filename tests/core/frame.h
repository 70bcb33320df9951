// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Frames as the RFCs lay them out. Nothing here uses the core, so the two cannot share a mistake.
#pragma once

#include <string_view>

#include "tests/core/host/endpoint.h"

namespace zwarp::model {

// Ignores spaces.
Bytes hex(std::string_view digits);
Bytes big_endian(u64 value, size_t size);
Bytes join(std::initializer_list<Bytes> parts);
u32 bitwise_crc32c(View bytes);
// Adds the length field, the pad and the CRC.
Bytes fpdu(View ulpdu);

struct Frame {
    u16 control = 0; // DDP's byte, then RDMAP's
    u32 stag = 0;
    u64 offset = 0;
    u32 queue = 0;
    u32 msn = 0;
    Bytes payload{};

    bool tagged() const { return control & 0x8000; }
    bool last() const { return control & 0x4000; }
    u8 opcode() const { return control & 0xf; }
    // From the length field on, as a Terminate quotes it.
    Bytes header() const;
    Bytes encode() const;
    size_t size() const { return (tagged() ? 20 : 24) + (payload.size() + 3) / 4 * 4; }
};

Frame send_frame(u32 msn, const Bytes &payload);
Frame write_frame(Remote to, const Bytes &payload);
Frame read_frame(u32 msn, Remote from, u32 length, Remote sink = {0x5000, 0x51});
Frame response_frame(Remote sink, const Bytes &payload);
Frame immediate_frame(u32 msn, const Bytes &payload);
// The operands are the data, its mask, the value to compare and its mask.
Frame atomic_frame(u32 msn, u32 code, Remote word, const std::array<u64, 4> &operands, u32 id = 0x1d);
Frame atomic_response_frame(u32 msn, u32 id, u64 old);
Frame terminate_frame(const Bytes &payload);
Frame extension_frame(const Bytes &payload);

// The stream must be whole frames with zero padding.
std::vector<Frame> parse(View stream, bool check_crc);

} // namespace zwarp::model
