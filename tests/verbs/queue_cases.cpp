// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What a QP's own queues can do beyond plain posting and polling, and from many threads.
#include <atomic>
#include <future>

#include "cases.h"
#include "transfer.h"

namespace verbs_test {
namespace {

void resize(ibv_cq *cq, int entries)
{
    succeed(ibv_resize_cq(cq, entries), "ibv_resize_cq");
    require(cq->cqe >= entries, "a CQ of ", entries, " entries reports ", cq->cqe);
}

// The unread entries wrap around the end of the ring.
void resize_with_unread_entries(const Rig &rig)
{
    const Link link(rig, {.depth = 64});
    ibv_cq *const cq = link.passive.recv_cq();
    std::uint64_t sent = 0;
    std::uint64_t read = 0;
    const auto send = [&](std::size_t count) {
        for (; count > 0; count--, sent++) {
            link.passive.receive(sent, {});
            link.active.post({sent, IBV_WR_SEND});
            link.active.expect_send(sent);
        }
        // Its answer shows that the Sends have been delivered.
        link.active.post({0, IBV_WR_RDMA_READ});
        link.active.expect_send(0);
    };
    const auto take = [&](std::size_t count) {
        for (; count > 0; count--)
            link.passive.expect_receive(read++, 0);
    };

    resize(cq, 8);
    send(5);
    take(5);
    send(7);
    expect_error(ibv_resize_cq(cq, 6), EINVAL, "less room than the unread entries need");
    expect_error(ibv_resize_cq(cq, link.passive.limits().max_cqe + 1), EINVAL, "a size past the limit");
    resize(cq, 40);
    send(33);
    take(39);
    succeed(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    resize(cq, 4);
    send(1);
    expect_cq_event(link.passive, cq);
    take(2);
    link.passive.expect_no_completions();
}

void resize_under_traffic(const Rig &rig)
{
    constexpr std::uint64_t batch = 16;
    const Link link(rig);
    ibv_cq *const cq = link.passive.recv_cq();
    auto traffic = std::async(std::launch::async, [&] {
        for (std::uint64_t first = 0; first < 30 * batch; first += batch) {
            for (std::uint64_t id = first; id < first + batch; id++) {
                link.passive.receive(id, {});
                link.active.post({id, IBV_WR_SEND});
            }
            for (std::uint64_t id = first; id < first + batch; id++) {
                link.passive.expect_receive(id, 0);
                link.active.expect_send(id);
            }
        }
    });

    for (int round = 0; traffic.wait_for(1ms) == std::future_status::timeout; round++)
        resize(cq, int{batch} << round % 5);
    traffic.get();
    link.passive.expect_no_completions();
}

std::uint64_t nanoseconds_now()
{
    return Clock::now().time_since_epoch() / 1ns;
}

// Takes one completion with the extended calls, and returns it with its timestamp.
std::pair<ibv_wc, std::uint64_t> next_extended(ibv_cq_ex *cq)
{
    ibv_poll_cq_attr nothing{};
    ibv_wc done{};

    await("a completion", [&] { return ibv_start_poll(cq, &nothing) == 0; });
    done.wr_id = cq->wr_id;
    done.status = cq->status;
    done.opcode = ibv_wc_read_opcode(cq);
    done.byte_len = ibv_wc_read_byte_len(cq);
    done.imm_data = ibv_wc_read_imm_data(cq);
    done.qp_num = ibv_wc_read_qp_num(cq);
    done.wc_flags = ibv_wc_read_wc_flags(cq);

    const std::uint64_t timestamp = ibv_wc_read_completion_ts(cq);
    const int next = ibv_next_poll(cq);

    ibv_end_poll(cq);
    expect_error(next, ENOENT, "polling past the last entry");
    return {done, timestamp};
}

// A timestamp is CLOCK_MONOTONIC at the completion, and not when it is polled.
void extended_cq(const Rig &rig)
{
    ibv_cq_init_attr_ex wanted{};
    ibv_device_attr_ex device{};

    wanted.cqe = 8;
    wanted.wc_flags = IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM |
                      IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;

    ibv_cq_ex *const cq = created(ibv_create_cq_ex(rig.passive_context(), &wanted), "ibv_create_cq_ex");
    const Cq owned(ibv_cq_ex_to_cq(cq));
    const Link link(rig, {}, {.cq = owned.get()});
    Transfer transfer(link.active, link.passive, 77);

    succeed(ibv_query_device_ex(link.passive.context(), nullptr, &device), "ibv_query_device_ex");
    require(device.hca_core_clock == 1'000'000 && device.completion_timestamp_mask != 0,
            "the device's clock runs at ", device.hca_core_clock, " kHz");
    for (const auto opcode : immediate_operations) {
        const Request request = transfer.prepare(opcode, opcode);
        const std::uint64_t before = nanoseconds_now();

        link.active.post({request, {0, IBV_WR_RDMA_READ}});
        transfer.complete();
        link.active.expect_send(0);

        const std::uint64_t after = nanoseconds_now();
        const auto [done, timestamp] = next_extended(cq);

        require(done.wr_id == request.id && done.status == IBV_WC_SUCCESS && done.byte_len == 77 &&
                    done.opcode == (is_write(opcode) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV) &&
                    done.wc_flags == IBV_WC_WITH_IMM && done.imm_data == request.immediate &&
                    done.qp_num == link.passive.qp()->qp_num,
                "a field of the completion is wrong");
        require(before <= timestamp && timestamp <= after, "the timestamp ", timestamp, " is not between ",
                before, " and ", after);
        transfer.target.expect(transfer.phase);
        resize(owned.get(), 100);
    }
    // The ordinary call works on it too.
    transfer.run(IBV_WR_SEND);
}

// Neither an aborted batch nor one with a bad request in it sends anything.
void wr_batches_are_whole(const Rig &rig)
{
    const Link link(rig, {.depth = 4, .wr_calls = true});
    ibv_qp_ex *const qp = ibv_qp_to_qp_ex(link.active.qp());
    const ibv_qp_cap room = link.active.attributes().cap;
    Transfer transfer(link.active, link.passive, 100);
    const Request good = transfer.prepare(IBV_WR_RDMA_WRITE);
    Request bad = good;

    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp, good.remote.key, good.remote.address);
    ibv_wr_set_sge_list(qp, good.local.size(), good.local.data());
    ibv_wr_abort(qp);
    bad.local = transfer.source.sges(Pieces(room.max_send_sge + 1, {0, 1}));
    require(link.active.try_post({good, bad}) != 0, "a request with too many SGEs was taken");
    expect_error(link.active.try_post(Requests(room.max_send_wr + 1, good)), ENOMEM, "too long a batch");
    settle(link.active, link.passive);
    transfer.target.expect_blank();
    transfer.run(IBV_WR_RDMA_WRITE);
}

// Every thread posts to both QPs, polls their CQs and registers memory. A message
// carries its number as immediate data, and may land in any thread's receive.
class Crowd {
public:
    static constexpr std::size_t threads = 4;

    explicit Crowd(const Rig &rig) : link_(rig, {.depth = total}) {}

    void work(std::size_t thread)
    {
        for (std::size_t id = thread; id < total; id += threads) {
            if (id % 5 == 0)
                Region(link_.active.pd(), 1).deregister();
            source_.fill({slot(id)}, phase_of(id));
            link_.passive.receive(id, target_.sges({slot(id)}));
            link_.active.post({.id = id,
                               .opcode = IBV_WR_SEND_WITH_IMM,
                               .local = source_.sges({slot(id)}),
                               .immediate = static_cast<std::uint32_t>(id)});
            poll();
        }
        await("all completions", [&] {
            while (poll()) {
            }
            return completions_ == 2 * total;
        });
    }

private:
    static constexpr std::size_t total = threads * 60;
    static constexpr std::size_t size = 300;
    static constexpr std::size_t bytes = total * size;

    static Piece slot(std::size_t id) { return {id * size, size}; }

    bool poll()
    {
        const auto sent = poll_completion(link_.active.send_cq());
        const auto received = poll_completion(link_.passive.recv_cq());

        if (sent) {
            require(sent->status == IBV_WC_SUCCESS && !sent_.at(sent->wr_id).exchange(true), "request ",
                    sent->wr_id, " failed, or completed twice");
            completions_++;
        }
        if (received) {
            require(received->status == IBV_WC_SUCCESS && !filled_.at(received->wr_id).exchange(true) &&
                        !arrived_.at(received->imm_data).exchange(true),
                    "receive ", received->wr_id, " failed, completed twice, or has a duplicate");
            require(match_pattern(target_.bytes().subspan(slot(received->wr_id).offset, size),
                                  phase_of(received->imm_data)) == size,
                    "message ", received->imm_data, " changed");
            completions_++;
        }
        return sent || received;
    }

    Link link_;
    Region source_{link_.active.pd(), bytes};
    Region target_{link_.passive.pd(), bytes};
    std::array<std::atomic<bool>, total> sent_{};
    std::array<std::atomic<bool>, total> filled_{};
    std::array<std::atomic<bool>, total> arrived_{};
    std::atomic<std::size_t> completions_ = 0;
};

void threads_share_queues(const Rig &rig)
{
    Crowd crowd(rig);
    std::array<std::future<void>, Crowd::threads> workers;

    for (std::size_t thread = 0; thread < workers.size(); thread++)
        workers[thread] = std::async(std::launch::async, &Crowd::work, &crowd, thread);
    for (auto &worker : workers)
        worker.get();
}

} // namespace

Cases queue_cases()
{
    return {
        {"cq/resize-with-unread-entries", resize_with_unread_entries},
        {"cq/resize-under-traffic", resize_under_traffic},
        {"cq/extended", extended_cq},
        {"wr-calls/batches-are-whole", wr_batches_are_whole},
        {"threads/share-queues", threads_share_queues},
    };
}

} // namespace verbs_test
