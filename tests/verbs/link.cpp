// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "link.h"

#include "check.h"

namespace verbs_test {
namespace {

constexpr std::uint64_t helper_id = 0xffff'0000'0000'0001;

Endpoint responder_to(const Endpoint &initiator, const Rig &rig, const Shape &shape)
{
    if (initiator.by_hand())
        return rig.passive_by_hand(shape);
    initiator.connect();
    return {rig.listener.next_request().id, rig.adjust(shape)};
}

} // namespace

Shape Rig::adjust(Shape shape) const
{
    shape.by_hand |= options.by_hand || shape.type != IBV_QPT_RC;
    shape.wr_calls |= options.wr_calls;
    return shape;
}

Endpoint Rig::initiator(const Shape &shape) const
{
    if (adjust(shape).by_hand)
        return active_by_hand(shape);
    return {options.active, options.passive, options.port, adjust(shape)};
}

Endpoint Rig::active_by_hand(const Shape &shape) const
{
    return Endpoint(Device::of(options.active), adjust(shape));
}

Endpoint Rig::passive_by_hand(const Shape &shape) const
{
    return Endpoint(Device::of(options.passive), adjust(shape));
}

ibv_context *Rig::passive_context(bool by_hand) const
{
    return by_hand || options.by_hand ? Device::of(options.passive).context() : listener.context();
}

Link::Link(const Rig &rig, const Shape &active_shape, const Shape &passive_shape)
    : active(rig.initiator(active_shape)), passive(responder_to(active, rig, passive_shape))
{
    if (active.by_hand()) {
        passive.join(active.address());
        active.join(passive.address());
        return;
    }
    passive.accept();
    expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED);
    // siw offers no ready-to-receive message, so its responder would never be
    // allowed to speak; and it overlooks one that follows its reply closely.
    if (rig.options.greet)
        settle(active, passive);
    expect_event(passive.events(), RDMA_CM_EVENT_ESTABLISHED);
}

void Link::expect_refusal(const Request &request, ibv_wc_status status) const
{
    active.post(request);

    const ibv_wc done = next_completion(active.send_cq());

    require(done.wr_id == request.id && done.status == status, "a bad ", name_of(request.opcode),
            " should end with '", ibv_wc_status_str(status), "', not '", ibv_wc_status_str(done.status), "'");
    active.expect_broken();
    passive.expect_broken();
}

void settle(const Endpoint &from, const Endpoint &to)
{
    // siw refuses a receive with no SGE at all.
    to.receive(helper_id, {ibv_sge{}});
    from.post({helper_id, IBV_WR_SEND});
    from.expect_send(helper_id);
    to.expect_receive(helper_id, 0);
}

} // namespace verbs_test
