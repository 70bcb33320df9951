// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Registered memory between two guard zones, which every check of it covers.
#pragma once

#include <vector>

#include "owned.h"
#include "pattern.h"

namespace verbs_test {

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;
constexpr std::size_t page = 4 * kib;
constexpr unsigned all_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
constexpr unsigned atomic_rights = all_rights | IBV_ACCESS_REMOTE_ATOMIC;

struct Piece {
    std::size_t offset;
    std::size_t length;
};

// One message, in the order of its pieces.
using Pieces = std::vector<Piece>;
using Sges = std::vector<ibv_sge>;

struct Remote {
    std::uint64_t address = 0;
    std::uint32_t key = 0;
};

enum class Paging {
    pinned,
    on_demand,
    // On demand too. The memory is shared, so it keeps its data when it is unmapped after each change.
    evicted,
};

class Region {
public:
    // Of the regions that are made from now on.
    static inline Paging paging = Paging::pinned;

    // Starts blank, page_offset bytes into a page.
    Region(ibv_pd *pd, std::size_t size, unsigned rights = all_rights, std::size_t page_offset = 0);

    [[nodiscard]] Bytes bytes() const { return bytes_; }
    // With the guards.
    [[nodiscard]] Bytes mapping() const { return {mapping_.get(), mapping_.get_deleter().length}; }
    [[nodiscard]] std::size_t size() const { return bytes_.size(); }
    [[nodiscard]] Sges sges() const;
    [[nodiscard]] Sges sges(const Pieces &pieces) const;
    [[nodiscard]] Remote remote(std::size_t offset = 0) const;
    [[nodiscard]] ibv_mr *mr() const { return mr_.get(); }
    void deregister() { mr_.reset(); }

    void fill(std::size_t phase) const { fill({{0, size()}}, phase); }
    void fill(const Pieces &pieces, std::size_t phase) const;
    void blank() const;
    void scribble() const;

    void expect(std::size_t phase) const { expect({{0, size()}}, phase); }
    // Whatever lies between the pieces must be blank.
    void expect(const Pieces &pieces, std::size_t phase) const;
    void expect_blank() const { expect({}, 0); }
    void expect_guards() const;

private:
    struct Unmap {
        std::size_t length;
        void operator()(std::uint8_t *start) const;
    };

    void expect_gap(std::size_t from, std::size_t to) const;
    void evict() const;

    Paging paging_ = paging;
    std::unique_ptr<std::uint8_t, Unmap> mapping_;
    Bytes bytes_;
    Mr mr_;
};

} // namespace verbs_test
