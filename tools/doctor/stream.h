// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Descriptors, and lines of text on them. Nothing here waits for ever.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <optional>
#include <string>
#include <utility>

namespace zwarp::tools::doctor {

class Deadline {
public:
    explicit Deadline(double seconds);

    [[nodiscard]] int milliseconds_left() const;
    [[nodiscard]] bool has_passed() const { return milliseconds_left() == 0; }
    // Returns false if it passes before any of them is ready.
    bool wait(pollfd *waits, size_t count) const;

private:
    double end_;
};

class Descriptor {
public:
    explicit Descriptor(int fd = -1) : fd_(fd) {}
    Descriptor(Descriptor &&other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
    Descriptor &operator=(Descriptor &&other) noexcept
    {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor()
    {
        if (fd_ >= 0)
            close(fd_);
    }

    [[nodiscard]] int fd() const { return fd_; }

private:
    int fd_;
};

// Lines of text on a stream socket.
class Lines {
public:
    explicit Lines(Descriptor socket = Descriptor()) : socket_(std::move(socket)) {}

    [[nodiscard]] int fd() const { return socket_.fd(); }
    // Nothing at the end of the stream, past the deadline, or for a line that is far too long.
    std::optional<std::string> read(const Deadline &deadline);
    // It never waits. A failure shows at the next read.
    void write(const std::string &line) const;

private:
    Descriptor socket_;
    std::string unread_;
};

} // namespace zwarp::tools::doctor
