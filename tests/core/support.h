// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Joins the in-memory host to GoogleTest.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "tests/core/frame.h"
#include "tests/core/host/connection.h"

namespace zwarp::model {

constexpr Mode plain{.extended = false};
constexpr Mode plain_without_crc{.extended = false, .crc = false};
constexpr Mode plain_with_rfc7306{.extended = false, .rfc7306 = true};
constexpr Mode extended{};
constexpr Mode extended_without_crc{.crc = false};
constexpr Mode reliable{.transport = ZW_RC};
constexpr Mode reliable_without_crc{.crc = false, .transport = ZW_RC};
constexpr Mode unreliable{.transport = ZW_UC};
constexpr Mode unreliable_without_crc{.crc = false, .transport = ZW_UC};

// Long enough for zero-copy, and to need two frames between zwarp ends.
constexpr u32 large = 100000;
// Past the first frame of a large message, and in the middle of another, at any frame size.
constexpr size_t midway = 70000;
// No region has it.
constexpr u32 unknown_key = 0xdead;
// What the core calls the sink of every Read.
constexpr Remote read_sink{0, 0x7a770001};

void PrintTo(const Mode &mode, std::ostream *out);

struct ModeTest : testing::TestWithParam<Mode>, Connection {
    ModeTest() : Connection(GetParam()) {}
};

#define IN_MODES(suite, ...)                                                                                 \
    INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), testing::PrintToStringParamName())
#define IN_EVERY_MODE(suite) IN_MODES(suite, plain, plain_without_crc, extended, extended_without_crc)

// Ids with their statuses, such as "1 ok, 2 flushed".
std::string outcomes(const Completions &completions);
// Those of a's requests, and after a semicolon those of b's receives.
std::string outcomes(const Connection &conn);
// What receives say of their messages, such as "Write of 9 with 7 solicited, Send of 0".
std::string arrivals(const Completions &completions);

// The code is layer, type and error, as on the wire. Returns all that the end sent.
Bytes expect_terminate(Endpoint &end, u16 code, const Bytes &header = {}, const Bytes &read = {});
void expect_memory_unchanged(const Endpoint &end);

// Takes all that an end has to send off its wire, without delivering it.
Bytes output(Endpoint &end);
std::vector<Frame> output_frames(Endpoint &end);

// What the SGEs hold, one after another.
Bytes gather(const Endpoint &end, const Sges &sges);
// The region's original bytes, with the data spread over the SGEs.
Bytes scattered(const Mr &mr, const Sges &sges, View data);

} // namespace zwarp::model
