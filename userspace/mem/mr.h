// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Protection domains, and the memory that keys name.
#pragma once

#include <memory>

#include "userspace/mem/pages.h"
#include "userspace/verbs/ucontext.h"

namespace zwarp::user {

// A window may be ended through any QP of its PD, and nothing must touch it afterwards. So those QPs
// all join this.
struct MwUsers final : Task {
    void run() override {}
};

struct Pd : ibv_pd {
    Pd(Context &owner, Pd *wrapped);

    static Pd &from(ibv_pd *pd) { return *static_cast<Pd *>(pd); }
    // A parent domain is a second name for the PD that it wraps.
    Pd &root() { return wrapped_ != nullptr ? wrapped_->root() : *this; }
    const void *identity() { return &root(); }
    // Of a root. An XRC SRQ joins them at once, on behalf of its targets.
    MwUsers &gather_mw_users();

    Device &device;
    int users = 0;
    std::optional<MwUsers> mw_users; // once it has had a window or an XRC SRQ

private:
    Pd *wrapped_;
    Use quota_, owner_use_;
};

// A registration or a window's binding. It goes with its last reference.
struct Mr : zw_mr {
    static Mr &from(zw_mr *mr) { return *static_cast<Mr *>(mr); }

    [[nodiscard]] bool has_ended() const { return ended || (parent != nullptr && from(parent).ended); }
    // What its pages call one of its addresses.
    [[nodiscard]] uintptr_t registered(u64 address) const { return start + (address - base); }
    [[nodiscard]] const Pages &pages() const { return *(parent != nullptr ? from(parent) : *this).own_pages; }

    // Each takes the access lock.
    void read(u64 address, u8 *to, size_t size) const { pages().read({}, registered(address), to, size); }
    void write(u64 address, const u8 *from, size_t size) const
    {
        pages().write({}, registered(address), from, size);
    }

    std::unique_ptr<Pages> own_pages; // a binding has its parent's
    std::shared_ptr<int> prefetches;  // they end with this, if it is on demand
    uintptr_t start = 0;              // where its base lay in this process when it was registered
    uint32_t key = 0;
    std::atomic<int> references{1};
    int mws = 0;
    bool ended = false;
};

// While one lives, its thread takes and drops references to a region many at a time, since other threads
// may be using the same count. Nothing can be deregistered meanwhile, and the thread runs only one QP.
class SpareReferences {
public:
    SpareReferences();
    ~SpareReferences();
    SpareReferences(const SpareReferences &) = delete;
    SpareReferences &operator=(const SpareReferences &) = delete;

    // The region that they are for, if it has this key.
    [[nodiscard]] Mr *find(uint32_t key) const { return mr_ != nullptr && mr_->key == key ? mr_ : nullptr; }
    void take(Mr &mr);
    void give(Mr &mr);

private:
    void turn_to(Mr *mr);

    Mr *mr_ = nullptr;
    int count_ = 0; // at least one, while there is a region
};

struct Mw : ibv_mw {
    Mw(Pd &owner, ibv_mw_type kind);
    ~Mw();

    void unbind();

    Mr *binding = nullptr;

private:
    Use quota_, pd_use_;
    uint32_t first_key_ = 0; // the program may change rkey
};

Mr *region_of(Keyed named);
Keyed find_key(const Device &device, uint32_t key);
// Another PD's window is not found, since it belongs to another poll group.
Keyed find_key(zw_qp &qp, uint32_t key);
// Returns an unused key, whose place in the device's table now holds this.
uint32_t add_key(Device &device, Keyed what);

// Ends the windows of type 2 that were bound through this QP.
void untie_mws(Device &device, const zw_qp &qp);

// Calls the visitor with the region, address and length of each piece of the next bytes at a cursor.
template <typename Visitor>
void for_each_piece(zw_cursor cursor, uint32_t length, Visitor visit)
{
    while (length != 0) {
        u64 address = 0;
        const uint32_t piece = zw_cursor_next(&cursor, length, &address);

        visit(Mr::from(cursor.sge->mr), address, piece);
        length -= piece;
    }
}

} // namespace zwarp::user
