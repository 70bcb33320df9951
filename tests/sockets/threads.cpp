// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Runs under `zwarp run --sockets`: threads ADDRESS held|crowd|growth. Threads use connections at once.
#include <arpa/inet.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>
#include <vector>

#include <zwarp/sockets.h>

namespace {

// Only a failing case takes this many seconds.
constexpr unsigned patience = 200;

const char *host;

void check(bool holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    // Unlike _exit(), it does not wait for the layer.
    (void)raise(SIGKILL);
}

struct Pair {
    Pair()
    {
        sockaddr_in address{AF_INET, 0, {inet_addr(host)}, {}};
        sockaddr_in source = address;
        auto *any = reinterpret_cast<sockaddr *>(&address);
        socklen_t size = sizeof(address);
        const int listener = socket(AF_INET, SOCK_STREAM, 0);

        check(bind(listener, any, size) == 0 && listen(listener, 1) == 0 &&
                  getsockname(listener, any, &size) == 0 &&
                  bind(client, reinterpret_cast<sockaddr *>(&source), size) == 0 &&
                  connect(client, any, size) == 0,
              "connecting");
        server = accept(listener, nullptr, nullptr);
        close(listener);
        zwarp_upgrade(server, 0);
        check(zwarp_upgrade(client, -1) == 0 && zwarp_upgrade(server, -1) == 0, "upgrading");
    }

    Pair(const Pair &) = delete;

    ~Pair()
    {
        close(client);
        close(server);
    }

    const int client = socket(AF_INET, SOCK_STREAM, 0);
    int server = -1;
};

std::vector<char> data(size_t size, size_t start)
{
    std::vector<char> bytes(size);

    for (char &byte : bytes)
        byte = static_cast<char>(start++ % 251);
    return bytes;
}

void give(int fd, const std::vector<char> &bytes)
{
    check(send(fd, bytes.data(), bytes.size(), 0) == std::ssize(bytes), "send");
}

void expect(int fd, const std::vector<char> &wanted)
{
    std::vector<char> got(wanted.size());

    check(recv(fd, got.data(), got.size(), MSG_WAITALL) == std::ssize(got) && got == wanted, "recv");
}

void add(int set, int operation, int fd, uint32_t events)
{
    epoll_event event{events, {.fd = fd}};

    check(epoll_ctl(set, operation, fd, &event) == 0, "epoll_ctl");
}

// The server waits in each way in turn, and now and then for long enough to sleep.
void converse(const Pair &pair)
{
    constexpr size_t rounds = 12, size = 5000;
    const int set = epoll_create1(0);
    std::jthread server([&] {
        add(set, EPOLL_CTL_ADD, pair.server, EPOLLIN);
        for (size_t round = 0; round < rounds; round++) {
            pollfd wanted{pair.server, POLLIN, 0};
            epoll_event event{};

            check(round % 3 != 1 || poll(&wanted, 1, -1) == 1, "poll");
            check(round % 3 != 2 || epoll_wait(set, &event, 1, -1) == 1, "epoll_wait");
            expect(pair.server, data(size, round));
            give(pair.server, data(size, round + 1));
        }
        close(set);
    });

    for (size_t round = 0; round < rounds; round++) {
        usleep(round % 2 * 2000);
        give(pair.client, data(size, round));
        expect(pair.client, data(size, round + 1));
    }
    check(zwarp_upgrade(pair.client, 0) == 0, "staying upgraded");
}

constexpr size_t trap_size = 256 << 10;
char *trap;
std::atomic<bool> is_held;

void wait_in_fault(int /*signal*/)
{
    for (is_held = true; is_held;)
        usleep(1000);
    mprotect(trap, trap_size, PROT_READ | PROT_WRITE);
}

// The call touches the trap, and stays there while other connections are used, made and closed.
void hold(const Pair &other, const std::function<void()> &call)
{
    mprotect(trap, trap_size, PROT_NONE);

    const std::jthread held(call);

    while (!is_held)
        usleep(1000);
    converse(other);
    converse(Pair());
    is_held = false;
}

// One thread has made and used all the connections, as a server's first thread might.
void hold_each_call()
{
    const Pair own;
    const Pair other;
    const int set = epoll_create1(0);

    trap = static_cast<char *>(
        mmap(nullptr, trap_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    check(trap != MAP_FAILED && signal(SIGSEGV, wait_in_fault) != SIG_ERR, "the trap");
    converse(own);
    for (const ssize_t size : {size_t{100}, trap_size}) {
        const std::vector<char> bytes = data(size, 7);
        std::jthread reader([&] { expect(own.server, bytes); });

        std::ranges::copy(bytes, trap);
        hold(other, [&] { check(send(own.client, trap, size, 0) == size, "the held send"); });
        reader.join();

        const std::jthread writer([&] { give(own.server, bytes); });

        memset(trap, 0, trap_size);
        hold(other, [&] { check(recv(own.client, trap, size, MSG_WAITALL) == size, "the held recv"); });
        check(memcmp(trap, bytes.data(), size) == 0, "the held recv's bytes");
    }

    auto *event = reinterpret_cast<epoll_event *>(trap);

    add(set, EPOLL_CTL_ADD, own.client, EPOLLOUT);
    hold(other, [&] { check(epoll_wait(set, event, 1, -1) == 1, "the held epoll_wait"); });
    check(event->data.fd == own.client, "the held epoll_wait's event");
}

// Each client has a thread, and a few threads answer them all from one epoll set.
class Crowd {
public:
    Crowd(size_t clients, size_t servers) : pairs_(clients)
    {
        for (const Pair &pair : pairs_) {
            add(set_, EPOLL_CTL_ADD, pair.server, EPOLLIN | EPOLLONESHOT);
            clients_.emplace_back([&](const std::stop_token &stop) { ask(pair.client, stop); });
        }
        while (servers_.size() < servers)
            servers_.emplace_back([this](const std::stop_token &stop) { answer(stop); });
    }

    std::atomic<size_t> answers;

private:
    void ask(int fd, const std::stop_token &stop)
    {
        for (size_t round = 0; !stop.stop_requested(); round++, answers++) {
            const std::vector<char> bytes = data(1 + round * 997 % 3000, round + fd);

            give(fd, bytes);
            expect(fd, bytes);
        }
    }

    void answer(const std::stop_token &stop) const
    {
        while (!stop.stop_requested()) {
            epoll_event event{};
            std::vector<char> bytes(4096);

            if (epoll_wait(set_, &event, 1, 100) != 1)
                continue;

            const ssize_t got = recv(event.data.fd, bytes.data(), bytes.size(), MSG_DONTWAIT);

            check(got > 0, "reading what epoll has announced");
            bytes.resize(got);
            give(event.data.fd, bytes);
            add(set_, EPOLL_CTL_MOD, event.data.fd, EPOLLIN | EPOLLONESHOT);
        }
    }

    const int set_ = epoll_create1(0);
    const std::vector<Pair> pairs_;
    // The clients stop first.
    std::vector<std::jthread> servers_, clients_;
};

// A child would hang on any lock that a thread had at the fork.
void fork_in_a_crowd()
{
    const Crowd crowd(6, 3);

    for (int round = 0; round < 20; round++) {
        const size_t before = crowd.answers;
        const pid_t child = fork();
        int status = -1;

        if (child == 0) {
            alarm(patience);
            converse(Pair());
            _exit(0);
        }
        converse(Pair());
        check(waitpid(child, &status, 0) == child && status == 0, "the child");
        while (crowd.answers < before + 100)
            usleep(1000);
    }
}

int progress_threads()
{
    int count = 0;

    for (const auto &task : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;

        std::ifstream(task.path() / "comm") >> name;
        count += name == "zwarp-sockets" ? 1 : 0;
    }
    return count;
}

// With no spinning, every message passes through a progress thread.
void grow()
{
    cpu_set_t cpus;

    check(sched_getaffinity(0, sizeof(cpus), &cpus) == 0, "sched_getaffinity");

    const Crowd crowd(16, 8);

    while (progress_threads() < std::min(CPU_COUNT(&cpus), 2))
        usleep(10000);
    for (const size_t before = crowd.answers; crowd.answers < before + 5000;)
        usleep(10000);
    check(progress_threads() <= CPU_COUNT(&cpus), "having no more threads than CPUs");
}

} // namespace

int main(int count, char **words)
{
    const std::string name = count == 3 ? words[2] : "";

    check(name == "held" || name == "crowd" || name == "growth", "give an address and a case");
    host = words[1];
    alarm(patience);
    (name == "held" ? hold_each_call : name == "crowd" ? fork_in_a_crowd : grow)();
    puts("passed");
}
