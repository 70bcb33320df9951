// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Descriptors of zwarp's own. The calls here go straight to the kernel: past the sockets layer, which
// stands in front of the C library's, with no cancellation point, and leaving errno as it was.
#pragma once

#include <sys/socket.h>

#include <utility>

#include "lib/bare_syscall.h"

namespace zwarp {

class Fd {
public:
    explicit Fd(int fd = -1) : fd_(fd) {}
    Fd(Fd &&other) noexcept : fd_(other.release()) {}
    Fd &operator=(Fd &&other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Fd()
    {
        if (fd_ >= 0)
            bare_syscall(SYS_close, fd_);
    }

    [[nodiscard]] int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }
    int release() { return std::exchange(fd_, -1); }

private:
    int fd_;
};

// Zeros if there is no such option.
template <typename Value>
Value socket_option(int fd, int level, int name)
{
    Value value{};
    socklen_t size = sizeof(value);

    bare_syscall(SYS_getsockopt, fd, level, name, &value, &size);
    return value;
}

template <typename Value>
bool set_socket_option(int fd, int level, int name, const Value &value)
{
    return bare_syscall(SYS_setsockopt, fd, level, name, &value, sizeof(value)) == 0;
}

} // namespace zwarp
