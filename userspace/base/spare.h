// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <array>
#include <memory>

#include "lib/stripe.h"

namespace zwarp::user {

// A large buffer is left for the same thread's next use, while it is still in that CPU's cache.
template <typename Buffer>
class Spare {
public:
    struct GiveBack {
        void operator()(Buffer *buffer) const { delete slots[stripe::mine()].buffer.exchange(buffer); }
    };
    using Pointer = std::unique_ptr<Buffer, GiveBack>;

    static Pointer take()
    {
        Buffer *kept = slots[stripe::mine()].buffer.exchange(nullptr);

        return Pointer(kept != nullptr ? kept : new Buffer);
    }

private:
    struct alignas(stripe::alignment) Slot {
        std::atomic<Buffer *> buffer{nullptr};
    };

    static constinit inline std::array<Slot, stripe::count> slots;
};

} // namespace zwarp::user
