// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Where a connection's next bytes come from, and where they go.
#include <netinet/tcp.h>

#include "sockets/stream/connection.h"

namespace zwarp::sockets {
namespace {

// A message for each of a run of the extension's operations would cost more than all the rest. So
// the third and later ones wait for each other, until the program reads or waits, or for a millisecond.
constexpr unsigned burst_length = 2;
constexpr Time burst_gap = 200;
// TCP takes a stream of small writes without a round trip for each, and so many times as fast.
constexpr unsigned longest_slow_run = 2048;
constexpr size_t small_write = 4 << 10;

} // namespace

// Whether the peer may have bytes in the channel that we have yet to hear of.
bool Connection::is_in_channel() const
{
    return channel_ && channel_->is_committed() && !channel_->is_settled();
}

// Whether what TCP may bring after the ring is unexplained, or a repeat.
bool Connection::is_tcp_unreadable() const
{
    if (!channel_ || failed_ || !channel_->peer_start())
        return false;
    if (channel_->has_peer_resumed())
        return channel_->expects_repeats();
    return is_in_channel() || !tcp_->has_ended() || channel_->has_more_on_tcp();
}

size_t Connection::bytes_before_ring() const
{
    const uint64_t start = channel_ ? channel_->peer_start().value_or(0) : 0;

    return start - std::min(start, tcp_->bytes_read());
}

Connection::Source Connection::source(size_t peeked_on_tcp, bool peeked_ring) const
{
    if (bytes_before_ring() > peeked_on_tcp)
        return Source::tcp;
    // The program has read past the ring's start before it heard of it. A notice is on its way.
    if (is_in_channel() && tcp_->bytes_read() > channel_->peer_start().value_or(UINT64_MAX))
        return Source::nothing;
    if (bytes_in_ring() != 0 && !peeked_ring)
        return Source::ring;
    if (broken_)
        return peeked_on_tcp != 0 || peeked_ring ? Source::end : Source::nothing;
    if (!is_tcp_unreadable())
        return Source::tcp;
    return peer_has_finished() || (peeked_ring && !is_in_channel() && tcp_->has_ended()) ? Source::end
                                                                                         : Source::nothing;
}

Connection::Sink Connection::sink() const
{
    if ((write_shut_ && !told_tcp_) || broken_)
        return Sink::nowhere;
    return is_upgraded() && !channel_->has_resumed() ? Sink::ring : Sink::tcp;
}

ssize_t Connection::read_tcp(Cursor &into, int flags, size_t peeked)
{
    tcp_->strip_proof();

    const size_t before_ring = bytes_before_ring();
    const size_t most = before_ring > peeked ? before_ring - peeked : SIZE_MAX;
    const bool was_awaited = tcp_->bytes_read() < tcp_->awaited_position;
    const ssize_t got =
        (flags & MSG_PEEK) != 0 ? tcp_->peek(into, peeked, most) : tcp_->read(into, most, flags);

    if ((was_awaited && tcp_->bytes_read() >= tcp_->awaited_position) ||
        (before_ring != 0 && bytes_before_ring() == 0))
        wake();
    // A reset behind the end of the file is not for a reader to see.
    if ((got == -EAGAIN || (got == -ECONNRESET && !failed_)) && before_ring <= peeked && peer_has_finished())
        return 0;
    if (got > 0 || got == -EAGAIN)
        return got;
    if (before_ring > peeked) {
        // What is in the ring would follow a gap.
        if (!broken_)
            fail("its TCP connection was lost");
        tcp_->reset();
        go_plain(Sharing::State::plain);
        return got != 0 ? got : -ECONNRESET;
    }
    if (is_in_channel()) {
        keep_error(static_cast<int>(-got));
        return -EAGAIN;
    }
    return got == 0 ? -take_error() : got;
}

int Connection::read(Cursor &into, int flags)
{
    const bool peeks = (flags & MSG_PEEK) != 0;
    size_t peeked_on_tcp = 0;
    bool peeked_ring = false;

    burst_.length = slow_run_.length = 0;
    if (burst_.bytes != 0 || leaving_ || (channel_ && channel_->expects_repeats()))
        wake();
    while (into.left() != 0) {
        const Source from = source(peeked_on_tcp, peeked_ring);
        ssize_t got = from == Source::end ? 0 : -EAGAIN;

        if (from == Source::ring) {
            channel_->read(into, flags);
            peeked_ring = peeks;
            continue;
        }
        if (from == Source::tcp)
            got = read_tcp(into, flags, peeked_on_tcp);
        if (got <= 0)
            return got == -EAGAIN && read_shut_ && !broken_ ? 0 : static_cast<int>(got);
        peeked_on_tcp += peeks ? got : 0;
    }
    return 0;
}

void Connection::flush()
{
    channel_->flush();
    if (std::exchange(burst_.bytes, 0) != 0)
        burst_.last = now();
}

void Connection::submit(size_t bytes)
{
    // While bytes wait, the run goes on, and the clock need not be read.
    if (burst_.bytes == 0) {
        burst_.length = burst_.length != 0 && now() - burst_.last < burst_gap ? burst_.length + 1 : 1;
        if (burst_.length == burst_length + 1)
            burst_.may_batch = socket_option<int>(tcp_->fd(), IPPROTO_TCP, TCP_NODELAY) == 0;
    }
    burst_.bytes += std::max<size_t>(bytes, 1);
    if (burst_.length > burst_length && burst_.may_batch && burst_.bytes < channel_->batch())
        defer();
    else
        flush();
}

uint64_t Connection::push(int flags)
{
    if (!channel_)
        return 0;
    if (!corked_)
        corked_ = socket_option<int>(tcp_->fd(), IPPROTO_TCP, TCP_CORK) != 0;
    if (((flags & MSG_MORE) != 0 || corked_ == true) && channel_->unsent() != 0) {
        defer();
        return 0;
    }
    flush();
    return (flags & MSG_MORE) != 0 || corked_ == true ? 0 : channel_->produced();
}

void Connection::note_wait(Time since, uint64_t position)
{
    const Time time = now();
    const bool is_small = position - std::exchange(slow_run_.position, position) <= small_write;
    const bool is_hurried = since - std::exchange(slow_run_.last, time) <= time - since;

    // One pause, as for another process's turn on the CPU, does not end the run.
    slow_run_.length =
        is_small && is_hurried ? slow_run_.length + 1 : slow_run_.length - std::min(slow_run_.length, 2U);
    if (slow_run_.length == longest_slow_run)
        resume_on_tcp();
}

bool Connection::is_safe(uint64_t position) const
{
    return !channel_ || failed_ || channel_->is_safe(position);
}

int Connection::write(Cursor &from, int flags)
{
    // It cannot wait for the answer to a farewell, since the peer may be stopped.
    if (sink() == Sink::tcp && channel_ && channel_->has_started() && !channel_->has_resumed())
        resume_on_tcp();
    do {
        const size_t before = from.done();

        switch (sink()) {
        case Sink::nowhere:
            return broken_ ? -ECONNRESET : tcp_->error != 0 ? -take_error() : -EPIPE;
        case Sink::tcp:
            if (const ssize_t sent = tcp_->write(from, flags); sent < 0)
                return sent == -EPIPE && tcp_->error != 0 ? -take_error() : static_cast<int>(sent);
            break;
        case Sink::ring:
            channel_->write(from);
            if (from.done() == before)
                return from.left() != 0 ? -EAGAIN : 0;
            if (channel_->unsent() >= channel_->batch() || channel_->room() == 0)
                flush();
        }
    } while (from.left() != 0);
    return 0;
}

int Connection::shut_down(int how)
{
    if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
        return -EINVAL;

    const bool was_over = broken_ || (write_shut_ && peer_has_finished());
    int outcome = 0;

    if (!is_upgraded())
        leave("the program has shut it down");
    read_shut_ |= how != SHUT_WR;
    write_shut_ |= how != SHUT_RD;
    if (write_shut_ && is_upgraded())
        channel_->finish();
    leave_if_shut();
    if (is_tcps_turn() && !deaf_) {
        outcome = outcome_of(shutdown(tcp_->fd(), how));
        told_tcp_ |= how != SHUT_RD;
    }
    wake();
    notify(UINT32_MAX);
    return was_over ? -ENOTCONN : outcome;
}

// Nothing more can be carried, and what is left of the connection's life is the kernel's business.
void Connection::leave_if_shut()
{
    if (is_upgraded() && write_shut_ && (read_shut_ || channel_->peer_has_finished())) {
        deaf_ = !channel_->peer_has_finished() && !channel_->has_peer_resumed();
        leave("it is shut down both ways");
    }
}

// That is so once nothing can have to be sent again.
bool Connection::is_tcps_turn() const
{
    const bool may_send_again = channel_ && channel_->has_started() && !channel_->has_resumed();
    // The kernel would answer a repeat with a reset.
    const bool may_get_repeats =
        read_shut_ && channel_ && (is_in_channel() || channel_->has_repeats_to_come());

    return !broken_ && !may_send_again && !may_get_repeats && tcp_->pending() == 0 &&
           (channel_ || !tcp_->is_held());
}

void Connection::pass_on_shutdown()
{
    if (!write_shut_ || !is_tcps_turn() || std::exchange(told_tcp_, true))
        return;
    shutdown(tcp_->fd(), read_shut_ ? SHUT_RDWR : SHUT_WR);
    if (std::exchange(deaf_, false) && channel_->has_more_on_tcp())
        tcp_->reset();
}

void Connection::keep_error(int error)
{
    if (tcp_ && error != 0 && error != EPIPE && !broken_)
        tcp_->error = error;
}

int Connection::take_error()
{
    if (leaving_)
        wake();
    return std::exchange(tcp_->error, 0);
}

size_t Connection::unread() const
{
    const size_t in_ring = bytes_in_ring();
    const size_t before_ring = bytes_before_ring();

    if (before_ring == 0 && source(0, true) != Source::tcp)
        return in_ring;

    const size_t on_tcp = tcp_->unread();

    return on_tcp >= before_ring && is_tcp_unreadable() ? before_ring + in_ring
                                                        : on_tcp + (on_tcp >= before_ring ? in_ring : 0);
}

uint32_t Connection::poll()
{
    const Source from = source();
    const Sink to = sink();
    const bool knows_end = !is_in_channel() && !tcp_->is_held();
    const uint32_t kernels = knows_end || from == Source::tcp || to == Sink::tcp ? tcp_->poll() : 0;
    uint32_t events = knows_end ? kernels & (POLLPRI | POLLRDHUP | POLLHUP | POLLERR) : 0;

    if (broken_)
        return POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR | POLLRDNORM | POLLWRNORM;
    if (from == Source::ring)
        events |= POLLIN;
    if (from == Source::tcp && !tcp_->is_held() &&
        (knows_end || bytes_before_ring() != 0 || tcp_->queued() != 0))
        events |= kernels & POLLIN;
    if (read_shut_ || peer_has_finished())
        events |= POLLRDHUP | (read_shut_ || bytes_before_ring() == 0 ? POLLIN : 0);
    if (write_shut_ && (events & POLLRDHUP) != 0)
        events |= POLLHUP;
    if (to == Sink::nowhere || (to == Sink::ring && channel_->is_writable()))
        events |= POLLOUT;
    if (to == Sink::tcp && tcp_->takes_writes())
        events |= kernels & POLLOUT;
    if (channel_ && channel_->transfers.has_completions())
        events |= POLLPRI;
    return events | ((events & POLLIN) != 0 ? POLLRDNORM : 0) | ((events & POLLOUT) != 0 ? POLLWRNORM : 0);
}

} // namespace zwarp::sockets
