// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// CRC32c by the CPU's instruction where there is one. The library is loaded into other
// people's programs and containers, so it brings no other library along for this.
#include <array>

#include "userspace/core.h"

#ifdef __x86_64__
#include <nmmintrin.h>
#endif

namespace zwarp::user {
namespace {

#ifdef __x86_64__

// The instruction takes three cycles and can start in each, so three lanes are summed at once.
constexpr size_t lane = 1024;

// What a sum becomes after a lane of zeros. That is linear, so each byte has a table.
class LaneShift {
public:
    LaneShift()
    {
        const std::array<u8, lane> zeros{};

        for (unsigned place = 0; place < 4; place++) {
            auto &table = tables_[place];

            for (unsigned bit = 1; bit < table.size(); bit *= 2) {
                const u32 image = zw_crc32c(bit << (8 * place), zeros.data(), zeros.size());

                for (unsigned lower = 0; lower < bit; lower++)
                    table[bit + lower] = image ^ table[lower];
            }
        }
    }

    u32 operator()(u32 sum) const
    {
        return tables_[0][sum & 0xff] ^ tables_[1][sum >> 8 & 0xff] ^ tables_[2][sum >> 16 & 0xff] ^
               tables_[3][sum >> 24];
    }

private:
    std::array<std::array<u32, 256>, 4> tables_{};
};

u64 word_at(const u8 *bytes)
{
    u64 word = 0;

    memcpy(&word, bytes, sizeof(word));
    return word;
}

[[gnu::target("sse4.2")]] u32 by_instruction(u32 crc, const void *data, size_t length)
{
    const auto *bytes = static_cast<const u8 *>(data);
    u64 sum = crc;

    for (; length >= 3 * lane; length -= 3 * lane, bytes += 3 * lane) {
        static const LaneShift shift;
        u64 second = 0;
        u64 third = 0;

        for (size_t at = 0; at < lane; at += sizeof(u64)) {
            sum = _mm_crc32_u64(sum, word_at(bytes + at));
            second = _mm_crc32_u64(second, word_at(bytes + lane + at));
            third = _mm_crc32_u64(third, word_at(bytes + 2 * lane + at));
        }
        sum = shift(shift(sum) ^ second) ^ third;
    }
    for (; length >= sizeof(u64); length -= sizeof(u64), bytes += sizeof(u64))
        sum = _mm_crc32_u64(sum, word_at(bytes));
    for (; length != 0; length--)
        sum = _mm_crc32_u8(sum, *bytes++);
    return sum;
}

#endif

auto choose_crc()
{
    zw_crc32c_init();
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2"))
        return by_instruction;
#endif
    return zw_crc32c;
}

} // namespace

extern "C" u32 zw_host_crc32c(u32 crc, const void *data, size_t len)
{
    static const auto sum = choose_crc();

    return sum(crc, data, len);
}

} // namespace zwarp::user
