// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Prints the bytes a second that the user-level engine's CRC32c sums, or ISA-L's.
#include <algorithm>
#include <charconv>
#include <chrono>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "isal.h"
#include "lib/core.h"

namespace {

using Clock = std::chrono::steady_clock;

constexpr auto duration = std::chrono::milliseconds(200);
constexpr size_t largest = size_t{1} << 24;

size_t parse_size(std::string_view text)
{
    size_t size = 0;
    const char *end = text.data() + text.size();

    if (std::from_chars(text.data(), text.data() + text.size(), size).ptr != end || size == 0 ||
        size > largest)
        throw std::runtime_error("the size must be from 1 to " + std::to_string(largest));
    return size;
}

template <typename Sum>
double bytes_per_second(size_t size, Sum sum)
{
    // Enough between two looks at the clock that they cost nothing.
    const size_t batch = largest / size;
    const auto start = Clock::now();
    std::chrono::duration<double> elapsed{};
    size_t bytes = 0;

    for (; elapsed < duration; elapsed = Clock::now() - start) {
        for (size_t count = 0; count < batch; count++)
            sum();
        bytes += batch * size;
    }
    return static_cast<double>(bytes) / elapsed.count();
}

double measure(std::string_view whose, size_t size)
{
    const IsalCrc isal = find_isal();
    std::vector<u8> data(size);
    const auto ours = [&] { return zw_host_crc32c(ZW_CRC_SEED, data.data(), size); };
    const auto theirs = [&] { return isal(data.data(), static_cast<int>(size), ZW_CRC_SEED); };

    std::ranges::generate(data, std::minstd_rand(std::random_device()()));
    if (ours() != theirs())
        throw std::runtime_error("the two sums differ");
    return whose == "zwarp" ? bytes_per_second(size, ours) : bytes_per_second(size, theirs);
}

} // namespace

int main(int argc, char **argv)
try {
    const std::vector<std::string_view> words(argv + 1, argv + argc);

    if (words.size() != 2 || (words[0] != "zwarp" && words[0] != "isa-l"))
        throw std::runtime_error("usage: crc_speed zwarp|isa-l BYTES");
    std::cout << std::fixed << measure(words[0], parse_size(words[1])) << '\n';
    return 0;
} catch (const std::exception &error) {
    std::cerr << "crc_speed: " << error.what() << '\n';
    return 1;
}
