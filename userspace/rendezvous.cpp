// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Documentation/wire.md has the rules. After its first call an end calls only while a request
// waits, so a QP whose peer never comes costs nothing.
#include "userspace/rendezvous.h"

#include "userspace/qp.h"

namespace zwarp::user {
namespace {

constexpr Clock::duration shortest_pause = 5ms;
constexpr Clock::duration longest_pause = 500ms;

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
    needed_ = false;
    bereft_ |= was_used;
    // With nothing said yet, the peer may as well never have come.
    if (!bereft_)
        error_of([this] { expect_call(); });
}

void Rendezvous::call()
{
    const zw_greeting greeting{qp_.service_by_hand(), qp_.number(), peer_number_};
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

void Rendezvous::give_up()
{
    zw_qp &core = qp_.core;
    const bool has_left = std::exchange(bereft_, true);

    qp_.dial.reset();
    needed_ = false;
    if (core.setup.service == ZW_UNRELIABLE) {
        for (uint32_t left = core.sq.depth; left != 0 && zw_sq_head(&core) != nullptr; left--) {
            zw_sq_skip(&core);
            qp_.device.counters.add(ZW_DATAGRAMS_DROPPED);
        }
        return;
    }
    zw_sq_give_up(&core, ZW_NO_ANSWER);
    // Programs often end with requests to a peer that has finished.
    if (!has_left)
        notice(text("QP %u: no answer from QP %u at %s: %s", qp_.number(), peer_number_,
                    peer_address().name().c_str(), explain(error_)));
}

// A request waits. Returns true if it has been given up.
bool Rendezvous::insist(bool failed)
{
    zw_sq &sq = qp_.core.sq;
    const Time now = Clock::now();

    if (!std::exchange(needed_, true)) {
        since_ = next_call_ = now;
        pause_ = shortest_pause;
    } else if (failed && bereft_) {
        if (qp_.core.setup.service == ZW_UNRELIABLE) {
            give_up();
            return true;
        }
        sq.stranded = true;
    }

    const std::chrono::milliseconds patience(sq.stranded ? ZW_STRANDED_PATIENCE : qp_.patience());

    if (patience != 0ms && now >= since_ + patience) {
        give_up();
        return true;
    }
    if (patience != 0ms)
        qp_.wake_by(since_ + patience);
    if (sq.stranded)
        return false;
    if (!qp_.dial && now >= next_call_) {
        next_call_ = now + pause_;
        pause_ = std::min(2 * pause_, longest_pause);
        call();
    }
    if (!qp_.dial)
        qp_.wake_by(next_call_);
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
    // A call that has not sent its request cannot have been accepted.
    const bool own_call_prevails =
        qp_.dial && qp_.dial->requested &&
        zw_rendezvous_prevails(qp_.number(), &path_.local, peer_number_, &path_.remote);

    return expecting_ && !qp_.link && qp_.core.state == ZW_IDLE &&
           greeting.service == qp_.core.setup.service && greeting.from == peer_number_ &&
           caller.remote.gid() == path_.remote && !own_call_prevails;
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
