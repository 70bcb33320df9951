// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Copies a file over a connection, in one of four ways. The first is a plain socket program, and
// each of the others changes a few lines of it.
//
//   copy stream|message|write|read receive ADDRESS PORT FILE
//   copy stream|message|write|read send    ADDRESS PORT FILE
#include <endian.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <vector>
#include <zwarp/sockets.hpp>

namespace {

using Bytes = std::span<std::byte>;

// The longest that one operation can move.
constexpr uint64_t largest_file = 1 << 30;

void expect(bool holds, const std::string &otherwise)
{
    if (!holds)
        throw std::runtime_error(otherwise);
}

// 1. Any socket program. The layer copies the bytes once more at each end.
void give_stream(int fd, Bytes data)
{
    expect(send(fd, data.data(), data.size(), MSG_NOSIGNAL) == std::ssize(data), "the receiver has gone");
}

void take_stream(int fd, Bytes data)
{
    expect(data.empty() || recv(fd, data.data(), data.size(), MSG_WAITALL) == std::ssize(data),
           "the sender has gone");
}

// 2. From the sender's memory straight into the receiver's. Both could compute before they await.
void give_message(int fd, Bytes data)
{
    const zwarp::Buffer buffer(fd, data);

    buffer.send(data);
    zwarp::await(fd);
}

void take_message(int fd, Bytes data)
{
    const zwarp::Buffer buffer(fd, data, ZWARP_WRITABLE);

    buffer.receive(data);
    zwarp::await(fd);
}

// 3 and 4. One end only lends its memory, until a byte on the stream says that the other is done.
template <unsigned Access>
void lend(int fd, Bytes data)
{
    const zwarp::Buffer buffer(fd, data, Access);
    std::byte done{};

    buffer.advertise(data);
    zwarp::await(fd);
    take_stream(fd, {&done, 1});
}

void give_by_write(int fd, Bytes data)
{
    const zwarp::Buffer buffer(fd, data);
    std::byte done{};

    buffer.write(data, zwarp::await(fd).advert, 0);
    zwarp::await(fd);
    give_stream(fd, {&done, 1});
}

void take_by_read(int fd, Bytes data)
{
    const zwarp::Buffer buffer(fd, data, ZWARP_WRITABLE);
    std::byte done{};

    buffer.read(data, zwarp::await(fd).advert, 0);
    zwarp::await(fd);
    give_stream(fd, {&done, 1});
}

struct Way {
    void (*give)(int, Bytes);
    void (*take)(int, Bytes);
};

// The sender tells the receiver whether it has upgraded, so that both choose alike.
struct Preface {
    uint64_t size, is_upgraded;
};

int open_connection(bool listens, const char *address, const char *port)
{
    addrinfo wish{};
    addrinfo *found = nullptr;

    wish.ai_socktype = SOCK_STREAM;
    expect(getaddrinfo(address, port, &wish, &found) == 0, "there is no such address or port");

    int fd = socket(found->ai_family, SOCK_STREAM, 0);

    if (listens && bind(fd, found->ai_addr, found->ai_addrlen) == 0 && listen(fd, 1) == 0)
        fd = accept(fd, nullptr, nullptr);
    else if (listens || connect(fd, found->ai_addr, found->ai_addrlen) != 0)
        fd = -1;
    if (fd < 0)
        throw std::system_error(errno, std::generic_category(), listens ? "listening" : "connecting");
    freeaddrinfo(found);
    return fd;
}

void send_file(int fd, const Way &way, const char *path)
{
    expect(std::filesystem::file_size(path) <= largest_file, "the file is larger than 1 GiB");

    std::vector<std::byte> data(std::filesystem::file_size(path));
    const bool is_upgraded = !data.empty() && zwarp::upgrade(fd, std::chrono::seconds(5));
    Preface preface{htobe64(data.size()), is_upgraded ? UINT64_MAX : 0};
    char end = 0;

    expect(std::ifstream(path).read(reinterpret_cast<char *>(data.data()), std::ssize(data)).good(),
           "the file cannot be read");
    give_stream(fd, std::as_writable_bytes(std::span(&preface, 1)));
    (is_upgraded ? way.give : give_stream)(fd, data);
    // A close would cancel what the receiver still has under way.
    expect(recv(fd, &end, 1, 0) == 0, "the receiver has failed");
    std::cout << data.size() << " bytes sent over " << (is_upgraded ? "iWARP\n" : "TCP\n");
}

void receive_file(int fd, const Way &way, const char *path)
{
    Preface preface{};

    take_stream(fd, std::as_writable_bytes(std::span(&preface, 1)));
    expect(be64toh(preface.size) <= largest_file, "the file is larger than 1 GiB");

    std::vector<std::byte> data(be64toh(preface.size));

    (preface.is_upgraded != 0 ? way.take : take_stream)(fd, data);
    expect(std::ofstream(path).write(reinterpret_cast<char *>(data.data()), std::ssize(data)).flush().good(),
           "the file cannot be written");
}

} // namespace

int main(int count, char **words)
try {
    const std::map<std::string, Way> ways{{"stream", {give_stream, take_stream}},
                                          {"message", {give_message, take_message}},
                                          {"write", {give_by_write, lend<ZWARP_WRITABLE>}},
                                          {"read", {lend<ZWARP_READABLE>, take_by_read}}};
    const std::string role = count == 6 ? words[2] : "";

    expect((role == "send" || role == "receive") && ways.contains(words[1]),
           "give stream, message, write or read; send or receive; an address, a port and a file");

    const int fd = open_connection(role == "receive", words[3], words[4]);

    (role == "send" ? send_file : receive_file)(fd, ways.at(words[1]), words[5]);
    return close(fd);
} catch (const std::exception &error) {
    std::cerr << "copy: " << error.what() << '\n';
    return 1;
}
