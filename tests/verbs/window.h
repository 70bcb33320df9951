// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A memory window of either type, and the QP that binds it.
#pragma once

#include "check.h"
#include "endpoint.h"

namespace verbs_test {

// A region with these alone can be reached only through its windows.
constexpr unsigned window_rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

class Window {
public:
    static constexpr std::uint64_t id = 0xffff'0000'0000'0003;

    Window(const Endpoint &owner, ibv_mw_type type)
        : owner_(owner), mw_(created(ibv_alloc_mw(owner.pd(), type), "ibv_alloc_mw")), key_(mw_->rkey)
    {
    }

    [[nodiscard]] std::uint32_t key() const { return key_; }
    void deallocate() { mw_.reset(); }

    // Returns the error number.
    [[nodiscard]] int post_bind(const Region &region, Piece piece, unsigned rights)
    {
        ibv_mw_bind bind{
            id, IBV_SEND_SIGNALED, {region.mr(), region.remote(piece.offset).address, piece.length, rights}};

        if (mw_->type == IBV_MW_TYPE_1)
            return post_type_1(bind);
        key_ = ibv_inc_rkey(key_);
        return owner_.try_post({{.id = id,
                                 .opcode = IBV_WR_BIND_MW,
                                 .remote = {0, key_},
                                 .window = mw_.get(),
                                 .binding = bind.bind_info}});
    }

    Remote bind(const Region &region, Piece piece, unsigned rights = remote_rights)
    {
        succeed(post_bind(region, piece, rights), "posting a bind");
        expect_completion(IBV_WC_BIND_MW);
        return {(rights & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : region.remote(piece.offset).address, key_};
    }

    void invalidate()
    {
        if (mw_->type == IBV_MW_TYPE_1)
            succeed(post_type_1({id, IBV_SEND_SIGNALED, {}}), "ibv_bind_mw");
        else
            owner_.post({id, IBV_WR_LOCAL_INV, {}, {0, key_}});
        expect_completion(mw_->type == IBV_MW_TYPE_1 ? IBV_WC_BIND_MW : IBV_WC_LOCAL_INV);
    }

private:
    int post_type_1(ibv_mw_bind bind)
    {
        const int error = ibv_bind_mw(owner_.qp(), mw_.get(), &bind);

        key_ = mw_->rkey;
        return error;
    }

    void expect_completion(ibv_wc_opcode opcode) const
    {
        const ibv_wc done = owner_.expect_send(id);

        require(done.opcode == opcode, "completed with opcode ", done.opcode, ", not ", opcode);
    }

    const Endpoint &owner_;
    Mw mw_;
    std::uint32_t key_;
};

} // namespace verbs_test
