// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Runs a QP's core. Each run reads, then sends, and only then shows the program its completions:
// whatever the program does next, the peer has been sent the acks that it is owed, or TCP has them.
//
// TCP copies all that it is given, so a QP can be flushed as soon as its stream ends.
#include "userspace/mem/mr.h"
#include "userspace/sched/poll_group.h"
#include "userspace/udp/ud.h"
#include "userspace/verbs/qp.h"
#include <netinet/tcp.h>
#include <thread>

namespace zwarp::user {
namespace {

constexpr int batches_in_a_pass = 4;

} // namespace

void Qp::answer_bell()
{
    if (coalescer_.batches(*this)) {
        zw_ring_set_flags(&sends.core, 0);
        return wake();
    }
    run();

    const Time end = Clock::now();

    coalescer_.note_bell_answered(end);
    sched::note_posting(group(), end);
}

bool Qp::stop_holding_for(uint32_t key)
{
    if (is_holding() && zw_send_ring_names(&sends.core, &core, key)) {
        zw_ext_stop_holding(&core);
        wake();
    }
    return is_holding();
}

void Qp::run()
{
    // Whatever happens, no completion stays hidden.
    const struct Publisher {
        ~Publisher() { qp.publish_completions(); }
        Qp &qp;
    } publisher{*this};

    if (progress())
        wake();
    publish();
}

void Qp::run_on_fresh_input()
{
    must_read_ = true;
    run();
}

// Making, opening and ending a connection all reach beyond the QP.
bool Qp::is_on_data_path() const
{
    return generation_ == process::generation() && !overrun &&
           (conn ? core.state == ZW_RUNNING && !opening_
                 : core.setup.transport == ZW_UD && core.state == ZW_IDLE);
}

bool Qp::progress()
{
    if (!lock::is_exclusive()) {
        if (!is_on_data_path())
            return true;

        const SpareReferences references;

        if (conn)
            return progress_conn() || !is_on_data_path();

        const bool more = advance_datagrams(*this);

        raise(zw_qp_take_event(&core));
        return more || !is_on_data_path();
    }
    // A verb may have called.
    group().now = Clock::now();
    // A forked child must not connect in its parent's name.
    if (generation_ != process::generation())
        zw_qp_close(&core);

    bool more = !conn && progress_unconnected();

    if (conn) {
        more = progress_conn();
        if (core.state == ZW_RUNNING)
            return more;

        const bool was_used = zw_qp_was_used(&core);

        detach();
        more = zw_qp_restart(&core);
        if (more && direct)
            direct->conn_lost(was_used);
        else if (more)
            outlive_conn();
    }
    if (overrun)
        zw_qp_close(&core);
    if (core.state == ZW_IDLE) {
        raise(zw_qp_take_event(&core));
        if (direct)
            tell_manager();
        return more;
    }
    enter_error();
    // A flush takes one ring's worth.
    return unseen_requests() != 0;
}

bool Qp::progress_unconnected()
{
    if (core.setup.transport == ZW_UD)
        return advance_datagrams(*this);
    if (direct)
        return direct->advance();
    if (active)
        finish_connecting();
    return false;
}

void Qp::connect(const Route &route, zw_connect_kind kind, const zw_mpa_params &wanted)
{
    auto fresh = std::make_unique<Active>(*this, device, route);

    fresh->start(&core, kind, wanted);
    active = std::move(fresh);
}

int Qp::advance_active()
{
    const int error = active->advance();

    return error != 0 ? error : error_of([this] { attach(std::move(active->socket), active->negotiated()); });
}

void Qp::finish_connecting()
{
    const int error = advance_active();

    if (error == EINPROGRESS)
        return;

    const std::unique_ptr<Active> done = std::move(active);

    if (manager != nullptr)
        (error == 0 ? manager : std::exchange(manager, nullptr))->answered(error, *done);
}

void Qp::attach(Socket socket, const zw_negotiated &negotiated)
{
    auto fresh = std::make_unique<Conn>(std::move(socket), zw_stream_transport(&core), peer_timeout_);

    fresh->socket.watch(*this, EPOLLIN);
    conn = std::move(fresh);
    opening_ = true;
    attached_ = Clock::now();
    zw_qp_start(&core, &negotiated);
    limit_rate();
    publish();
}

void Qp::lose_conn()
{
    // Only one call is told the error. TCP reports a time-out as the last ICMP error, if any.
    const int error = conn->input.error != 0 ? conn->input.error : conn->output.error;

    if (core.state != ZW_RUNNING)
        return;
    if (error == EFAULT || error == ENOMEM) {
        if (conn->output.error != 0)
            zw_sq_unsent(&core);
        zw_qp_fail(&core, ZW_ERR_LOCAL);
        report(error == EFAULT ? "registered memory has gone" : "out of memory");
    } else if (error != 0 && error != ECONNRESET && error != EPIPE && error != EBADF) {
        device.counters.add(ZW_PEER_TIMEOUTS);
        if (zw_peer_timeout_is_fatal(&core)) {
            raise(ZW_EVENT_QP_FATAL);
            zw_qp_close(&core);
        }
        notice(text("QP %u: its peer has fallen silent: %s", number(), strerror(error)));
    }
    zw_qp_lose(&core);
}

void Qp::receive()
{
    const uint32_t events = conn->socket.take_events();
    const bool broken = (events & (EPOLLHUP | EPOLLERR)) != 0 || conn->output.error != 0;
    const u64 position = zw_rx_position(&core);

    // What came during a stall has not been announced.
    if (zw_rx_stalled(&core) && zw_rx_resume(&core)) {
        conn->input.resume(core);
        must_read_ = true;
    }
    if (std::exchange(must_read_, false) || broken || (events & EPOLLIN) != 0)
        conn->input.receive(conn->socket, core);
    // A stalled Send outlasts a reset: TCP has acknowledged it, so it has succeeded at the peer.
    if (conn->input.ended || conn->output.error == ETIMEDOUT)
        lose_conn();
    conn->peer_closed |= broken || (events & EPOLLRDHUP) != 0;
    if (conn->peer_closed && zw_rx_is_faulting(&core))
        wake_by(zw_qp_limit_fault(&core, core_now()));
    if (zw_rx_position(&core) == position)
        return;
    sched::note_input(group());
    coalescer_.note_input();
    // A plain peer's requests complete only once we have acknowledged them.
    if (!zw_qp_is_extended(&core))
        conn->socket.set(IPPROTO_TCP, TCP_QUICKACK, 1);
}

bool Qp::progress_conn()
{
    Output &output = conn->output;
    const bool was_drained = zw_sq_is_drained(&core);
    bool more = true;

    receive();

    const bool cork = coalescer_.before_sending(*this);

    for (int left = batches_in_a_pass; left != 0 && more; left--)
        more = core.state == ZW_RUNNING && output.transmit(conn->socket, core, cork);
    coalescer_.after_sending(*this);
    // After the peer's reset, its Terminate may still be waiting to be read.
    if (output.error == EFAULT || output.error == ENOMEM)
        lose_conn();
    if (opening_ && zw_tx_is_open(&core)) {
        opening_ = false;
        if (direct)
            direct->stop_listening();
        if (manager != nullptr)
            manager->opened();
    }
    if (zw_qp_awaits_tcp(&core) && !zw_sq_is_drained(&core))
        wake_by(conn->confirm(core));
    if (zw_qp_may_prompt_ack(&core)) {
        if (const u64 due = zw_qp_prompt_ack(&core, core_now()))
            wake_by(due);
        else
            more = output.transmit(conn->socket, core);
    }
    if (zw_qp_is_waiting(&core))
        wake_by(zw_qp_limit_waits(&core, core_now()));
    zw_sq_retire(&core);
    coalescer_.time_round_trip(*this);
    // The program has what it polled for, and may go on to watch its memory for the peer's next Write.
    if (!was_drained && zw_sq_is_drained(&core) && zw_ext_peer_wrote(&core) && !output.is_corked())
        sched::expect_no_polls(group());
    if (zw_keepalive_is_active(&conn->peer_watch, &core))
        wake_by(conn->check_peer(core, group().now));
    if (overrun)
        zw_qp_fail(&core, ZW_ERR_LOCAL);
    raise(zw_qp_take_event(&core));

    const bool reads = !zw_rx_stalled(&core);
    const uint32_t events = (reads ? EPOLLIN : 0U) | (output.unsent() != 0 ? EPOLLOUT : 0U) |
                            (zw_rx_is_faulting(&core) && !conn->peer_closed ? EPOLLRDHUP : 0U);

    // epoll reports a reset unasked, and this way only once.
    conn->socket.watch(*this, events != 0 ? events : EPOLLET);
    return more || (output.error != 0 && (reads || output.error == ETIMEDOUT));
}

void Qp::detach()
{
    std::array<char, ZW_TEXT_SIZE> words;

    conn->output.finish(conn->socket, core);
    conn->output.uncork(conn->socket);
    coalescer_ = {};
    linger(*std::exchange(conn, nullptr), zw_ext_ack_end(&core));
    raise(zw_qp_terminate_event(&core));
    if (core.error != ZW_NO_ERROR)
        report(zw_terminate_text(words.data(), core.error, core.peer_terminated));
    if (core.error == ZW_ERR_QUEUE && domain != nullptr && !core.peer_terminated)
        report("if that SRQ is in another process, reaching it needs the module");
}

void Qp::enter_error()
{
    active.reset();
    if (direct)
        direct->stop_listening();
    zw_qp_enter_error(&core, core_now());
    // Whoever hears of the end finds the flushed requests, and can post none to the old state.
    publish();
    publish_completions();
    raise(zw_qp_take_event(&core));
    tell_manager();
}

// On RoCE a QP keeps its state and its receives until its own program disconnects.
void Qp::outlive_conn()
{
    zw_qp_leave_cm(&core, core_now());
    direct.emplace(*this);
}

void Qp::tell_manager()
{
    if (manager == nullptr)
        return;
    publish_completions();
    if (const u64 due = zw_qp_disconnect_due(&core, core_now()))
        wake_by(due);
    else
        std::exchange(manager, nullptr)->closed();
}

void Qp::publish_completions()
{
    for (Cq *each : cqs_) {
        if (each != nullptr)
            each->publish();
    }
    while (last_used_srq_ != nullptr) {
        Srq::Xrc &used = *last_used_srq_->xrc;

        used.cq.publish();
        used.is_listed = false;
        last_used_srq_ = used.next_used;
    }
}

void Qp::publish()
{
    const bool congested = conn && conn->output.unsent() != 0;

    if (zw_rings_publish(&core, &sends.core, srq == nullptr ? &receives.ring.core : nullptr, congested,
                         false))
        wake();
    if (srq != nullptr)
        srq->attend(*this);
}

void Qp::report(const char *what) const
{
    error_of([&] { notice(text("QP %u: %s", number(), what)); });
}

bool Qp::has_early_requests()
{
    return conn && zw_stream_transport(&core) == ZW_IWARP && zw_qp_has_early_requests(&core) &&
           Clock::now() < attached_ + std::chrono::milliseconds(ZW_FIRST_SEND_TIME);
}

void send_early_requests(const std::function<Qp *()> &find)
{
    bool must_wait = false;
    const auto look = [&] {
        Qp *qp = find();

        must_wait = qp != nullptr && qp->has_early_requests();
    };

    while (locked_verb(look) == 0 && must_wait)
        std::this_thread::sleep_for(100us);
}

void Qp::close()
{
    // What was posted in time still leaves.
    zw_ext_stop_holding(&core);
    run();
    zw_qp_close(&core);
    run();
}

void Qp::discard()
{
    discarding = true;
    close();
}

void Qp::hang_up()
{
    manager = nullptr;
    if (!core.setup.roce)
        return close();
    zw_ext_stop_holding(&core);
    run();
    zw_qp_lose(&core);
    run();
}

void Qp::cut_off()
{
    if (zw_stream_transport(&core) != ZW_IWARP || (!conn && !active))
        return;
    raise(ZW_EVENT_QP_FATAL);
    // So that it does not linger.
    if (conn)
        conn->output.error = ENETDOWN;
    zw_qp_close(&core);
    wake();
    report("the network interface went down");
}

// While the socket is full, the ack has not even been made.
bool Qp::owes_ack() const
{
    return conn && (is_holding() || zw_ext_ack_is_awaited(&core) ||
                    conn->output.acknowledged(conn->socket) < zw_ext_ack_end(&core));
}

void Qp::let_go_of(const Mr &mr)
{
    if (!zw_qp_revoke(&core, &mr))
        return;
    // Even if this fails, the QP is closing and touches no memory.
    if (error_of([this] { run(); }) != 0)
        wake();
    report("a region was deregistered while in use");
}

} // namespace zwarp::user
