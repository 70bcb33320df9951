// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A forked process, and a line to it.
#pragma once

#include <array>
#include <csignal>
#include <functional>

#include <sys/socket.h>
#include <sys/wait.h>

#include "check.h"
#include "cm.h"

namespace verbs_test {

struct Line {
    int socket;

    template <typename T>
    void tell(const T &value) const
    {
        require(send(socket, &value, sizeof(value), MSG_NOSIGNAL) == sizeof(value),
                "the other process is gone");
    }

    template <typename T>
    [[nodiscard]] T hear() const
    {
        T value{};

        require(readable(socket, patience / 1ms) && read(socket, &value, sizeof(value)) == sizeof(value),
                "the other process is silent");
        return value;
    }
};

class Child {
public:
    // The child destroys nothing that it inherits.
    explicit Child(const std::function<void(Line)> &work)
    {
        std::array<int, 2> sockets{};

        succeed(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()), "socketpair");
        line.socket = sockets[0];
        pid_ = fork();
        if (pid_ == 0) {
            try {
                close(sockets[0]);
                work({sockets[1]});
                std::_Exit(EXIT_SUCCESS);
            } catch (const std::exception &error) {
                std::cout << "in the child: " << error.what() << std::endl;
                std::_Exit(EXIT_FAILURE);
            }
        }
        close(sockets[1]);
        succeed(pid_ < 0 ? -1 : 0, "fork");
    }

    ~Child()
    {
        close(line.socket);
        if (pid_ > 0 && kill(pid_, SIGKILL) == 0)
            waitpid(pid_, nullptr, 0);
    }

    Child(const Child &) = delete;
    Child &operator=(const Child &) = delete;

    void expect_success()
    {
        int status = -1;

        waitpid(pid_, &status, 0);
        pid_ = 0;
        require(status == 0, "the child failed");
    }

    Line line{-1};

private:
    pid_t pid_ = 0;
};

} // namespace verbs_test
