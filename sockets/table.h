// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The program's descriptors that the layer follows. Calls on any other go straight to the C library.
#pragma once

#include <memory>
#include <vector>

namespace zwarp::sockets {

// An open file, which several descriptors may name.
class Followed {
public:
    virtual ~Followed() = default;

    // The descriptor has left the table, and is about to be closed.
    virtual void closed(int /*fd*/) {}
    virtual void before_fork() {}
    virtual void in_child() {}

    std::vector<int> fds;
};

namespace table {

// These two need no lock.
bool has(int fd);
bool has_room_for(int fd);

std::shared_ptr<Followed> find(int fd);
void add(int fd, const std::shared_ptr<Followed> &file);
void close(int fd);
// The file's descriptors stay open, and are ordinary ones from now on.
void forget(Followed &file);
// Each once.
std::vector<std::shared_ptr<Followed>> files();
// One more than the highest descriptor that has been in it.
int end();

template <typename Kind>
std::shared_ptr<Kind> find_as(int fd)
{
    return std::dynamic_pointer_cast<Kind>(find(fd));
}

} // namespace table

} // namespace zwarp::sockets
