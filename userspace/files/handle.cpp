// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/files/handle.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <csignal>
#include <cstring>
#include <span>

#include "lib/fd.h"
#include "userspace/base/random.h"

namespace zwarp::user::files {
namespace {

// A name has this for the path's first slash, and colons for the rest. No interface's name has one.
constexpr std::string_view name_mark = "zwarp-files:";
// What the kernel adds to the name in /proc.
constexpr std::string_view unlinked_mark = " (deleted)";
constexpr int seals = F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE;

constinit std::atomic<bool> has_handles;

int succeeded(long result)
{
    require(result >= 0, static_cast<int>(-result));
    return static_cast<int>(result);
}

std::string name_for(std::string path)
{
    std::ranges::replace(path, '/', ':');
    return std::string(name_mark) + path.substr(1);
}

// The parent may have been in one of our folders. Having no name comes before having too long a one.
[[gnu::constructor]] void notice_working_folder()
{
    char none = 0;

    if (bare_syscall(SYS_getcwd, &none, 1) == -ENOENT)
        has_handles = true;
}

int open_memory(const Place &place, int flags)
{
    const std::string_view contents = place.type == S_IFREG ? place.text : std::string_view();
    Fd file(checked(memfd_create(name_for(place.path).c_str(),
                                 MFD_ALLOW_SEALING | ((flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0))));

    checked(static_cast<int>(pwrite(file.get(), contents.data(), contents.size(), 0)));
    succeeded(bare_syscall(SYS_fcntl, file.get(), F_ADD_SEALS, seals));
    has_handles = true;
    return file.release();
}

// No signal but SIGKILL can end the process while the folder has a name.
long enter_unlinked(const std::string &path)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    long result = bare_syscall(SYS_mkdirat, AT_FDCWD, path.c_str(), S_IRUSR | S_IXUSR);

    if (result == 0) {
        result = bare_syscall(SYS_chdir, path.c_str());
        bare_syscall(SYS_unlinkat, AT_FDCWD, path.c_str(), AT_REMOVEDIR);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return result;
}

} // namespace

bool may_have_handles()
{
    return has_handles.load(std::memory_order_relaxed);
}

HandlePath::HandlePath(int fd) // NOLINT(cppcoreguidelines-pro-type-member-init)
{
    if (!may_have_handles() || (fd != AT_FDCWD && bare_syscall(SYS_fcntl, fd, F_GET_SEALS) < seals))
        return;

    std::array<char, 40> entry{"/proc/thread-self/fd/"};

    std::to_chars(entry.data() + strlen(entry.data()), &entry.back(), fd);

    const long length =
        bare_syscall(SYS_readlinkat, AT_FDCWD, fd == AT_FDCWD ? "/proc/thread-self/cwd" : entry.data(),
                     link_.data(), link_.size());
    const std::string_view link(link_.data(), std::max(length, 0L));
    const size_t mark = link.find(name_mark, link.rfind('/'));

    if (mark == std::string_view::npos || !link.ends_with(unlinked_mark))
        return;
    std::ranges::replace(std::span(link_.data(), link.size()), ':', '/');
    link_[link.size() - unlinked_mark.size()] = '\0';
    path_ = &link_[mark + name_mark.size() - 1];
}

int open_place(const Place &place, int flags)
{
    const bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC) != 0;

    require((flags & O_DIRECTORY) == 0 || place.type == S_IFDIR, ENOTDIR);
    if ((flags & O_PATH) != 0)
        return open_memory(place, flags);
    require((flags & (O_CREAT | O_EXCL)) != (O_CREAT | O_EXCL), EEXIST);
    require(place.type != S_IFLNK, ELOOP);
    if (place.type == S_IFCHR)
        return checked(open("/dev/null", flags & (O_ACCMODE | O_CLOEXEC | O_NONBLOCK)));
    require(!writes, place.type == S_IFDIR ? EISDIR : EACCES);
    // Programs know an empty GID slot by a file that opens, but gives EINVAL when read. So does this.
    if (place.type == S_IFREG && place.text.empty())
        return succeeded(bare_syscall(SYS_epoll_create1, flags & O_CLOEXEC));
    return open_memory(place, flags);
}

// Only a real folder can be the working one, and so be passed on to children.
void enter_place(const Place &place)
{
    const std::string name = std::to_string(random_bits()) + '-' + name_for(place.path);

    require(place.type == S_IFDIR, ENOTDIR);
    has_handles = true;
    if (enter_unlinked("/dev/shm/" + name) != 0 && enter_unlinked("/tmp/" + name) != 0)
        refuse(EACCES, "to enter " + place.path + ", either /dev/shm or /tmp has to be writable");
}

} // namespace zwarp::user::files
