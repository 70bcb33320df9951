// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/child.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "lib/error.h"
#include "lib/files.h"
#include "tools/run.h"

namespace zwarp::tools::doctor {
namespace {

constexpr size_t longest_line = 16384;

// So that no connection or pipe of the parent's stays open for the child's sake.
void keep_only_output(int output)
{
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    for (const std::string &path : paths_in("/proc/self/fd")) {
        if (const auto fd = static_cast<int>(number_in(name_of(path))); fd > STDERR_FILENO)
            close(fd);
    }
}

} // namespace

int Deadline::milliseconds_left() const
{
    return static_cast<int>(std::max(Seconds(end_ - Clock::now()).count(), 0.0) * 1000);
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

Child::Child(const std::function<void()> &work)
{
    std::array<int, 2> ends{};

    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0)
        refuse(errno, text("cannot make a socket: %s", strerror(errno)));
    output_ = Lines(Fd(ends[0]));

    const Fd theirs(ends[1]);

    // Reaps earlier ones. An inherited SIG_IGN would free this one's id while we may still signal it.
    (void)std::signal(SIGCHLD, SIG_DFL);
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    pid_ = fork();
    if (pid_ < 0)
        refuse(errno, text("cannot start a process: %s", strerror(errno)));
    if (pid_ != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    keep_only_output(theirs.get());
    try {
        work();
    } catch (const Refusal &refusal) {
        dprintf(STDOUT_FILENO, "%s\n", refusal.why.empty() ? strerror(refusal.error) : refusal.why.c_str());
    }
    _exit(EXIT_SUCCESS);
}

// Without waiting: the kernel holds a process that is connecting until the attempt has ended.
Child::~Child()
{
    kill(pid_, SIGKILL);
}

Outcome attempt(const std::function<void()> &work, double seconds)
{
    constexpr const char *returned = "\x04";
    const Deadline deadline(seconds);
    Outcome outcome;
    Child child([&] {
        work();
        dprintf(STDOUT_FILENO, "\n%s\n", returned);
    });

    while (const auto line = child.read(deadline)) {
        outcome.succeeded = *line == returned;
        if (outcome.succeeded)
            return outcome;
        if (!line->empty())
            outcome.output.push_back(*line);
    }
    outcome.timed_out = deadline.has_passed();
    if (outcome.timed_out)
        outcome.output.push_back(text("no result in %g s", seconds));
    return outcome;
}

Words output_of(const Words &command)
{
    const std::string program = find_tool(command[0]);
    std::vector<char *> arguments;

    arguments.reserve(command.size() + 1);
    for (const std::string &word : command)
        arguments.push_back(const_cast<char *>(word.c_str()));
    arguments.push_back(nullptr);
    return attempt([&] { execv(program.c_str(), arguments.data()); }).output;
}

} // namespace zwarp::tools::doctor
