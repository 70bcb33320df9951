// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/error.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <ctime>

namespace zwarp::user {

std::string text(const char *format, ...)
{
    std::array<char, 1024> line{};
    va_list arguments;

    va_start(arguments, format);
    (void)std::vsnprintf(line.data(), line.size(), format, arguments);
    va_end(arguments);

    std::string result = line.data();

    // Whatever a user's text holds, a message is one line.
    std::replace_if(
        result.begin(), result.end(), [](unsigned char letter) { return letter < ' '; }, '?');
    return result;
}

// Not through stdio, whose lock a thread may hold while it waits for the engine's.
void notice(const std::string &message) noexcept
{
    constexpr unsigned most_in_a_second = 20;
    static std::atomic<std::time_t> second;
    static std::atomic<unsigned> count;
    const std::time_t now = std::time(nullptr);
    const std::array<iovec, 3> line{{{const_cast<char *>("zwarp: "), 7},
                                     {const_cast<char *>(message.data()), message.size()},
                                     {const_cast<char *>("\n"), 1}}};

    if (second.exchange(now) != now)
        count = 0;
    if (count++ < most_in_a_second)
        syscall(SYS_writev, STDERR_FILENO, line.data(), line.size()); // no cancellation point
}

void refuse(int error, std::string why)
{
    throw Refusal{error, std::move(why)};
}

} // namespace zwarp::user
