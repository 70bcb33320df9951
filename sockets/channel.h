// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The stretch of a connection's two streams that goes over iWARP.
//
// Each direction has a ring at both ends. The sender keeps its bytes until the receiving program
// has read them. That is the flow control, and also the way back to TCP: the end that leaves says
// how far it has read, and the other sends the rest again there. The other end keeps what it has
// been sent, so that the one that leaves is free to exit.
//
// An end writes to TCP again only once it has heard the peer's farewell.
#pragma once

#include <optional>

#include "sockets/cursor.h"
#include "sockets/transfers.h"

namespace zwarp::sockets {

class Channel {
public:
    // Connects or accepts. The peer's terms must show `expected`.
    Channel(Task &owner, std::unique_ptr<CmId> id, const wire::Secret &proof, const wire::Secret &expected);

    static bool has_proof(const CmId &id, const wire::Secret &expected);

    // Takes the peer's messages. Throws a Refusal if they are wrong, or if the link was lost with
    // the fate of some bytes unknown.
    void listen(uint64_t written_to_tcp);
    // Sends what can be sent, and ends the link once both ends have said farewell.
    void flush();
    void drop_link();
    // Returns the poll events that have had an edge since the last call.
    uint32_t take_edges();

    [[nodiscard]] Link *link() const { return link_.get(); }
    // From here on the peer may use its ring, so an end of file on TCP proves nothing.
    [[nodiscard]] bool is_committed() const { return committed_; }
    [[nodiscard]] bool has_started() const { return start_.has_value(); }
    [[nodiscard]] bool is_carrying() const { return link_ && start_ && !leaving_ && !heard_farewell_; }
    [[nodiscard]] bool has_said_farewell() const { return said_farewell_; }
    [[nodiscard]] bool has_heard_farewell() const { return heard_farewell_; }

    // The peer's bytes on TCP that come before those in the ring.
    [[nodiscard]] std::optional<uint64_t> peer_start() const
    {
        return leaving_ && unread() == 0 && !peer_has_finished() ? std::nullopt : peer_start_;
    }
    [[nodiscard]] size_t unread() const { return (leaving_ ? kept_ : received_) - consumed_; }
    [[nodiscard]] bool is_past_start(uint64_t read) const { return peer_start_ && read >= *peer_start_; }
    [[nodiscard]] bool gives_back() const { return leaving_ && kept_ != received_; }
    [[nodiscard]] bool peer_has_finished() const { return peer_finished_ && !gives_back(); }
    void read(Cursor &into, int flags);

    [[nodiscard]] size_t room() const { return window_ - (produced_ - delivered_); }
    // As much as is worth gathering for one message, with several under way.
    [[nodiscard]] size_t batch() const { return window_ / 4; }
    [[nodiscard]] bool is_writable();
    [[nodiscard]] size_t unsent() const { return produced_ - sent_; }
    void write(Cursor &from);
    void finish() { finishing_ = true; }

    // Gives back to the peer the bytes that are still to come, and the unread ones unless they are
    // kept. It does nothing if the peer has left first.
    void leave(bool keep_unread);
    // After the peer's farewell, returns once what it has given back.
    std::string take_returned();

    [[nodiscard]] uint64_t bytes_sent() const { return delivered_; }
    [[nodiscard]] uint64_t bytes_received() const { return consumed_ + unread(); }

    Transfers transfers;

private:
    [[nodiscard]] char *outgoing() const { return rings_.data; }
    [[nodiscard]] char *incoming() const { return rings_.data + size_; }
    [[nodiscard]] bool has_news() const;
    [[nodiscard]] wire::Header header() const;
    void adopt_terms();
    void hear(std::span<const char> message);
    void speak();
    size_t carry(std::span<char> space);

    const size_t size_;
    Pages rings_;
    std::unique_ptr<Link> link_;
    uint32_t outgoing_key_ = 0;
    const wire::Secret expected_;
    wire::Terms peer_{};
    size_t window_ = 0;

    // Positions in the stretch: delivered <= sent <= produced, and reported <= consumed <= received.
    uint64_t delivered_ = 0, sent_ = 0, produced_ = 0;
    uint64_t reported_ = 0, consumed_ = 0, kept_ = 0, received_ = 0;
    std::optional<uint64_t> start_, peer_start_;
    std::optional<uint16_t> told_flags_;
    uint32_t edges_ = 0;
    uint64_t seen_completions_ = 0;
    bool committed_ = false, was_full_ = false;
    bool finishing_ = false, peer_finished_ = false;
    bool leaving_ = false, said_farewell_ = false, heard_farewell_ = false, has_returned_ = false;
};

} // namespace zwarp::sockets
