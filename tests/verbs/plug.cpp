// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "plug.h"

#include <cstdio>
#include <cstring>

#include "check.h"

namespace verbs_test {

Plug::Plug(Host host) : host_(std::move(host)), interface_(host_.interface())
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
