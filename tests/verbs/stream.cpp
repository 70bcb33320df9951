// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Verified traffic between two processes, which may be on different machines.
// In each round each end writes to the other, reads from it and sends to it.
// Without a number of rounds it goes on until the peer dies, and then checks
// that whatever was outstanding is flushed, once and in order.
#include <cstring>

#include "cases.h"
#include "check.h"

namespace verbs_test {
namespace {

constexpr std::size_t write_size = mib;
constexpr std::size_t read_size = 64 * kib + 1;
constexpr std::size_t send_size = 128 * kib + 3;
constexpr std::size_t shelf_phase = 77;

// An end is never more than one round ahead of its peer.
constexpr std::size_t slots = 2;

struct Directory {
    std::array<Remote, slots> inboxes;
    Remote shelf;
};

// Counts one queue's requests, whose ids are consecutive.
struct Queue {
    const Endpoint &end;
    ibv_cq *cq;
    bool roce = is_roce(end.context());
    std::uint64_t posted = 0;
    std::uint64_t completed = 0;
    std::uint64_t flushed = 0;

    // On RoCE, only the program's own disconnect flushes.
    [[nodiscard]] ibv_wc next() const
    {
        std::optional<ibv_wc> done;

        await("a completion", [&] {
            if (roce && readable(end.events()->fd, 0))
                end.disconnect();
            return (done = poll_completion(cq)).has_value();
        });
        return done.value();
    }

    bool next_succeeds()
    {
        const ibv_wc done = next();

        require(done.wr_id == completed, "request ", done.wr_id, " completed in place of ", completed);
        completed++;
        if (done.status == IBV_WC_SUCCESS && flushed == 0)
            return true;
        require(done.status == IBV_WC_WR_FLUSH_ERR || (roce && done.status == IBV_WC_RETRY_EXC_ERR),
                "expected a flush, got '", ibv_wc_status_str(done.status), "'");
        flushed++;
        return false;
    }

    void drain()
    {
        while (completed < posted)
            next_succeeds();
    }
};

class Stream {
public:
    explicit Stream(const Endpoint &end) : end_(end)
    {
        shelf_.fill(shelf_phase);
        for (std::size_t slot = 0; slot < slots; slot++) {
            inboxes_.emplace_back(end.pd(), write_size, all_rights, 1);
            end.receive(receives_.posted++, letterboxes_.emplace_back(end.pd(), send_size).sges());
        }
    }

    [[nodiscard]] std::string directory() const
    {
        const Directory own{{inboxes_[0].remote(), inboxes_[1].remote()}, shelf_.remote()};

        return {reinterpret_cast<const char *>(&own), sizeof(own)};
    }

    void run(const std::string &directory, std::size_t rounds)
    {
        // Only RoCE pads private data.
        require(is_roce(end_.context()) ? directory.size() >= sizeof(peer_)
                                        : directory.size() == sizeof(peer_),
                "the peer is not a stream");
        std::memcpy(&peer_, directory.data(), sizeof(peer_));

        std::size_t round = 0;

        for (; (rounds == 0 || round < rounds) && give(round) && take(round); round++) {
            if (round == 0)
                std::cout << "streaming" << std::endl;
        }
        if (rounds == 0)
            return expect_flush();
        require(round == rounds, "the connection broke in round ", round);
        // Neither end may leave while the other's last Read is under way.
        end_.post({sends_.posted++, IBV_WR_SEND});
        require(receives_.next_succeeds(), "the peer left early");
        sends_.drain();
        std::cout << "verified " << rounds * (write_size + read_size + send_size) << " bytes" << std::endl;
    }

private:
    bool give(std::size_t round)
    {
        const std::uint64_t id = sends_.posted;

        written_.fill(phase_of(round));
        sent_.fill(phase_of(round) + 1);
        sink_.blank();
        end_.post({{id, IBV_WR_RDMA_WRITE, written_.sges(), peer_.inboxes.at(round % slots)},
                   {id + 1, IBV_WR_RDMA_READ, sink_.sges(), peer_.shelf},
                   {id + 2, IBV_WR_SEND, sent_.sges()}});
        sends_.posted += 3;
        if (!sends_.next_succeeds())
            return false;
        written_.scribble();
        if (!sends_.next_succeeds())
            return false;
        sink_.expect(shelf_phase);
        if (!sends_.next_succeeds())
            return false;
        sent_.scribble();
        return true;
    }

    bool take(std::size_t round)
    {
        const Region &letterbox = letterboxes_[round % slots];

        if (!receives_.next_succeeds())
            return false;
        inboxes_[round % slots].expect(phase_of(round));
        letterbox.expect(phase_of(round) + 1);
        end_.receive(receives_.posted++, letterbox.sges());
        return true;
    }

    void expect_flush()
    {
        sends_.drain();
        receives_.drain();
        end_.expect_broken();
        for (std::size_t slot = 0; slot < slots; slot++) {
            inboxes_[slot].expect_guards();
            letterboxes_[slot].expect_guards();
        }
        std::cout << "flushed " << sends_.flushed << " requests and " << receives_.flushed << " receives"
                  << std::endl;
    }

    const Endpoint &end_;
    Queue sends_{end_, end_.send_cq()};
    Queue receives_{end_, end_.recv_cq()};
    Region written_{end_.pd(), write_size, 0, 3};
    Region sent_{end_.pd(), send_size, 0, page - 1};
    Region shelf_{end_.pd(), read_size};
    Region sink_{end_.pd(), read_size};
    std::deque<Region> inboxes_;
    std::deque<Region> letterboxes_;
    Directory peer_{};
};

void respond(const Options &options)
{
    const Listener listener(options.passive, options.port);

    std::cout << "listening" << std::endl;

    ConnectRequest request = listener.next_request();
    const Endpoint end(std::move(request.id), {});
    Stream stream(end);

    end.accept(stream.directory());
    expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED);
    stream.run(request.private_data, options.rounds);
    if (options.rounds != 0)
        expect_event(end.events(), RDMA_CM_EVENT_DISCONNECTED);
}

void initiate(const Options &options)
{
    const Endpoint end(options.active, options.passive, options.port, {});
    Stream stream(end);

    end.connect(stream.directory());
    stream.run(expect_event(end.events(), RDMA_CM_EVENT_ESTABLISHED).private_data, options.rounds);
    if (options.rounds != 0) {
        end.disconnect();
        expect_event(end.events(), RDMA_CM_EVENT_DISCONNECTED);
    }
}

} // namespace

void run_stream(const Options &options)
{
    if (options.active.address.empty())
        respond(options);
    else
        initiate(options);
}

} // namespace verbs_test
