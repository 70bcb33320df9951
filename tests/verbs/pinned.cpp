// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "pinned.h"

#include <algorithm>

namespace verbs_test {

Bytes bytes_at(void *start, std::size_t length)
{
    require(start != MAP_FAILED && start != nullptr, "no memory: ", std::generic_category().message(errno));
    return {static_cast<std::uint8_t *>(start), length};
}

void expect_apart(Pinned &region, Bytes next_owner)
{
    std::ranges::fill(next_owner, scribble_byte);
    region.exercise();
    require(match_byte(next_owner, scribble_byte) == next_owner.size(), "a peer wrote to the next owner");
}

void map_at(Bytes pages, int flag)
{
    require(mmap(pages.data(), pages.size(), read_write, anonymous | flag, -1, 0) == pages.data(),
            "cannot map the same addresses again");
}

void unmap_and_map(Bytes pages)
{
    succeed(munmap(pages.data(), pages.size()), "munmap");
    map_at(pages);
}

void map_over(Bytes pages)
{
    map_at(pages, MAP_FIXED);
}

void discard(Bytes pages)
{
    succeed(madvise(pages.data(), pages.size(), MADV_DONTNEED), "madvise");
    require(match_byte(pages, 0) == pages.size(), "discarded pages are not zero");
}

} // namespace verbs_test
