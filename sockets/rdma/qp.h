// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A QP that carries messages, never more than the peer has receives for, and Writes and Reads.
#pragma once

#include <span>

#include "sockets/rdma/cm_id.h"
#include "sockets/rdma/cq.h"
#include "sockets/rdma/wire.h"

namespace zwarp::sockets {

// Whole pages, which a forked child does not get.
class Pages : NonCopyable {
public:
    explicit Pages(size_t size);
    ~Pages();

    char *const data;
    const size_t size;
};

struct Release {
    void operator()(ibv_mr *mr) const { ibv_dereg_mr(mr); }
    void operator()(ibv_pd *pd) const { ibv_dealloc_pd(pd); }
};

using Mr = std::unique_ptr<ibv_mr, Release>;

class Qp : NonCopyable {
public:
    // An urgent message is an acknowledgement, for which room is kept.
    enum class Priority { ordinary, urgent };

    Qp(Task &owner, std::unique_ptr<CmId> id);
    ~Qp();

    // The region lasts until it is removed, or as long as the QP. Only this peer can use its key.
    ibv_mr &add_mr(void *address, size_t length, unsigned access);
    void remove_mr(const ibv_mr &mr);

    void open(const wire::PrivateData &data);
    [[nodiscard]] const CmId &id() const { return *id_; }
    [[nodiscard]] Cq &cq() const { return *cq_.open; }
    [[nodiscard]] bool is_down() const { return failed_ || id_->has_ended(); }
    [[nodiscard]] bool was_refused() const { return refused_; }
    // Takes nothing more from the peer. It is down once what has come has been received.
    void stop();

    // Returns the next message, or nothing. It is valid until the next call.
    std::span<const char> receive();
    [[nodiscard]] bool owes_acknowledgement() const;

    [[nodiscard]] bool can_send(Priority priority) const;
    // Whether a Write or Read more would still leave room for the message behind it.
    [[nodiscard]] bool can_transfer() const;
    // Where the next message is put together, behind its header.
    [[nodiscard]] std::span<char> body() const;
    void send(wire::Header header, size_t body_size);
    void transfer(ibv_wr_opcode opcode, const ibv_sge &local, uint64_t address, uint32_t key);
    // Hands the device what send() and transfer() have queued.
    void post();

    // Whether the peer has a message, which is given by its number and that of its request.
    [[nodiscard]] bool has_arrived(uint32_t message, uint32_t request) const;
    [[nodiscard]] uint32_t last_message() const { return sent_; }
    // Only zwarp's completions promise that. On other devices the peer has to say so.
    [[nodiscard]] bool confirms_arrival() const { return confirms_arrival_; }

    // Requests are numbered in their order, and complete in it.
    [[nodiscard]] uint32_t last_request() const { return queued_; }
    [[nodiscard]] bool has_completed(uint32_t request) const { return int32_t(completed_ - request) >= 0; }

private:
    [[nodiscard]] char *slot(unsigned index) const { return slots_.data + index * wire::message_size; }
    ibv_send_wr &queue(ibv_wr_opcode opcode, const ibv_sge &local);
    void post_receive(unsigned index);

    Task &owner_;
    std::unique_ptr<CmId> id_;
    struct OwnCq {
        const std::shared_ptr<Cq> open;
        ~OwnCq() { open->close(); }
    } cq_;
    Pages slots_{2 * wire::message_slots * wire::message_size}; // to receive, then to send
    std::unique_ptr<ibv_pd, Release> pd_;
    std::vector<Mr> mrs_;
    uint32_t slots_key_ = 0;

    std::vector<ibv_send_wr> requests_;
    std::vector<ibv_sge> pieces_;
    size_t next_completion_ = 0;
    uint32_t queued_ = 0, completed_ = 0;
    uint32_t sent_ = 0, acknowledged_ = 0;
    uint32_t heard_ = 0, told_ = 0;
    const bool confirms_arrival_;
    bool holds_message_ = false, is_acknowledgement_wanted_ = false;
    bool failed_ = false, refused_ = false;
};

} // namespace zwarp::sockets
