// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/base/table.h"

#include <array>
#include <atomic>

namespace zwarp::sockets {
namespace {

// The kernel's usual ceiling for `ulimit -n`.
constexpr int most_fds = 1 << 20;

std::array<std::atomic<bool>, most_fds> is_followed;
std::atomic<bool> in_use;

// Never destroyed, since programs use sockets in their own destructors.
std::vector<std::shared_ptr<Followed>> &entries()
{
    static auto &all = *new std::vector<std::shared_ptr<Followed>>;

    return all;
}

std::shared_ptr<Followed> remove(int fd)
{
    is_followed[fd] = false;
    std::erase(entries()[fd]->fds, fd);
    return std::move(entries()[fd]);
}

} // namespace

bool table::is_in_use()
{
    return in_use;
}

bool table::has_room_for(int fd)
{
    return fd >= 0 && fd < most_fds;
}

bool table::has(int fd)
{
    return has_room_for(fd) && is_followed[fd].load(std::memory_order_acquire);
}

std::shared_ptr<Followed> table::find(int fd)
{
    if (has(fd) && !entries()[fd]->is_named_by(fd))
        close(fd);
    return has(fd) ? entries()[fd] : nullptr;
}

void table::add(int fd, const std::shared_ptr<Followed> &file)
{
    // The number's last owner may have been closed behind our back.
    close(fd);
    if (fd >= end())
        entries().resize(fd + 1);
    file->fds.push_back(fd);
    entries()[fd] = file;
    is_followed[fd] = true;
    in_use = true;
}

void table::close(int fd)
{
    if (has(fd))
        remove(fd)->closed(fd);
}

void table::forget(Followed &file)
{
    for (const int fd : std::vector(file.fds))
        remove(fd);
}

std::vector<std::shared_ptr<Followed>> table::files()
{
    std::vector<std::shared_ptr<Followed>> all;

    for (int fd = 0; fd < end(); fd++) {
        if (has(fd) && entries()[fd]->fds.front() == fd)
            all.push_back(entries()[fd]);
    }
    return all;
}

int table::end()
{
    return static_cast<int>(entries().size());
}

} // namespace zwarp::sockets
