// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Each bind makes a new binding, so that a message under way never sees its bounds change.
#include <memory>

#include "userspace/mem/mr.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

Window *find_window(zw_qp *qp, uint32_t key)
{
    const auto &keys = Qp::from(qp).device.keys;
    const auto found = keys.find(key >> ZW_KEY_SHIFT);
    Window *window = found != keys.end() ? found->second.window : nullptr;

    return window != nullptr && Pd::from(window->pd).domain() == qp->pd ? window : nullptr;
}

Region *make_binding(zw_qp *qp, const zw_request &request, bool tied)
{
    std::unique_ptr<Region> binding(new (std::nothrow) Region{});
    zw_mr *parent = zw_host_mr_get(qp, request.binding.lkey);

    if (!binding || parent == nullptr ||
        !zw_mw_describe(binding.get(), qp, parent, request.remote_addr, &request.binding, tied)) {
        zw_host_mr_put(parent);
        return nullptr;
    }
    binding->start = Region::from(parent).registered(request.remote_addr);
    binding->key = request.remote_key >> ZW_KEY_SHIFT << ZW_KEY_SHIFT | request.binding.key;
    Region::from(parent).windows++;
    return binding.release();
}

} // namespace

Window::Window(Pd &owner, ibv_mw_type kind)
    : ibv_mw{.context = owner.context, .pd = &owner, .rkey = 0, .handle = 0, .type = kind},
      quota_(owner.device.windows), pd_use_(owner.users)
{
    require(kind == IBV_MW_TYPE_1 || kind == IBV_MW_TYPE_2, EINVAL);
    rkey = first_key_ = add_key(owner.device, {.window = this});
}

Window::~Window()
{
    unbind();
    Pd::from(pd).device.keys.erase(first_key_ >> ZW_KEY_SHIFT);
}

void Window::unbind()
{
    if (binding == nullptr)
        return;
    binding->ended = true;
    Region::from(binding->parent).windows--;
    zw_host_mr_put(std::exchange(binding, nullptr));
}

void untie_windows(Device &device, const zw_qp &qp)
{
    for (const auto &[index, keyed] : device.keys) {
        if (keyed.window != nullptr && keyed.window->binding != nullptr && keyed.window->binding->only == &qp)
            keyed.window->unbind();
    }
}

void install_window_verbs(verbs_context &verbs)
{
    ibv_context_ops &ops = verbs.context.ops;

    ops.alloc_mw = [](ibv_pd *pd, ibv_mw_type type) {
        return locked_maker([&]() -> ibv_mw * { return new Window(Pd::from(pd), type); });
    };
    ops.dealloc_mw = [](ibv_mw *window) {
        return locked_verb([&] { delete static_cast<Window *>(window); });
    };
    ops.bind_mw = [](ibv_qp *qp, ibv_mw *window, ibv_mw_bind *how) {
        return Qp::from(qp).send_ring.bind(*window, *how, [qp] { Qp::from(qp).ring(); });
    };
}

extern "C" bool zw_host_bind(zw_qp *qp, const zw_request *req)
{
    Window *window = find_window(qp, req->remote_key);
    const bool tied = window != nullptr && window->type == IBV_MW_TYPE_2;
    Region *binding = nullptr;

    if (window == nullptr || (tied && window->binding != nullptr))
        return false;
    if (tied || req->binding.length != 0) {
        binding = make_binding(qp, *req, tied);
        if (binding == nullptr)
            return false;
    }
    window->unbind();
    window->binding = binding;
    Qp::from(qp).has_windows |= tied;
    return true;
}

// A window of type 1 is shared by its domain's QPs, so only another bind can end it.
extern "C" bool zw_host_invalidate(zw_qp *qp, u32 key, bool by_peer)
{
    Window *window = find_window(qp, key);

    if (window == nullptr || window->type != IBV_MW_TYPE_2)
        return false;
    if (window->binding == nullptr)
        return !by_peer;
    if (window->binding->key != key || (by_peer && window->binding->only != qp))
        return false;
    window->unbind();
    return true;
}

} // namespace zwarp::user
