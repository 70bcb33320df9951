// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/stream.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <ctime>

#include "lib/error.h"

namespace zwarp::tools::doctor {
namespace {

constexpr size_t longest_line = 16384;

double now()
{
    timespec time{};

    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

} // namespace

Deadline::Deadline(double seconds) : end_(now() + seconds) {}

int Deadline::milliseconds_left() const
{
    return static_cast<int>(std::max(end_ - now(), 0.0) * 1000);
}

bool Deadline::wait(pollfd *waits, size_t count) const
{
    int ready = 0;

    do
        ready = has_passed() ? 0 : poll(waits, count, milliseconds_left());
    while (ready < 0 && errno == EINTR);
    return checked(ready) > 0;
}

std::optional<std::string> Lines::read(const Deadline &deadline)
{
    while (unread_.find('\n') == std::string::npos) {
        std::array<char, 4096> piece{};
        pollfd readable{fd(), POLLIN, 0};

        if (unread_.size() > longest_line || !deadline.wait(&readable, 1))
            return std::nullopt;

        const ssize_t size = recv(fd(), piece.data(), piece.size(), MSG_DONTWAIT);

        if (size <= 0)
            return std::nullopt;
        unread_.append(piece.data(), size);
    }

    std::string line = unread_.substr(0, unread_.find('\n'));

    unread_.erase(0, line.size() + 1);
    return line;
}

void Lines::write(const std::string &line) const
{
    const std::string whole = line + '\n';

    if (send(fd(), whole.data(), whole.size(), MSG_DONTWAIT | MSG_NOSIGNAL) != std::ssize(whole))
        shutdown(fd(), SHUT_RDWR);
}

} // namespace zwarp::tools::doctor
