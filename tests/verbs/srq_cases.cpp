// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Receive queues that QPs share.
#include "cases.h"
#include "datagram.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// An SRQ with a buffer for each receive.
class SharedQueue {
public:
    SharedQueue(ibv_context *context, std::size_t buffer_size)
        : pd_(make_pd(context)), buffer_size_(buffer_size)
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

// Returns once the Send has found no receive.
void send_in_vain(const Link &link, std::uint64_t id)
{
    const Device &device = link.passive.device();
    const std::uint64_t before = device.counter("late_receives");

    link.active.post({id, IBV_WR_SEND});
    await("a Send to be refused", [&] { return device.counter("late_receives") != before; });
    std::this_thread::sleep_for(moment);
}

std::deque<Link> links_by_hand(const Rig &rig, const SharedQueue &queue, std::size_t count)
{
    std::deque<Link> links;

    while (links.size() < count)
        links.emplace_back(rig, Shape{.by_hand = true}, queue.shape());
    return links;
}

// They wait in another order than they were made in, and each always has more to send.
void srq_waiters_take_turns(const Rig &rig)
{
    constexpr std::array<std::size_t, 5> order{3, 0, 4, 1, 2};
    SharedQueue queue(rig.passive_context(true), 50);
    const auto links = links_by_hand(rig, queue, order.size());

    for (const std::size_t index : order) {
        send_in_vain(links[index], 0);
        links[index].active.post(Requests(3, {1, IBV_WR_SEND}));
    }
    for (std::size_t id = 0; id < 3 * order.size(); id++) {
        const Endpoint &due = links[order.at(id % order.size())].passive;

        queue.post();
        await("a message", [&] {
            for (const Link &link : links) {
                if (poll_completion(link.passive.recv_cq())) {
                    require(&link.passive == &due, "receive ", id, " went to a QP out of turn");
                    return true;
                }
            }
            return false;
        });
        // Its next Send is refused meanwhile.
        std::this_thread::sleep_for(moment);
    }
}

void srq_turns_are_passed_on(const Rig &rig)
{
    SharedQueue queue(rig.passive_context(true), 50);
    auto links = links_by_hand(rig, queue, 4);

    for (const Link &link : links)
        send_in_vain(link, 1);
    links[0].passive.move_to_error();
    links[1].passive.move_to(IBV_QPS_RESET);
    links[2].passive.destroy_qp();
    queue.post();
    links[3].passive.expect_receive(0, 0);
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

} // namespace

Cases srq_cases()
{
    return {
        {"srq/in-turn", srq_in_turn},
        {"srq/own-domain", srq_in_own_domain},
        {"srq/late-receives", srq_late_receives},
        {"srq/waiters-take-turns", srq_waiters_take_turns},
        {"srq/turns-are-passed-on", srq_turns_are_passed_on},
        {"srq/limit", srq_limit},
        {"srq/last-wqe", srq_last_wqe},
        {"srq/sizes", srq_sizes},
        {"srq/every-transport", srq_for_every_transport},
    };
}

} // namespace verbs_test
