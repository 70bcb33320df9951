// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What scripts/bench --sockets runs at both ends, on TCP, on rsockets and on the sockets layer:
//
//   speed server|client blocking|spinning|extended ADDRESS PORT MILLISECONDS ROW...
//
// A row is lat-SIZE or bw-SIZE, and has a connection to itself. The client prints each row with its
// messages and seconds. A message of a latency row is one way of a round trip.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <string>
#include <vector>

#include "sockets/include/zwarp/sockets.h"

#pragma weak zwarp_upgrade
#pragma weak zwarp_register
#pragma weak zwarp_send
#pragma weak zwarp_receive
#pragma weak zwarp_collect

namespace {

// Reading a clock for each message would be much of a small one's time.
volatile sig_atomic_t time_is_up;

void expect(bool holds, const char *what)
{
    if (!holds) {
        (void)fprintf(stderr, "speed: %s failed (%s)\n", what, strerror(errno));
        exit(1);
    }
}

double seconds()
{
    timespec time{};

    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

// The client's messages are all alike, except that the last begins with a zero.
class End {
public:
    End(int fd, size_t size, const std::string &interface)
        : fd_(fd), size_(size), flags_(interface == "spinning" ? MSG_DONTWAIT : 0), memory_(3 * size, 1),
          depth_(std::clamp<size_t>((8 << 20) / size, 1, ZWARP_MAX_OPERATIONS / 2))
    {
        memory_[size] = 0;
        expect(zwarp_upgrade == nullptr ? interface != "extended" : zwarp_upgrade(fd, 60000) == 0,
               "the upgrade");
        if (interface == "extended")
            expect((buffer_ = zwarp_register(fd, memory_.data(), memory_.size(), ZWARP_WRITABLE)) > 0,
                   "registering");
    }

    // Only the extension needs to be told.
    void will_take(size_t messages)
    {
        for (; buffer_ != 0 && receives_ + arrived_ < std::min(messages, depth_); receives_++)
            expect(zwarp_receive(fd_, buffer_, 2 * size_, size_, 0) == 0, "receiving");
    }

    void give(bool is_last)
    {
        const size_t offset = is_last ? size_ : 0;

        if (buffer_ == 0)
            return give_bytes(&memory_[offset], size_);
        while (sends_ == depth_)
            collect();
        expect(zwarp_send(fd_, buffer_, offset, is_last ? 0 : size_, 0) == 0, "sending");
        sends_++;
    }

    // Returns whether there will be more.
    bool take()
    {
        if (buffer_ == 0) {
            take_bytes(&memory_[2 * size_], size_);
            return memory_[2 * size_] != 0;
        }
        while (arrived_ == 0)
            collect();
        return --arrived_ != 0 || !has_last_;
    }

    void give_bytes(const void *from, size_t size) const
    {
        for (size_t done = 0; done < size;)
            done += moved(send(fd_, static_cast<const char *>(from) + done, size - done, flags_));
    }

    void take_bytes(void *to, size_t size) const
    {
        for (size_t done = 0; done < size;)
            done += moved(recv(fd_, static_cast<char *>(to) + done, size - done, flags_));
    }

private:
    static size_t moved(ssize_t result)
    {
        expect(result > 0 || (result < 0 && (errno == EAGAIN || errno == EINTR)), "the stream");
        return std::max<ssize_t>(result, 0);
    }

    void collect()
    {
        const int count = zwarp_collect(fd_, completions_.data(), completions_.size(), -1);

        expect(count > 0, "collecting");
        for (int index = 0; index < count; index++) {
            const zwarp_completion &each = completions_[index];

            expect(each.error == 0 && (each.length == size_ || each.length == 0), "an operation");
            if (each.operation == ZWARP_SEND) {
                sends_--;
            } else {
                receives_--;
                arrived_++;
                has_last_ = each.length == 0;
            }
        }
    }

    const int fd_;
    const size_t size_;
    const int flags_;
    std::vector<char> memory_; // a message, the last message, and room for one
    const size_t depth_;
    int buffer_ = 0;
    size_t sends_ = 0, receives_ = 0, arrived_ = 0;
    bool has_last_ = false;
    std::array<zwarp_completion, 64> completions_{};
};

void serve(End &end, bool answers)
{
    const size_t ahead = answers ? 2 : SIZE_MAX;
    uint64_t count = 0;

    for (end.will_take(ahead); end.take(); count++) {
        end.will_take(ahead);
        if (answers)
            end.give(false);
    }
    end.give_bytes(&count, sizeof(count));
    // The client closes first.
    end.take_bytes(&count, 1);
}

// The time runs until the server has had every message.
void measure(End &end, bool awaits_answers, const char *row, long milliseconds)
{
    const itimerval timer{{}, {milliseconds / 1000, milliseconds % 1000 * 1000}};
    const double start = seconds();
    uint64_t sent = 0;
    uint64_t arrived = 0;

    time_is_up = 0;
    expect(setitimer(ITIMER_REAL, &timer, nullptr) == 0, "the timer");
    do {
        end.will_take(awaits_answers ? 2 : 0);
        end.give(false);
        sent++;
    } while ((!awaits_answers || end.take()) && time_is_up == 0);
    end.give(true);
    end.take_bytes(&arrived, sizeof(arrived));
    expect(arrived == sent, "the count");
    printf("%s %lu %f\n", row, awaits_answers ? 2 * sent : sent, seconds() - start);
    end.give_bytes(&arrived, 1);
}

// A port that connect() chooses may have an earlier run's TIME-WAIT socket, which prevents the upgrade.
int connect_to(const sockaddr_in &server)
{
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in any{};

    any.sin_family = AF_INET;
    expect(bind(fd, reinterpret_cast<const sockaddr *>(&any), sizeof(any)) == 0 &&
               connect(fd, reinterpret_cast<const sockaddr *>(&server), sizeof(server)) == 0,
           "connecting");
    return fd;
}

} // namespace

int main(int count, char **words)
{
    constexpr int first_row = 6, on = 1;
    sockaddr_in address{};
    const auto *any = reinterpret_cast<const sockaddr *>(&address);

    errno = EINVAL;
    expect(count > first_row && inet_pton(AF_INET, words[3], &address.sin_addr) == 1, "the command line");
    address.sin_family = AF_INET;
    address.sin_port = htons(std::stoi(words[4]));
    expect(signal(SIGALRM, [](int) { time_is_up = 1; }) != SIG_ERR, "the timer");

    const bool is_server = strcmp(words[1], "server") == 0;
    const int listener = is_server ? socket(AF_INET, SOCK_STREAM, 0) : -1;

    expect(!is_server || (bind(listener, any, sizeof(address)) == 0 && listen(listener, 4) == 0),
           "listening");
    for (int index = first_row; index < count; index++) {
        const std::string row = words[index];
        const bool is_latency = row.starts_with("lat-");
        const int fd = is_server ? accept(listener, nullptr, nullptr) : connect_to(address);

        expect(fd >= 0, "accepting");
        if (is_latency)
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));

        End end(fd, std::stoul(row.substr(row.find('-') + 1)), words[2]);

        if (is_server)
            serve(end, is_latency);
        else
            measure(end, is_latency, words[index], std::stol(words[5]));
        close(fd);
    }
}
