// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Holds back what a host sends, in its interface's queue. The packets there are
// TCP's own, so they still point at whatever memory TCP was given.
#pragma once

#include "host.h"

namespace verbs_test {

class Plug {
public:
    explicit Plug(Host host);
    ~Plug();
    Plug(const Plug &) = delete;
    Plug &operator=(const Plug &) = delete;

    void await_backlog(std::size_t bytes) const;
    void release() const;

private:
    std::string qdisc(const std::string &verb, const std::string &arguments) const;

    Host host_;
    std::string interface_;
};

} // namespace verbs_test
