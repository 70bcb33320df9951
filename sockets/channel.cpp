// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/channel.h"

#include <poll.h>

#include "sockets/settings.h"

namespace zwarp::sockets {
namespace {

using Priority = Link::Priority;

// The peer can start on one piece while the next is being copied.
constexpr size_t largest_piece = 256 << 10;
constexpr size_t smallest_ring = 4096;
constexpr uint32_t every_event = POLLIN | POLLOUT | POLLRDHUP | POLLHUP;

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

Channel::Channel(Task &owner, std::unique_ptr<CmId> id, const wire::Secret &proof,
                 const wire::Secret &expected)
    : size_(settings().buffer), rings_(2 * size_), link_(std::make_unique<Link>(owner, std::move(id))),
      outgoing_key_(link_->add_region(outgoing(), size_, 0).lkey), expected_(expected)
{
    const ibv_mr &ring =
        link_->add_region(incoming(), size_, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

    if (link_->id().has_seen(RDMA_CM_EVENT_CONNECT_REQUEST))
        adopt_terms();
    link_->open({proof, reinterpret_cast<uintptr_t>(ring.addr), ring.rkey, static_cast<uint32_t>(size_)});
}

bool Channel::has_proof(const CmId &id, const wire::Secret &expected)
{
    return id.private_data.size() >= sizeof(wire::Terms) &&
           memcmp(id.private_data.data(), expected.data(), expected.size()) == 0;
}

void Channel::adopt_terms()
{
    require(has_proof(link_->id(), expected_), EPROTO, "the iWARP peer is not the connection's");
    memcpy(&peer_, link_->id().private_data.data(), sizeof(peer_));
    require(peer_.ring_size >= smallest_ring, EPROTO, "the peer's buffer is too small");
    window_ = std::min<size_t>(size_, peer_.ring_size);
}

// The client speaks first, as iWARP requires. Neither end uses its ring before it has heard the
// other, so until then a lost link loses nothing.
void Channel::listen(uint64_t written_to_tcp)
{
    if (!link_)
        return;
    if (window_ == 0 && link_->id().has_seen(RDMA_CM_EVENT_ESTABLISHED)) {
        adopt_terms();
        committed_ = true;
    }
    while (window_ != 0) {
        const std::span<const char> message = link_->receive();

        if (message.empty())
            break;
        committed_ = true;
        hear(message);
        if (!start_ && !leaving_ && !heard_farewell_) {
            start_ = written_to_tcp;
            edges_ |= POLLOUT;
        }
    }
    transfers.retire(*link_);
    if (link_->is_down()) {
        require(heard_farewell_, ECONNRESET,
                committed_ ? "its iWARP connection was lost" : "iWARP did not connect");
        drop_link();
    }
}

void Channel::hear(std::span<const char> message)
{
    wire::Header header{};

    memcpy(&header, message.data(), sizeof(header));

    const size_t records = header.records * sizeof(wire::Record);
    const size_t carried = message.size() - sizeof(header) - records;
    const uint64_t fresh = header.produced - received_;

    require(!heard_farewell_ && records <= message.size() - sizeof(header) && carried <= fresh &&
                fresh <= window_ - (received_ - consumed_) &&
                header.consumed - delivered_ <= sent_ - delivered_ &&
                (fresh == 0 || (header.flags & wire::started) != 0),
            EPROTO, "the peer broke the protocol");
    for (auto rest = message.subspan(sizeof(header), records); !rest.empty();)
        rest = transfers.hear(rest);
    for_parts(incoming(), size_, header.produced - carried, carried,
              [next = message.last(carried).data()](char *part, size_t length) mutable {
                  memcpy(part, next, length);
                  next += length;
              });
    received_ = header.produced;
    delivered_ = header.consumed;
    if (!peer_start_ && (header.flags & wire::started) != 0)
        peer_start_ = header.tcp_offset;
    if (fresh != 0)
        edges_ |= POLLIN;
    if (was_full_ && room() >= window_ / 4) {
        was_full_ = false;
        edges_ |= POLLOUT;
    }
    if ((header.flags & wire::finished) != 0 && !std::exchange(peer_finished_, true))
        edges_ |= POLLIN | POLLRDHUP | (finishing_ ? POLLHUP : 0);
    if ((header.flags & wire::farewell) != 0) {
        heard_farewell_ = true;
        edges_ |= every_event;
    }
}

wire::Header Channel::header() const
{
    const uint16_t flags = (start_ ? wire::started : 0) | (finishing_ && unsent() == 0 ? wire::finished : 0);

    return {start_.value_or(0), sent_, consumed_, 0, flags, 0};
}

bool Channel::has_news() const
{
    return !heard_farewell_ && (unsent() != 0 || told_flags_ != header().flags ||
                                consumed_ - reported_ >= window_ / 4 || transfers.has_news());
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

        link_->transfer(IBV_WR_RDMA_WRITE,
                        {reinterpret_cast<uintptr_t>(outgoing() + here), size, outgoing_key_},
                        peer_.ring_address + there, peer_.ring_key);
        sent_ += size;
    }
    return 0;
}

void Channel::speak()
{
    while (has_news() && link_->can_send(Priority::ordinary)) {
        const size_t records = transfers.compose(*link_);
        const size_t used = records * sizeof(wire::Record);
        const size_t carried = carry(link_->body().subspan(used));
        wire::Header next = header();

        next.records = records;
        link_->send(next, used + carried);
        transfers.sent(*link_);
        told_flags_ = next.flags;
        reported_ = consumed_;
    }

    const bool is_time_to_go = (leaving_ || heard_farewell_) && !has_news();

    if ((is_time_to_go || link_->owes_acknowledgement()) && link_->can_send(Priority::urgent)) {
        wire::Header next = header();

        if (is_time_to_go) {
            next.flags |= wire::farewell;
            next.consumed = bytes_received();
            said_farewell_ = true;
        }
        link_->send(next, 0);
        reported_ = consumed_;
    }
    link_->post();
}

void Channel::flush()
{
    if (!link_)
        return;
    if (committed_ && !said_farewell_)
        speak();
    // The end that stays waits to be disconnected, which shows that its answer has arrived.
    if (leaving_ && said_farewell_ && heard_farewell_ && link_->has_completed(link_->last_request()))
        drop_link();
    else if (!is_carrying() || has_news())
        fabric::arm();
}

void Channel::leave(bool keep_unread)
{
    if (link_ && !heard_farewell_ && !std::exchange(leaving_, true))
        kept_ = keep_unread ? received_ : consumed_;
}

void Channel::drop_link()
{
    link_.reset();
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
    if (consumed_ - reported_ >= window_ / 4)
        flush();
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

std::string Channel::take_returned()
{
    std::string bytes;

    if (heard_farewell_ && !std::exchange(has_returned_, true))
        for_parts(outgoing(), size_, delivered_, produced_ - delivered_,
                  [&](const char *part, size_t size) { bytes.append(part, size); });
    return bytes;
}

} // namespace zwarp::sockets
