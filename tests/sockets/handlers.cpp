// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Runs under `zwarp run --sockets`: handlers ADDRESS. A timer's handler reads, writes and closes
// upgraded connections, while the program is in the layer or in malloc(). It is installed in each of
// several ways, some of which leave no trace in the signal mask, and may unblock its own signal.
#include <arpa/inet.h>
#include <sys/select.h>
#include <sys/time.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include <zwarp/sockets.h>

extern "C" void *__libc_malloc(size_t size);
extern "C" void __libc_free(void *memory);

namespace {

constexpr int signals_for_each = 40;

struct Pair {
    int client, server;
};

std::array<Pair, 8> pairs;
std::atomic<size_t> handled;
thread_local volatile bool is_in_handler;
thread_local bool is_main;
std::atomic<bool> is_timing;

void check(bool holds, const char *what)
{
    if (holds)
        return;
    perror(what);
    _exit(1);
}

Pair make_pair(const char *host)
{
    sockaddr_in address{AF_INET, 0, {inet_addr(host)}, {}};
    auto *any = reinterpret_cast<sockaddr *>(&address);
    socklen_t size = sizeof(address);
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    Pair pair{socket(AF_INET, SOCK_STREAM, 0), -1};

    check(bind(listener, any, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, any, &size) == 0 && connect(pair.client, any, size) == 0,
          "connecting");
    pair.server = accept(listener, nullptr, nullptr);
    close(listener);
    zwarp_upgrade(pair.server, 0);
    check(zwarp_upgrade(pair.client, -1) == 0 && zwarp_upgrade(pair.server, -1) == 0, "upgrading");
    return pair;
}

void pass_a_byte(const Pair &pair, char byte)
{
    char got = 0;
    fd_set readable{};

    check(pair.server >= 0 && pair.server < FD_SETSIZE, "the descriptor fits a set");
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it loses that bound in the division.
    FD_SET(pair.server, &readable);
    check(write(pair.client, &byte, 1) == 1, "write");
    // The timer may interrupt it.
    check(select(pair.server + 1, &readable, nullptr, nullptr, nullptr) == 1 || errno == EINTR, "select");
    check(read(pair.server, &got, 1) == 1 && got == byte, "read");
}

void handle(int number);

// The program must get back the handler and the flags that it gave.
void install(int flags)
{
    constexpr int compared = SA_NODEFER | SA_RESETHAND | SA_RESTART | SA_SIGINFO;
    struct sigaction action {};

    action.sa_handler = handle;
    action.sa_flags = flags | SA_RESTART;
    check(sigaction(SIGALRM, &action, nullptr) == 0 && sigaction(SIGALRM, nullptr, &action) == 0 &&
              action.sa_handler == handle && (action.sa_flags & compared) == (flags | SA_RESTART),
          "sigaction");
}

void set_timer()
{
    constexpr std::array<int, 3> ways{0, SA_NODEFER, static_cast<int>(SA_RESETHAND)};
    const itimerval soon{{}, {0, 300}};

    if (const size_t way = handled % (ways.size() + 2); way < ways.size())
        install(ways.at(way));
    else
        check(signal(SIGALRM, handle) != SIG_ERR && signal(SIGALRM, handle) == handle, "signal");
    setitimer(ITIMER_REAL, &soon, nullptr);
}

void handle(int number)
{
    const Pair &pair = pairs.at(handled / signals_for_each);

    if (sigset_t own{}; handled / signals_for_each % 2 == 1 && sigaddset(&own, number) == 0)
        sigprocmask(SIG_UNBLOCK, &own, nullptr);
    is_in_handler = true;
    pass_a_byte(pair, static_cast<char>(handled));
    if (char unused = 0; ++handled % signals_for_each == 0)
        check(close(pair.client) == 0 && read(pair.server, &unused, 1) == 0 && close(pair.server) == 0,
              "close");
    if (handled < pairs.size() * signals_for_each)
        set_timer();
    else
        check(execl("", "", nullptr) == -1, "execl");
    is_in_handler = false;
}

// These are too large for the thread's cache, so malloc() takes its lock.
void allocate()
{
    for (size_t size = 2000; size < 4000; size++) {
        void *volatile block = malloc(size);

        free(block);
    }
}

const Pair *chosen;
sigjmp_buf way_out;

void use_chosen(int /*signal*/)
{
    is_in_handler = true;
    pass_a_byte(*chosen, 'h');
    is_in_handler = false;
}

void try_other_ways(const Pair &pair)
{
    chosen = &pair;
    check(sysv_signal(SIGUSR1, use_chosen) == SIG_DFL && signal(SIGUSR1, SIG_IGN) == use_chosen, "signal");
    check(sysv_signal(SIGUSR1, use_chosen) == SIG_IGN && ssignal(SIGUSR1, SIG_IGN) == use_chosen, "ssignal");
    check(sysv_signal(SIGUSR1, use_chosen) == SIG_IGN && raise(SIGUSR1) == 0, "sysv_signal");
    check(sysv_signal(SIGUSR1, [](int) { siglongjmp(way_out, 1); }) == SIG_DFL, "sysv_signal");
    if (sigsetjmp(way_out, 0) == 0)
        check(raise(SIGUSR1) != 0, "the handler has returned");
    pass_a_byte(pair, 'j');
}

// A handler runs with the mask that it was installed with, even while it replaces another.
template <bool blocks>
void check_mask(int /*signal*/)
{
    sigset_t mask{};

    sigprocmask(SIG_BLOCK, nullptr, &mask);
    check((sigismember(&mask, SIGUSR2) == 1) == blocks, "a handler has another's mask");
    handled++;
}

void swap_handlers_under_signals()
{
    constexpr itimerval soon{{}, {0, 100}};
    std::array<struct sigaction, 2> actions{};

    actions[0].sa_handler = check_mask<false>;
    actions[1].sa_handler = check_mask<true>;
    sigaddset(&actions[1].sa_mask, SIGUSR2);
    sigaction(SIGALRM, actions.data(), nullptr);
    for (size_t round = 0; round < 1000; round++) {
        setitimer(ITIMER_REAL, &soon, nullptr);
        while (handled == round)
            for (const struct sigaction &action : actions)
                sigaction(SIGALRM, &action, nullptr);
    }
    handled = 0;
}

void forbid(bool is_done, const char *what)
{
    if (is_done) {
        is_in_handler = is_timing = false;
        check(false, what);
    }
}

} // namespace

extern "C" void *malloc(size_t size) noexcept
{
    forbid(is_in_handler, "malloc() in a handler");
    return __libc_malloc(size);
}

extern "C" void free(void *memory) noexcept
{
    if (memory == nullptr)
        return;
    forbid(is_in_handler, "free() in a handler");
    // What lies below the break is of the first thread's arena, whose lock that thread may hold.
    forbid(is_timing && !is_main && memory < sbrk(0), "free() of the interrupted thread's memory");
    __libc_free(memory);
}

int main(int count, char **words)
{
    check(count == 2, "give an address");

    const Pair own = make_pair(words[1]);

    for (Pair &pair : pairs)
        pair = make_pair(words[1]);
    try_other_ways(own);
    swap_handlers_under_signals();
    is_main = is_timing = true;
    set_timer();
    while (handled < pairs.size() * signals_for_each) {
        pass_a_byte(own, 'x');
        allocate();
    }
    printf("%zu signals handled\n", handled.load());
}
