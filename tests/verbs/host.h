// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Where one end of a connection lives. One process can be both ends.
#pragma once

#include <cstdint>
#include <string>

#include <sys/socket.h>

namespace verbs_test {

struct Host {
    std::string address;
    std::string netns; // as named by "ip netns"; empty for the caller's own

    // ADDRESS or ADDRESS@NETNS
    static Host parse(const std::string &spec);
    [[nodiscard]] sockaddr_storage socket_address(std::uint16_t port) const;
    // The name of the one that has its address.
    [[nodiscard]] std::string interface() const;
    // Runs a shell command there, which must succeed, and returns its output.
    std::string run(const std::string &command) const;
};

// Keeps the calling thread in a host's network namespace.
class InNamespace {
public:
    explicit InNamespace(const Host &host);
    ~InNamespace();
    InNamespace(const InNamespace &) = delete;
    InNamespace &operator=(const InNamespace &) = delete;

private:
    int home_ = -1;
};

} // namespace verbs_test
