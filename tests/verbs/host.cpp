// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "host.h"

#include <cstdio>
#include <cstring>

#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <sched.h>
#include <unistd.h>

#include "check.h"

namespace verbs_test {

Host Host::parse(const std::string &spec)
{
    const std::size_t at = spec.find('@');

    return {spec.substr(0, at), at == std::string::npos ? "" : spec.substr(at + 1)};
}

sockaddr_storage Host::socket_address(std::uint16_t port) const
{
    addrinfo hints{};
    addrinfo *found = nullptr;
    sockaddr_storage result{};

    hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
    require(getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) == 0,
            "not an IP address: '", address, "'");
    std::memcpy(&result, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return result;
}

std::string Host::interface() const
{
    const InNamespace inside(*this);
    const sockaddr_storage wanted = socket_address(0);
    const std::size_t length = wanted.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    ifaddrs *all = nullptr;
    std::string name;

    succeed(getifaddrs(&all), "getifaddrs");
    for (const ifaddrs *each = all; each != nullptr; each = each->ifa_next) {
        if (each->ifa_addr != nullptr && each->ifa_addr->sa_family == wanted.ss_family &&
            std::memcmp(each->ifa_addr, &wanted, length) == 0)
            name = each->ifa_name;
    }
    freeifaddrs(all);
    require(!name.empty(), "no interface has the address ", address);
    return name;
}

std::string Host::run(const std::string &command) const
{
    const InNamespace inside(*this);
    // NOLINTNEXTLINE(bugprone-command-processor): the cases write these commands themselves
    FILE *pipe = created(popen(("exec " + command).c_str(), "re"), "popen");
    std::string output;

    for (int byte = 0; (byte = std::fgetc(pipe)) != EOF;)
        output += static_cast<char>(byte);
    require(pclose(pipe) == 0, "failed: ", command);
    return output;
}

InNamespace::InNamespace(const Host &host)
{
    if (host.netns.empty())
        return;

    const int away = open(("/run/netns/" + host.netns).c_str(), O_RDONLY | O_CLOEXEC);

    require(away >= 0, "no network namespace '", host.netns, "'");
    home_ = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

    const int result = setns(away, CLONE_NEWNET);

    close(away);
    succeed(result, "setns");
}

InNamespace::~InNamespace()
{
    if (home_ < 0)
        return;
    setns(home_, CLONE_NEWNET);
    close(home_);
}

} // namespace verbs_test
