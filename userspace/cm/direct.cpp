// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/direct.h"

#include "userspace/random.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

const char *explain(int error)
{
    if (error == ECONNREFUSED || error == ECONNRESET)
        return "that QP is gone, or is not connected to this one";
    if (error == EAGAIN)
        return "it could not call back: check its firewall, its route and its owner's policy";
    return error == EPROTO ? "something other than zwarp listens there"
                           : "check the route, the firewall and ZWARP_PORTS";
}

} // namespace

Rendezvous::Rendezvous(Qp &qp, const Path &path, uint32_t peer_number, uint8_t traffic_class)
    : qp_(qp), pairing_{{}, path.local, path.remote}, traffic_class_(traffic_class)
{
    zw_pairing_begin(&pairing_, qp.transport_by_hand(), qp.number(), peer_number, random_bits());
    expect_call();
    call();
}

bool Rendezvous::is_looped() const
{
    return pairing_.greeting.to == qp_.number() && qp_.device.has_gid(pairing_.remote);
}

Address Rendezvous::peer_address() const
{
    return {pairing_.remote, zw_port_of(qp_.port->range, pairing_.greeting.to), qp_.device.netdev.index};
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
    Route route{.local = {pairing_.local, 0, qp_.device.netdev.index},
                .remote = peer_address(),
                .traffic_class = traffic_class_,
                .looped = is_looped()};
    std::array<u8, ZW_GREETING_SIZE> buffer{};
    zw_mpa_params mpa_params = qp_.mpa_params;

    zw_direct_params(&mpa_params, &pairing_.greeting, buffer.data());
    error_ = error_of([&] {
        qp_.device.steer(route);
        qp_.dial = std::make_unique<Dial>(qp_, route, mpa_params);
    });
}

zw_attempt Rendezvous::advance_call()
{
    if (!qp_.dial)
        return ZW_ATTEMPT_NONE;

    int error = qp_.dial->advance();

    if (error == EINPROGRESS)
        return qp_.dial->requested ? ZW_ATTEMPT_HEARD : ZW_ATTEMPT_PENDING;

    const std::unique_ptr<Dial> dial = std::move(qp_.dial);

    if (error == 0 && dial->result == ZW_STARTUP_REJECTED)
        error = zw_is_deferral(&dial->peer) ? EAGAIN : ECONNREFUSED;
    else if (error == 0 && !dial->route.looped &&
             (dial->result != ZW_STARTUP_DONE || dial->peer.extension == 0))
        error = EPROTO;
    error_ = error != 0 ? error : error_of([&] { qp_.attach(std::move(dial->socket), dial->negotiated()); });
    return error_ == 0 ? ZW_ATTEMPT_NONE : error_ == EAGAIN ? ZW_ATTEMPT_DEFERRED : ZW_ATTEMPT_FAILED;
}

// A request waits. Returns true if it has been given up.
bool Rendezvous::insist(zw_attempt latest)
{
    const bool has_left = search_.peer_gone;
    const zw_retry_step step =
        zw_retry_next(&search_, &qp_.core, latest, qp_.patience(), Clock::now().time_since_epoch() / 1ns);

    if (step == ZW_RETRY_GIVEN_UP) {
        qp_.dial.reset();
        // Programs often end with requests to a peer that has finished.
        if (!has_left && qp_.core.setup.transport == ZW_RC)
            notice(text("QP %u: no answer from QP %u at %s: %s", qp_.number(), pairing_.greeting.to,
                        peer_address().name().c_str(), explain(error_)));
        return true;
    }
    if (step == ZW_RETRY_CONNECT)
        call();
    if (const u64 due = zw_retry_due(&search_, &qp_.core, qp_.dial != nullptr); due != ZW_NEVER)
        qp_.wake_by(Time(std::chrono::nanoseconds(due)));
    return false;
}

bool Rendezvous::advance()
{
    zw_qp &core = qp_.core;

    if (core.state != ZW_IDLE)
        return false;

    const zw_attempt latest = advance_call();

    if (qp_.link)
        return false;

    const bool gave_up = qp_.state >= IBV_QPS_RTS && zw_sq_head(&core) != nullptr && insist(latest);

    zw_sq_retire(&core);
    // Requests that were dropped or local may have filled the queue.
    return gave_up || (qp_.state == IBV_QPS_RTS && zw_qp_wants_request(&core) && qp_.has_unseen_requests());
}

zw_answer Rendezvous::judge(const zw_greeting &greeting, const Caller &caller)
{
    if (!expecting_ || qp_.link || qp_.core.state != ZW_IDLE)
        return ZW_REJECT;

    const zw_gid from = caller.remote.gid(), to = caller.socket.local().gid();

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
