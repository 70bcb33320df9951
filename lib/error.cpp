// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/error.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <ctime>

namespace zwarp {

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

} // namespace zwarp
