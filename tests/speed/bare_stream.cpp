// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The ceiling for a user-level engine: a TCP stream of 1 MiB messages with no framing.
//
//   bare_stream ADDRESS PORT crc|plain                        the receiver, which spins
//   bare_stream ADDRESS PORT crc|plain write|splice SECONDS   the sender, which prints bytes a second
//
// With crc, the sender sums each message. The receiver takes 64 KiB into a buffer, sums it and copies
// it out, as it must if no damaged byte may be placed. The sums are compared at the end.
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <random>
#include <string>
#include <system_error>
#include <vector>

#include "isal.h"

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t message_size = 1 << 20;
constexpr size_t staging_size = 64 << 10;

alignas(4096) std::array<unsigned char, message_size> message;
alignas(4096) std::array<unsigned char, staging_size> staging;

struct Totals {
    uint64_t bytes = 0;
    uint64_t sum = 0;

    bool operator==(const Totals &) const = default;
};

ssize_t checked(ssize_t result, const char *call)
{
    if (result < 0)
        throw std::system_error(errno, std::generic_category(), call);
    return result;
}

void receive(int fd, IsalCrc crc)
{
    Totals totals;

    for (;;) {
        const size_t offset = totals.bytes % message_size;
        const size_t room = message_size - offset;
        const ssize_t length = crc != nullptr
                                   ? recv(fd, staging.data(), std::min(room, staging_size), MSG_DONTWAIT)
                                   : recv(fd, &message[offset], room, MSG_DONTWAIT);

        if (length < 0 && errno == EAGAIN)
            continue;
        if (checked(length, "recv") == 0)
            break;
        if (crc != nullptr) {
            totals.sum = crc(staging.data(), length, totals.sum);
            memcpy(&message[offset], staging.data(), length);
        }
        totals.bytes += length;
    }
    checked(write(fd, &totals, sizeof(totals)), "write");
}

class Sender {
public:
    Sender(int fd, bool splices) : fd_(fd), splices_(splices)
    {
        if (splices) {
            checked(pipe(pipe_.data()), "pipe");
            checked(fcntl(pipe_[0], F_SETPIPE_SZ, message_size), "F_SETPIPE_SZ");
        }
    }

    void send(iovec rest) const
    {
        while (rest.iov_len != 0) {
            const size_t length = splices_ ? splice_some(rest) : checked(writev(fd_, &rest, 1), "writev");

            rest = {static_cast<char *>(rest.iov_base) + length, rest.iov_len - length};
        }
    }

private:
    [[nodiscard]] size_t splice_some(const iovec &bytes) const
    {
        const size_t length = checked(vmsplice(pipe_[1], &bytes, 1, 0), "vmsplice");

        for (size_t left = length; left != 0;)
            left -= checked(splice(pipe_[0], nullptr, fd_, nullptr, left, 0), "splice");
        return length;
    }

    const int fd_;
    const bool splices_;
    std::array<int, 2> pipe_{};
};

// The time runs until the receiver has had every byte.
double bytes_per_second(int fd, IsalCrc crc, bool splices, std::chrono::seconds duration)
{
    std::ranges::generate(message, std::minstd_rand(std::random_device()()));

    const Sender sender(fd, splices);
    const auto start = Clock::now();
    Totals sent, received;

    for (; Clock::now() - start < duration; sent.bytes += message_size) {
        if (crc != nullptr)
            sent.sum = crc(message.data(), message_size, sent.sum);
        sender.send({message.data(), message_size});
    }
    checked(shutdown(fd, SHUT_WR), "shutdown");
    checked(recv(fd, &received, sizeof(received), MSG_WAITALL), "recv");
    if (received != sent)
        throw std::runtime_error("the receiver has another count or sum");
    return sent.bytes / std::chrono::duration<double>(Clock::now() - start).count();
}

} // namespace

int main(int argc, char **argv)
try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const bool sends = words.size() == 5 && (words[3] == "write" || words[3] == "splice");
    sockaddr_in address{};
    const auto *any = reinterpret_cast<const sockaddr *>(&address);

    if ((!sends && words.size() != 3) || (words[2] != "crc" && words[2] != "plain") ||
        inet_pton(AF_INET, words[0].c_str(), &address.sin_addr) != 1)
        throw std::runtime_error("usage: bare_stream ADDRESS PORT crc|plain [write|splice SECONDS]");
    address.sin_family = AF_INET;
    address.sin_port = htons(std::stoi(words[1]));

    const IsalCrc crc = words[2] == "crc" ? find_isal() : nullptr;
    const int fd = checked(socket(AF_INET, SOCK_STREAM, 0), "socket");

    if (sends) {
        const std::chrono::seconds duration(std::stoi(words[4]));

        checked(connect(fd, any, sizeof(address)), "connect");
        std::printf("%f\n", bytes_per_second(fd, crc, words[3] == "splice", duration));
    } else {
        checked(bind(fd, any, sizeof(address)), "bind");
        checked(listen(fd, 1), "listen");
        receive(checked(accept(fd, nullptr, nullptr), "accept"), crc);
    }
    return 0;
} catch (const std::exception &error) {
    (void)std::fprintf(stderr, "bare_stream: %s\n", error.what());
    return 1;
}
