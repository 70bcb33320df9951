// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The stretch of a connection's two streams that goes over iWARP.
//
// Each direction has a ring at both ends. The sender keeps its bytes until the receiving program
// has read them. That is the flow control, and also the way back to TCP: the sender *resumes* its
// stream there, from the last position that it knows to have been read. It needs no answer for
// that, and the window is no larger than what its TCP socket takes at once.
//
// So TCP may repeat bytes that are in the receiver's ring, or have been read. The receiver keeps
// its ring until the repeats have come, since the sender may die or reset before they do.
#pragma once

#include <deque>

#include "sockets/rdma/transfers.h"
#include "sockets/stream/keepalive.h"
#include "sockets/stream/tcp.h"

namespace zwarp::sockets {

// Beside poll's events: more of the bytes written are safe from this process's death.
constexpr uint32_t delivery_event = 1 << 20;

class Channel {
public:
    // Connects or accepts. The peer's private data must show `expected`.
    Channel(Task &owner, Tcp &tcp, Fd control, std::unique_ptr<CmId> id, const wire::Secret &proof,
            const wire::Secret &expected);
    ~Channel() { end_probes(); }

    static bool has_proof(const CmId &id, const wire::Secret &expected);

    // These take the peer's messages and its notices. They throw a Refusal if those are wrong.
    void listen();
    void take_notices();
    void flush();
    // The two TCP connections are idle meanwhile, and are needed again at the end.
    void keep_alive();
    void end_probes();
    // Returns the events that have had an edge since the last call.
    uint32_t take_edges();

    [[nodiscard]] Qp *qp() const { return qp_.get(); }
    // From here on the peer may use its ring, so an end of file on TCP proves nothing.
    [[nodiscard]] bool is_committed() const { return committed_; }
    [[nodiscard]] bool has_started() const { return start_.has_value(); }
    [[nodiscard]] bool is_carrying() const { return qp_ && start_ && !said_farewell_ && !has_peer_left(); }
    // Whether its completions can wait for the program's next call.
    [[nodiscard]] bool can_be_polled() const { return is_carrying() && !has_news(); }

    // The peer's bytes on TCP that come before those in the ring.
    [[nodiscard]] std::optional<uint64_t> peer_start() const { return peer_start_; }
    [[nodiscard]] size_t unread() const { return received_ - consumed_; }
    [[nodiscard]] bool peer_has_finished() const { return peer_finished_; }
    // Whether the peer has said where TCP takes over from the ring, or never will.
    [[nodiscard]] bool is_settled() const { return peer_resumed_at_ || (!control_ && !qp_); }
    // Whether TCP's next bytes, after any before the ring, are not for the program.
    [[nodiscard]] bool expects_repeats() const { return peer_resumed_at_ && !is_past_repeats_; }
    [[nodiscard]] bool has_repeats_to_come() const;
    // Whether more of them would let TCP take over from the ring.
    [[nodiscard]] bool awaits_repeats() const;
    [[nodiscard]] bool has_peer_resumed() const { return peer_resumed_at_.has_value(); }
    // Whether TCP has bytes that are neither before the ring nor repeats of it.
    [[nodiscard]] bool has_more_on_tcp() const;
    void read(Cursor &into, int flags);
    // Takes out of TCP what has been read from the ring, and gives up the ring once TCP has all
    // the rest. For another reader it is enough that TCP is still to bring the rest.
    void skip_repeats(bool for_another_reader);

    [[nodiscard]] size_t room() const;
    // As much as is worth batching for one message, with several under way.
    [[nodiscard]] size_t batch() const { return window_ / 4; }
    [[nodiscard]] bool is_writable();
    [[nodiscard]] size_t unsent() const { return resumed_at_ ? 0 : produced_ - sent_; }
    [[nodiscard]] uint64_t produced() const { return produced_; }
    // Whether the stream up to there would arrive though this process died.
    [[nodiscard]] bool is_safe(uint64_t position) const;
    void write(Cursor &from);
    void finish() { finishing_ = true; }
    // This end's stream goes on over TCP for good. The QP stays.
    void resume();
    [[nodiscard]] bool has_resumed() const { return resumed_at_.has_value(); }

    // Ends the QP, and asks the peer to resume: from the first unread byte, or behind the ring.
    void leave(bool keep_ring);
    [[nodiscard]] bool has_peer_left() const { return heard_farewell_ || !control_; }
    // The messages that have come are still heard.
    void stop_qp();
    // The same, and expects no more notices either.
    void hang_up();
    void drop_qp();
    // For a forked child.
    void close_descriptors() { control_ = Fd(); }

    [[nodiscard]] uint64_t bytes_sent() const { return std::max(placed_, delivered_); }
    [[nodiscard]] uint64_t bytes_received() const { return bytes_received_; }

    Transfers transfers;

private:
    struct Flight {
        uint32_t message, request;
        uint64_t position;
    };

    [[nodiscard]] char *outgoing() const { return rings_.data; }
    [[nodiscard]] char *incoming() const { return rings_.data + size_; }
    [[nodiscard]] bool has_news() const;
    [[nodiscard]] wire::Header header() const;
    [[nodiscard]] uint64_t offset_on_tcp(uint64_t position) const;
    void take_private_data();
    void start();
    void hear(std::span<const char> message);
    void hear_stream(const wire::Header &header, std::span<const char> carried);
    void hear_notice(const wire::Notice &notice);
    void note_consumed(uint64_t position);
    void note_placed();
    void tend_qp(bool is_down);
    void give_notice() const;
    void give_up_ring();
    void speak();
    size_t carry(std::span<char> space);

    Task &owner_;
    Tcp &tcp_;
    const size_t size_, capacity_;
    // The TCP connection of the handshake stays, to carry the notices that end the channel. The kernel
    // delivers them though the QP is lost, the peer is stopped, or the sender dies. And since no other
    // process has this socket, its end tells that the peer's process has gone.
    Fd control_;
    Reader reader_;
    wire::Notice notice_{};
    KeepaliveProbe tcp_probe_, control_probe_;
    Time probes_due_ = now() + KeepaliveProbe::period;
    bool is_probing_ = false;
    Pages rings_;
    std::unique_ptr<Qp> qp_;
    uint32_t outgoing_key_ = 0;
    const wire::Secret expected_;
    wire::PrivateData peer_{};
    size_t window_ = 0;
    // The part of the window for which earlier bytes leave no room in the TCP socket.
    size_t backlog_ = 0;

    // Positions in the stretch: delivered, placed <= sent <= produced; reported <= consumed <= received.
    uint64_t delivered_ = 0, placed_ = 0, sent_ = 0, produced_ = 0;
    uint64_t credited_ = 0, consumed_ = 0, received_ = 0;
    uint64_t bytes_received_ = 0, repeats_end_ = 0;
    std::deque<Flight> flights_;
    std::optional<uint64_t> start_, peer_start_, resumed_at_, peer_resumed_at_;
    std::optional<uint16_t> told_flags_;
    uint32_t edges_ = 0;
    uint64_t seen_completions_ = 0;
    bool committed_ = false, was_full_ = false;
    bool finishing_ = false, peer_finished_ = false;
    bool said_farewell_ = false, heard_farewell_ = false;
    bool must_stop_ = false, keeps_ring_ = false, is_past_repeats_ = false;
};

} // namespace zwarp::sockets
