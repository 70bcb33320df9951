// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "region.h"

#include <algorithm>
#include <cstring>

#include <sys/mman.h>

#include "check.h"

namespace verbs_test {

Region::Region(ibv_pd *pd, std::size_t size, unsigned rights, std::size_t page_offset)
{
    const std::size_t length = page + page_offset + size + page;
    const int sharing = paging_ == Paging::evicted ? MAP_SHARED : MAP_PRIVATE;
    void *start =
        mmap(nullptr, length, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

    succeed(start == MAP_FAILED ? -1 : 0, "mmap");
    mapping_ = {static_cast<std::uint8_t *>(start), Unmap{length}};
    std::memset(start, blank_byte, length);
    bytes_ = Bytes(mapping_.get(), length).subspan(page + page_offset, size);
    rights |= paging_ == Paging::pinned ? 0 : IBV_ACCESS_ON_DEMAND;
    evict();
    // The core refuses an empty region.
    mr_.reset(created(ibv_reg_mr(pd, bytes_.data(), std::max<std::size_t>(size, 1), rights), "ibv_reg_mr"));
}

void Region::Unmap::operator()(std::uint8_t *start) const
{
    munmap(start, length);
}

void Region::evict() const
{
    if (paging_ == Paging::evicted)
        succeed(madvise(mapping().data(), mapping().size(), MADV_DONTNEED), "madvise");
}

Sges Region::sges() const
{
    return sges({{0, size()}});
}

Sges Region::sges(const Pieces &pieces) const
{
    Sges list;

    for (const auto &[offset, length] : pieces)
        list.push_back({remote(offset).address, static_cast<std::uint32_t>(length), mr_->lkey});
    return list;
}

Remote Region::remote(std::size_t offset) const
{
    return {reinterpret_cast<std::uintptr_t>(bytes_.data()) + offset, mr_->rkey};
}

void Region::fill(const Pieces &pieces, std::size_t phase) const
{
    for (const auto &[offset, length] : pieces) {
        write_pattern(bytes_.subspan(offset, length), phase);
        phase += length;
    }
    evict();
}

void Region::blank() const
{
    std::memset(bytes_.data(), blank_byte, size());
    evict();
}

void Region::scribble() const
{
    std::memset(bytes_.data(), scribble_byte, size());
}

void Region::expect(const Pieces &pieces, std::size_t phase) const
{
    for (const auto &[offset, length] : pieces) {
        const std::size_t good = match_pattern(bytes_.subspan(offset, length), phase);

        if (good < length)
            fail("byte ", offset + good, " of ", size(), " is wrong: 0x", std::hex,
                 unsigned{bytes_[offset + good]});
        phase += length;
    }

    Pieces ascending = pieces;
    std::size_t end = 0;

    std::stable_sort(ascending.begin(), ascending.end(),
                     [](Piece a, Piece b) { return a.offset < b.offset; });
    for (const auto &[offset, length] : ascending) {
        expect_gap(end, offset);
        end = offset + length;
    }
    expect_gap(end, size());
    expect_guards();
}

void Region::expect_gap(std::size_t from, std::size_t to) const
{
    const std::size_t changed = from + match_byte(bytes_.subspan(from, to - from), blank_byte);

    require(changed == to, "byte ", changed, " of ", size(), " should not have been written");
}

void Region::expect_guards() const
{
    const Bytes all = mapping();
    const Bytes before = all.first(all.size() - size() - page);

    require(match_byte(before, blank_byte) == before.size(), "the guard before a region was written");
    require(match_byte(all.last(page), blank_byte) == page, "the guard after a region was written");
}

} // namespace verbs_test
