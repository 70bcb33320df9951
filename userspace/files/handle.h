// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Descriptors and working folders that stand for our files. Each is an unlinked file of the kernel's
// whose name spells the path. So it survives dup() and fork(), and goes with its last user.
#pragma once

#include <array>

#include "userspace/files/path.h"

namespace zwarp::user::files {

// False until this process has one. It is never reset, since a child of vfork() shares it.
bool may_have_handles();

// The path that a descriptor, or AT_FDCWD, stands for. Safe in a signal handler.
class HandlePath {
public:
    explicit HandlePath(int fd);
    HandlePath(const HandlePath &) = delete;
    HandlePath &operator=(const HandlePath &) = delete;

    // Null if it is none of ours.
    [[nodiscard]] const char *get() const { return path_; }

private:
    std::array<char, 256> link_;
    const char *path_ = nullptr;
};

// As open() and chdir() do, but failures are thrown.
int open_place(const Place &place, int flags);
void enter_place(const Place &place);

} // namespace zwarp::user::files
