// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/mem/protection.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <cstring>

#include "lib/bare_syscall.h"

namespace zwarp::user {
namespace {

// The file is opened each time: a kept descriptor would name the parent's memory after a fork.
bool through_proc(long call, uintptr_t address, const void *bytes, size_t length)
{
    const long file = bare_syscall(SYS_openat, AT_FDCWD, "/proc/thread-self/mem", O_RDWR | O_CLOEXEC);
    size_t done = 0;

    if (has_failed(file))
        return false;
    while (done < length) {
        const long moved =
            bare_syscall(call, file, static_cast<const char *>(bytes) + done, length - done, address + done);

        if (moved <= 0)
            break;
        done += moved;
    }
    bare_syscall(SYS_close, file);
    return done == length;
}

// For a shared mapping, or where /proc is missing. Meanwhile the program's own accesses do not fault.
bool with_more_access(Range pages, int protection, int more, void *to, const void *from, size_t length)
{
    if (has_failed(bare_syscall(SYS_mprotect, pages.start, pages.size(), protection | more)))
        return false;
    memcpy(to, from, length);
    bare_syscall(SYS_mprotect, pages.start, pages.size(), protection);
    return true;
}

} // namespace

bool force_read(uintptr_t from, void *to, size_t length, int protection)
{
    const auto *source = reinterpret_cast<const void *>(from);
    const Range pages = Range::pages_of(from, length);

    if (through_proc(SYS_pread64, from, to, length))
        return true;
    if ((protection & PROT_READ) == 0)
        return with_more_access(pages, protection, PROT_READ, to, source, length);
    if (has_failed(bare_syscall(SYS_msync, pages.start, pages.size(), MS_ASYNC)))
        return false;
    memcpy(to, source, length);
    return true;
}

bool force_write(uintptr_t to, const void *from, size_t length, int protection)
{
    return through_proc(SYS_pwrite64, to, from, length) ||
           with_more_access(Range::pages_of(to, length), protection, PROT_READ | PROT_WRITE,
                            reinterpret_cast<void *>(to), from, length);
}

} // namespace zwarp::user
