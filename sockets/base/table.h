// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The program's descriptors that the layer follows. Calls on any other go straight to the C library.
#pragma once

#include <vector>

#include "sockets/base/sched.h"

namespace zwarp::sockets {

// An open file, which several descriptors may name.
class Followed : public Task {
public:
    enum class Kind { connection, epoll_set };

    explicit Followed(Kind kind) : kind(kind) {}

    // Asks the kernel, since a descriptor can be closed in ways that the layer does not see. Needs no lock.
    [[nodiscard]] virtual bool is_named_by(int fd) const = 0;
    // The descriptor has left the table, and is about to be closed.
    virtual void closed(int /*fd*/) {}
    virtual void before_fork() {}
    virtual void in_child() {}

    const Kind kind;
    std::vector<int> fds;
};

namespace table {

// These three may be called from outside the layer.
bool is_in_use();
bool has(int fd);
bool has_room_for(int fd);

// These need the file's lock. A number that the table has already is not added.
void add(int fd, Followed &file);
bool names(int fd, const Followed &file);
void close(int fd, Followed &file);
// The file's descriptors stay open, and are ordinary ones from now on.
void forget(Followed &file);

// For these the thread must have no lock. A descriptor that has come to name another file leaves the table.
std::shared_ptr<Followed> find(int fd);
void close(int fd);
// Each once. Only while no other thread is inside.
std::vector<std::shared_ptr<Followed>> files();
// One more than the highest descriptor that has been in it.
int end();

// For putting another file under a number that stays open. Other threads' calls on it wait meanwhile, or
// they would reach a socket past the layer. The thread has no lock at first, and does not leave the layer.
class Replacing : NonCopyable {
public:
    explicit Replacing(int fd);
    ~Replacing();

private:
    const int fd_;
};

// A dynamic cast would be much of a small call's time.
template <typename File>
std::shared_ptr<File> find_as(int fd)
{
    std::shared_ptr<Followed> file = find(fd);

    if constexpr (std::is_same_v<File, Followed>)
        return file;
    else
        return file && file->kind == File::own_kind ? std::static_pointer_cast<File>(std::move(file))
                                                    : nullptr;
}

// The same, with its lock.
template <typename File>
Locked<File> lock(int fd)
{
    for (;;) {
        if (Locked file(find_as<File>(fd)); !file || names(fd, *file))
            return file;
    }
}

} // namespace table

} // namespace zwarp::sockets
