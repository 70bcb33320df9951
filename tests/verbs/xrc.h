// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The objects of XRC.
#pragma once

#include <fcntl.h>

#include "link.h"

namespace verbs_test {

inline ibv_xrcd *try_open_xrcd(ibv_context *context, int file, int flags)
{
    ibv_xrcd_init_attr wanted{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, file, flags};

    return ibv_open_xrcd(context, &wanted);
}

inline Xrcd open_xrcd(ibv_context *context, int file = -1, int flags = O_CREAT)
{
    return Xrcd(created(try_open_xrcd(context, file, flags), "ibv_open_xrcd"));
}

inline ibv_qp *try_open_qp(ibv_xrcd *domain, std::uint32_t number)
{
    ibv_qp_open_attr wanted{IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE, number,
                            domain, nullptr, IBV_QPT_XRC_RECV};

    return ibv_open_qp(domain->context, &wanted);
}

// With a PD, a CQ and a buffer of its own.
struct XrcSrq {
    XrcSrq(ibv_xrcd *domain, std::size_t size)
        : pd(make_pd(domain->context)), cq(make_cq(domain->context, 64)),
          buffer(pd.get(), size, atomic_rights)
    {
        ibv_srq_init_attr_ex wanted{};

        wanted.attr = {16, 1, 0};
        wanted.comp_mask =
            IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
        wanted.srq_type = IBV_SRQT_XRC;
        wanted.pd = pd.get();
        wanted.xrcd = domain;
        wanted.cq = cq.get();
        srq.reset(created(ibv_create_srq_ex(domain->context, &wanted), "ibv_create_srq_ex"));
        succeed(ibv_get_srq_num(srq.get(), &number), "ibv_get_srq_num");
    }

    void receive(std::uint64_t id) const
    {
        Sges sges = buffer.sges();
        ibv_recv_wr request{id, nullptr, sges.data(), 1};
        ibv_recv_wr *refused = nullptr;

        succeed(ibv_post_srq_recv(srq.get(), &request, &refused), "ibv_post_srq_recv");
    }

    // The message fills the buffer, and its id is its phase.
    void expect(std::uint64_t id, std::uint32_t target) const
    {
        const ibv_wc done = next_completion(cq.get());

        require(done.status == IBV_WC_SUCCESS && done.wr_id == id && done.byte_len == buffer.size(),
                "receive ", done.wr_id, " ended with '", ibv_wc_status_str(done.status), "' and ",
                done.byte_len, " bytes");
        require(done.qp_num == target, "a completion names the wrong QP");
        buffer.expect(id);
    }

    Pd pd;
    Cq cq;
    Region buffer;
    Srq srq;
    std::uint32_t number = 0;
};

inline Shape target_in(const Xrcd &domain)
{
    return {.xrcd = domain.get(), .type = IBV_QPT_XRC_RECV};
}

} // namespace verbs_test
