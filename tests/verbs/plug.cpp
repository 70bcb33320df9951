// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "plug.h"

#include <cstdio>
#include <cstring>

#include <ifaddrs.h>
#include <netinet/in.h>

#include "check.h"

namespace verbs_test {
namespace {

std::string interface_of(const Host &host)
{
    const Visit visit(host);
    const sockaddr_storage wanted = host.socket_address(0);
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
    require(!name.empty(), "no interface has the address ", host.address);
    return name;
}

} // namespace

Plug::Plug(Host host) : host_(std::move(host)), interface_(interface_of(host_))
{
    qdisc("add", "root plug limit 10000000");
}

Plug::~Plug()
{
    try {
        qdisc("delete", "root");
    } catch (const std::exception &error) {
        std::puts(error.what());
    }
}

std::string Plug::qdisc(const std::string &verb, const std::string &arguments) const
{
    return host_.run(text("tc -s -j qdisc ", verb, " dev ", interface_, ' ', arguments));
}

void Plug::await_backlog(std::size_t bytes) const
{
    const std::string key = "\"backlog\":";

    await("the message to reach the plug", [&] {
        const std::string json = qdisc("show", "");

        return std::stoul(json.substr(json.find(key) + key.size())) >= bytes;
    });
}

void Plug::release() const
{
    qdisc("change", "root plug release_indefinite");
}

} // namespace verbs_test
