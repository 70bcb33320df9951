// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/direct.h"

#include "userspace/base/random.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {

Direct::Direct(Qp &qp, const Path &path, uint32_t peer_number, uint8_t traffic_class)
    : qp_(qp), pairing_{{}, path.local, path.remote}, traffic_class_(traffic_class)
{
    zw_pairing_begin(&pairing_, qp.core.type, qp.core.setup.xrc, qp.number(), peer_number, random_bits());
    start_listening();
    connect();
}

Direct::Direct(Qp &qp) : qp_(qp), pairing_{}, traffic_class_(0)
{
    retry_.peer_gone = true;
}

bool Direct::is_looped() const
{
    return pairing_.greeting.to == qp_.number() && qp_.device.has_gid(pairing_.remote);
}

Address Direct::peer_address() const
{
    return to_address(pairing_.remote, zw_port_of(qp_.port->range, pairing_.greeting.to),
                      qp_.device.netdev.index);
}

void Direct::start_listening()
{
    if (listening_ || is_looped())
        return;
    qp_.port->listen();
    listening_ = true;
}

void Direct::stop_listening()
{
    if (std::exchange(listening_, false))
        qp_.port->unlisten();
}

void Direct::conn_lost(bool was_used)
{
    if (zw_retry_restart(&retry_, &qp_.core, was_used))
        error_of([this] { start_listening(); });
}

void Direct::connect()
{
    const Route route{to_address(pairing_.local, 0, qp_.device.netdev.index), peer_address(), traffic_class_};
    std::array<u8, ZW_GREETING_SIZE> buffer{};
    zw_mpa_params mpa_params = qp_.mpa_params;

    zw_direct_params(&mpa_params, &pairing_.greeting, buffer.data());
    error_ =
        error_of([&] { qp_.connect(route, is_looped() ? ZW_CONNECT_LOOP : ZW_CONNECT_DIRECT, mpa_params); });
}

void Direct::report_failure() const
{
    const char *hint = zw_direct_hint(-error_);

    notice(text("QP %u: no answer from QP %u at %s: %s", qp_.number(), pairing_.greeting.to,
                peer_address().name().c_str(),
                hint != nullptr ? hint : "check the route, the firewall and ZWARP_PORTS"));
}

bool Direct::advance()
{
    zw_qp &core = qp_.core;
    const bool was_gone = retry_.peer_gone;
    const int error = qp_.active ? qp_.advance_active() : 0;

    if (qp_.active && error != EINPROGRESS) {
        qp_.active.reset();
        error_ = error;
    }
    if (core.state != ZW_IDLE)
        return false;

    const zw_retry_step step = zw_direct_step(&retry_, &core, qp_.active.get(), -error, core_now());

    if (step == ZW_RETRY_CONNECT)
        connect();
    if (step == ZW_RETRY_GIVEN_UP)
        qp_.active.reset();
    // Programs often end with requests to a peer that has finished.
    if (step == ZW_RETRY_GIVEN_UP && !was_gone && core.type == ZW_RC)
        report_failure();
    qp_.wake_by(zw_retry_due(&retry_, &core, qp_.active != nullptr));
    zw_sq_retire(&core);
    return step == ZW_RETRY_GIVEN_UP || zw_send_ring_has_more(&qp_.sends.core, &core);
}

zw_answer Direct::judge(const zw_greeting &greeting, const Passive &passive)
{
    if (!listening_ || qp_.conn || qp_.core.state != ZW_IDLE)
        return ZW_REJECT;

    const zw_gid from = gid_of(passive.remote), to = gid_of(passive.socket.local());

    return zw_pairing_answer(&pairing_, &greeting, &from, &to, qp_.active && qp_.active->requested);
}

void Direct::accept(Passive &passive)
{
    zw_mpa_params mpa_params = qp_.mpa_params;

    zw_direct_params(&mpa_params, nullptr, nullptr);
    passive.socket.set_traffic_class(traffic_class_);
    error_of([&] {
        const zw_negotiated negotiated = passive.accept(mpa_params);

        qp_.attach(std::move(passive.socket), negotiated);
    });
}

void Direct::defer(Passive &passive) const
{
    std::array<u8, ZW_DEFERRAL_SIZE> deferral{};
    zw_mpa_params mpa_params = qp_.mpa_params;

    zw_deferral_encode(deferral.data());
    mpa_params.private_data = deferral.data();
    mpa_params.private_length = deferral.size();
    passive.reject(mpa_params);
}

void Direct::answer(const Port &port, Passive &passive)
{
    zw_greeting greeting{};

    if (!zw_greeting_decode(&greeting, &passive.peer))
        return notice(passive.remote.name() + " called a QP's port, and is no QP");

    Qp *qp = Qp::find(greeting.to);

    // An early attempt is normal, so the active side reports it if it goes on failing.
    if (qp == nullptr || qp->port.get() != &port || !qp->direct)
        return;

    Direct &self = *qp->direct;

    // The end of an earlier connection, or the reply to our request, may be waiting.
    qp->run_on_fresh_input();

    const zw_answer answer = self.judge(greeting, passive);

    if (answer == ZW_DEFER || answer == ZW_CONNECT_BACK)
        self.defer(passive);
    if (answer != ZW_ACCEPT && answer != ZW_CONNECT_BACK)
        return;
    qp->active.reset();
    qp->wake();
    if (answer == ZW_ACCEPT)
        self.accept(passive);
    else
        self.connect();
}

} // namespace zwarp::user
