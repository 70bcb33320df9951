// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A region keeps its pages through each system call that takes or changes their addresses.
#include <list>

#include <malloc.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cases.h"
#include "pinned.h"

namespace verbs_test {
namespace {

// More ways to replace pages than those of pinned.h.
using Replace = void (*)(Bytes);

void unmap_by_number(Bytes pages)
{
    succeed(static_cast<int>(syscall(SYS_munmap, pages.data(), pages.size())), "munmap");
    map_at(pages);
}

void move(Bytes from, Bytes to)
{
    require(mremap(from.data(), from.size(), to.size(), MREMAP_MAYMOVE | MREMAP_FIXED, to.data()) ==
                to.data(),
            "mremap failed");
    map_at(from);
}

void move_over(Bytes pages)
{
    move(Mapping(pages.size()), pages);
}

void move_away_and_unmap(Bytes pages)
{
    move(pages, Mapping(pages.size()));
}

void shrink(Bytes pages)
{
    require(mremap(pages.data() - page, page + pages.size(), page, 0) != MAP_FAILED, "mremap failed");
    map_at(pages);
}

// The pages then lie in three mappings.
void protect_and_unmap(Bytes pages)
{
    succeed(mprotect(&pages[pages.size() / page / 2 * page], page, PROT_NONE), "mprotect");
    unmap_and_map(pages);
}

Bytes attach_segment(void *address, std::size_t length, int flags)
{
    const int segment = shmget(IPC_PRIVATE, length, 0600);
    void *start = shmat(segment, address, flags);

    succeed(shmctl(segment, IPC_RMID, nullptr), "shmctl");
    return bytes_at(start, length);
}

void attach_over(Bytes pages)
{
    attach_segment(pages.data(), pages.size(), SHM_REMAP);
}

template <Replace replace>
void all_or_part(const Rig &rig)
{
    const Link link(rig);

    for (const auto [offset, length] :
         {Piece{0, size}, {0, page}, {5 * page, 21 * page}, {size - page, page}}) {
        const Mapping mapping(page + size);
        const Bytes bytes = mapping.subspan(page);
        Pinned region(link, bytes);

        replace(bytes.subspan(offset, length));
        expect_apart(region, bytes.subspan(offset, length));
        region.expect_visible(bytes.first(offset));
        region.expect_visible(bytes.subspan(offset + length), offset + length);
    }
}

// Afterwards a hole in the mapping is the first place that the kernel finds for a new one.
std::list<Mapping> fill_gaps_above(Bytes mapping)
{
    std::list<Mapping> fillers;

    while (fillers.emplace_back(page).data() > &mapping.back()) {
    }
    fillers.pop_back();
    return fillers;
}

template <Replace replace>
void around_a_hole(const Rig &rig)
{
    constexpr std::size_t length = 16 * size;
    const Link link(rig);
    const Mapping mapping(length);
    Pinned region(link, mapping);

    succeed(munmap(&mapping[page], length - 2 * page), "munmap");

    const auto fillers = fill_gaps_above(mapping);

    replace(mapping);
    require(match_byte(mapping, 0) == length, "something has written to the new pages");
    expect_apart(region, mapping);
}

// The last call takes the holes that the earlier ones left, and whatever has been put in them.
void piece_by_piece(const Rig &rig)
{
    constexpr std::size_t step = 8 * page, length = 1024 * step;
    const Link link(rig);
    const Mapping mapping(length);
    Pinned region(link, mapping);
    const auto fillers = fill_gaps_above(mapping);

    // Too small for the other pieces to be moved to.
    succeed(munmap(&mapping[page], step / 2), "munmap");
    for (std::size_t at = step; at < length; at += step)
        succeed(munmap(&mapping[at + page], step - page), "munmap");
    unmap_and_map(mapping);
    expect_apart(region, mapping);
}

void moved_pages_stay_registered(const Rig &rig)
{
    const Link link(rig);
    const Mapping before(size);
    const Mapping after(2 * size);
    Pinned region(link, before);

    move(before, after);
    expect_apart(region, before);
    region.expect_visible(after.first(size));
}

void lazily_freed_pages_stay_registered(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(3 * size);
    const Bytes bytes = mapping.subspan(size, size);
    Pinned region(link, bytes);

    succeed(madvise(mapping.data(), mapping.size(), MADV_FREE), "madvise");
    succeed(madvise(mapping.data(), mapping.size(), MADV_PAGEOUT), "madvise");
    region.exercise();
    region.expect_visible(bytes);
}

void detached_segment(const Rig &rig)
{
    const Link link(rig);
    const Bytes pages = attach_segment(nullptr, page + size, 0);
    const Bytes last = pages.last(page);
    Pinned region(link, pages.subspan(page));

    // The region then starts in the second mapping, and ends in one that is not the segment's.
    succeed(mprotect(pages.data(), page, PROT_READ), "mprotect");
    map_over(last);

    Pinned neighbour(link, last);

    succeed(shmdt(pages.data()), "shmdt");
    map_at(pages.first(size));
    neighbour.write();
    neighbour.expect_visible(last);
    expect_apart(region, pages);
    munmap(pages.data(), pages.size());
}

void shared_pages(const Rig &rig)
{
    const Link link(rig);
    const int file = memfd_create("shared", MFD_CLOEXEC);

    succeed(ftruncate(file, size), "ftruncate");

    const Mapping registered(size, MAP_SHARED, file);
    const Mapping other(size, MAP_SHARED, file);
    Pinned region(link, registered);

    close(file);
    succeed(madvise(registered.data(), size, MADV_DONTNEED), "madvise");
    region.exercise();
    region.expect_visible(registered);
    unmap_and_map(registered);
    expect_apart(region, registered);
    region.expect_visible(other);
}

void punched_hole(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(size, MAP_SHARED | MAP_ANONYMOUS);
    Pinned region(link, mapping);

    succeed(madvise(mapping.data(), size, MADV_REMOVE), "madvise");
    expect_apart(region, mapping);
}

bool is_writable(Bytes bytes)
{
    return getcwd(reinterpret_cast<char *>(bytes.data()), bytes.size()) != nullptr || errno != EFAULT;
}

template <int protection>
void protected_pages(const Rig &rig)
{
    const Link link(rig);

    for (const int flags : {anonymous, MAP_SHARED | MAP_ANONYMOUS}) {
        for (const auto [offset, length] : {Piece{0, size}, {5 * page, 28 * page}}) {
            const Mapping mapping(size, flags);
            Pinned region(link, mapping);

            succeed(mprotect(&mapping[offset], length, protection), "mprotect");
            region.exercise();
            require(!is_writable(mapping.subspan(offset, length)), "the protection was lifted");
            succeed(mprotect(mapping.data(), size, read_write), "mprotect");
            region.expect_visible(mapping);
            region.exercise();
            region.expect_visible(mapping);
        }
    }
}

void shrinking_break(const Rig &rig)
{
    const Link link(rig);

    // The allocator then has room for what follows, and leaves the break alone.
    mallopt(M_TOP_PAD, 4 * mib);

    const std::vector<std::string> room(64, std::string(64 * kib, ' '));
    void *const old_break = sbrk(0);
    const auto growth =
        static_cast<std::intptr_t>(-reinterpret_cast<std::uintptr_t>(old_break) % page + size);
    const Bytes bytes = bytes_at(sbrk(growth), growth).last(size);
    Pinned region(link, bytes);

    require(sbrk(-growth) == bytes.data() + size && sbrk(growth) == old_break,
            "something else has moved the break");
    expect_apart(region, bytes);
    succeed(brk(old_break), "brk");
}

void failed_calls_change_nothing(const Rig &rig)
{
    const Link link(rig);
    const Mapping mapping(size);
    Pinned region(link, mapping);

    require(munmap(mapping.data() + 1, page) != 0, "munmap took an unaligned address");
    require(mmap(mapping.data(), size, read_write, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED &&
                errno == EBADF,
            "mmap took a bad descriptor");
    require(mremap(mapping.data(), size, page, MREMAP_FIXED, nullptr) == MAP_FAILED, "mremap took bad flags");
    expect_error(madvise(mapping.data(), size, MADV_REMOVE), EINVAL, "a hole in private memory");
    region.expect_visible(mapping);
    region.exercise();
    region.expect_visible(mapping);
}

} // namespace

Cases unmapping_cases()
{
    return {
        {"unmapping/munmap", all_or_part<unmap_and_map>},
        {"unmapping/syscall", all_or_part<unmap_by_number>},
        {"unmapping/fixed-mmap", all_or_part<map_over>},
        {"unmapping/fixed-shmat", all_or_part<attach_over>},
        {"unmapping/shrunk", all_or_part<shrink>},
        {"unmapping/discarded", all_or_part<discard>},
        {"unmapping/protected-then-unmapped", all_or_part<protect_and_unmap>},
        {"unmapping/munmap-around-a-hole", around_a_hole<unmap_and_map>},
        {"unmapping/fixed-mmap-around-a-hole", around_a_hole<map_over>},
        {"unmapping/piece-by-piece", piece_by_piece},
        {"unmapping/lazily-freed", lazily_freed_pages_stay_registered},
        {"unmapping/shmdt", detached_segment},
        {"unmapping/shared", shared_pages},
        {"unmapping/hole", punched_hole},
        {"unmapping/read-only", protected_pages<PROT_READ>},
        {"unmapping/no-access", protected_pages<PROT_NONE>},
        {"unmapping/brk", shrinking_break},
        {"unmapping/failed-calls", failed_calls_change_nothing},
        {"moving/over", all_or_part<move_over>},
        {"moving/then-unmapped", all_or_part<move_away_and_unmap>},
        {"moving/away", moved_pages_stay_registered},
    };
}

} // namespace verbs_test
