// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The program's descriptors that the layer follows. Calls on any other go straight to the C library.
#pragma once

#include <memory>
#include <vector>

namespace zwarp::sockets {

// An open file, which several descriptors may name.
class Followed {
public:
    enum class Kind { connection, epoll_set };

    explicit Followed(Kind kind) : kind(kind) {}
    virtual ~Followed() = default;

    // Asks the kernel, since a descriptor can be closed in ways that the layer does not see.
    [[nodiscard]] virtual bool is_named_by(int fd) const = 0;
    // The descriptor has left the table, and is about to be closed.
    virtual void closed(int /*fd*/) {}
    virtual void before_fork() {}
    virtual void in_child() {}

    const Kind kind;
    std::vector<int> fds;
};

namespace table {

// These three need no lock. Until the table is in use, a forked child may find the lock taken for good.
bool is_in_use();
bool has(int fd);
bool has_room_for(int fd);

// A descriptor that has come to name another file leaves the table here.
std::shared_ptr<Followed> find(int fd);
void add(int fd, const std::shared_ptr<Followed> &file);
void close(int fd);
// The file's descriptors stay open, and are ordinary ones from now on.
void forget(Followed &file);
// Each once.
std::vector<std::shared_ptr<Followed>> files();
// One more than the highest descriptor that has been in it.
int end();

// A dynamic cast would be much of a small call's time.
template <typename File>
std::shared_ptr<File> find_as(int fd)
{
    std::shared_ptr<Followed> file = find(fd);

    return file && file->kind == File::own_kind ? std::static_pointer_cast<File>(std::move(file)) : nullptr;
}

} // namespace table

} // namespace zwarp::sockets
