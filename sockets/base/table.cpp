// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/base/table.h"

#include <array>

#include "lib/ring/spin_lock.h"
#include "lib/stripe.h"

namespace zwarp::sockets {
namespace {

// The kernel's usual ceiling for `ulimit -n`.
constexpr int most_fds = 1 << 20;
constexpr int places_in_a_block = 256;

// The file changes only under its own lock and this one.
struct Place {
    SpinLock lock;
    std::shared_ptr<Followed> file;
    ThreadNumber replacer = 0;
    // Threads that use neighbouring descriptors write to different lines, however a block is aligned.
    std::array<char, 2 * stripe::alignment - 2 * sizeof(file) - sizeof(replacer)> padding;
};

using Block = std::array<Place, places_in_a_block>;

std::array<std::atomic<bool>, most_fds> is_followed;
// Never destroyed, since programs use sockets in their own destructors.
std::array<std::atomic<Block *>, most_fds / places_in_a_block> blocks;
std::atomic<int> end_of_table;

Place &place_of(int fd)
{
    std::atomic<Block *> &block = blocks[fd / places_in_a_block];

    if (block == nullptr) {
        auto *fresh = new Block;

        if (Block *none = nullptr; !block.compare_exchange_strong(none, fresh))
            delete fresh;
    }
    return (*block)[fd % places_in_a_block];
}

// Once no other thread is replacing its file.
std::unique_lock<SpinLock> lock_settled(Place &place)
{
    for (;; usleep(20)) {
        if (std::unique_lock guard(place.lock); place.replacer == 0 || place.replacer == this_thread())
            return guard;
    }
}

std::shared_ptr<Followed> file_at(int fd)
{
    if (!table::has(fd))
        return nullptr;

    Place &place = place_of(fd);
    const auto guard = lock_settled(place);

    return place.file;
}

// Whoever has the file's lock keeps it alive.
void remove(int fd, Followed &file)
{
    Place &place = place_of(fd);
    const std::lock_guard guard(place.lock);

    is_followed[fd] = place.replacer != 0;
    place.file.reset();
    std::erase(file.fds, fd);
}

} // namespace

bool table::is_in_use()
{
    return end_of_table != 0;
}

bool table::has_room_for(int fd)
{
    return fd >= 0 && fd < most_fds;
}

bool table::has(int fd)
{
    return has_room_for(fd) && is_followed[fd].load(std::memory_order_acquire);
}

void table::add(int fd, Followed &file)
{
    Place &place = place_of(fd);
    const std::lock_guard guard(place.lock);

    if (place.file)
        return;
    file.fds.push_back(fd);
    place.file = std::static_pointer_cast<Followed>(file.weak_from_this().lock());
    for (int end = end_of_table; end <= fd && !end_of_table.compare_exchange_weak(end, fd + 1);) {
    }
    is_followed[fd] = true;
}

bool table::names(int fd, const Followed &file)
{
    return std::ranges::find(file.fds, fd) != file.fds.end();
}

void table::close(int fd, Followed &file)
{
    if (!names(fd, file))
        return;
    remove(fd, file);
    file.closed(fd);
}

void table::forget(Followed &file)
{
    while (!file.fds.empty())
        remove(file.fds.back(), file);
}

std::shared_ptr<Followed> table::find(int fd)
{
    for (;;) {
        std::shared_ptr<Followed> file = file_at(fd);

        if (!file || file->is_named_by(fd))
            return file;
        if (const Locked locked(file); !file->is_named_by(fd))
            close(fd, *file);
    }
}

table::Replacing::Replacing(int fd) : fd_(fd)
{
    Place &place = place_of(fd);
    const auto guard = lock_settled(place);

    place.replacer = this_thread();
    is_followed[fd] = true;
}

table::Replacing::~Replacing()
{
    Place &place = place_of(fd_);
    const std::lock_guard guard(place.lock);

    place.replacer = 0;
    is_followed[fd_] = place.file != nullptr;
}

void table::close(int fd)
{
    if (const Locked file(file_at(fd)); file)
        close(fd, *file);
}

std::vector<std::shared_ptr<Followed>> table::files()
{
    std::vector<std::shared_ptr<Followed>> all;

    for (int fd = 0; fd < end(); fd++) {
        if (auto file = file_at(fd); file && file->fds.front() == fd)
            all.push_back(std::move(file));
    }
    return all;
}

int table::end()
{
    return end_of_table;
}

} // namespace zwarp::sockets
