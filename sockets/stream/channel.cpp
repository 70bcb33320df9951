// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/stream/channel.h"

#include <poll.h>

#include "sockets/settings.h"

namespace zwarp::sockets {
namespace {

using Priority = Qp::Priority;

// The peer can start on one piece while the next is being copied.
constexpr size_t largest_piece = 256 << 10;
// Each write waits for one.
constexpr Time longest_round_trip = 5 * millisecond;
constexpr size_t smallest_ring = 4096;
constexpr uint32_t every_event = POLLIN | POLLOUT | POLLRDHUP | POLLHUP | delivery_event;

// Calls the action for the one or two parts of a ring that hold a range of the stream.
template <typename Action>
void for_parts(char *ring, size_t size, uint64_t position, size_t length, Action action)
{
    const size_t offset = position % size;
    const size_t first = std::min(length, size - offset);

    action(ring + offset, first);
    if (first < length)
        action(ring, length - first);
}

} // namespace

Channel::Channel(Task &owner, Tcp &tcp, Fd control, std::unique_ptr<CmId> id, const wire::Secret &proof,
                 const wire::Secret &expected)
    : owner_(owner), tcp_(tcp), size_(settings().buffer), capacity_(tcp.capacity()),
      control_(std::move(control)), rings_(2 * size_), qp_(std::make_unique<Qp>(owner, std::move(id))),
      outgoing_key_(qp_->add_mr(outgoing(), size_, 0).lkey), expected_(expected)
{
    const ibv_mr &ring = qp_->add_mr(incoming(), size_, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

    if (qp_->id().has_seen(RDMA_CM_EVENT_CONNECT_REQUEST))
        take_private_data();
    qp_->open(
        {proof, reinterpret_cast<uintptr_t>(ring.addr), ring.rkey, static_cast<uint32_t>(size_), capacity_});
}

bool Channel::has_proof(const CmId &id, const wire::Secret &expected)
{
    const std::string data = id.private_data();

    return data.size() >= sizeof(wire::PrivateData) &&
           memcmp(data.data(), expected.data(), expected.size()) == 0;
}

void Channel::take_private_data()
{
    require(has_proof(qp_->id(), expected_), EPROTO, "the iWARP peer is not the connection's");
    qp_->id().private_data().copy(reinterpret_cast<char *>(&peer_), sizeof(peer_));
    window_ = std::min<uint64_t>({size_, capacity_, peer_.ring_size, peer_.window});
    require(window_ >= smallest_ring, EPROTO, "a buffer is too small");
}

void Channel::start()
{
    const size_t queued = tcp_.unacknowledged();

    start_ = tcp_.bytes_written();
    backlog_ = std::min(window_, std::max(queued + window_, capacity_) - capacity_);
    edges_ |= POLLOUT;
    // The program's connection may have only one measurement, from a busy moment.
    if (std::min(shortest_round_trip(tcp_.fd()), shortest_round_trip(control_.get())) > longest_round_trip)
        resume();
}

// The client speaks first, as iWARP requires. Neither end uses its ring before it has heard the
// other, so until then a lost QP loses nothing.
void Channel::listen()
{
    if (!qp_)
        return;

    // What came before the end may still be in a CQ that raises no event.
    const bool was_down = qp_->is_down();

    if (was_down)
        qp_->cq().poll();
    if (window_ == 0 && qp_->id().has_seen(RDMA_CM_EVENT_ESTABLISHED)) {
        take_private_data();
        committed_ = true;
    }
    while (window_ != 0) {
        const std::span<const char> message = qp_->receive();

        if (message.empty())
            break;
        committed_ = true;
        hear(message);
        if (!start_ && !said_farewell_ && !resumed_at_)
            start();
    }
    note_placed();
    transfers.retire(*qp_);
    if (!was_down && qp_->is_down())
        owner_.wake();
    else if ((must_stop_ || was_down) && owner_.is_in_background())
        tend_qp(was_down);
}

void Channel::tend_qp(bool is_down)
{
    if (!is_down) {
        must_stop_ = false;
        qp_->stop();
    } else {
        require(committed_, ECONNRESET, "iWARP did not connect");
        require(!qp_->was_refused(), EPROTO, "the peer refused an access to its memory");
        drop_qp();
    }
}

void Channel::note_placed()
{
    for (; !flights_.empty() && qp_->has_arrived(flights_.front().message, flights_.front().request);
         flights_.pop_front()) {
        placed_ = flights_.front().position;
        edges_ |= delivery_event;
    }
}

void Channel::note_consumed(uint64_t position)
{
    require(position <= sent_, EPROTO, "the peer broke the protocol");
    delivered_ = std::max(delivered_, position);
    if (was_full_ && room() >= window_ / 4) {
        was_full_ = false;
        edges_ |= POLLOUT;
    }
}

void Channel::hear(std::span<const char> message)
{
    wire::Header header{};

    memcpy(&header, message.data(), sizeof(header));

    const size_t records = header.records * sizeof(wire::Record);

    require(records <= message.size() - sizeof(header), EPROTO, "the peer broke the protocol");
    for (auto rest = message.subspan(sizeof(header), records); !rest.empty();)
        rest = transfers.hear(rest);
    if ((header.flags & wire::caught_up) != 0)
        backlog_ = 0;
    note_consumed(header.consumed);
    if (peer_resumed_at_)
        return;
    if (!peer_start_ && (header.flags & wire::started) != 0)
        peer_start_ = header.tcp_offset;
    if (!keeps_ring_)
        hear_stream(header, message.subspan(sizeof(header) + records));
}

void Channel::hear_stream(const wire::Header &header, std::span<const char> carried)
{
    const uint64_t fresh = header.produced - received_;

    require(carried.size() <= fresh && fresh <= window_ - unread() && (fresh == 0 || peer_start_), EPROTO,
            "the peer broke the protocol");
    for_parts(incoming(), size_, header.produced - carried.size(), carried.size(),
              [next = carried.data()](char *part, size_t length) mutable {
                  memcpy(part, next, length);
                  next += length;
              });
    bytes_received_ = received_ = header.produced;
    if (fresh != 0)
        edges_ |= POLLIN;
    if ((header.flags & wire::finished) != 0 && !std::exchange(peer_finished_, true))
        edges_ |= POLLIN | POLLRDHUP | (finishing_ ? POLLHUP : 0);
}

void Channel::take_notices()
{
    Reader::Result result = Reader::ended;

    while (control_ && (result = reader_.receive(control_, &notice_, sizeof(notice_))) == Reader::whole)
        hear_notice(notice_);
    if (result == Reader::ended)
        control_ = Fd();
}

void Channel::hear_notice(const wire::Notice &notice)
{
    edges_ |= every_event;
    if ((notice.flags & wire::farewell) != 0) {
        note_consumed(notice.consumed);
        heard_farewell_ = true;
    }
    if ((notice.flags & wire::resumed) == 0 || peer_resumed_at_)
        return;
    require(notice.resumed_at <= (keeps_ring_ ? received_ : consumed_), EPROTO,
            "the peer broke the protocol");
    peer_resumed_at_ = notice.resumed_at;
    repeats_end_ = peer_start_ ? offset_on_tcp(received_) : notice.tcp_offset;
    // The program has read on before it heard of the ring, and TCP has left nothing out.
    if (!peer_start_ || tcp_.bytes_read() > *peer_start_)
        give_up_ring();
}

uint64_t Channel::offset_on_tcp(uint64_t position) const
{
    return peer_start_.value_or(0) + position - std::min(position, peer_resumed_at_.value_or(position));
}

bool Channel::has_more_on_tcp() const
{
    return (peer_start_ || peer_resumed_at_) &&
           tcp_.bytes_read() + tcp_.queued() > (peer_resumed_at_ ? repeats_end_ : *peer_start_);
}

bool Channel::has_repeats_to_come() const
{
    return expects_repeats() && repeats_end_ > peer_start_ &&
           tcp_.bytes_read() + tcp_.queued() < repeats_end_;
}

bool Channel::awaits_repeats() const
{
    return expects_repeats() && (unread() == 0 || (consumed_ >= peer_resumed_at_ && !tcp_.has_ended()));
}

void Channel::give_up_ring()
{
    peer_finished_ &= tcp_.bytes_read() + tcp_.queued() >= repeats_end_;
    received_ = consumed_;
    peer_start_.reset();
    is_past_repeats_ = true;
    edges_ |= every_event;
}

void Channel::skip_repeats(bool for_another_reader)
{
    if (!expects_repeats())
        return;

    const bool has_ended = tcp_.has_ended();
    const bool has_all = tcp_.bytes_read() + tcp_.queued() >= repeats_end_;
    const bool is_at_ring = tcp_.bytes_read() >= peer_start_;

    if (is_at_ring && !tcp_.discard_until(offset_on_tcp(consumed_)) && !has_ended)
        return;
    if (consumed_ >= peer_resumed_at_ && (has_all || (for_another_reader && !has_ended)))
        return give_up_ring();
    if (is_at_ring && (has_all || has_ended)) {
        // The ring has bytes that TCP lacks.
        tcp_.discard_until(repeats_end_);
        is_past_repeats_ = true;
        edges_ |= every_event;
    }
}

wire::Header Channel::header() const
{
    const uint16_t flags = (start_ ? wire::started : 0) |
                           (finishing_ && !resumed_at_ && unsent() == 0 ? wire::finished : 0) |
                           (peer_start_ && tcp_.bytes_read() >= *peer_start_ ? wire::caught_up : 0);

    return {start_.value_or(0), sent_, consumed_, 0, flags, 0};
}

bool Channel::has_news() const
{
    return (unsent() != 0 || told_flags_ != header().flags || consumed_ - credited_ >= window_ / 4 ||
            transfers.has_news());
}

// A few bytes ride in the message, and more go by Writes ahead of it. Returns how many ride.
size_t Channel::carry(std::span<char> space)
{
    const size_t length = std::min(unsent(), largest_piece);

    if (length <= space.size()) {
        for_parts(outgoing(), size_, sent_, length, [next = space.data()](char *part, size_t size) mutable {
            memcpy(next, part, size);
            next += size;
        });
        sent_ += length;
        return length;
    }
    for (const uint64_t end = sent_ + length; sent_ < end;) {
        const size_t here = sent_ % size_;
        const size_t there = sent_ % peer_.ring_size;
        const uint32_t size = std::min<uint64_t>({end - sent_, size_ - here, peer_.ring_size - there});

        qp_->transfer(IBV_WR_RDMA_WRITE,
                      {reinterpret_cast<uintptr_t>(outgoing() + here), size, outgoing_key_},
                      peer_.ring_address + there, peer_.ring_key);
        sent_ += size;
    }
    return 0;
}

void Channel::speak()
{
    while (has_news() && qp_->can_send(Priority::ordinary)) {
        const size_t records = transfers.compose(*qp_);
        const size_t used = records * sizeof(wire::Record);
        const bool has_bytes = unsent() != 0;
        const size_t carried = carry(qp_->body().subspan(used));
        wire::Header next = header();

        told_flags_ = next.flags;
        next.flags |= has_bytes && !qp_->confirms_arrival() ? wire::wants_acknowledgement : 0;
        next.records = records;
        qp_->send(next, used + carried);
        transfers.sent(*qp_);
        if (has_bytes)
            flights_.push_back({qp_->last_message(), qp_->last_request(), sent_});
        credited_ = consumed_;
    }
    if (qp_->owes_acknowledgement() && qp_->can_send(Priority::urgent)) {
        qp_->send(header(), 0);
        credited_ = consumed_;
    }
    qp_->post();
}

void Channel::flush()
{
    if (!qp_)
        return;
    if (SignalsHeld::may_be_in_handler())
        return owner_.wake();
    if (committed_ && !said_farewell_ && !has_peer_left())
        speak();
    if (!can_be_polled())
        qp_->cq().arm();
}

void Channel::keep_alive()
{
    if (!is_carrying())
        return end_probes();
    if (has_passed(probes_due_)) {
        end_probes();
        is_probing_ = !is_probing_;
        probes_due_ = now() + (is_probing_ ? KeepaliveProbe::duration : KeepaliveProbe::period);
        if (is_probing_) {
            tcp_probe_.start(tcp_.fd());
            control_probe_.start(control_.get());
        }
    }
    owner_.wake_by(probes_due_);
}

void Channel::end_probes()
{
    tcp_probe_.end(tcp_.fd());
    control_probe_.end(control_.get());
}

void Channel::give_notice() const
{
    const uint64_t flags = (resumed_at_ ? wire::resumed : 0) | (said_farewell_ ? wire::farewell : 0);
    const wire::Notice notice{flags, start_.value_or(tcp_.bytes_written()), resumed_at_.value_or(0),
                              keeps_ring_ ? received_ : consumed_};

    // There are at most two, so they fit. A failure shows when the socket is read.
    send(control_.get(), &notice, sizeof(notice), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void Channel::resume()
{
    if (resumed_at_)
        return;
    require(!start_ || !tcp_.has_unseen_writes(), EPROTO,
            "the program wrote to it in a way that the sockets layer does not see");

    // Bytes for a dead peer draw a reset, which TCP would give only for those that it has not had.
    const bool is_dead = !control_ && !heard_farewell_;
    const uint64_t from = is_dead ? bytes_sent() : delivered_;
    std::string bytes;

    for_parts(outgoing(), size_, from, produced_ - from,
              [&](const char *part, size_t size) { bytes.append(part, size); });
    resumed_at_ = from;
    give_notice();
    tcp_.send_again(std::move(bytes));
    edges_ |= POLLOUT | delivery_event;
}

// The end that leaves first ends the QP, so that the other hears all that was confirmed.
void Channel::leave(bool keep_ring)
{
    if (std::exchange(said_farewell_, true))
        return;
    end_probes();
    keeps_ring_ = keep_ring;
    give_notice();
    must_stop_ |= !has_peer_left();
    owner_.wake();
}

void Channel::stop_qp()
{
    must_stop_ = true;
    owner_.wake();
}

void Channel::hang_up()
{
    control_ = Fd();
    stop_qp();
}

void Channel::drop_qp()
{
    qp_.reset();
    flights_.clear();
    transfers.cancel();
    edges_ |= every_event | POLLPRI;
}

uint32_t Channel::take_edges()
{
    if (std::exchange(seen_completions_, transfers.completed()) != transfers.completed())
        edges_ |= POLLPRI;
    return std::exchange(edges_, 0);
}

void Channel::read(Cursor &into, int flags)
{
    const size_t length = std::min(unread(), into.left());

    if ((flags & MSG_TRUNC) != 0)
        into.skip(length);
    else
        for_parts(incoming(), size_, consumed_, length,
                  [&](const char *part, size_t size) { into.fill_from(part, size); });
    if ((flags & MSG_PEEK) != 0)
        return;
    consumed_ += length;
    if (consumed_ - credited_ >= window_ / 4)
        flush();
}

size_t Channel::room() const
{
    return window_ - std::min<uint64_t>(window_, backlog_ + produced_ - delivered_);
}

bool Channel::is_safe(uint64_t position) const
{
    return position <= bytes_sent() || (resumed_at_ && tcp_.pending() == 0);
}

bool Channel::is_writable()
{
    was_full_ |= room() < window_ / 4;
    return room() >= window_ / 4;
}

void Channel::write(Cursor &from)
{
    const size_t length = std::min({room(), from.left(), largest_piece});

    for_parts(outgoing(), size_, produced_, length,
              [&](char *part, size_t size) { from.drain_to(part, size); });
    produced_ += length;
    was_full_ |= room() == 0;
}

} // namespace zwarp::sockets
