// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Files, descriptors and child processes, as the checks need them: nothing here waits for ever.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace zwarp::tools::doctor {

using Words = std::vector<std::string>;

// Without the empty ones.
Words split(std::string_view text, std::string_view separators = " \t\n");
std::string join(const Words &words, const char *separator);
// 0 unless the whole word is one.
uint64_t number_in(std::string_view word);

bool exists(const std::string &path);
// Empty if it cannot be read.
std::string read_file(const std::string &path);
// The paths in a folder whose names begin so, oldest version first.
Words paths_in(const std::string &folder, std::string_view start = "");
std::string folder_of(const std::string &path);
std::string name_of(const std::string &path);
// It looks in sbin too, which an ordinary user's PATH lacks. Empty if there is none.
std::string find_tool(const std::string &name);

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
};

Outcome attempt(const std::function<void()> &work, double seconds = 60);
// All that a tool prints; nothing if there is no such tool.
Words output_of(const Words &command);

} // namespace zwarp::tools::doctor
