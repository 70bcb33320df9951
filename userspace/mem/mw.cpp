// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Each bind makes a new binding, so that a message under way never sees its bounds change.
#include <memory>

#include "userspace/mem/mr.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

void gather_qps(Pd &pd, MwUsers &users)
{
    for (const auto &[number, qp] : Qp::all()) {
        if (qp->core.pd == pd.identity())
            qp->join(users);
    }
}

Mr *make_binding(zw_qp *qp, const zw_request &request, bool tied)
{
    std::unique_ptr<Mr> binding(new (std::nothrow) Mr{});
    zw_mr *parent = zw_host_mr_get(qp, request.binding.lkey);

    if (!binding || parent == nullptr ||
        !zw_mw_describe(binding.get(), qp, parent, request.remote_addr, &request.binding, tied)) {
        zw_host_mr_put(parent);
        return nullptr;
    }
    binding->start = Mr::from(parent).registered(request.remote_addr);
    binding->key = request.remote_key >> ZW_KEY_SHIFT << ZW_KEY_SHIFT | request.binding.key;
    Mr::from(parent).mws++;
    return binding.release();
}

} // namespace

MwUsers &Pd::gather_mw_users()
{
    if (mw_users)
        return *mw_users;

    MwUsers &made = mw_users.emplace();

    if (const int error = error_of([&] { gather_qps(*this, made); })) {
        mw_users.reset();
        refuse(error);
    }
    return made;
}

Mw::Mw(Pd &owner, ibv_mw_type kind)
    : ibv_mw{.context = owner.context, .pd = &owner, .rkey = 0, .handle = 0, .type = kind},
      quota_(owner.device.mws), pd_use_(owner.users)
{
    require(kind == IBV_MW_TYPE_1 || kind == IBV_MW_TYPE_2, EINVAL);
    owner.root().gather_mw_users();
    rkey = first_key_ = add_key(owner.device, {.mw = this});
}

Mw::~Mw()
{
    unbind();
    Pd::from(pd).device.keys.erase(first_key_ >> ZW_KEY_SHIFT);
}

void Mw::unbind()
{
    if (binding == nullptr)
        return;
    binding->ended = true;
    Mr::from(binding->parent).mws--;
    zw_host_mr_put(std::exchange(binding, nullptr));
}

void untie_mws(Device &device, const zw_qp &qp)
{
    for (const auto &[index, keyed] : device.keys) {
        if (keyed.mw != nullptr && keyed.mw->binding != nullptr && keyed.mw->binding->only == &qp)
            keyed.mw->unbind();
    }
}

void install_mw_verbs(verbs_context &verbs)
{
    ibv_context_ops &ops = verbs.context.ops;

    ops.alloc_mw = [](ibv_pd *pd, ibv_mw_type type) {
        return locked_maker([&]() -> ibv_mw * { return new Mw(Pd::from(pd), type); });
    };
    ops.dealloc_mw = [](ibv_mw *mw) { return locked_verb([&] { delete static_cast<Mw *>(mw); }); };
    ops.bind_mw = [](ibv_qp *qp, ibv_mw *mw, ibv_mw_bind *how) {
        if (qp->qp_type == IBV_QPT_XRC_RECV)
            return EINVAL;
        return Qp::from(qp).send_ring.bind(*mw, *how, [qp] { Qp::from(qp).ring_doorbell(); });
    };
}

extern "C" bool zw_host_bind(zw_qp *qp, const zw_request *req)
{
    Mw *mw = find_key(*qp, req->remote_key).mw;
    const bool tied = mw != nullptr && mw->type == IBV_MW_TYPE_2;
    Mr *binding = nullptr;

    if (mw == nullptr || (tied && mw->binding != nullptr))
        return false;
    if (tied || req->binding.length != 0) {
        binding = make_binding(qp, *req, tied);
        if (binding == nullptr)
            return false;
    }
    mw->unbind();
    mw->binding = binding;
    Qp::from(qp).has_mws |= tied;
    return true;
}

// A window of type 1 is shared by its PD's QPs, so only another bind can end it.
extern "C" bool zw_host_invalidate(zw_qp *qp, u32 key, bool by_peer)
{
    Mw *mw = find_key(*qp, key).mw;

    if (mw == nullptr || mw->type != IBV_MW_TYPE_2)
        return false;
    if (mw->binding == nullptr)
        return !by_peer;
    if (mw->binding->key != key || (by_peer && mw->binding->only != qp))
        return false;
    mw->unbind();
    return true;
}

} // namespace zwarp::user
