// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Where a UD QP sends to.
#pragma once

#include "check.h"
#include "endpoint.h"

namespace verbs_test {

constexpr std::size_t grh_size = sizeof(ibv_grh);
constexpr std::uint32_t multicast_qp = 0xff'ffff;

struct Route {
    Route(Ah handle, std::uint32_t number) : ah(std::move(handle)), qp_num(number) {}

    Route(const Endpoint &from, const QpAddress &to, std::uint8_t traffic_class = 0) : qp_num(to.number)
    {
        ibv_ah_attr vector = from.device().address_vector(to.gid);

        vector.grh.traffic_class = traffic_class;
        ah.reset(created(ibv_create_ah(from.pd(), &vector), "ibv_create_ah"));
    }

    [[nodiscard]] Request datagram(std::uint64_t id, Sges sges, std::uint32_t qkey = default_qkey) const
    {
        return {.id = id,
                .opcode = IBV_WR_SEND,
                .local = std::move(sges),
                .remote = {0, qkey},
                .route = ah.get(),
                .qp_num = qp_num};
    }

    Ah ah;
    std::uint32_t qp_num;
};

} // namespace verbs_test
