// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/child.h"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "lib/error.h"
#include "lib/files.h"
#include "tools/program.h"

namespace zwarp::tools::doctor {
namespace {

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
    if (deadline.has_passed())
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
