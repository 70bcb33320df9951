// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Takes the place of the C library's calls that unmap, move, discard or protect memory, so that
// registered pages are dealt with before the kernel acts.
//
// UCX, libfabric and Open MPI patch the same functions, over our patches, and then make the system
// call with syscall(). That is patched too, so we come last whoever else is there.
#include "userspace/mem/unmap_hooks.h"

#include <sys/shm.h>

#include <algorithm>
#include <cstdio>
#include <memory>
#include <vector>

#include "lib/error.h"
#include "userspace/mem/pages.h"
#include "userspace/mem/patch.h"

extern "C" void *__curbrk; // the C library's record of the end of the heap

namespace zwarp::user {
namespace {

// Newer than some systems' headers.
constexpr int dontneed_locked = 24, guard_install = 102, mremap_dontunmap = 4;

bool all_patched;

struct Call {
    [[nodiscard]] long make() const { return enter_kernel(number, given); }

    long number;
    SyscallArguments given;
};

// The kernel will refuse a range that is unaligned or wraps, and such a one is empty here.
Range named_range(uintptr_t start, size_t length)
{
    const Range range = Range::pages_of(start, length);

    return range.start == start && !range.empty() ? range : Range{};
}

// Makes a call that takes these pages from the program, unless it fails.
long take_away(const Call &call, Range range)
{
    // Each move adds a mapping, of which a process may have about 65,000. Copies merge into one.
    constexpr size_t most_moved = 4096;
    const Unmapping unmapping(range);

    if (!Remapping::is_needed(range))
        return call.make();

    Remapping remapping(Claimed{range});
    const long result = remapping.set_aside(range, most_moved) ? call.make() : -ENOMEM;

    if (has_failed(result))
        remapping.put_back();
    return result;
}

// Pinned pages are never reclaimed, so they keep both their contents and their addresses.
long free_lazily(const Remapping &remapping, Range range)
{
    long result = 0;

    while (!range.empty() && result == 0) {
        const Range kept = remapping.first_registered(range);

        result = bare_syscall(SYS_madvise, range.start, kept.start - range.start, MADV_FREE);
        range.start = kept.end;
    }
    return result;
}

long advise(const Call &call)
{
    const Range range = named_range(call.given[0], call.given[1]);
    const auto advice = static_cast<int>(call.given[2]);
    const bool discards = advice == MADV_DONTNEED || advice == dontneed_locked || advice == guard_install;

    if (!discards && advice != MADV_REMOVE && advice != MADV_FREE)
        return call.make();

    const Unmapping unmapping(range);

    if (!Remapping::is_needed(range))
        return call.make();

    Remapping remapping(Claimed{range});

    if (advice == MADV_FREE)
        return free_lazily(remapping, range);

    // A hole destroys the pages under every mapping of them.
    const bool safe = remapping.set_aside(range, discards ? SIZE_MAX : 0);
    const long result = safe ? call.make() : -EAGAIN;

    // ENOMEM says only that the range has holes.
    if (has_failed(result) && result != -ENOMEM)
        remapping.put_back();
    return result;
}

long protect(const Call &call)
{
    const Range range = named_range(call.given[0], call.given[1]);
    const Unmapping unmapping(range);

    if (!Remapping::is_needed(range))
        return call.make();

    Remapping remapping(Claimed{range});

    if (!remapping.isolate(range))
        return -ENOMEM;

    const long result = call.make();

    if (result != -EINVAL)
        remapping.note_protection(range, call.given[2] & (PROT_READ | PROT_WRITE | PROT_EXEC), result == 0);
    return result;
}

// Pages that move stay the region's, at their new addresses.
long remap(const Call &call)
{
    const auto [start, old_size, new_size, flags, target, unused] = call.given;
    const Range old = named_range(start, old_size);
    const Range kept{old.start, std::min(old.end, named_range(start, new_size).end)};
    const Range replaced = (flags & MREMAP_FIXED) != 0 ? named_range(target, new_size) : Range{};
    const Unmapping source(old), destination(replaced);

    if (new_size == 0 || kept.end < kept.start ||
        (!Remapping::is_needed(old) && !Remapping::is_needed(replaced)))
        return call.make();

    // The mapping may also grow where it is.
    Remapping remapping({named_range(start, std::max<size_t>(old_size, new_size)), replaced});
    const bool safe =
        remapping.set_aside({kept.end, old.end}) && remapping.set_aside(replaced) && remapping.isolate(kept);

    if ((flags & MREMAP_MAYMOVE) != 0)
        remapping.note_departure(kept);

    const long result = safe ? call.make() : -ENOMEM;

    if (has_failed(result))
        remapping.put_back();
    else
        remapping.note_move(kept, result);
    return result;
}

// The call returns the end of the heap, which is the old one if it has failed.
long move_break(const Call &call)
{
    const long wanted = call.given[0];
    const long present = bare_syscall(SYS_brk, 0);
    const Range range{Range::pages_of(wanted, 0).end, Range::pages_of(present, 0).end};
    const Unmapping unmapping(wanted != 0 ? range : Range{});

    if (wanted == 0 || !Remapping::is_needed(range))
        return call.make();

    Remapping remapping(Claimed{range});
    const long result = remapping.set_aside(range) ? call.make() : present;

    if (result != wanted)
        remapping.put_back();
    return result;
}

long attach_segment(const Call &call)
{
    shmid_ds segment{};

    if ((call.given[2] & SHM_REMAP) == 0 || shmctl(static_cast<int>(call.given[0]), IPC_STAT, &segment) != 0)
        return call.make();
    return take_away(call, Range::pages_of(call.given[1] - call.given[1] % SHMLBA, segment.shm_segsz));
}

// shmdt() is given no length, and the segment may have been split, or have lost some of its pages.
std::vector<Range> mappings_of_segment(uintptr_t address)
{
    std::vector<Range> found;
    // NOLINTNEXTLINE(clang-analyzer-unix.Stream): the deleter closes it
    const std::unique_ptr<FILE, int (*)(FILE *)> maps(std::fopen("/proc/thread-self/maps", "rce"),
                                                      std::fclose);
    std::array<char, 8> name{};
    Range range;
    size_t offset = 0;
    size_t inode = 0;
    size_t segment = 0;

    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel's numbers fit
    while (maps && std::fscanf(maps.get(), "%zx-%zx %*s %zx %*s %zu%*[ ]", &range.start, &range.end, &offset,
                               &inode) == 4) {
        const bool is_segment = std::fscanf(maps.get(), "%5[^\n]%*[^\n]", name.data()) == 1 &&
                                std::string_view(name.data()) == "/SYSV";

        if (is_segment && range.start == address + offset && (found.empty() || inode == segment)) {
            segment = inode;
            found.push_back(range);
        }
    }
    return found;
}

// No allocator calls this, so it may allocate until it locks.
long detach_segment(const Call &call)
{
    const Range beyond{static_cast<uintptr_t>(call.given[0]), UINTPTR_MAX};
    const Unmapping unmapping(beyond);
    std::vector<Range> mappings;

    if (!Remapping::is_needed(beyond))
        return call.make();
    if (error_of([&] { mappings = mappings_of_segment(call.given[0]); }) != 0)
        return -ENOMEM;

    // The call takes nothing from between the segment's mappings.
    Remapping remapping(Claimed{});
    const bool safe = std::ranges::all_of(mappings, [&](Range each) { return remapping.set_aside(each); });
    const long result = safe ? call.make() : -ENOMEM;

    if (has_failed(result))
        remapping.put_back();
    return result;
}

long dispatch(const Call &call)
{
    switch (call.number) {
    case mmap_call:
        if ((call.given[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != MAP_FIXED)
            return call.make();
        [[fallthrough]];
    case SYS_munmap:
        return take_away(call, named_range(call.given[0], call.given[1]));
    case SYS_mremap:
        return remap(call);
    case SYS_madvise:
        return advise(call);
    case SYS_mprotect:
    case SYS_pkey_mprotect:
        return protect(call);
    case SYS_brk:
        return move_break(call);
    case SYS_shmat:
        return attach_segment(call);
    case SYS_shmdt:
        return detach_segment(call);
    default:
        return call.make();
    }
}

// On both processors, integers are passed alike whether a function is variadic or not, and those
// that the caller left out can be read.
long hooked_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    const long result = dispatch({number, {a, b, c, d, e, f}});

    if (!has_failed(result))
        return result;
    errno = static_cast<int>(-result);
    return -1;
}

template <long number>
long hooked(long a, long b, long c, long d, long e, long f)
{
    return hooked_syscall(number, a, b, c, d, e, f);
}

// The kernel takes these as longs, and the upper half of an int's register is undefined.
long hooked_mmap(long address, long length, int protection, int flags, int fd, long offset)
{
    return hooked_syscall(mmap_call, address, length, protection, flags, fd, offset);
}

long hooked_mprotect(long address, long length, int protection)
{
    return hooked_syscall(SYS_mprotect, address, length, protection, 0, 0, 0);
}

long hooked_pkey_mprotect(long address, long length, int protection, int key)
{
    return hooked_syscall(key == -1 ? SYS_mprotect : SYS_pkey_mprotect, address, length, protection, key, 0,
                          0);
}

long hooked_mremap(long address, long old_size, long new_size, int flags, long target)
{
    const bool has_target = (flags & (MREMAP_FIXED | mremap_dontunmap)) != 0;

    return hooked_syscall(SYS_mremap, address, old_size, new_size, flags, has_target ? target : 0, 0);
}

int hooked_brk(void *wanted)
{
    __curbrk = reinterpret_cast<void *>(move_break({SYS_brk, {reinterpret_cast<long>(wanted)}}));
    if (__curbrk >= wanted)
        return 0;
    errno = ENOMEM;
    return -1;
}

// As early as this, other libraries' hooks go on top of ours, and put ours back when they end.
[[gnu::constructor]] void install_hooks()
{
    const int error = errno;
    const auto patch = [](const char *name, auto *hook) {
        all_patched &= patch_libc(name, reinterpret_cast<const void *>(hook));
    };

    all_patched = true;
    patch("syscall", hooked_syscall);
    patch("mmap", hooked_mmap);
    patch("munmap", hooked<SYS_munmap>);
    patch("mremap", hooked_mremap);
    patch("madvise", hooked<SYS_madvise>);
    patch("mprotect", hooked_mprotect);
    patch("pkey_mprotect", hooked_pkey_mprotect);
    patch("brk", hooked_brk);
    patch("shmat", hooked<SYS_shmat>);
    patch("shmdt", hooked<SYS_shmdt>);
    errno = error;
}

} // namespace

bool sees_unmapping()
{
    return all_patched;
}

// UCX 1.13's hook on brk() ends in this function of its own, which has the system call in assembly.
extern "C" void *ucm_brk_syscall(void *wanted)
{
    return reinterpret_cast<void *>(move_break({SYS_brk, {reinterpret_cast<long>(wanted)}}));
}

} // namespace zwarp::user
