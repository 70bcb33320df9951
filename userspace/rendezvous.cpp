// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/rendezvous.h"

#include "userspace/qp.h"

namespace zwarp::user {
namespace {

const char *explain(int error)
{
    if (error == ECONNREFUSED || error == ECONNRESET)
        return "that QP is gone, or is not connected to this one";
    return error == EPROTO ? "something other than zwarp listens there"
                           : "check the route, the firewall and ZWARP_PORTS";
}

} // namespace

Rendezvous::Rendezvous(Qp &qp, const Path &path, uint32_t peer_number, uint8_t traffic_class)
    : qp_(qp), path_(path), peer_number_(peer_number), traffic_class_(traffic_class)
{
    expect_call();
    call();
}

bool Rendezvous::is_looped() const
{
    return peer_number_ == qp_.number() && qp_.device.has_address(path_.remote);
}

Address Rendezvous::peer_address() const
{
    return {path_.remote, zw_port_of(qp_.port->range, peer_number_), qp_.device.netdev.index};
}

zw_pairing Rendezvous::pairing() const
{
    return {{qp_.service_by_hand(), qp_.number(), peer_number_}, &path_.local, &path_.remote};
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
    if (zw_search_again(&search_, &qp_.core, was_used))
        error_of([this] { expect_call(); });
}

void Rendezvous::call()
{
    const zw_greeting greeting = pairing().greeting;
    const Route route{.local = {path_.local, 0, qp_.device.netdev.index},
                      .remote = peer_address(),
                      .traffic_class = traffic_class_,
                      .looped = is_looped()};
    std::array<u8, ZW_GREETING_SIZE> buffer{};
    zw_wishes wishes = qp_.wishes;

    zw_rendezvous_wishes(&wishes, &greeting, buffer.data());
    error_ = error_of([&] { qp_.dial = std::make_unique<Dial>(qp_, route, wishes); });
}

bool Rendezvous::call_has_failed()
{
    int error = qp_.dial->advance();

    if (error == EINPROGRESS)
        return false;

    const std::unique_ptr<Dial> dial = std::move(qp_.dial);

    if (error == 0 && dial->result == ZW_STARTUP_REJECTED)
        error = ECONNREFUSED;
    else if (error == 0 && !dial->route.looped &&
             (dial->result != ZW_STARTUP_DONE || dial->peer.extension == 0))
        error = EPROTO;
    error_ = error != 0 ? error : error_of([&] { qp_.attach(std::move(dial->socket), dial->terms()); });
    return error_ != 0;
}

// A request waits. Returns true if it has been given up.
bool Rendezvous::insist(bool failed)
{
    const bool has_left = search_.bereft;
    zw_call latest = failed ? ZW_CALL_FAILED : ZW_NO_CALL;

    if (qp_.dial)
        latest = qp_.dial->requested ? ZW_CALL_HEARD : ZW_CALLING;

    const zw_search_step step =
        zw_search_insist(&search_, &qp_.core, latest, qp_.patience(), Clock::now().time_since_epoch() / 1ns);

    if (step == ZW_SEARCH_GIVEN_UP) {
        qp_.dial.reset();
        // Programs often end with requests to a peer that has finished.
        if (!has_left && qp_.core.setup.service == ZW_RELIABLE)
            notice(text("QP %u: no answer from QP %u at %s: %s", qp_.number(), peer_number_,
                        peer_address().name().c_str(), explain(error_)));
        return true;
    }
    if (step == ZW_SEARCH_CALL)
        call();
    if (const u64 due = zw_search_due(&search_, &qp_.core, qp_.dial != nullptr); due != ZW_NEVER)
        qp_.wake_by(Time(std::chrono::nanoseconds(due)));
    return false;
}

bool Rendezvous::advance()
{
    zw_qp &core = qp_.core;

    if (core.state != ZW_IDLE)
        return false;

    const bool failed = qp_.dial && call_has_failed();

    if (qp_.link)
        return false;

    const bool gave_up = qp_.state >= IBV_QPS_RTS && zw_sq_head(&core) != nullptr && insist(failed);

    zw_sq_retire(&core);
    // Requests that were dropped or local may have filled the queue.
    return gave_up || (qp_.state == IBV_QPS_RTS && zw_qp_wants_request(&core) && qp_.has_unseen_requests());
}

bool Rendezvous::welcomes(const zw_greeting &greeting, const Caller &caller) const
{
    const zw_pairing own = pairing();
    const zw_gid from = caller.remote.gid();

    return expecting_ && !qp_.link && qp_.core.state == ZW_IDLE &&
           zw_rendezvous_welcomes(&own, &greeting, &from, qp_.dial && qp_.dial->requested);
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
    // The end of an earlier link, or the reply to our call, may be waiting.
    qp->run_on_fresh_input();
    if (!qp->rendezvous->welcomes(greeting, caller))
        return;

    zw_wishes wishes = qp->wishes;

    qp->dial.reset();
    qp->wake();
    zw_rendezvous_wishes(&wishes, nullptr, nullptr);
    caller.socket.set_traffic_class(qp->rendezvous->traffic_class_);
    error_of([&] {
        const zw_terms terms = caller.accept(wishes);

        qp->attach(std::move(caller.socket), terms);
    });
}

} // namespace zwarp::user
