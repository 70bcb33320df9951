// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/direct.h"

#include "userspace/random.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {

Rendezvous::Rendezvous(Qp &qp, const Path &path, uint32_t peer_number, uint8_t traffic_class)
    : qp_(qp), pairing_{{}, path.local, path.remote}, traffic_class_(traffic_class)
{
    zw_pairing_begin(&pairing_, qp.core.type, qp.number(), peer_number, random_bits());
    expect_call();
    call();
}

bool Rendezvous::is_looped() const
{
    return pairing_.greeting.to == qp_.number() && qp_.device.has_gid(pairing_.remote);
}

Address Rendezvous::peer_address() const
{
    return to_address(pairing_.remote, zw_port_of(qp_.port->range, pairing_.greeting.to),
                      qp_.device.netdev.index);
}

void Rendezvous::expect_call()
{
    if (expecting_ || is_looped())
        return;
    qp_.port->expect();
    expecting_ = true;
}

void Rendezvous::settle()
{
    if (std::exchange(expecting_, false))
        qp_.port->expect_less();
}

void Rendezvous::again(bool was_used)
{
    if (zw_retry_restart(&search_, &qp_.core, was_used))
        error_of([this] { expect_call(); });
}

void Rendezvous::call()
{
    const Route route{to_address(pairing_.local, 0, qp_.device.netdev.index), peer_address(), traffic_class_};
    std::array<u8, ZW_GREETING_SIZE> buffer{};
    zw_mpa_params mpa_params = qp_.mpa_params;

    zw_direct_params(&mpa_params, &pairing_.greeting, buffer.data());
    error_ = error_of([&] {
        qp_.dial =
            std::make_unique<Dial>(qp_, route, is_looped() ? ZW_CONNECT_LOOP : ZW_CONNECT_DIRECT, mpa_params);
    });
}

void Rendezvous::report_failure() const
{
    const char *hint = zw_direct_hint(-error_);

    notice(text("QP %u: no answer from QP %u at %s: %s", qp_.number(), pairing_.greeting.to,
                peer_address().name().c_str(),
                hint != nullptr ? hint : "check the route, the firewall and ZWARP_PORTS"));
}

bool Rendezvous::advance()
{
    zw_qp &core = qp_.core;
    const bool was_gone = search_.peer_gone;
    const int error = qp_.dial ? qp_.dial->advance() : 0;

    if (qp_.dial && error != EINPROGRESS) {
        qp_.dial.reset();
        error_ = error;
    }
    if (core.state != ZW_IDLE)
        return false;

    const zw_retry_step step = zw_direct_step(&search_, &core, qp_.dial.get(), -error, core_now());

    if (step == ZW_RETRY_CONNECT)
        call();
    if (step == ZW_RETRY_GIVEN_UP)
        qp_.dial.reset();
    // Programs often end with requests to a peer that has finished.
    if (step == ZW_RETRY_GIVEN_UP && !was_gone && core.type == ZW_RC)
        report_failure();
    qp_.wake_by(zw_retry_due(&search_, &core, qp_.dial != nullptr));
    zw_sq_retire(&core);
    return step == ZW_RETRY_GIVEN_UP || zw_send_ring_has_more(&qp_.sends.core, &core);
}

zw_answer Rendezvous::judge(const zw_greeting &greeting, const Caller &caller)
{
    if (!expecting_ || qp_.link || qp_.core.state != ZW_IDLE)
        return ZW_REJECT;

    const zw_gid from = gid_of(caller.remote), to = gid_of(caller.socket.local());

    return zw_pairing_answer(&pairing_, &greeting, &from, &to, qp_.dial && qp_.dial->requested);
}

void Rendezvous::accept(Caller &caller)
{
    zw_mpa_params mpa_params = qp_.mpa_params;

    zw_direct_params(&mpa_params, nullptr, nullptr);
    caller.socket.set_traffic_class(traffic_class_);
    error_of([&] {
        const zw_negotiated negotiated = caller.accept(mpa_params);

        qp_.attach(std::move(caller.socket), negotiated);
    });
}

void Rendezvous::defer(Caller &caller) const
{
    std::array<u8, ZW_DEFERRAL_SIZE> deferral{};
    zw_mpa_params mpa_params = qp_.mpa_params;

    zw_deferral_encode(deferral.data());
    mpa_params.private_data = deferral.data();
    mpa_params.private_length = deferral.size();
    caller.reject(mpa_params);
}

void Rendezvous::answer(const Port &port, Caller &caller)
{
    zw_greeting greeting{};

    if (!zw_greeting_decode(&greeting, &caller.peer))
        return notice(caller.remote.name() + " called a QP's port, and is no QP");

    Qp *qp = Qp::find(greeting.to);

    // An early call is normal, so the caller reports it if it goes on failing.
    if (qp == nullptr || qp->port.get() != &port || !qp->rendezvous)
        return;

    Rendezvous &self = *qp->rendezvous;

    // The end of an earlier link, or the reply to our call, may be waiting.
    qp->run_on_fresh_input();

    const zw_answer answer = self.judge(greeting, caller);

    if (answer == ZW_DEFER || answer == ZW_CONNECT_BACK)
        self.defer(caller);
    if (answer != ZW_ACCEPT && answer != ZW_CONNECT_BACK)
        return;
    qp->dial.reset();
    qp->wake();
    if (answer == ZW_ACCEPT)
        self.accept(caller);
    else
        self.call();
}

} // namespace zwarp::user
