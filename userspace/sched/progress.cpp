// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Runs a QP's core. A pass reads, then sends, and only then shows the program its completions:
// whatever the program does next, the peer has been sent the confirmations that it is owed.
//
// TCP copies all that it is given, so a QP can be flushed as soon as its stream ends.
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include "userspace/sched/sched.h"
#include "userspace/udp/ud.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

constexpr int batches_in_a_pass = 4;
constexpr unsigned burst_length = 2;
constexpr auto burst_gap = 5us;
constexpr unsigned worth_gathering = 8;
constexpr auto gathering_gap = 200us;

} // namespace

// A system call for each of a run of small requests would cost more than all the rest. So the
// third and later ones wait for the program's next poll, or for the engine's thread. While that
// gathers many at a time, the first two wait as well.
void Qp::answer_bell()
{
    const Time now = Clock::now();
    const bool follows_closely = burst_.polls == engine::polls() && now - burst_.last < burst_gap;

    burst_.count = follows_closely ? burst_.count + 1 : 0;
    burst_.polls = engine::polls();
    if (link && (burst_.count >= burst_length || now - burst_.gathered < gathering_gap) &&
        (sends.flags().load() & ZW_RING_DOORBELL) != 0) {
        sends.set_flags(0);
        burst_.put_off = true;
        return wake();
    }
    run();
    burst_.last = Clock::now();
}

void Qp::run()
{
    if (std::exchange(burst_.put_off, false))
        burst_.gathered = sends.posted(core.sq.fetched) >= worth_gathering ? Clock::now() : Time{};

    // Whatever happens, no completion stays hidden.
    const struct Publisher {
        ~Publisher()
        {
            Cq::from(qp.send_cq).publish();
            Cq::from(qp.recv_cq).publish();
        }
        const ibv_qp &qp;
    } publisher{qp_base};

    if (pass())
        wake();
    publish();
}

void Qp::run_on_fresh_input()
{
    must_read_ = true;
    run();
}

bool Qp::pass()
{
    // A forked child must not call the peer in its parent's name.
    if (generation_ != process::generation())
        zw_qp_close(&core);

    bool more = !link && pass_unlinked();

    if (link) {
        more = pump();
        if (core.state == ZW_RUNNING)
            return more;

        const bool was_used = zw_qp_was_used(&core);

        detach();
        more = rendezvous && zw_qp_restart(&core);
        if (more)
            rendezvous->again(was_used);
    }
    if (overrun)
        zw_qp_close(&core);
    if (core.state == ZW_IDLE) {
        raise_owed();
        return more;
    }
    enter_error();
    // A flush takes one ring's worth.
    return has_unseen_requests();
}

bool Qp::pass_unlinked()
{
    if (core.setup.transport == ZW_UD)
        return send_datagrams(*this);
    if (rendezvous)
        return rendezvous->advance();
    if (dial)
        finish_connecting();
    return false;
}

void Qp::finish_connecting()
{
    int error = core.state == ZW_IDLE ? dial->advance() : ECONNABORTED;

    if (error == EINPROGRESS)
        return;

    const std::unique_ptr<Dial> done = std::move(dial);

    if (error == 0 && done->result != ZW_STARTUP_DONE)
        error = done->result == ZW_STARTUP_REJECTED ? ECONNREFUSED : EPROTO;
    if (error == 0 && zw_private_data_overflows(&done->peer))
        error = EMSGSIZE;
    if (error == 0)
        error = error_of([&] { attach(std::move(done->socket), done->negotiated()); });
    if (manager != nullptr)
        (error == 0 ? manager : std::exchange(manager, nullptr))->answered(error, *done);
}

void Qp::attach(Socket socket, const zw_negotiated &negotiated)
{
    auto fresh = std::make_unique<Link>(std::move(socket), core.setup.transport, peer_timeout_);

    fresh->socket.watch(*this, EPOLLIN);
    link = std::move(fresh);
    if (core.setup.transport == ZW_IWARP)
        state = IBV_QPS_RTS;
    zw_qp_start(&core, &negotiated);
    pace();
    publish();
}

bool Qp::has_waited(Link::Wait &wait, uint32_t msn, Clock::duration time)
{
    const Time now = Clock::now();

    if (!wait.begun || wait.msn != msn)
        wait = {true, msn, now};
    if (now >= wait.since + time)
        return true;
    wake_by(wait.since + time);
    return false;
}

void Qp::limit_waits()
{
    if (zw_rx_stalled(&core) && has_waited(link->stall, core.rq.msn, ZW_STALL_TIME * 1ms))
        zw_rx_give_up(&core);
    if (core.state != ZW_RUNNING)
        return;
    if (core.ext.waiting && zw_rnr_is_limited(&core, attr.rnr_retry) &&
        has_waited(link->refusal, core.sq.send_msn, attr.rnr_retry * zw_ext_retry_time(&core) * 1us)) {
        zw_sq_give_up(&core, ZW_RECEIVER_NOT_READY);
        zw_sq_retire(&core);
    }
    if (const Time due = link->watch_silence(core, patience()); due != Time::max())
        wake_by(due);
}

void Qp::lose_link()
{
    // Only one call is told the error. TCP reports a time-out as the last ICMP error, if any.
    const int error = link->input.error != 0 ? link->input.error : link->output.error;

    if (core.state != ZW_RUNNING)
        return;
    if (error == EFAULT || error == ENOMEM) {
        // The requests in the last batch count as sent, and may not have been.
        if (link->output.error != 0 && !zw_sq_is_drained(&core))
            core.sq.requests[core.sq.retired % core.sq.depth].status = ZW_LOCAL_PROTECTION_ERROR;
        zw_qp_fail(&core, ZW_ERR_LOCAL);
        notice(text("QP %u: %s", number(), error == EFAULT ? "registered memory has gone" : "out of memory"));
    } else if (error != 0 && error != ECONNRESET && error != EPIPE && error != EBADF) {
        device.counters.add(ZW_PEER_TIMEOUTS);
        if (zw_peer_timeout_is_fatal(&core)) {
            raise(IBV_EVENT_QP_FATAL);
            zw_qp_close(&core);
        }
        notice(text("QP %u: its peer has fallen silent: %s", number(), strerror(error)));
    }
    zw_qp_lose(&core);
}

void Qp::receive()
{
    const uint32_t events = link->socket.take_events();
    const bool broken = (events & (EPOLLHUP | EPOLLERR)) != 0 || link->output.error != 0;
    const u64 position = core.rx.position;

    if (zw_rx_stalled(&core))
        link->input.resume(core);
    if (std::exchange(must_read_, false) || broken || (events & EPOLLIN) != 0)
        link->input.receive(link->socket, core);
    if (link->input.ended || link->output.error == ETIMEDOUT || (broken && zw_rx_stalled(&core)))
        lose_link();
    if (core.rx.position == position)
        return;
    // What follows is an answer, and somebody is waiting for it.
    burst_.last = {};
    // A plain peer's requests complete only once we have acknowledged them.
    if (!core.ext.on)
        link->socket.set(IPPROTO_TCP, TCP_QUICKACK, 1);
}

bool Qp::pump()
{
    Output &output = link->output;
    bool more = true;

    receive();
    for (int left = batches_in_a_pass; left != 0 && more; left--)
        more = core.state == ZW_RUNNING && output.transmit(link->socket, core);
    // After the peer's reset, its Terminate may still be waiting to be read.
    if (output.error == EFAULT || output.error == ENOMEM)
        lose_link();
    if (rendezvous && core.tx.opened)
        rendezvous->settle();
    if (zw_qp_awaits_tcp(&core) && !zw_sq_is_drained(&core)) {
        if (const Time due = link->confirm(core); due != Time::max())
            wake_by(due);
    }
    zw_sq_retire(&core);
    limit_waits();
    if (overrun)
        zw_qp_fail(&core, ZW_ERR_LOCAL);
    raise_owed();
    link->socket.watch(*this, (zw_rx_stalled(&core) ? 0U : EPOLLIN) | (output.unsent() != 0 ? EPOLLOUT : 0U));
    return more || output.error != 0;
}

void Qp::detach()
{
    const uint32_t error = core.error;

    link->output.finish(link->socket, core);
    linger(*std::exchange(link, nullptr), core.ext.ack_end);
    if (error == ZW_NO_ERROR)
        return;
    if (const zw_alarm alarm = zw_terminate_alarm(&core); alarm != ZW_NO_ALARM)
        raise(alarm == ZW_ALARM_ACCESS ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_FATAL);
    error_of([&] {
        notice(text("QP %u: %s Terminate %u/%u/%#04x: %s", number(),
                    core.peer_terminated ? "received" : "sent", error >> 12 & 0xf, error >> 8 & 0xf,
                    error & 0xff, zw_error_name(error)));
    });
}

void Qp::enter_error()
{
    const bool first = core.state != ZW_CLOSED;

    if (first)
        flushed_at_ = Clock::now();
    dial.reset();
    if (rendezvous)
        rendezvous->settle();
    state = IBV_QPS_ERR;
    owes_drained_ = false;
    zw_qp_flush(&core);
    // Whoever hears of the end finds the flushed requests, and can post none to the old state.
    publish();
    Cq::from(qp_base.send_cq).publish();
    Cq::from(qp_base.recv_cq).publish();
    if (first && qp_base.srq != nullptr)
        raise(IBV_EVENT_QP_LAST_WQE_REACHED);
    if (manager != nullptr && !awaits_poll())
        std::exchange(manager, nullptr)->closed();
}

bool Qp::awaits_poll()
{
    const Time now = Clock::now();
    const u32 pause = zw_disconnect_pause(&core, (now - flushed_at_) / 1ms);

    if (pause == 0 ||
        !(Cq::from(qp_base.send_cq).holds(send_cq_end) || Cq::from(qp_base.recv_cq).holds(recv_cq_end)))
        return false;
    wake_by(now + pause * 1ms);
    return true;
}

void Qp::raise_owed()
{
    if (owes_established_ && core.rx.heard) {
        owes_established_ = false;
        raise(IBV_EVENT_COMM_EST);
    }
    if (owes_drained_ && zw_sq_is_drained(&core)) {
        owes_drained_ = false;
        raise(IBV_EVENT_SQ_DRAINED);
    }
}

// Tells the program whether it may post, and when to ring. Something may have been posted
// just before, that nobody will ring for.
void Qp::publish()
{
    const bool congested = link && link->output.unsent() != 0;
    const uint32_t for_sends = state < IBV_QPS_RTS                        ? ZW_RING_CLOSED
                               : zw_qp_wants_request(&core) && !congested ? ZW_RING_DOORBELL
                                                                          : 0;
    const uint32_t for_receives = state == IBV_QPS_RESET       ? ZW_RING_CLOSED
                                  : zw_qp_wants_receive(&core) ? ZW_RING_DOORBELL
                                                               : 0;
    bool missed = sends.set_flags(for_sends) && has_unseen_requests();

    if (receives)
        missed |= receives->ring.set_flags(for_receives) && receives->count() != 0;
    else
        Srq::from(qp_base.srq).attend(*this);
    if (missed)
        wake();
}

void Qp::close()
{
    // What was posted in time still leaves.
    run();
    zw_qp_close(&core);
    run();
}

void Qp::discard()
{
    discarding = true;
    close();
}

void Qp::cut_off()
{
    if (core.setup.transport != ZW_IWARP || (!link && !dial))
        return;
    raise(IBV_EVENT_QP_FATAL);
    // So that it does not linger.
    if (link)
        link->output.error = ENETDOWN;
    zw_qp_close(&core);
    wake();
    notice(text("QP %u: the network interface went down", number()));
}

// While the socket is full, the report has not even been made.
bool Qp::owes_report() const
{
    return link && (core.ext.awaited || link->output.acknowledged(link->socket) < core.ext.ack_end);
}

void Qp::let_go_of(const Region &region)
{
    if (!zw_qp_revoke(&core, &region))
        return;
    // Even if this fails, the QP is closing and touches no memory.
    if (error_of([this] { run(); }) != 0)
        wake();
    error_of([this] { notice(text("QP %u: a region was deregistered while in use", number())); });
}

} // namespace zwarp::user
