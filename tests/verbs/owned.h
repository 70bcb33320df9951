// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Ownership of the libraries' objects.
#pragma once

#include <cstdlib>
#include <iostream>
#include <memory>
#include <type_traits>

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include "check.h"

namespace verbs_test {

template <auto destroy>
struct Destroy {
    template <typename T>
    void operator()(T *object) const
    {
        if constexpr (std::is_void_v<decltype(destroy(object))>) {
            destroy(object);
        } else if (destroy(object) != 0) {
            // A destructor cannot throw, and this must not pass unseen.
            std::cout << "FAILED to destroy an object" << std::endl;
            std::_Exit(EXIT_FAILURE);
        }
    }
};

// These two verbs are static, and so cannot be part of a type that files share.
struct DestroyMw {
    void operator()(ibv_mw *window) const { Destroy<ibv_dealloc_mw>()(window); }
};

struct DestroyXrcd {
    void operator()(ibv_xrcd *domain) const { Destroy<ibv_close_xrcd>()(domain); }
};

using Context = std::unique_ptr<ibv_context, Destroy<ibv_close_device>>;
using Pd = std::unique_ptr<ibv_pd, Destroy<ibv_dealloc_pd>>;
using Mr = std::unique_ptr<ibv_mr, Destroy<ibv_dereg_mr>>;
using Mw = std::unique_ptr<ibv_mw, DestroyMw>;
using Ah = std::unique_ptr<ibv_ah, Destroy<ibv_destroy_ah>>;
using Srq = std::unique_ptr<ibv_srq, Destroy<ibv_destroy_srq>>;
using Xrcd = std::unique_ptr<ibv_xrcd, DestroyXrcd>;
using Cq = std::unique_ptr<ibv_cq, Destroy<ibv_destroy_cq>>;
using Qp = std::unique_ptr<ibv_qp, Destroy<ibv_destroy_qp>>;
using CqChannel = std::unique_ptr<ibv_comp_channel, Destroy<ibv_destroy_comp_channel>>;
using CmId = std::unique_ptr<rdma_cm_id, Destroy<rdma_destroy_id>>;
using CmChannel = std::unique_ptr<rdma_event_channel, Destroy<rdma_destroy_event_channel>>;
// The QP of an identifier, without the identifier itself.
using CmQp = std::unique_ptr<rdma_cm_id, Destroy<rdma_destroy_qp>>;

inline Pd make_pd(ibv_context *context)
{
    return Pd(created(ibv_alloc_pd(context), "ibv_alloc_pd"));
}

inline Cq make_cq(ibv_context *context, int entries)
{
    return Cq(created(ibv_create_cq(context, entries, nullptr, nullptr, 0), "ibv_create_cq"));
}

class Descriptor {
public:
    explicit Descriptor(int number) : number_(number) {}
    ~Descriptor() { close(number_); }
    Descriptor(const Descriptor &) = delete;
    Descriptor &operator=(const Descriptor &) = delete;

    [[nodiscard]] int get() const { return number_; }

private:
    int number_;
};

} // namespace verbs_test
