// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Queues that are shared, by QPs or by threads, and what CQs can do beyond being polled.
#include <atomic>
#include <future>

#include "cases.h"
#include "datagram.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// An SRQ with a buffer for each receive.
class SharedQueue {
public:
    SharedQueue(ibv_context *context, std::size_t buffer_size)
        : pd_(created(ibv_alloc_pd(context), "ibv_alloc_pd")), buffer_size_(buffer_size)
    {
        ibv_srq_init_attr wanted{&mailbox, {8, 2, 0}};

        srq_.reset(created(ibv_create_srq(pd_.get(), &wanted), "ibv_create_srq"));
    }

    [[nodiscard]] ibv_srq *get() const { return srq_.get(); }
    [[nodiscard]] Shape shape(ibv_qp_type type = IBV_QPT_RC) const
    {
        return {.pd = pd_.get(), .srq = get(), .type = type};
    }
    [[nodiscard]] const Region &buffer(std::uint64_t id) const { return buffers_.at(id); }

    // The ids count up from 0. Returns the error number.
    int try_post()
    {
        const std::uint64_t id = buffers_.size();
        Sges sges = buffers_.emplace_back(pd_.get(), buffer_size_).sges({{0, 3}, {3, buffer_size_ - 3}});
        ibv_recv_wr request{id, nullptr, sges.data(), static_cast<int>(sges.size())};
        ibv_recv_wr *refused = nullptr;

        return ibv_post_srq_recv(get(), &request, &refused);
    }

    void post(std::size_t count = 1)
    {
        for (; count > 0; count--)
            succeed(try_post(), "ibv_post_srq_recv");
    }

    [[nodiscard]] ibv_srq_attr attributes() const
    {
        ibv_srq_attr now{};

        succeed(ibv_query_srq(get(), &now), "ibv_query_srq");
        return now;
    }

    [[nodiscard]] int try_modify(ibv_srq_attr change, int mask) const
    {
        return ibv_modify_srq(get(), &change, mask);
    }

    Mailbox mailbox;

private:
    Pd pd_;
    std::size_t buffer_size_;
    std::deque<Region> buffers_;
    Srq srq_;
};

// Sends a message that must take the receive with this id.
void send_to_queue(const Link &link, const SharedQueue &queue, std::uint64_t id, std::size_t size = 50,
                   ibv_wr_opcode opcode = IBV_WR_SEND)
{
    Transfer transfer(link.active, link.passive, size);
    const Request request = transfer.prepare_request(opcode, id);

    link.active.post(request);
    transfer.complete();
    link.passive.expect_arrival(request, size);
    queue.buffer(id).expect({{0, is_write(opcode) ? 0 : size}}, transfer.phase);
}

std::deque<Link> links_to(const Rig &rig, const SharedQueue &queue, std::size_t count)
{
    std::deque<Link> links;

    while (links.size() < count)
        links.emplace_back(rig, Shape{}, queue.shape());
    return links;
}

void srq_in_turn(const Rig &rig)
{
    constexpr std::array opcodes{IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_SEND, IBV_WR_RDMA_WRITE_WITH_IMM};
    SharedQueue queue(rig.passive_context(), 70 * kib);
    const auto links = links_to(rig, queue, 3);

    require(links[0].passive.try_receive(1, {}) != 0, "a QP with an SRQ took a receive of its own");
    queue.post(3);
    for (std::size_t id = 0; id < 20; id++) {
        send_to_queue(links[id % 3], queue, id, id * id * 190, opcodes.at(id % 4));
        queue.post();
    }
}

// A receive's key must match the SRQ's protection domain, and not the QP's.
void srq_in_own_domain(const Rig &rig)
{
    SharedQueue queue(rig.passive_context(), 50);
    const Link link(rig, {}, {.srq = queue.get()});

    queue.post();
    send_to_queue(link, queue, 0);
}

// All send at once, before there is any receive, and then get too few at a time.
// Long messages overlap, and each must keep to the receive that it began with.
void srq_late_receives(const Rig &rig)
{
    constexpr std::size_t senders = 3;
    constexpr std::array<std::size_t, 4> sizes{200 * kib, 10, 130 * kib, 0};
    SharedQueue queue(rig.passive_context(), sizes[0]);
    const auto links = links_to(rig, queue, senders);
    std::deque<Region> sources;
    std::array<std::size_t, senders> arrived{};
    std::vector<bool> used(senders * sizes.size());
    const auto take_one = [&] {
        for (std::size_t sender = 0; sender < senders; sender++) {
            if (const auto done = poll_completion(links[sender].passive.recv_cq())) {
                const std::size_t index = arrived.at(sender)++;

                require(done->status == IBV_WC_SUCCESS && done->byte_len == sizes.at(index) &&
                            !used.at(done->wr_id),
                        "receive ", done->wr_id, " failed, has the wrong length, or completed twice");
                used[done->wr_id] = true;
                queue.buffer(done->wr_id).expect({{0, sizes[index]}}, phase_of(index * senders + sender));
                return true;
            }
        }
        return false;
    };

    for (std::size_t id = 0; id < used.size(); id++) {
        const Endpoint &sender = links[id % senders].active;

        sources.emplace_back(sender.pd(), sizes.at(id / senders)).fill(phase_of(id));
        sender.post({id, IBV_WR_SEND, sources.back().sges()});
    }
    links[0].active.expect_quiet();
    for (std::size_t taken = 0; taken < used.size(); taken++) {
        queue.post(taken % 2 == 0 ? 2 : 0);
        await("a message", take_one);
    }
    for (std::size_t id = 0; id < used.size(); id++)
        links[id % senders].active.expect_send(id);
}

// The event comes when fewer than the limit remain, and once for each arming.
void srq_limit(const Rig &rig)
{
    ibv_context *const context = rig.passive_context();
    SharedQueue queue(context, 50);
    const Link link(rig, {}, queue.shape());
    std::uint64_t id = 0;

    queue.post(8);
    for (const std::uint32_t limit : {6U, 2U}) {
        succeed(queue.try_modify({0, 0, limit}, IBV_SRQ_LIMIT), "ibv_modify_srq");
        while (8 - id > limit)
            send_to_queue(link, queue, id++);
        queue.mailbox.expect_empty(context);
        require(queue.attributes().srq_limit == limit, "a query does not show the limit");
        send_to_queue(link, queue, id++);
        queue.mailbox.expect(context, IBV_EVENT_SRQ_LIMIT_REACHED);
        require(queue.attributes().srq_limit == 0, "the limit is still armed");
        send_to_queue(link, queue, id++);
        queue.mailbox.expect_empty(context);
    }
}

// A QP that ends flushes nothing of the SRQ's, which goes on serving the others.
void srq_last_wqe(const Rig &rig)
{
    SharedQueue queue(rig.passive_context(), 50);
    auto links = links_to(rig, queue, 4);
    const Region too_long(links[1].active.pd(), 51);
    const auto expect_last_wqe = [](const Endpoint &end) {
        // A fault has an event of its own as well.
        if (end.next_async_event() != IBV_EVENT_QP_LAST_WQE_REACHED)
            end.expect_async_event(IBV_EVENT_QP_LAST_WQE_REACHED);
        end.expect_no_completions();
    };

    queue.post(4);
    send_to_queue(links[0], queue, 0);
    links[0].passive.move_to_error();
    expect_last_wqe(links[0].passive);
    links[1].active.post({1, IBV_WR_SEND, too_long.sges()});
    links[1].passive.expect_failed_receive(1, IBV_WC_LOC_LEN_ERR);
    expect_last_wqe(links[1].passive);
    send_to_queue(links[2], queue, 2);
    links[2].passive.destroy_qp();
    send_to_queue(links[3], queue, 3);
    links[3].passive.expect_no_async_event();
}

void srq_sizes(const Rig &rig)
{
    SharedQueue queue(rig.passive_context(), 50);
    const Link link(rig, {}, queue.shape());
    const ibv_device_attr device = link.passive.limits();
    const ibv_srq_attr room = queue.attributes();
    const auto granted = [&](int receives, int sges) {
        ibv_srq_init_attr wanted{nullptr,
                                 {static_cast<std::uint32_t>(receives), static_cast<std::uint32_t>(sges), 0}};

        return Srq(ibv_create_srq(link.passive.pd(), &wanted)) != nullptr;
    };

    require(device.max_srq_wr >= 16384 && device.max_srq_sge >= 16, "SRQs are too small");
    require(granted(device.max_srq_wr, 1) && granted(1, device.max_srq_sge), "the largest SRQ was refused");
    require(!granted(device.max_srq_wr + 1, 1) && !granted(1, device.max_srq_sge + 1),
            "an SRQ past the limits was granted");
    require(queue.try_modify({2 * room.max_wr, 0, 0}, IBV_SRQ_MAX_WR) != 0, "an SRQ was resized");
    expect_error(queue.try_modify({0, 0, room.max_wr + 1}, IBV_SRQ_LIMIT), EINVAL, "a limit above the size");
    expect_error(ibv_destroy_srq(queue.get()), EBUSY, "destroying an SRQ that is in use");
    queue.post(room.max_wr);
    expect_error(queue.try_post(), ENOMEM, "a full SRQ");
    send_to_queue(link, queue, 0);
}

void srq_for_every_transport(const Rig &rig)
{
    SharedQueue queue(Device::of(rig.options.passive).context(), 100);
    const Link reliable(rig, {.by_hand = true}, queue.shape());
    const Link unreliable(rig, {.type = IBV_QPT_UC}, queue.shape(IBV_QPT_UC));
    const Endpoint sender = rig.active_by_hand({.type = IBV_QPT_UD});
    const Endpoint receiver = rig.passive_by_hand(queue.shape(IBV_QPT_UD));
    const Region source(sender.pd(), 20);
    const Route route(sender, receiver.address());

    queue.post(4);
    send_to_queue(unreliable, queue, 0);
    send_to_queue(reliable, queue, 1);
    source.fill(0);
    sender.post(route.datagram(2, source.sges()));
    sender.expect_send(2);
    receiver.expect_receive(2, grh_size + source.size());
    require(match_pattern(queue.buffer(2).bytes().subspan(grh_size), 0) == source.size(),
            "the datagram changed");
    send_to_queue(unreliable, queue, 3);
    receiver.move_to_error();
    receiver.expect_async_event(IBV_EVENT_QP_LAST_WQE_REACHED);
}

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
    return std::chrono::steady_clock::now().time_since_epoch() / 1ns;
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
        {"srq/in-turn", srq_in_turn},
        {"srq/own-domain", srq_in_own_domain},
        {"srq/late-receives", srq_late_receives},
        {"srq/limit", srq_limit},
        {"srq/last-wqe", srq_last_wqe},
        {"srq/sizes", srq_sizes},
        {"srq/every-transport", srq_for_every_transport},
        {"cq/resize-with-unread-entries", resize_with_unread_entries},
        {"cq/resize-under-traffic", resize_under_traffic},
        {"cq/extended", extended_cq},
        {"wr-calls/batches-are-whole", wr_batches_are_whole},
        {"threads/share-queues", threads_share_queues},
    };
}

} // namespace verbs_test
