// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// CRC32c by the CPU's instructions where it has them. The library is loaded into other
// people's programs and containers, so it brings no other library along for this.
#include "userspace/base/crc.h"

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__AARCH64EL__)
#include <arm_neon.h>
#include <sys/auxv.h>
#endif

namespace zwarp::user {
namespace {

#ifdef __x86_64__

#define USES_CRC [[gnu::target("sse4.2")]]
#define USES_CRC_AND_MULTIPLY [[gnu::target("sse4.2,pclmul")]]

// As wide as the instruction's result, or each step would have to widen it.
using Sum = u64;

USES_CRC Sum add_word(Sum sum, u64 word)
{
    return _mm_crc32_u64(sum, word);
}

USES_CRC Sum add_byte(Sum sum, u8 byte)
{
    return _mm_crc32_u8(sum, byte);
}

USES_CRC_AND_MULTIPLY u64 multiply(u32 sum, u32 factor)
{
    return _mm_clmulepi64_si128(_mm_set_epi64x(0, sum), _mm_set_epi64x(0, factor), 0)[0];
}

#elif defined(__AARCH64EL__)

// Compilers differ in how a function asks for an extension's intrinsics, but assemblers agree.
#define USES_CRC
#define USES_CRC_AND_MULTIPLY

using Sum = u32;

Sum add_word(Sum sum, u64 word)
{
    asm(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(sum) : "r"(word));
    return sum;
}

Sum add_byte(Sum sum, u8 byte)
{
    asm(".arch_extension crc\n\tcrc32cb %w0, %w0, %w1" : "+r"(sum) : "r"(byte));
    return sum;
}

u64 multiply(u32 sum, u32 factor)
{
    uint64x2_t product;

    asm(".arch_extension aes\n\tpmull %0.1q, %1.1d, %2.1d"
        : "=w"(product)
        : "w"(vcreate_u64(sum)), "w"(vcreate_u64(factor)));
    return vgetq_lane_u64(product, 0);
}

// PMULL comes with the cryptographic extension, which some makers leave out.
u64 multiply_by_shifts(u32 sum, u32 factor)
{
    u64 product = 0;

#pragma GCC unroll 32
    for (int bit = 0; bit < 32; bit++)
        product ^= (factor >> bit & 1) != 0 ? u64{sum} << bit : 0;
    return product;
}

#endif

#ifdef USES_CRC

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

USES_CRC u32 by_words(u32 crc, const void *data, size_t length)
{
    const auto *bytes = static_cast<const u8 *>(data);
    Sum sum = crc;

    for (; length >= sizeof(u64); length -= sizeof(u64), bytes += sizeof(u64))
        sum = add_word(sum, word_at(bytes));
    for (; length != 0; length--)
        sum = add_byte(sum, *bytes++);
    return sum;
}

// The instruction takes up to three cycles and can start in each, so three lanes are summed at once.
template <size_t lane, auto times>
USES_CRC_AND_MULTIPLY u32 take_lanes(u32 crc, const u8 *&bytes, size_t &length)
{
    constexpr u32 by_one = mover(lane);
    constexpr u32 by_two = mover(2 * lane);

    for (; length >= 3 * lane; length -= 3 * lane, bytes += 3 * lane) {
        Sum first = crc;
        Sum second = 0;
        Sum third = 0;

#pragma GCC unroll 8
        for (size_t at = 0; at < lane; at += sizeof(u64)) {
            first = add_word(first, word_at(bytes + at));
            second = add_word(second, word_at(bytes + lane + at));
            third = add_word(third, word_at(bytes + 2 * lane + at));
        }
        crc = add_word(0, times(first, by_two) ^ times(second, by_one)) ^ third;
    }
    return crc;
}

// From the longest lanes to the shortest that are worth joining.
template <auto times, size_t... lanes>
USES_CRC_AND_MULTIPLY u32 by_lanes(u32 crc, const void *data, size_t length)
{
    const auto *bytes = static_cast<const u8 *>(data);

    ((crc = take_lanes<lanes, times>(crc, bytes, length)), ...);
    return by_words(crc, bytes, length);
}

#endif

#ifdef __x86_64__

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

template <bool copies>
[[gnu::target("avx512f")]] __m512i load(const u8 *bytes, u8 *copy, size_t at)
{
    __m512i block = _mm512_loadu_si512(bytes + at);

    if constexpr (copies) {
        // The source may change, so the compiler must not read it a second time.
        asm("" : "+v"(block));
        _mm512_storeu_si512(copy + at, block);
    }
    return block;
}

constexpr size_t block = sizeof(__m512i);
constexpr size_t stride = 4 * block;

// Folds whole blocks down to one, four at a time to keep the multiplier busy. There are at least four.
template <bool copies>
[[gnu::target("avx512f,vpclmulqdq")]] u32 fold_blocks(u32 crc, const u8 *bytes, u8 *copy, size_t length)
{
    __m512i first = load<copies>(bytes, copy, 0) ^ _mm512_maskz_set1_epi64(1, crc);
    __m512i second = load<copies>(bytes, copy, block);
    __m512i third = load<copies>(bytes, copy, 2 * block);
    __m512i last = load<copies>(bytes, copy, 3 * block);
    size_t at = stride;

    for (; length - at >= stride; at += stride) {
        first = fold<stride>(first, load<copies>(bytes, copy, at));
        second = fold<stride>(second, load<copies>(bytes, copy, at + block));
        third = fold<stride>(third, load<copies>(bytes, copy, at + 2 * block));
        last = fold<stride>(last, load<copies>(bytes, copy, at + 3 * block));
    }
    last = fold<3 * block>(first, fold<2 * block>(second, fold<block>(third, last)));
    for (; at != length; at += block)
        last = fold<block>(last, load<copies>(bytes, copy, at));
    return by_words(0, &last, block);
}

size_t foldable(size_t length)
{
    return length < stride ? 0 : length - length % block;
}

u32 by_folding(u32 crc, const void *data, size_t length)
{
    const auto *bytes = static_cast<const u8 *>(data);
    const size_t folded = foldable(length);

    return by_words(folded != 0 ? fold_blocks<false>(crc, bytes, nullptr, folded) : crc, bytes + folded,
                    length - folded);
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
            routines.push_back(by_lanes<multiply, 1024, 224, 64>);
        if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("vpclmulqdq"))
            routines.push_back(by_folding);
    }
#elif defined(__AARCH64EL__)
    if (const unsigned long features = getauxval(AT_HWCAP); (features & HWCAP_CRC32) != 0) {
        routines.push_back(by_words);
        routines.push_back(by_lanes<multiply_by_shifts, 1024, 224>);
        if ((features & HWCAP_PMULL) != 0)
            routines.push_back(by_lanes<multiply, 1024, 224, 64>);
    }
#endif
    return routines;
}

static CrcRoutine fastest()
{
    static const CrcRoutine routine = crc_routines().back();

    return routine;
}

u32 copy_with_crc(u32 crc, u8 *to, const u8 *from, size_t length)
{
    size_t done = 0;

#ifdef __x86_64__
    done = fastest() == by_folding ? foldable(length) : 0;
    if (done != 0)
        crc = fold_blocks<true>(crc, from, to, done);
#endif
    return fastest()(crc, memcpy(to + done, from + done, length - done), length - done);
}

extern "C" u32 zw_host_crc32c(u32 crc, const void *data, size_t len)
{
    return fastest()(crc, data, len);
}

} // namespace zwarp::user
