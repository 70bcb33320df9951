// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "link.h"

namespace verbs_test {
namespace {

constexpr std::uint64_t helper_id = 0xffff'0000'0000'0001;

CmId request_from(const Endpoint &initiator, const Rig &rig)
{
    initiator.connect();
    return rig.listener.next_request().id;
}

} // namespace

Endpoint Rig::initiator(const Shape &shape) const
{
    return {options.active, options.passive, options.port, shape};
}

Link::Link(const Rig &rig, const Shape &shape)
    : active(rig.initiator(shape)), passive(request_from(active, rig), shape)
{
    passive.accept();
    expect_event(active.events(), RDMA_CM_EVENT_ESTABLISHED);
    // siw offers no ready-to-receive message, so its responder would never be
    // allowed to speak; and it overlooks one that follows its reply closely.
    if (rig.options.greet)
        settle(active, passive);
    expect_event(passive.events(), RDMA_CM_EVENT_ESTABLISHED);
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
