// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// <zwarp/sockets.h> for C++20. That header has the rules; here a failure is a std::system_error.
#ifndef ZWARP_SOCKETS_HPP
#define ZWARP_SOCKETS_HPP

#include <cerrno>
#include <chrono>
#include <climits>
#include <optional>
#include <span>
#include <system_error>
#include <utility>

#include "sockets.h"

namespace zwarp {

// Without a value, a call waits for as long as it takes.
using Timeout = std::optional<std::chrono::milliseconds>;

namespace detail {

inline int or_throw(int result, const char *call)
{
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

inline int milliseconds(Timeout timeout)
{
    if (!timeout)
        return -1;
    return timeout->count() < 0 ? 0 : timeout->count() > INT_MAX ? INT_MAX : int(timeout->count());
}

} // namespace detail

// Registered memory. It must go before its descriptor is closed. If one of its operations is still
// under way then, the memory stays registered until the close.
class Buffer {
public:
    Buffer(int fd, std::span<std::byte> memory, unsigned access = 0)
        : fd_(fd), memory_(memory),
          number_(
              detail::or_throw(zwarp_register(fd, memory.data(), memory.size(), access), "zwarp_register"))
    {
    }
    Buffer(Buffer &&other) noexcept
        : fd_(std::exchange(other.fd_, -1)), memory_(other.memory_), number_(other.number_)
    {
    }
    Buffer &operator=(Buffer &&other) noexcept
    {
        std::swap(fd_, other.fd_);
        std::swap(memory_, other.memory_);
        std::swap(number_, other.number_);
        return *this;
    }
    ~Buffer()
    {
        if (fd_ >= 0)
            zwarp_deregister(fd_, number_);
    }

    // Each of these starts an operation on a part of the memory.
    void send(std::span<const std::byte> part, uint64_t tag = 0) const
    {
        detail::or_throw(zwarp_send(fd_, number_, offset(part), part.size(), tag), "zwarp_send");
    }
    void receive(std::span<std::byte> part, uint64_t tag = 0) const
    {
        detail::or_throw(zwarp_receive(fd_, number_, offset(part), part.size(), tag), "zwarp_receive");
    }
    void advertise(std::span<const std::byte> part, uint64_t tag = 0) const
    {
        detail::or_throw(zwarp_advertise(fd_, number_, offset(part), part.size(), tag), "zwarp_advertise");
    }
    void write(std::span<const std::byte> part, const zwarp_advert &to, uint64_t at, uint64_t tag = 0) const
    {
        detail::or_throw(zwarp_write(fd_, number_, offset(part), part.size(), &to, at, tag), "zwarp_write");
    }
    void read(std::span<std::byte> part, const zwarp_advert &from, uint64_t at, uint64_t tag = 0) const
    {
        detail::or_throw(zwarp_read(fd_, number_, offset(part), part.size(), &from, at, tag), "zwarp_read");
    }

private:
    // A part from elsewhere gives an offset that the library refuses.
    [[nodiscard]] size_t offset(std::span<const std::byte> part) const
    {
        return part.empty()
                   ? 0
                   : reinterpret_cast<uintptr_t>(part.data()) - reinterpret_cast<uintptr_t>(memory_.data());
    }

    int fd_;
    std::span<std::byte> memory_;
    int number_;
};

// Returns false if the connection is on TCP, for good or until after the time-out.
inline bool upgrade(int fd, Timeout timeout = {})
{
    const int result = zwarp_upgrade(fd, detail::milliseconds(timeout));

    if (result < 0 && (errno == ENOTCONN || errno == ETIMEDOUT))
        return false;
    return detail::or_throw(result, "zwarp_upgrade") == 0;
}

// Returns the front of the room, which is empty after the time-out. Each completion has its own error.
inline std::span<zwarp_completion> collect(int fd, std::span<zwarp_completion> room, Timeout timeout = {})
{
    const int capacity = room.size() > INT_MAX ? INT_MAX : int(room.size());

    return room.first(detail::or_throw(
        zwarp_collect(fd, room.data(), capacity, detail::milliseconds(timeout)), "zwarp_collect"));
}

// Waits for the next completion, and throws its error too.
inline zwarp_completion await(int fd)
{
    zwarp_completion completion{};

    collect(fd, {&completion, 1});
    if (completion.error != 0)
        throw std::system_error(completion.error, std::generic_category(), "a zwarp operation");
    return completion;
}

} // namespace zwarp

#endif
