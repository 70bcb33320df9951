// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "pattern.h"

#include <algorithm>
#include <cstring>
#include <vector>

namespace verbs_test {
namespace {

// A prime, so that data misplaced by whole pages or frames never lines up.
constexpr std::size_t period = 131071;

std::vector<std::uint8_t> make_cycle()
{
    std::vector<std::uint8_t> bytes(period);
    std::uint64_t state = 1;

    for (auto &byte : bytes) {
        do {
            state = state * 6364136223846793005U + 1;
            byte = static_cast<std::uint8_t>(state >> 56U);
        } while (byte == blank_byte || byte == scribble_byte);
    }
    return bytes;
}

// As much of the cycle as is contiguous from this phase on, up to the limit.
Bytes run_at(std::size_t phase, std::size_t limit)
{
    static std::vector<std::uint8_t> cycle = make_cycle();
    const Bytes rest = Bytes(cycle).subspan(phase % period);

    return rest.first(std::min(limit, rest.size()));
}

} // namespace

std::size_t phase_of(std::size_t message)
{
    return message * 7919 % period;
}

void write_pattern(Bytes bytes, std::size_t phase)
{
    for (std::size_t done = 0; done < bytes.size();) {
        const Bytes run = run_at(phase + done, bytes.size() - done);

        std::memcpy(&bytes[done], run.data(), run.size());
        done += run.size();
    }
}

std::size_t match_pattern(Bytes bytes, std::size_t phase)
{
    for (std::size_t done = 0; done < bytes.size();) {
        const Bytes run = run_at(phase + done, bytes.size() - done);

        if (std::memcmp(&bytes[done], run.data(), run.size()) != 0)
            return done + static_cast<std::size_t>(std::mismatch(run.begin(), run.end(), &bytes[done]).first -
                                                   run.begin());
        done += run.size();
    }
    return bytes.size();
}

std::size_t match_byte(Bytes bytes, std::uint8_t value)
{
    // Bytes that equal their own successors are all the same.
    if (bytes.empty() ||
        (bytes[0] == value && std::memcmp(bytes.data(), bytes.subspan(1).data(), bytes.size() - 1) == 0))
        return bytes.size();

    const auto other = std::find_if(bytes.begin(), bytes.end(), [value](auto byte) { return byte != value; });
    return static_cast<std::size_t>(other - bytes.begin());
}

} // namespace verbs_test
