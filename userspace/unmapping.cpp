// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Stands in front of the C library's calls that take addresses away. An adapter would go on
// using the pinned pages; we would write to whatever is mapped there next.
//
// Allocators call these with their own locks held. So the table has a lock of its own, under
// which nothing is allocated, and the engine's is taken only if registered memory is hit.
#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <bit>
#include <cstdarg>
#include <cstdio>
#include <mutex>

#include "userspace/memory.h"

namespace zwarp::user {
namespace {

class Mappings {
public:
    static inline std::atomic<Mappings *> instance;

    static Mappings &get()
    {
        if (instance == nullptr)
            instance = new Mappings;
        return *instance;
    }

    // Only a thread that looks can hold the lock at a fork, and that thread is not in the child.
    static void unlock_in_child()
    {
        if (instance != nullptr)
            new (&get().mutex_) std::mutex;
    }

    void add(Region &region)
    {
        Table scratch{{place_of(region), &region}};
        const std::lock_guard guard(mutex_);

        table_.insert(scratch.extract(scratch.begin()));
    }

    void remove(const Region &region)
    {
        Table::node_type removed;
        const std::lock_guard guard(mutex_);

        removed = table_.extract(place_of(region));
    }

    // In each class of sizes, a region that reaches the range starts within that size of it.
    Region *find(uintptr_t start, uintptr_t end)
    {
        const std::lock_guard guard(mutex_);

        for (auto next = table_.begin(); next != table_.end();) {
            const int size_class = std::get<0>(next->first);
            const uintptr_t reach = std::min<uint64_t>(start, uint64_t{1} << size_class);
            const auto last = table_.lower_bound({size_class, end, 0});

            for (next = table_.lower_bound({size_class, start - reach, 0}); next != last; ++next) {
                if (next->second->start + next->second->length > start)
                    return next->second;
            }
            next = table_.lower_bound({size_class + 1, 0, 0});
        }
        return nullptr;
    }

private:
    using Place = std::tuple<int, uintptr_t, uintptr_t>;
    using Table = std::map<Place, Region *>;

    static Place place_of(const Region &region)
    {
        return {std::bit_width(region.length), region.start, reinterpret_cast<uintptr_t>(&region)};
    }

    std::mutex mutex_;
    Table table_;
};

[[gnu::constructor]] void unlock_mappings_after_forks()
{
    pthread_atfork(nullptr, nullptr, Mappings::unlock_in_child);
}

uintptr_t whole_pages(uintptr_t length)
{
    const uintptr_t page = getpagesize();

    return (length + page - 1) / page * page;
}

void revoke_range(const void *address, size_t length)
{
    Mappings *mappings = Mappings::instance;
    const auto start = reinterpret_cast<uintptr_t>(address);
    const uintptr_t end = start + whole_pages(length);

    // The kernel will refuse a range that is unaligned, empty or wraps.
    if (mappings == nullptr || start != whole_pages(start) || end <= start || lock::is_mine() ||
        mappings->find(start, end) == nullptr)
        return;
    locked_verb([&] {
        while (Region *region = mappings->find(start, end)) {
            mappings->remove(*region);
            revoke(*region);
        }
    });
}

// shmdt() is given no length, and mprotect() may have split the segment into several mappings.
size_t length_of_mapping(const void *address)
{
    const auto at = reinterpret_cast<uintptr_t>(address);
    FILE *maps = std::fopen("/proc/self/maps", "rce");
    uintptr_t start = 0;
    uintptr_t end = 0;
    size_t offset = 0;
    size_t inode = 0;
    size_t segment = 0;
    size_t length = 0;

    if (maps == nullptr)
        return 0;
    while (std::fscanf(maps, "%zx-%zx %*s %zx %*s %zu%*[^\n]", &start, &end, &offset, &inode) == 4) {
        if (start == at)
            segment = inode;
        if (start == at || (length != 0 && inode == segment && offset == start - at))
            length = end - at;
    }
    (void)std::fclose(maps);
    return length;
}

// Looking these up may allocate, so an allocator that starts before us gets the system calls.
struct Originals {
    decltype(&::mmap64) mmap = [](void *at, size_t length, int rights, int flags, int fd,
                                  off64_t offset) noexcept {
#ifdef SYS_mmap2
        return reinterpret_cast<void *>(
            syscall(SYS_mmap2, at, length, rights, flags, fd, long(offset / 4096)));
#else
        return reinterpret_cast<void *>(syscall(SYS_mmap, at, length, rights, flags, fd, offset));
#endif
    };
    decltype(&::munmap) munmap = [](void *at, size_t length) noexcept {
        return static_cast<int>(syscall(SYS_munmap, at, length));
    };
    decltype(&::mremap) mremap = nullptr;
};

constinit Originals originals;

template <typename Function>
void find_original(Function &function, const char *name)
{
    if (void *found = dlsym(RTLD_NEXT, name))
        function = reinterpret_cast<Function>(found);
}

[[gnu::constructor]] void find_originals()
{
    find_original(originals.mmap, "mmap64");
    find_original(originals.munmap, "munmap");
    find_original(originals.mremap, "mremap");
}

} // namespace

void watch_mapping(Region &region)
{
    Mappings::get().add(region);
}

void forget_mapping(Region &region)
{
    Mappings::get().remove(region);
}

extern "C" {

int munmap(void *address, size_t length) noexcept
{
    revoke_range(address, length);
    return originals.munmap(address, length);
}

void *mmap64(void *address, size_t length, int rights, int flags, int fd, off64_t offset) noexcept
{
    if ((flags & MAP_FIXED) != 0)
        revoke_range(address, length);
    return originals.mmap(address, length, rights, flags, fd, offset);
}

void *mmap(void *address, size_t length, int rights, int flags, int fd, off_t offset) noexcept
{
    return mmap64(address, length, rights, flags, fd, offset);
}

// Afterwards would be too late, so memory that may move counts as moved.
void *mremap(void *address, size_t old_length, size_t new_length, int flags, ...) noexcept
{
    const size_t kept = whole_pages(new_length);
    void *target = nullptr;

    if ((flags & MREMAP_FIXED) != 0) {
        va_list more;

        va_start(more, flags);
        target = va_arg(more, void *);
        va_end(more);
        revoke_range(target, new_length);
    }
    if ((flags & ~MREMAP_MAYMOVE) != 0 || (flags != 0 && kept > whole_pages(old_length)))
        revoke_range(address, old_length);
    else if (kept != 0 && kept < old_length)
        revoke_range(static_cast<char *>(address) + kept, old_length - kept);
    if (originals.mremap == nullptr)
        return reinterpret_cast<void *>(syscall(SYS_mremap, address, old_length, new_length, flags, target));
    return originals.mremap(address, old_length, new_length, flags, target);
}

int shmdt(const void *address) noexcept
{
    decltype(&::shmdt) original = nullptr;

    if (Mappings::instance != nullptr)
        revoke_range(address, length_of_mapping(address));
    find_original(original, "shmdt");
    return original != nullptr ? original(address) : minus_one_unless([] { refuse(ENOSYS); });
}

} // extern "C"

} // namespace zwarp::user
