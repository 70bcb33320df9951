// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Lines of text on a socket. Nothing here waits for ever.
#pragma once

#include <poll.h>

#include <optional>
#include <string>

#include "lib/fd.h"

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

// Lines of text on a stream socket.
class Lines {
public:
    explicit Lines(Fd socket = Fd()) : socket_(std::move(socket)) {}

    [[nodiscard]] int fd() const { return socket_.get(); }
    // Nothing at the end of the stream, past the deadline, or for a line that is far too long.
    std::optional<std::string> read(const Deadline &deadline);
    // It never waits. A failure shows at the next read.
    void write(const std::string &line) const;

private:
    Fd socket_;
    std::string unread_;
};

} // namespace zwarp::tools::doctor
