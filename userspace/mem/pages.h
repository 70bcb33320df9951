// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Stands in for pinning. A region keeps the pages that it was registered with, wherever they go:
// those that the program gives up are first moved aside, and live there until no region has them.
//
// Allocators give pages up with their own locks held, so nothing is allocated under the locks here. The
// order is the engine's lock or an allocator's, the editors' lock, the access lock, and the table's lock.
//
// The table's lock is never held across a system call. One that unmaps may sleep until a
// userfaultfd's monitor has read its event, and that thread's own calls must look in the table.
#pragma once

#include <forward_list>
#include <map>

#include "lib/futex.h"
#include "userspace/mem/pool.h"
#include "userspace/mem/protection.h"

namespace zwarp::user {

// Shares the access lock. Meanwhile registered pages stay where and as they are. One inside another is cheap.
class Access {
public:
    Access()
    {
        if (is_outermost_)
            enter();
    }

    ~Access()
    {
        if (is_outermost_)
            leave();
    }

    Access(const Access &) = delete;
    Access &operator=(const Access &) = delete;

    // Set from before the lock is taken until after it is released, for a signal handler to see.
    [[gnu::tls_model("initial-exec")]] static constinit inline thread_local volatile bool is_mine = false;
    // How many the thread has begun.
    [[gnu::tls_model("initial-exec")]] static constinit inline thread_local uint64_t serial = 0;

private:
    static void enter();
    static void leave();

    bool is_outermost_ = !is_mine;
};

// Some of a region's pages that lie together, and have one protection.
struct Run {
    Range now;
    int protection;
    bool aside; // the mapping is ours, not the program's
};

// By the address that each was registered at.
using Runs = std::map<uintptr_t, Run, std::less<>, Pooled<std::pair<const uintptr_t, Run>>>;

// A region's pages. The addresses given to it are those of the time of registration.
class Pages {
public:
    // Those of an on-demand region are whichever lie in the range. See odp.cpp before using them.
    Pages(Range range, bool on_demand);
    ~Pages();
    Pages(const Pages &) = delete;
    Pages &operator=(const Pages &) = delete;

    // In a forked child the pages are still the parent's, and cannot be used.
    [[nodiscard]] bool is_inherited() const;

    // Returns where the bytes are, or null unless they lie together and allow this kind of access.
    [[nodiscard]] uint8_t *find(const Access &held, uintptr_t address, size_t length, int protection) const;
    void read(const Access &held, uintptr_t address, uint8_t *to, size_t length) const;
    void write(const Access &held, uintptr_t address, const uint8_t *from, size_t length) const;

private:
    Runs *runs_;
    const void *table_;
    bool on_demand_;
};

// Holds the editors' or the table's lock. A signal handler may unmap or protect memory, so signals have to
// wait.
class MaskedLock {
public:
    explicit MaskedLock(Futex &mutex);
    ~MaskedLock();
    MaskedLock(const MaskedLock &) = delete;
    MaskedLock &operator=(const MaskedLock &) = delete;

private:
    Futex &mutex_;
    uint64_t signals_ = 0;
};

// Brackets one system call that changes the mappings of registered pages. Ranges are whole pages,
// at the addresses that they have now. What returns false has run out of memory.
class Remapping {
public:
    static bool is_needed(Range range);

    explicit Remapping(const Claimed &claimed);
    ~Remapping();

    // The first stretch of registered pages, which is empty if there is none.
    [[nodiscard]] Range first_registered(Range range) const;

    // The range stays mapped, so that no other thread is given its addresses before the call.
    // Stretches beyond this many are copied, and so are no longer shared with other mappings.
    [[nodiscard]] bool set_aside(Range range, size_t most_moved = SIZE_MAX);
    // Undoes that, after the call has failed.
    void put_back();

    // Must come before the call, for the notes below.
    [[nodiscard]] bool isolate(Range range);
    // Before a call that may move these pages: their addresses can have a new owner before it returns.
    void note_departure(Range range);
    void note_move(Range range, uintptr_t to);
    // A call that failed may have got part of the way.
    void note_protection(Range range, int protection, bool certain);

private:
    struct Step {
        Range from;
        uintptr_t to;
        bool was_aside;
        bool emptied; // the old mapping has lost the pages
    };

    bool steer_clear(Step &step) const;
    static void undo(const Step &step);

    MaskedLock lock_;
    Claimed claimed_;
    std::forward_list<Step, Pooled<Step>> steps_;
};

// Brackets one system call that may take pages from on-demand regions. No access to them is under way
// meanwhile. The call may sleep for long, so no lock is held over it.
class Unmapping {
public:
    explicit Unmapping(Range range);
    ~Unmapping();
    Unmapping(const Unmapping &) = delete;
    Unmapping &operator=(const Unmapping &) = delete;

    static bool concerns(const Access &held, Range pages);

private:
    Range range_; // empty unless it is listed
    Unmapping *next_ = nullptr;
};

} // namespace zwarp::user
