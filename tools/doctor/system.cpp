// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tools/doctor/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "tools/program.h"
#include "userspace/refusal.h"

namespace zwarp::tools::doctor {
namespace {

constexpr size_t longest_line = 16384;
constexpr size_t largest_file = 64 << 20;

double now()
{
    timespec time{};

    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) / 1e9;
}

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

Words split(std::string_view text, std::string_view separators)
{
    Words words;

    while (!text.empty()) {
        const size_t end = std::min(text.find_first_of(separators), text.size());

        if (end != 0)
            words.emplace_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return words;
}

std::string join(const Words &words, const char *separator)
{
    std::string all;

    for (const std::string &word : words)
        all.append(all.empty() ? "" : separator).append(word);
    return all;
}

uint64_t number_in(std::string_view word)
{
    uint64_t number = 0;

    return std::from_chars(word.begin(), word.end(), number).ptr == word.end() ? number : 0;
}

bool exists(const std::string &path)
{
    return access(path.c_str(), F_OK) == 0;
}

std::string read_file(const std::string &path)
{
    const Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
    std::array<char, 65536> piece{};
    std::string content;
    ssize_t size = 0;

    while (content.size() < largest_file && (size = read(file.fd(), piece.data(), piece.size())) > 0)
        content.append(piece.data(), size);
    return content;
}

Words paths_in(const std::string &folder, std::string_view start)
{
    dirent **entries = nullptr;
    const int count = scandir(folder.c_str(), &entries, nullptr, versionsort);
    Words paths;

    for (int i = 0; i < count; i++) {
        const std::string_view name = entries[i]->d_name;

        if (name.starts_with(start) && name != "." && name != "..")
            paths.push_back(folder + '/' + entries[i]->d_name);
        std::free(entries[i]);
    }
    std::free(entries);
    return paths;
}

std::string folder_of(const std::string &path)
{
    return path.substr(0, path.rfind('/'));
}

std::string name_of(const std::string &path)
{
    return path.substr(path.rfind('/') + 1);
}

std::string find_tool(const std::string &name)
{
    for (const char *folder : {"/usr/sbin/", "/sbin/", "/usr/bin/"}) {
        if (access((folder + name).c_str(), X_OK) == 0)
            return folder + name;
    }
    return find_program(name);
}

Deadline::Deadline(double seconds) : end_(now() + seconds) {}

int Deadline::milliseconds_left() const
{
    return static_cast<int>(std::max(end_ - now(), 0.0) * 1000);
}

bool Deadline::wait(pollfd *waits, size_t count) const
{
    int ready = 0;

    do
        ready = has_passed() ? 0 : poll(waits, count, milliseconds_left());
    while (ready < 0 && errno == EINTR);
    return user::checked(ready) > 0;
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
        user::refuse(errno, user::text("cannot make a socket: %s", strerror(errno)));
    output_ = Lines(Descriptor(ends[0]));

    const Descriptor theirs(ends[1]);

    // Reaps earlier ones. An inherited SIG_IGN would free this one's id while we may still signal it.
    (void)std::signal(SIGCHLD, SIG_DFL);
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    pid_ = fork();
    if (pid_ < 0)
        user::refuse(errno, user::text("cannot start a process: %s", strerror(errno)));
    if (pid_ != 0)
        return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    keep_only_output(theirs.fd());
    try {
        work();
    } catch (const user::Refusal &refusal) {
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
        outcome.output.push_back(user::text("no result in %g s", seconds));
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
