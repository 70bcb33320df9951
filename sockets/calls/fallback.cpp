// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that move bytes in a way that the layer cannot carry. Each takes its connection back to TCP.
#include <fcntl.h>
#include <sys/uio.h>

#include <cstdarg>
#include <cstdio>

#include "sockets/calls/calls.h"

extern "C" int __vdprintf_chk(int fd, int level, const char *format, va_list arguments);

namespace zwarp::sockets {
namespace {

constexpr const char *stdio_use = "the program gives it to stdio";

int fd_in(void *cookie)
{
    return static_cast<int>(reinterpret_cast<intptr_t>(cookie));
}

// For the last bytes of a peer that has died, which only the layer's read() can give.
FILE *open_through_layer(int fd, const char *mode)
{
    const cookie_io_functions_t calls{
        [](void *cookie, char *buffer, size_t size) { return read(fd_in(cookie), buffer, size); },
        [](void *cookie, const char *buffer, size_t size) {
            return std::max<ssize_t>(write(fd_in(cookie), buffer, size), 0);
        },
        [](void *, off64_t *, int) { return as_libc(-ESPIPE); },
        [](void *cookie) { return close(fd_in(cookie)); }};
    FILE *stream = fopencookie(reinterpret_cast<void *>(intptr_t{fd}), mode, calls);

    // For fileno().
    if (stream != nullptr)
        stream->_fileno = fd;
    return stream;
}

} // namespace

EXPORTED FILE *fdopen(int fd, const char *mode) noexcept
{
    bool is_plain = true;

    if_followed(fd, [&] {
        if (const auto connection = table::lock<Connection>(fd))
            is_plain = connection->go_back_to_tcp(stdio_use);
    });
    return is_plain ? ORIGINAL(fdopen)(fd, mode) : open_through_layer(fd, mode);
}

EXPORTED int __vdprintf_chk(int fd, int level, const char *format, va_list arguments)
{
    return on_tcp(fd, stdio_use, [&] { return ORIGINAL(__vdprintf_chk)(fd, level, format, arguments); });
}

EXPORTED int vdprintf(int fd, const char *format, va_list arguments)
{
    return __vdprintf_chk(fd, 0, format, arguments);
}

EXPORTED int __dprintf_chk(int fd, int level, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const int result = __vdprintf_chk(fd, level, format, arguments);
    va_end(arguments);
    return result;
}

EXPORTED int dprintf(int fd, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    const int result = __vdprintf_chk(fd, 0, format, arguments);
    va_end(arguments);
    return result;
}

EXPORTED ssize_t splice(int from, off64_t *from_offset, int to, off64_t *to_offset, size_t size,
                        unsigned flags)
{
    constexpr const char *use = "the program splices it";

    return on_tcp(from, use, [&] {
        return on_tcp(to, use,
                      [&] { return ORIGINAL(splice)(from, from_offset, to, to_offset, size, flags); });
    });
}

EXPORTED ssize_t preadv64v2(int fd, const iovec *pieces, int count, off64_t offset, int flags)
{
    return on_tcp(fd, "the program calls preadv2",
                  [&] { return ORIGINAL(preadv64v2)(fd, pieces, count, offset, flags); });
}

EXPORTED ssize_t preadv2(int fd, const iovec *pieces, int count, off_t offset, int flags)
{
    return preadv64v2(fd, pieces, count, offset, flags);
}

EXPORTED ssize_t pwritev64v2(int fd, const iovec *pieces, int count, off64_t offset, int flags)
{
    return on_tcp(fd, "the program calls pwritev2",
                  [&] { return ORIGINAL(pwritev64v2)(fd, pieces, count, offset, flags); });
}

EXPORTED ssize_t pwritev2(int fd, const iovec *pieces, int count, off_t offset, int flags)
{
    return pwritev64v2(fd, pieces, count, offset, flags);
}

} // namespace zwarp::sockets
