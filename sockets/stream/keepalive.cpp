// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/stream/keepalive.h"

#include <linux/tcp.h>
#include <netinet/in.h>

namespace zwarp::sockets {
namespace {

struct Option {
    int level, name, for_probe;
};

// The kernel's highest values.
constexpr int most_probes = 127, longest_interval = 32767;

// They are set in this order, and put back in the reverse. An idle time that has passed starts the timer.
constexpr std::array<Option, 5> options{{{IPPROTO_TCP, TCP_USER_TIMEOUT, 0},
                                         {IPPROTO_TCP, TCP_KEEPCNT, most_probes},
                                         {IPPROTO_TCP, TCP_KEEPINTVL, longest_interval},
                                         {SOL_SOCKET, SO_KEEPALIVE, 1},
                                         {IPPROTO_TCP, TCP_KEEPIDLE, 1}}};

// The kernel counts our unanswered probes against the program's own keep-alive. That must keep a try,
// and lose no more time by them than its idle time gives. Under a user time-out, one would be fatal.
int most_unanswered(const std::array<int, options.size()> &programs)
{
    const auto [user_timeout, count, interval, is_on, idle] = programs;

    // A sysctl can give values that could not be put back.
    if (count > most_probes || std::max(idle, interval) > longest_interval)
        return 0;
    if (is_on == 0)
        return most_probes - 1;
    if (user_timeout != 0)
        return 0;
    return std::min<int>(count - 1, (idle - KeepaliveProbe::period / second) / std::max(interval, 1));
}

} // namespace

bool KeepaliveProbe::uses(int level, int name)
{
    return std::ranges::any_of(options,
                               [=](const Option &each) { return each.level == level && each.name == name; });
}

void KeepaliveProbe::start(int fd)
{
    std::array<int, options.size()> programs{};

    std::ranges::transform(options, programs.begin(), [fd](const Option &each) {
        return socket_option<int>(fd, each.level, each.name);
    });

    const auto info = socket_option<tcp_info>(fd, IPPROTO_TCP, TCP_INFO);

    // Data under way needs no probe, and does need the program's user time-out.
    if (info.tcpi_unacked != 0 || info.tcpi_notsent_bytes != 0 ||
        info.tcpi_probes >= most_unanswered(programs))
        return;
    saved_ = programs;
    for (const Option &each : options)
        set_socket_option(fd, each.level, each.name, each.for_probe);
}

void KeepaliveProbe::end(int fd)
{
    for (size_t index = options.size(); saved_ && index-- != 0;)
        set_socket_option(fd, options[index].level, options[index].name, (*saved_)[index]);
    saved_.reset();
}

} // namespace zwarp::sockets
