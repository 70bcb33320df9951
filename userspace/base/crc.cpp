// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// CRC32c by the CPU's instructions where it has them. The library is loaded into other
// people's programs and containers, so it brings no other library along for this.
#include "userspace/base/crc.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace zwarp::user {
namespace {

#ifdef __x86_64__

// Multiplying a word by this, without carries, moves it that many bytes towards the end of the
// message. It is a power of x, less the 33 that the bit-reversed operands bring by themselves.
constexpr u32 mover(size_t bytes)
{
    constexpr u32 polynomial = 0x82f63b78;
    u32 power = 0x80000000;

    for (size_t exponent = 0; exponent < 8 * bytes - 33; exponent++)
        power = power >> 1 ^ ((power & 1) != 0 ? polynomial : 0);
    return power;
}

u64 word_at(const u8 *bytes)
{
    u64 word = 0;

    memcpy(&word, bytes, sizeof(word));
    return word;
}

[[gnu::target("sse4.2")]] u32 by_words(u32 crc, const void *data, size_t length)
{
    const auto *bytes = static_cast<const u8 *>(data);
    u64 sum = crc;

    for (; length >= sizeof(u64); length -= sizeof(u64), bytes += sizeof(u64))
        sum = _mm_crc32_u64(sum, word_at(bytes));
    for (; length != 0; length--)
        sum = _mm_crc32_u8(sum, *bytes++);
    return sum;
}

// The instruction takes three cycles and can start in each, so three lanes are summed at once.
template <size_t lane>
[[gnu::target("sse4.2,pclmul")]] u32 take_lanes(u32 crc, const u8 *&bytes, size_t &length)
{
    constexpr long long by_one = mover(lane);
    constexpr long long by_two = mover(2 * lane);
    const __m128i movers = _mm_set_epi64x(by_one, by_two);

    for (; length >= 3 * lane; length -= 3 * lane, bytes += 3 * lane) {
        u64 first = crc;
        u64 second = 0;
        u64 third = 0;

#pragma GCC unroll 8
        for (size_t at = 0; at < lane; at += sizeof(u64)) {
            first = _mm_crc32_u64(first, word_at(bytes + at));
            second = _mm_crc32_u64(second, word_at(bytes + lane + at));
            third = _mm_crc32_u64(third, word_at(bytes + 2 * lane + at));
        }
        const __m128i sums = _mm_set_epi64x(static_cast<u32>(second), static_cast<u32>(first));
        const __m128i moved =
            _mm_clmulepi64_si128(sums, movers, 0x00) ^ _mm_clmulepi64_si128(sums, movers, 0x11);

        crc = _mm_crc32_u64(0, moved[0]) ^ third;
    }
    return crc;
}

[[gnu::target("sse4.2,pclmul")]] u32 by_lanes(u32 crc, const void *data, size_t length)
{
    const auto *bytes = static_cast<const u8 *>(data);

    crc = take_lanes<1024>(crc, bytes, length);
    crc = take_lanes<224>(crc, bytes, length);
    crc = take_lanes<64>(crc, bytes, length);
    return by_words(crc, bytes, length);
}

// Adds a block to the one that lies this far after it, which leaves the message's sum as it was.
template <size_t distance>
[[gnu::target("avx512f,vpclmulqdq")]] __m512i fold(__m512i block, __m512i later)
{
    constexpr long long low = mover(distance + sizeof(u64));
    constexpr long long high = mover(distance);
    const __m512i movers = _mm512_set4_epi64(high, low, high, low);

    return _mm512_clmulepi64_epi128(block, movers, 0x00) ^ _mm512_clmulepi64_epi128(block, movers, 0x11) ^
           later;
}

// Folds the message down to one block, four at a time to keep the multiplier busy.
[[gnu::target("avx512f,vpclmulqdq")]] u32 by_folding(u32 crc, const void *data, size_t length)
{
    constexpr size_t block = sizeof(__m512i);
    constexpr size_t stride = 4 * block;

    if (length < stride)
        return by_words(crc, data, length);

    const auto *bytes = static_cast<const u8 *>(data);
    __m512i first = _mm512_loadu_si512(bytes) ^ _mm512_maskz_set1_epi64(1, crc);
    __m512i second = _mm512_loadu_si512(bytes + block);
    __m512i third = _mm512_loadu_si512(bytes + 2 * block);
    __m512i last = _mm512_loadu_si512(bytes + 3 * block);
    size_t at = stride;

    for (; length - at >= stride; at += stride) {
        first = fold<stride>(first, _mm512_loadu_si512(bytes + at));
        second = fold<stride>(second, _mm512_loadu_si512(bytes + at + block));
        third = fold<stride>(third, _mm512_loadu_si512(bytes + at + 2 * block));
        last = fold<stride>(last, _mm512_loadu_si512(bytes + at + 3 * block));
    }
    last = fold<3 * block>(first, fold<2 * block>(second, fold<block>(third, last)));
    for (; length - at >= block; at += block)
        last = fold<block>(last, _mm512_loadu_si512(bytes + at));
    return by_words(by_words(0, &last, block), bytes + at, length - at);
}

#endif

} // namespace

std::vector<CrcRoutine> crc_routines()
{
    std::vector<CrcRoutine> routines{zw_crc32c};

    zw_crc32c_init();
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2")) {
        routines.push_back(by_words);
        if (__builtin_cpu_supports("pclmul"))
            routines.push_back(by_lanes);
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq"))
            routines.push_back(by_folding);
    }
#endif
    return routines;
}

extern "C" u32 zw_host_crc32c(u32 crc, const void *data, size_t len)
{
    static const CrcRoutine sum = crc_routines().back();

    return sum(crc, data, len);
}

} // namespace zwarp::user
