// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Work in another process, and lines of text on a socket. Nothing here waits for ever.
#pragma once

#include <poll.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "lib/fd.h"
#include "lib/text.h"

namespace zwarp::tools::doctor {

class Deadline {
public:
    explicit Deadline(double seconds) : end_(Clock::now() + Seconds(seconds)) {}

    [[nodiscard]] int milliseconds_left() const;
    [[nodiscard]] bool has_passed() const { return milliseconds_left() == 0; }
    // Returns false if it passes before any of them is ready.
    bool wait(pollfd *waits, size_t count) const;

private:
    using Clock = std::chrono::steady_clock;
    using Seconds = std::chrono::duration<double>;

    std::chrono::time_point<Clock, Seconds> end_;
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

// Runs a function in a process of its own, where a library may print, hang or crash.
class Child {
public:
    // What it prints comes here, and so does the reason of a Refusal.
    explicit Child(const std::function<void()> &work);
    Child(const Child &) = delete;
    ~Child();

    std::optional<std::string> read(const Deadline &deadline) { return output_.read(deadline); }

private:
    Lines output_;
    pid_t pid_;
};

struct Outcome {
    bool succeeded = false; // the function returned
    Words output;
    bool timed_out = false;
};

Outcome attempt(const std::function<void()> &work, double seconds = 60);
// All that a tool prints; nothing if there is no such tool.
Words output_of(const Words &command);

} // namespace zwarp::tools::doctor
