// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What the kernel would show of the engine's devices in /sys/class and /dev.
#pragma once

#include <sys/stat.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

namespace zwarp::user::files {

struct Node;
using Nodes = std::vector<Node>;

struct Node {
    std::string name;
    mode_t type;
    // A file's contents, of which it has none if reading fails. A link's target, which is the host's.
    std::string text{};
    // A folder's. It needs the lock.
    std::function<Nodes()> children{};
    dev_t device = 0;
};

// One of our folders in a folder of the host's. It hides the host's own of that name.
struct Root {
    const char *parent;
    const char *name;
    Nodes (*children)();
};

// The name of each begins so.
constexpr const char *root_stem = "infiniband";
extern const std::array<Root, 3> roots;

} // namespace zwarp::user::files
