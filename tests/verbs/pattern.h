// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Test data that is cheap to write and check under emulation: one pseudo-random
// cycle, entered at a different phase for each message.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace verbs_test {

using Bytes = std::span<std::uint8_t>;

// Neither is in the cycle, so that even one missing or altered byte shows.
constexpr std::uint8_t blank_byte = 0xa5;
constexpr std::uint8_t scribble_byte = 0x5a;

std::size_t phase_of(std::size_t message);
void write_pattern(Bytes bytes, std::size_t phase);

// Each returns how many leading bytes match.
std::size_t match_pattern(Bytes bytes, std::size_t phase);
std::size_t match_byte(Bytes bytes, std::uint8_t value);

} // namespace verbs_test
