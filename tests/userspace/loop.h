// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Two QPs of one process, joined by hand. It needs nothing but rdma-core's header, of any release.
#pragma once

#include <infiniband/verbs.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(condition) check(condition, #condition, __LINE__)

inline void check(bool holds, const char *condition, int line)
{
    if (holds)
        return;
    std::fprintf(stderr, "line %d: not %s (errno %d)\n", line, condition, errno);
    std::exit(2);
}

constexpr unsigned remote_access =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned all_access = IBV_ACCESS_LOCAL_WRITE | remote_access;
constexpr uint32_t depth = 64, most_inline = 64, qkey = 7;

enum class Polling { plain, extended, on_events };

// A QP, and the CQ of both its queues.
struct End {
    End(ibv_pd *pd, ibv_qp_type type) : channel(ibv_create_comp_channel(pd->context))
    {
        ibv_cq_init_attr_ex cq_attr{};
        ibv_qp_init_attr_ex attr{};

        cq_attr.cqe = 2 * depth;
        cq_attr.channel = channel;
        cq_ex = ibv_create_cq_ex(pd->context, &cq_attr);
        CHECK(cq_ex != nullptr);
        attr.send_cq = attr.recv_cq = cq = ibv_cq_ex_to_cq(cq_ex);
        attr.cap = {depth, depth, 1, 1, most_inline};
        attr.qp_type = type;
        attr.sq_sig_all = 1;
        attr.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attr.pd = pd;
        attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
        qp = ibv_create_qp_ex(pd->context, &attr);
        CHECK(qp != nullptr);
    }

    ~End()
    {
        CHECK(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_destroy_comp_channel(channel) == 0);
    }

    void join(const End &peer, const ibv_ah_attr &path) const
    {
        const bool reliable = qp->qp_type == IBV_QPT_RC;
        ibv_qp_attr attr; // what no mask names stays uninitialised
        const auto move = [&](ibv_qp_state state, int mask_of_rc, int mask_of_ud) {
            attr.qp_state = state;
            CHECK(ibv_modify_qp(qp, &attr, IBV_QP_STATE | (reliable ? mask_of_rc : mask_of_ud)) == 0);
        };

        attr.port_num = attr.max_rd_atomic = attr.max_dest_rd_atomic = 1;
        attr.retry_cnt = attr.rnr_retry = 7;
        attr.qp_access_flags = remote_access;
        attr.pkey_index = attr.rq_psn = attr.sq_psn = 0;
        attr.timeout = attr.min_rnr_timer = 14;
        attr.qkey = qkey;
        attr.path_mtu = IBV_MTU_1024;
        attr.dest_qp_num = peer.qp->qp_num;
        attr.ah_attr = path;
        move(IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS,
             IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY);
        move(IBV_QPS_RTR,
             IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                 IBV_QP_MIN_RNR_TIMER,
             0);
        move(IBV_QPS_RTS,
             IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
             IBV_QP_SQ_PSN);
    }

    void post(ibv_send_wr request, ibv_sge sge) const
    {
        ibv_send_wr *bad = nullptr;

        request.sg_list = &sge;
        request.num_sge = 1;
        CHECK(ibv_post_send(qp, &request, &bad) == 0);
    }

    void expect(ibv_sge sge, uint64_t id = 0) const
    {
        ibv_recv_wr request{id, nullptr, &sge, 1}, *bad = nullptr;

        CHECK(ibv_post_recv(qp, &request, &bad) == 0);
    }

    // Returns the id of the next completion, which must be a success.
    uint64_t await(Polling how = Polling::plain) const // NOLINT(modernize-use-nodiscard)
    {
        ibv_poll_cq_attr attr{};
        ibv_wc done{};

        if (how == Polling::extended) {
            while (ibv_start_poll(cq_ex, &attr) != 0)
                sched_yield();
            done.wr_id = cq_ex->wr_id;
            done.status = cq_ex->status;
            ibv_end_poll(cq_ex);
        }
        for (bool armed = false; how != Polling::extended && ibv_poll_cq(cq, 1, &done) == 0; armed = !armed) {
            ibv_cq *which = nullptr;
            void *context = nullptr;

            if (how == Polling::plain) {
                sched_yield();
            } else if (!armed) {
                CHECK(ibv_req_notify_cq(cq, 0) == 0);
            } else {
                CHECK(ibv_get_cq_event(channel, &which, &context) == 0);
                ibv_ack_cq_events(which, 1);
            }
        }
        CHECK(done.status == IBV_WC_SUCCESS);
        return done.wr_id;
    }

    ibv_comp_channel *channel;
    ibv_cq_ex *cq_ex = nullptr;
    ibv_cq *cq = nullptr;
    ibv_qp *qp = nullptr;
};

// The first device.
struct Domain {
    Domain()
    {
        ibv_device **devices = ibv_get_device_list(nullptr);

        CHECK(devices != nullptr && *devices != nullptr);
        context = ibv_open_device(*devices);
        ibv_free_device_list(devices);
        CHECK(context != nullptr && ibv_query_gid(context, 1, 0, &path.grh.dgid) == 0);
        path.is_global = path.port_num = path.grh.hop_limit = 1;
        pd = ibv_alloc_pd(context);
    }

    ~Domain() { CHECK(ibv_dealloc_pd(pd) == 0 && ibv_close_device(context) == 0); }

    ibv_context *context = nullptr;
    ibv_pd *pd = nullptr;
    ibv_ah_attr path{}; // to itself
};

struct Loop : Domain {
    explicit Loop(ibv_qp_type type = IBV_QPT_RC) : near(pd, type), far(pd, type)
    {
        near.join(far, path);
        far.join(near, path);
    }

    End near, far;
};

inline ibv_sge whole(const ibv_mr *mr)
{
    return {reinterpret_cast<uintptr_t>(mr->addr), static_cast<uint32_t>(mr->length), mr->lkey};
}

inline ibv_send_wr request_for(ibv_wr_opcode opcode, uint64_t address = 0, uint32_t key = 0)
{
    ibv_send_wr request{};

    request.opcode = opcode;
    request.wr.rdma = {address, key};
    return request;
}
