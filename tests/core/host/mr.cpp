// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/host/mr.h"

#include <algorithm>

namespace zwarp::model {
namespace {

constexpr size_t guard_size = 64;
constexpr u8 guard_byte = 0xa5;

bool is_guard(View bytes)
{
    return std::count(bytes.begin(), bytes.end(), guard_byte) == guard_size;
}

} // namespace

Bytes noise(size_t size, u64 seed)
{
    Random random(seed);
    Bytes bytes(size + sizeof(u64));

    for (size_t at = 0; at < size; at += sizeof(u64)) {
        const u64 word = random.next();
        memcpy(&bytes[at], &word, sizeof(word));
    }
    bytes.resize(size);
    return bytes;
}

Mr::Mr(const zw_mr &attributes, u32 key)
    : zw_mr(attributes), key(key), storage_(length + 2 * guard_size, guard_byte)
{
    std::ranges::copy(original(), storage_.begin() + guard_size);
}

Mr::Mr(const zw_mr &mw, u32 key, u64 parent_addr)
    : zw_mr(mw), key(key), storage_(2 * guard_size, guard_byte), parent_addr_(parent_addr)
{
}

Mr::~Mr()
{
    require(holders == 0, "every region is put in the end");
    require(is_guard(View(storage_).first(guard_size)) && is_guard(View(storage_).last(guard_size)),
            "guard bytes stay as they are");
}

Bytes Mr::bytes(u32 offset, u32 size) const
{
    const u8 *start = storage_.data() + guard_size + offset;
    return {start, start + size};
}

u64 Mr::word(u32 offset) const
{
    u64 value;

    memcpy(&value, &storage_[guard_size + offset], sizeof(value));
    return value;
}

void Mr::set_word(u32 offset, u64 value)
{
    memcpy(&storage_[guard_size + offset], &value, sizeof(value));
}

Bytes Mr::original() const
{
    return noise(length, key);
}

void Mr::scribble()
{
    for (u8 &byte : std::span(storage_).subspan(guard_size, length))
        byte++;
}

void Mr::invert()
{
    for (size_t at = guard_size; at < guard_size + length; at += 1000)
        storage_[at] ^= 0xff;
}

void Mr::set_pages(Page state, u32 offset, u32 size)
{
    on_demand = true;
    pages_.resize(length / page_size + 1);
    std::ranges::fill(pages(base + offset, std::min<u64>(size, length - offset)), state);
}

std::span<Page> Mr::pages(u64 addr, u32 size)
{
    const u64 offset = addr - base, first = offset / page_size;

    require(offset <= length && size <= length - offset, "pages are asked for inside their region");
    if (parent)
        return static_cast<Mr *>(parent)->pages(parent_addr_ + offset, size);
    if (!on_demand || !size)
        return {};
    return std::span(pages_).subspan(first, (offset + size - 1) / page_size + 1 - first);
}

bool Mr::reach(u64 addr, u32 size)
{
    for (Page &page : pages(addr, size)) {
        require(page != Page::absent && page != Page::hole, "pages are asked for before each access");
        if (page == Page::going)
            page = Page::gone;
        if (page != Page::present)
            return false;
    }
    return true;
}

std::span<u8> Mr::touch(u64 addr, u32 size)
{
    const u64 offset = addr - base;

    require(holders > 0, "a region is held while it is used");
    require(offset <= length && size <= length - offset, "an access stays inside its region");
    if (parent)
        return static_cast<Mr *>(parent)->touch(parent_addr_ + offset, size);
    return {storage_.data() + guard_size + offset, size};
}

void Mr::hold(int change)
{
    holders += change;
    require(holders >= 0, "only a held region is put");
    if (parent)
        static_cast<Mr *>(parent)->hold(change);
}

} // namespace zwarp::model
