// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The C library's calls on one file. Those that would change it are left to the host.
#include <fcntl.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "lib/fd.h"
#include "userspace/base/hook.h"
#include "userspace/files/handle.h"

// Declared only to programs that are built with _FORTIFY_SOURCE.
extern "C" {
[[noreturn]] void __chk_fail();
int __open_2(const char *path, int flags);
int __open64_2(const char *path, int flags);
int __openat_2(int folder, const char *path, int flags);
int __openat64_2(int folder, const char *path, int flags);
}

namespace zwarp::user::files {
namespace {

template <typename Host>
int open_file(int folder, const char *path, int flags, Host host)
{
    return route(folder, path, (flags & O_NOFOLLOW) != 0 ? Last::keep_link : Last::follow, host,
                 [=](const Place &place) { return open_place(place, flags); });
}

bool takes_mode(int flags)
{
    return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
}

int flags_for(std::string_view mode)
{
    const int access = mode.find('+') != std::string_view::npos ? O_RDWR
                       : mode.starts_with('r')                  ? O_RDONLY
                                                                : O_WRONLY;

    return access | (mode.find('e') != std::string_view::npos ? O_CLOEXEC : 0);
}

FILE *open_stream(const char *path, const char *mode, decltype(&fopen) host)
{
    return route(
        AT_FDCWD, path, Last::follow, [=](const char *real) { return host(real, mode); },
        [=](const Place &place) {
            Fd file(open_place(place, flags_for(mode)));
            FILE *stream = fdopen(file.get(), mode);

            if (stream != nullptr)
                file.release();
            return stream;
        });
}

FILE *reopen_stream(const char *path, const char *mode, FILE *stream, decltype(&freopen) host)
{
    return route(
        AT_FDCWD, path, Last::follow, [=](const char *real) { return host(real, mode, stream); },
        [=](const Place &place) {
            const Fd file(open_place(place, flags_for(mode)));

            return host(text("/proc/thread-self/fd/%d", file.get()).c_str(), mode, stream);
        });
}

mode_t mode_of(const Place &place)
{
    return place.type | (place.type == S_IFDIR   ? 0555
                         : place.type == S_IFREG ? 0444
                         : place.type == S_IFCHR ? 0666
                                                 : 0777);
}

// The owner, the times and the file system are those of the host's folder.
template <typename Status>
void describe(const Place &place, Status &status)
{
    struct stat64 host {};

    NEXT(stat64)(place.host_folder, &host);
    status = {};
    status.st_dev = host.st_dev;
    status.st_ino = inode_of(place.path);
    status.st_mode = mode_of(place);
    status.st_nlink = 1;
    status.st_uid = host.st_uid;
    status.st_gid = host.st_gid;
    status.st_rdev = place.device;
    status.st_size = static_cast<off_t>(place.text.size());
    status.st_blksize = getpagesize();
    status.st_atim = status.st_mtim = status.st_ctim = host.st_mtim;
}

void describe(const Place &place, struct statx &status)
{
    struct stat64 plain {};

    describe(place, plain);
    status = {};
    status.stx_mask = STATX_BASIC_STATS;
    status.stx_dev_major = major(plain.st_dev);
    status.stx_dev_minor = minor(plain.st_dev);
    status.stx_ino = plain.st_ino;
    status.stx_mode = plain.st_mode;
    status.stx_nlink = plain.st_nlink;
    status.stx_uid = plain.st_uid;
    status.stx_gid = plain.st_gid;
    status.stx_rdev_major = major(plain.st_rdev);
    status.stx_rdev_minor = minor(plain.st_rdev);
    status.stx_size = plain.st_size;
    status.stx_blksize = plain.st_blksize;
    status.stx_mtime.tv_sec = plain.st_mtim.tv_sec;
    status.stx_mtime.tv_nsec = plain.st_mtim.tv_nsec;
    status.stx_atime = status.stx_ctime = status.stx_mtime;
}

Last last_for(int flags)
{
    return (flags & AT_SYMLINK_NOFOLLOW) != 0 ? Last::keep_link : Last::follow;
}

template <typename Status, typename Host>
int get_status(int folder, const char *path, int flags, Status *status, Host host)
{
    const auto ours = [=](const Place &place) {
        describe(place, *status);
        return 0;
    };

    if ((flags & AT_EMPTY_PATH) != 0 && (path == nullptr || *path == '\0')) {
        if (const HandlePath handle(folder); handle.get() != nullptr)
            return route(folder, handle.get(), Last::keep_link, host, ours);
    }
    return route(folder, path, last_for(flags), host, ours);
}

template <typename Host>
int check_access(int folder, const char *path, int wanted, int flags, Host host)
{
    return route(folder, path, last_for(flags), host, [=](const Place &place) {
        require((wanted & ~(mode_of(place) & S_IRWXO)) == 0, EACCES);
        return 0;
    });
}

template <typename Host>
ssize_t read_link(int folder, const char *path, char *into, size_t size, Host host)
{
    return route(folder, path, Last::keep_link, host, [=](const Place &place) {
        require(place.type == S_IFLNK, EINVAL);
        return static_cast<ssize_t>(place.text.copy(into, size));
    });
}

// What is asked about the file system, or about attributes, the host's folder answers.
template <typename Host>
auto ask_host_folder(const char *path, Last last, Host host)
{
    return route(AT_FDCWD, path, last, host, [=](const Place &place) { return host(place.host_folder); });
}

int enter(const Place &place)
{
    enter_place(place);
    return 0;
}

void check_room(size_t size, size_t room)
{
    if (size > room)
        __chk_fail();
}

} // namespace

// NOLINTBEGIN(cert-dcl50-cpp,bugprone-macro-parentheses,bugprone-reserved-identifier)

#define MODE_AFTER(flags)                                                                                    \
    va_list rest;                                                                                            \
    va_start(rest, flags);                                                                                   \
    const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;                                        \
    va_end(rest)

// Each of these has a second name, with 64 in it. Programs built before glibc 2.33 call __xstat.
#define FILE_HOOKS(bits)                                                                                     \
    HOOK(int, open##bits, (const char *path, int flags, ...))                                                \
    {                                                                                                        \
        MODE_AFTER(flags);                                                                                   \
        return open_file(AT_FDCWD, path, flags,                                                              \
                         [=](const char *real) { return NEXT(open##bits)(real, flags, mode); });             \
    }                                                                                                        \
    HOOK(int, openat##bits, (int folder, const char *path, int flags, ...))                                  \
    {                                                                                                        \
        MODE_AFTER(flags);                                                                                   \
        return open_file(folder, path, flags,                                                                \
                         [=](const char *real) { return NEXT(openat##bits)(folder, real, flags, mode); });   \
    }                                                                                                        \
    HOOK(int, __open##bits##_2, (const char *path, int flags))                                               \
    {                                                                                                        \
        return open_file(AT_FDCWD, path, flags,                                                              \
                         [=](const char *real) { return NEXT(__open##bits##_2)(real, flags); });             \
    }                                                                                                        \
    HOOK(int, __openat##bits##_2, (int folder, const char *path, int flags))                                 \
    {                                                                                                        \
        return open_file(folder, path, flags,                                                                \
                         [=](const char *real) { return NEXT(__openat##bits##_2)(folder, real, flags); });   \
    }                                                                                                        \
    HOOK(FILE *, fopen##bits, (const char *path, const char *mode))                                          \
    {                                                                                                        \
        return open_stream(path, mode, NEXT(fopen##bits));                                                   \
    }                                                                                                        \
    HOOK(FILE *, freopen##bits, (const char *path, const char *mode, FILE *stream))                          \
    {                                                                                                        \
        return reopen_stream(path, mode, stream, NEXT(freopen##bits));                                       \
    }                                                                                                        \
    HOOK(int, stat##bits, (const char *path, struct stat##bits *status))                                     \
    {                                                                                                        \
        return get_status(AT_FDCWD, path, 0, status,                                                         \
                          [=](const char *real) { return NEXT(stat##bits)(real, status); });                 \
    }                                                                                                        \
    HOOK(int, lstat##bits, (const char *path, struct stat##bits *status))                                    \
    {                                                                                                        \
        return get_status(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, status,                                       \
                          [=](const char *real) { return NEXT(lstat##bits)(real, status); });                \
    }                                                                                                        \
    HOOK(int, fstat##bits, (int fd, struct stat##bits *status))                                              \
    {                                                                                                        \
        return get_status(fd, "", fd >= 0 ? AT_EMPTY_PATH : 0, status,                                       \
                          [=](const char *) { return NEXT(fstat##bits)(fd, status); });                      \
    }                                                                                                        \
    HOOK(int, fstatat##bits, (int folder, const char *path, struct stat##bits *status, int flags))           \
    {                                                                                                        \
        return get_status(folder, path, flags, status, [=](const char *real) {                               \
            return NEXT(fstatat##bits)(folder, real, status, flags);                                         \
        });                                                                                                  \
    }                                                                                                        \
    HOOK(int, __xstat##bits, (int, const char *path, struct stat##bits *status))                             \
    {                                                                                                        \
        return hook_stat##bits(path, status);                                                                \
    }                                                                                                        \
    HOOK(int, __lxstat##bits, (int, const char *path, struct stat##bits *status))                            \
    {                                                                                                        \
        return hook_lstat##bits(path, status);                                                               \
    }                                                                                                        \
    HOOK(int, __fxstat##bits, (int, int fd, struct stat##bits *status))                                      \
    {                                                                                                        \
        return hook_fstat##bits(fd, status);                                                                 \
    }                                                                                                        \
    HOOK(int, __fxstatat##bits, (int, int folder, const char *path, struct stat##bits *status, int flags))   \
    {                                                                                                        \
        return hook_fstatat##bits(folder, path, status, flags);                                              \
    }                                                                                                        \
    HOOK(int, statfs##bits, (const char *path, struct statfs##bits *status))                                 \
    {                                                                                                        \
        return ask_host_folder(path, Last::follow,                                                           \
                               [=](const char *real) { return NEXT(statfs##bits)(real, status); });          \
    }                                                                                                        \
    HOOK(int, statvfs##bits, (const char *path, struct statvfs##bits *status))                               \
    {                                                                                                        \
        return ask_host_folder(path, Last::follow,                                                           \
                               [=](const char *real) { return NEXT(statvfs##bits)(real, status); });         \
    }

FILE_HOOKS()
FILE_HOOKS(64)

HOOK(int, statx, (int folder, const char *path, int flags, unsigned wanted, struct statx *status))
{
    return get_status(folder, path, flags, status,
                      [=](const char *real) { return NEXT(statx)(folder, real, flags, wanted, status); });
}

HOOK(int, access, (const char *path, int wanted))
{
    return check_access(AT_FDCWD, path, wanted, 0,
                        [=](const char *real) { return NEXT(access)(real, wanted); });
}

HOOK(int, euidaccess, (const char *path, int wanted))
{
    return check_access(AT_FDCWD, path, wanted, 0,
                        [=](const char *real) { return NEXT(euidaccess)(real, wanted); });
}

HOOK(int, eaccess, (const char *path, int wanted))
{
    return hook_euidaccess(path, wanted);
}

HOOK(int, faccessat, (int folder, const char *path, int wanted, int flags))
{
    return check_access(folder, path, wanted, flags,
                        [=](const char *real) { return NEXT(faccessat)(folder, real, wanted, flags); });
}

HOOK(ssize_t, getxattr, (const char *path, const char *name, void *into, size_t size))
{
    return ask_host_folder(path, Last::follow,
                           [=](const char *real) { return NEXT(getxattr)(real, name, into, size); });
}

HOOK(ssize_t, lgetxattr, (const char *path, const char *name, void *into, size_t size))
{
    return ask_host_folder(path, Last::keep_link,
                           [=](const char *real) { return NEXT(lgetxattr)(real, name, into, size); });
}

HOOK(ssize_t, listxattr, (const char *path, char *into, size_t size))
{
    return ask_host_folder(path, Last::follow,
                           [=](const char *real) { return NEXT(listxattr)(real, into, size); });
}

HOOK(ssize_t, llistxattr, (const char *path, char *into, size_t size))
{
    return ask_host_folder(path, Last::keep_link,
                           [=](const char *real) { return NEXT(llistxattr)(real, into, size); });
}

HOOK(ssize_t, readlink, (const char *path, char *into, size_t size))
{
    return read_link(AT_FDCWD, path, into, size,
                     [=](const char *real) { return NEXT(readlink)(real, into, size); });
}

HOOK(ssize_t, readlinkat, (int folder, const char *path, char *into, size_t size))
{
    return read_link(folder, path, into, size,
                     [=](const char *real) { return NEXT(readlinkat)(folder, real, into, size); });
}

HOOK(ssize_t, __readlink_chk, (const char *path, char *into, size_t size, size_t room))
{
    check_room(size, room);
    return hook_readlink(path, into, size);
}

HOOK(ssize_t, __readlinkat_chk, (int folder, const char *path, char *into, size_t size, size_t room))
{
    check_room(size, room);
    return hook_readlinkat(folder, path, into, size);
}

HOOK(char *, realpath, (const char *path, char *into))
{
    return route(
        AT_FDCWD, path, Last::follow, [=](const char *real) { return NEXT(realpath)(real, into); },
        [=](const Place &place) {
            return into == nullptr
                       ? strdup(place.path.c_str())
                       : static_cast<char *>(memcpy(into, place.path.c_str(), place.path.size() + 1));
        });
}

HOOK(char *, __realpath_chk, (const char *path, char *into, size_t room))
{
    check_room(PATH_MAX, room);
    return hook_realpath(path, into);
}

HOOK(char *, canonicalize_file_name, (const char *path))
{
    return hook_realpath(path, nullptr);
}

HOOK(int, chdir, (const char *path))
{
    return route(AT_FDCWD, path, Last::follow, NEXT(chdir), enter);
}

HOOK(int, fchdir, (int fd))
{
    const HandlePath handle(fd);

    return fd >= 0 && handle.get() != nullptr ? hook_chdir(handle.get()) : NEXT(fchdir)(fd);
}

HOOK(char *, getcwd, (char *into, size_t size))
{
    const HandlePath handle(AT_FDCWD);

    if (handle.get() == nullptr)
        return NEXT(getcwd)(into, size);

    const size_t needed = strlen(handle.get()) + 1;

    if (size < needed && (into != nullptr || size != 0)) {
        errno = ERANGE;
        return nullptr;
    }
    if (into == nullptr)
        into = static_cast<char *>(malloc(std::max(size, needed)));
    return into != nullptr ? static_cast<char *>(memcpy(into, handle.get(), needed)) : nullptr;
}

HOOK(char *, __getcwd_chk, (char *into, size_t size, size_t room))
{
    check_room(size, room);
    return hook_getcwd(into, size);
}

HOOK(char *, get_current_dir_name, ())
{
    const HandlePath handle(AT_FDCWD);

    return handle.get() != nullptr ? strdup(handle.get()) : NEXT(get_current_dir_name)();
}

// NOLINTEND(cert-dcl50-cpp,bugprone-macro-parentheses,bugprone-reserved-identifier)

} // namespace zwarp::user::files
