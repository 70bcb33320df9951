// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Protection domains, and the memory that keys name. Nothing is pinned: a region is a range of addresses.
#pragma once

#include <sys/uio.h>

#include "userspace/context.h"

namespace zwarp::user {

struct Pd : ibv_pd {
    Pd(Context &owner, Pd *wrapped);

    static Pd &from(ibv_pd *pd) { return *static_cast<Pd *>(pd); }
    // A parent domain is a second name for the PD that it wraps.
    [[nodiscard]] const void *domain() const { return wrapped_ != nullptr ? wrapped_->domain() : this; }

    Device &device;
    int users = 0;

private:
    Pd *wrapped_;
    Use quota_, owner_use_;
};

// A registration or a window's binding. It goes with its last reference.
struct Region : zw_region {
    static Region &from(zw_region *region) { return *static_cast<Region *>(region); }

    [[nodiscard]] u8 *at(u64 address) const { return reinterpret_cast<u8 *>(start + (address - base)); }
    [[nodiscard]] bool has_ended() const { return ended || (parent != nullptr && from(parent).ended); }

    uintptr_t start = 0; // where its base lies in this process
    uint32_t key = 0;
    int references = 1;
    int windows = 0;
    bool ended = false;
};

struct Window : ibv_mw {
    Window(Pd &owner, ibv_mw_type kind);
    ~Window();
    Window(const Window &) = delete;
    Window &operator=(const Window &) = delete;

    void unbind();

    Region *binding = nullptr;

private:
    Use quota_, pd_use_;
    uint32_t first_key_ = 0; // the program may change rkey
};

// Returns an unused key, whose place in the device's table now holds this.
uint32_t add_key(Device &device, Keyed what);

// Afterwards no QP touches the region's memory. One that was in the middle of that is aborted.
void revoke(Region &region);

// Ends the windows of type 2 that were bound through this QP.
void untie_windows(Device &device, const zw_qp &qp);

// Appends the next bytes at a cursor to a list with room for ZW_MAX_SPANS more, and returns its end.
iovec *gather(iovec *pieces, zw_cursor cursor, uint32_t length);

// unmapping.cpp: revokes a region when its memory is unmapped or replaced.
void watch_mapping(Region &region);
void forget_mapping(Region &region);

} // namespace zwarp::user
