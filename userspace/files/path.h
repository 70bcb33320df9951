// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Finds out whether a path leads to one of our files, and to which.
#pragma once

#include <dirent.h>

#include <type_traits>

#include "lib/error.h"
#include "userspace/files/tree.h"

namespace zwarp::user::files {

struct Entry {
    std::string name;
    unsigned char type; // as in dirent
    uint64_t inode;
};

// Where a path ends.
struct Place {
    std::string path; // absolute; canonical if it is ours
    mode_t type = 0;  // none if the path has led out again, to the host's files
    std::string text{};
    dev_t device = 0;
    const char *host_folder = nullptr; // the one that its root is in
    std::vector<Entry> entries{};      // if they were asked for
};

// What to do with the last part of a path.
enum class Last { follow, keep_link, list };

// Whether the path enters one of our folders. It is safe in a signal handler and leaves errno alone.
bool leads_in(int folder, const char *path);
// For such a path. It takes the lock.
Place resolve(int folder, const char *path, Last last);
// If that folder of the host's holds roots, its Root::parent. Otherwise null.
const char *parent_of_roots(int folder, const char *path);
uint64_t inode_of(std::string_view path);

// Serves a call of the C library's: `host` gets a path and `ours` a Place. The second may throw.
template <typename Host, typename Ours>
auto route(int folder, const char *path, Last last, Host host, Ours ours) -> decltype(host(path))
{
    using Result = decltype(host(path));

    if (!leads_in(folder, path))
        return host(path);

    const int errno_before = errno;
    Result result{};
    const int error = error_of([&] {
        const Place place = resolve(folder, path, last);

        errno = errno_before;
        result = place.type == 0 ? host(place.path.c_str()) : ours(place);
    });

    if constexpr (std::is_pointer_v<Result>)
        return result;
    else
        return error == 0 ? result : -1;
}

} // namespace zwarp::user::files
