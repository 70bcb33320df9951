// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An on-demand region over memory that the case maps itself.
#pragma once

#include "pinned.h"

namespace verbs_test {

struct Paged {
    Paged(ibv_pd *pd, Bytes bytes, unsigned rights = atomic_rights)
        : mr(created(ibv_reg_mr(pd, bytes.data(), bytes.size(), rights | IBV_ACCESS_ON_DEMAND), "ibv_reg_mr"))
    {
    }

    // An implicit region, which is the whole address space.
    explicit Paged(ibv_pd *pd) : Paged(pd, {static_cast<std::uint8_t *>(nullptr), SIZE_MAX}) {}

    [[nodiscard]] Remote remote(Bytes part) const
    {
        return {reinterpret_cast<std::uintptr_t>(part.data()), mr->rkey};
    }

    [[nodiscard]] Sges sges(Bytes part) const
    {
        return {{remote(part).address, static_cast<std::uint32_t>(part.size()), mr->lkey}};
    }

    Mr mr;
};

inline void expect_pattern(Bytes bytes, std::size_t phase)
{
    const std::size_t good = match_pattern(bytes, phase);

    require(good == bytes.size(), "byte ", good, " of ", bytes.size(), " is wrong");
}

inline void run_request(const Endpoint &end, const Request &request)
{
    end.post(request);
    end.expect_send(request.id);
}

// Both return once the data is in place.
inline void write_to(const Link &link, Remote target, std::size_t length, std::size_t phase)
{
    const Region source(link.active.pd(), length);

    source.fill(phase);
    run_request(link.active, {1, IBV_WR_RDMA_WRITE, source.sges(), target});
    settle(link.active, link.passive);
}

inline void expect_read(const Link &link, Remote source, std::size_t length, std::size_t phase)
{
    const Region copy(link.active.pd(), length);

    run_request(link.active, {1, IBV_WR_RDMA_READ, copy.sges(), source});
    during("a Read", [&] { copy.expect(phase); });
}

} // namespace verbs_test
