// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The extension's operations on one QP. A receive tells the peer where its room is, and the
// matching send is a Write to there, or rides in the message that would follow the Write.
#pragma once

#include <deque>
#include <map>

#include "sockets/include/zwarp/sockets.h"
#include "sockets/rdma/qp.h"

namespace zwarp::sockets {

struct Operation {
    zwarp_operation kind;
    int buffer;
    size_t offset, length;
    uint64_t tag;
    zwarp_advert remote{};
    int error = 0;
    uint32_t last_request = 0;
};

class Transfers {
public:
    // These three throw a Refusal.
    int add_buffer(Qp &qp, void *address, size_t length, unsigned access);
    void remove_buffer(Qp *qp, int number);
    void start(const Operation &operation);

    [[nodiscard]] bool has_buffers() const { return !buffers_.empty(); }
    [[nodiscard]] bool has_completions() const { return !completions_.empty(); }
    // Goes up with each completion.
    [[nodiscard]] uint64_t completed() const { return completed_; }
    int collect(std::span<zwarp_completion> into);

    [[nodiscard]] bool peer_has_room() const { return announced_ != 0; }
    [[nodiscard]] bool has_news() const;
    // Queues Writes and Reads, and returns the number of records put in the QP's next message.
    size_t compose(Qp &qp);
    // That message has been queued.
    void sent(const Qp &qp);
    // Takes the first of the records, and returns the rest.
    std::span<const char> hear(std::span<const char> records);
    void retire(const Qp &qp);
    void cancel();

private:
    struct Buffer {
        ibv_mr *mr;
        unsigned access;
        unsigned users = 0;
    };

    [[nodiscard]] bool can_begin() const;
    [[nodiscard]] wire::Record describe(wire::Record::Kind kind, const Operation &operation) const;
    [[nodiscard]] char *memory(const Operation &operation) const;
    void transfer(Qp &qp, const Operation &operation) const;
    void complete(std::deque<Operation> &queue);

    std::map<int, Buffer> buffers_;
    int last_buffer_ = 0;
    std::deque<Operation> waiting_, flying_, receives_;
    size_t announced_ = 0; // of the receives
    std::deque<zwarp_advert> rooms_;
    std::deque<zwarp_completion> completions_;
    size_t unsent_ = 0; // of those flying
    unsigned uncollected_ = 0, uncollected_adverts_ = 0;
    uint64_t completed_ = 0;
};

} // namespace zwarp::sockets
