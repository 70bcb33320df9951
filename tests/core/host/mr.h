// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "tests/core/host/base.h"

namespace zwarp::model {

constexpr u32 all_access = ZW_LOCAL_WRITE | ZW_REMOTE_ACCESS | ZW_BINDABLE;

// The offset of the first aligned word in any region of an Endpoint.
constexpr u32 first_word = 5;

using Sges = std::vector<zw_bound_sge>;

// Pages are counted from a region's start, and are small so that short messages span several.
constexpr u32 page_size = 1024;

enum class Page : u8 {
    present,
    absent,
    hole,
    going, // present when the core asks, but not when it makes the access
    gone,  // absent, and the core has yet to be told
};

Bytes noise(size_t size, u64 seed);

// Registered memory between guard bytes. It starts out as noise of its own, so any region serves as a
// source or as a sink. Its end checks the guards and the reference count.
class Mr : public zw_mr {
public:
    Mr(const zw_mr &attributes, u32 key);
    // A window's binding. It has no bytes of its own, but stands for its parent's from that address on.
    Mr(const zw_mr &mw, u32 key, u64 parent_addr);
    Mr(const Mr &) = delete;
    ~Mr();

    zw_bound_sge sge(u32 offset, u32 size) const { return {base + offset, size, key, nullptr}; }
    zw_bound_sge whole() const { return sge(0, length); }

    Bytes bytes(u32 offset, u32 size) const;
    Bytes bytes() const { return bytes(0, length); }
    u64 word(u32 offset) const;
    void set_word(u32 offset, u64 value);
    Bytes original() const;
    bool unchanged() const { return bytes() == original(); }
    // Changes every byte, as a program does that reuses a buffer.
    void scribble();
    // Changes a byte in every thousand; twice is not at all.
    void invert();

    // Makes it an on-demand region, if it is not one yet.
    void set_pages(Page state, u32 offset = 0, u32 size = UINT32_MAX);
    // Those that hold these addresses. There are none unless it is on demand.
    std::span<Page> pages(u64 addr, u32 size);
    // Whether an access by the core finds all its pages.
    bool reach(u64 addr, u32 size);

    // For the core, which must hold the region and stay inside it.
    std::span<u8> touch(u64 addr, u32 size);
    // Takes or drops a reference, and for a binding one to its parent too.
    void hold(int change);

    const u32 key;
    int holders = 0;
    bool registered = true;
    bool peer_may_invalidate = false;

private:
    Bytes storage_;
    std::vector<Page> pages_;
    u64 parent_addr_ = 0;
};

struct Mw {
    bool tied; // of type 2
    Mr *binding = nullptr;
};

} // namespace zwarp::model
