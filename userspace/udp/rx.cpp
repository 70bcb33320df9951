// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/sock_diag.h>

#include "userspace/sched/sched.h"
#include "userspace/udp/ud.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

// A control message of the type IP_PKTINFO or IPV6_PKTINFO.
struct PacketInfo {
    [[nodiscard]] zw_gid destination() const
    {
        return level == IPPROTO_IP ? gid_of(four.ipi_addr) : gid_from(&six.ipi6_addr);
    }

    size_t length;
    int level, type;
    union {
        in6_pktinfo six;
        in_pktinfo four;
    };
};

void count_overflow(const Socket &socket, Device &device, uint32_t &counted)
{
    const auto memory =
        socket_option<std::array<uint32_t, SK_MEMINFO_VARS>>(socket.fd(), SOL_SOCKET, SO_MEMINFO);

    if (const uint32_t more = memory[SK_MEMINFO_DROPS] - std::exchange(counted, memory[SK_MEMINFO_DROPS])) {
        device.counters.add(ZW_DATAGRAMS_DROPPED, more);
        notice(text("%u datagrams came too fast and were dropped; see net.core.rmem_max", more));
    }
}

} // namespace

// Only its header says whom a datagram is for, and a copy costs less than a second system call.
void read_datagrams(const Socket &socket, Device &device, uint32_t &dropped, const DatagramHandler &handle)
{
    constexpr int burst = 16; // a full socket holds more
    std::array<u8, ZW_DATAGRAM_HEADER + ZW_DATAGRAM_MAX> bytes;

    for (int left = datagram_budget; left != 0; left--) {
        Address from;
        PacketInfo info{};
        iovec buffer{bytes.data(), bytes.size()};
        msghdr message{&from, sizeof(from), &buffer, 1, &info, sizeof(info), 0};
        zw_datagram datagram{};
        const ssize_t size = recvmsg(socket.fd(), &message, MSG_TRUNC);

        if (size < 0)
            return;
        if (datagram_budget - left == burst)
            count_overflow(socket, device, dropped);

        const zw_gid to = info.destination();
        const bool valid = zw_datagram_decode(&datagram, bytes.data(), size, &to);

        datagram.source = gid_of(from);
        if (!valid || !handle(datagram, bytes.data() + ZW_DATAGRAM_HEADER))
            device.counters.add(ZW_DATAGRAMS_DROPPED);
    }
}

void deliver(Qp &qp, const zw_datagram &datagram, const u8 *payload)
{
    zw_cursor sink{};

    if (qp.core.attr.qp_state < ZW_QPS_RTR) {
        qp.device.counters.add(ZW_DATAGRAMS_DROPPED);
    } else if (qp.backlog.empty() && zw_datagram_open(&qp.core, qp.core.attr.qkey, &datagram, &sink)) {
        for_each_piece(sink, datagram.length, [&](const Mr &mr, u64 address, u32 size) {
            mr.write(address, payload, size);
            payload += size;
        });
        qp.device.counters.add(ZW_RX_STAGED_BYTES, datagram.length);
        zw_datagram_placed(&qp.core, &datagram);
    } else if (zw_datagram_is_to_wait(&qp.core, &datagram, qp.backlog.size())) {
        qp.backlog.push_back({datagram, {payload, payload + datagram.length}});
        qp.device.counters.add(ZW_RX_STAGED_BYTES, datagram.length);
    }
    sched::note_input(qp.group());
    qp.run();
}

void store_backlog(Qp &qp)
{
    for (; !qp.backlog.empty(); qp.backlog.pop_front()) {
        const auto &[datagram, payload] = qp.backlog.front();
        const Access access;

        if (!zw_datagram_store(&qp.core, &datagram, payload.data()))
            return;
    }
}

void watch_datagrams(const Socket &socket, Task &task)
{
    constexpr int buffer_size = 2 << 20;
    // An adapter loses nothing for which there is a receive, however long the program has no CPU.
    constexpr int most_input = 64 << 20;

    if (socket.local().family() == AF_INET6)
        socket.set(IPPROTO_IPV6, IPV6_RECVPKTINFO, 1);
    else
        socket.set(IPPROTO_IP, IP_PKTINFO, 1);
    socket.set(SOL_SOCKET, SO_RCVBUF, most_input);
    socket.set(SOL_SOCKET, SO_SNDBUF, buffer_size);
    socket.watch(task, EPOLLIN);
}

void receive_unicast(Port &port)
{
    read_datagrams(port.socket, port.device, port.dropped,
                   [&port](const zw_datagram &datagram, const u8 *payload) {
                       Qp *qp = Qp::find(datagram.to.qp_number);

                       if (qp == nullptr || qp->port.get() != &port || !qp->device.has_gid(datagram.to.gid))
                           return false;
                       deliver(*qp, datagram, payload);
                       return true;
                   });
}

} // namespace zwarp::user
