// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Immediate data and atomics.
#include <algorithm>
#include <cstring>
#include <future>

#include "cases.h"
#include "check.h"
#include "transfer.h"

namespace verbs_test {
namespace {

void immediate_sizes(const Rig &rig, ibv_wr_opcode opcode)
{
    const Link link(rig);

    for (const std::size_t size : {0U, 1U, 1425U, 32767U, 32768U, 61440U, 61441U, 200001U}) {
        Transfer there(link.active, link.passive, size, {1, page - 1});

        there.run(opcode);
        Transfer(link.passive, link.active, size).run(opcode);
        // Nothing of it sticks to the next message.
        there.run(IBV_WR_SEND);
    }
}

// The length is this request's own, and not that of the Write before it.
void immediate_alone(const Rig &rig, ibv_wr_opcode opcode)
{
    const Link link(rig);
    Transfer before(link.active, link.passive, 100);
    const Region unused(link.passive.pd(), 100);

    for (const std::uint32_t value : {0U, 0x0102'0304U, UINT32_MAX}) {
        const Request request{.id = 2, .opcode = opcode, .immediate = value};

        link.passive.receive(2, value == 0 ? Sges{} : unused.sges());
        link.active.post({before.prepare(IBV_WR_RDMA_WRITE, 1), request});
        before.complete();
        link.active.expect_send(2);
        link.passive.expect_arrival(request, 0);
        before.verify_arrival();
        unused.expect_blank();
    }
}

void immediate_inline_and_solicited(const Rig &rig, ibv_wr_opcode opcode)
{
    const Link link(rig, {.inline_bytes = 256});
    ibv_cq *const cq = link.passive.recv_cq();
    Transfer transfer(link.active, link.passive, 256);

    succeed(ibv_req_notify_cq(cq, 1), "ibv_req_notify_cq");
    transfer.run(opcode);
    require(!readable(cq->channel->fd, moment / 1ms), "a message that was not solicited raised an event");

    Request request = transfer.prepare(opcode);

    request.flags |= IBV_SEND_INLINE | IBV_SEND_SOLICITED;
    link.active.post(request);
    transfer.source.scribble();
    expect_cq_event(link.passive, cq);
    transfer.complete();
    transfer.verify();
}

// Each message waits for its own receive, and keeps its value and length.
void immediate_late(const Rig &rig, ibv_wr_opcode opcode)
{
    const Link link(rig);
    std::deque<Transfer> transfers;
    Requests requests;

    for (const std::size_t size : {100U, 0U, 200000U, 7U, 5000U, 1U})
        requests.push_back(transfers.emplace_back(link.active, link.passive, size)
                               .prepare_request(size == 7 ? IBV_WR_SEND : opcode, requests.size()));
    link.active.post(requests);
    link.passive.expect_quiet();
    for (const Transfer &transfer : transfers) {
        transfer.post_receive();
        transfer.complete();
        transfer.verify();
    }
}

void immediate_after_bad_write(const Rig &rig)
{
    const Link link(rig);
    Transfer transfer(link.active, link.passive, by_reference);
    Request request = transfer.prepare(IBV_WR_RDMA_WRITE_WITH_IMM);

    request.remote.key ^= 1U;
    link.active.post(request);
    link.active.expect_send(1, IBV_WC_REM_ACCESS_ERR);
    require(next_completion(link.passive.recv_cq()).status != IBV_WC_SUCCESS, "the immediate data arrived");
    transfer.target.expect_blank();
}

// Registered 64-bit words, in the machine's byte order.
class Words : public Region {
public:
    Words(ibv_pd *pd, std::size_t count, unsigned rights = atomic_rights) : Region(pd, 8 * count, rights) {}

    [[nodiscard]] Sges sge(std::size_t index) const { return sges({{8 * index, 8}}); }
    void set(std::size_t index, std::uint64_t value) const { std::memcpy(&bytes()[8 * index], &value, 8); }

    [[nodiscard]] std::uint64_t get(std::size_t index) const
    {
        std::uint64_t value = 0;

        std::memcpy(&value, &bytes()[8 * index], 8);
        return value;
    }

    void expect_word(std::size_t index, std::uint64_t value) const
    {
        require(get(index) == value, "word ", index, " is 0x", std::hex, get(index), ", not 0x", value);
    }
};

Request add(std::uint64_t id, Sges result, Remote target, std::uint64_t amount)
{
    return {.id = id,
            .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
            .local = std::move(result),
            .remote = target,
            .operand = amount};
}

Request exchange(std::uint64_t id, Sges result, Remote target, std::uint64_t from, std::uint64_t to)
{
    return {.id = id,
            .opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
            .local = std::move(result),
            .remote = target,
            .operand = from,
            .swap = to};
}

void atomic_values(const Rig &rig)
{
    constexpr std::uint64_t start = 0x0102'0304'ffff'fff0;
    const Link link(rig);
    const Words result(link.active.pd(), 1, IBV_ACCESS_LOCAL_WRITE);
    const Words words(link.passive.pd(), 3, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    const Remote middle = words.remote(8);
    const auto check = [&](const Request &request, std::uint64_t after) {
        const bool adds = request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

        words.set(1, start);
        result.blank();
        link.active.post(request);

        const ibv_wc done = link.active.expect_send(1);

        require(done.opcode == (adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP) && done.byte_len == 8,
                "completed with opcode ", done.opcode, " and length ", done.byte_len);
        result.expect_word(0, start);
        result.expect_guards();
        words.expect_word(1, after);
        words.set(1, words.get(0));
        words.expect_blank();
    };

    require(link.passive.limits().atomic_cap != IBV_ATOMIC_NONE, "the device denies having atomics");
    for (const std::uint64_t amount : {0UL, 0x11UL, 1UL << 63U, UINT64_MAX})
        check(add(1, result.sges(), middle, amount), start + amount);
    check(exchange(1, result.sges(), middle, start, ~start), ~start);
    check(exchange(1, result.sges(), middle, start ^ 1U, 0), start);
    check(exchange(1, result.sges(), middle, start ^ 1UL << 63U, 0), start);
}

// An atomic sees the requests before it. They share the limit on Reads.
void atomic_order(const Rig &rig)
{
    constexpr unsigned fenced = IBV_SEND_SIGNALED | IBV_SEND_FENCE;
    const Link link(rig, {.reads = 2});
    const Words near(link.active.pd(), 8);
    const Words far(link.passive.pd(), 1);

    near.set(0, 100);
    link.active.post({{0, IBV_WR_RDMA_WRITE, near.sge(0), far.remote()},
                      add(1, near.sge(1), far.remote(), 1),
                      exchange(2, near.sge(2), far.remote(), 101, 200),
                      add(3, near.sge(3), far.remote(), 5),
                      {4, IBV_WR_RDMA_READ, near.sge(4), far.remote()},
                      {5, IBV_WR_RDMA_WRITE, near.sge(2), far.remote(), fenced},
                      add(6, near.sge(6), far.remote(), 1)});
    for (std::uint64_t id = 0; id <= 6; id++)
        link.active.expect_send(id);
    near.expect_word(1, 100);
    near.expect_word(2, 101);
    near.expect_word(3, 200);
    near.expect_word(4, 205);
    near.expect_word(6, 101);
    far.expect_word(0, 102);
}

// What follows a waiting Send is sent again, but must take effect only once.
void atomics_around_late_sends(const Rig &rig)
{
    const Link link(rig);
    const Words results(link.active.pd(), 5);
    const Words counter(link.passive.pd(), 1);

    counter.set(0, 0);
    link.active.post({add(0, results.sge(0), counter.remote(), 1),
                      {1, IBV_WR_SEND},
                      add(2, results.sge(2), counter.remote(), 2),
                      {3, IBV_WR_SEND},
                      add(4, results.sge(4), counter.remote(), 4)});
    link.active.expect_send(0);
    for (const std::uint64_t id : {1U, 3U}) {
        link.active.expect_quiet();
        counter.expect_word(0, id);
        link.passive.receive(id, {});
        link.passive.expect_receive(id, 0);
        link.active.expect_send(id);
        link.active.expect_send(id + 1);
        results.expect_word(id + 1, id);
    }
    counter.expect_word(0, 7);
}

// Takes tickets from a counter, and returns them. Every other batch uses compare-and-swap.
std::vector<std::uint64_t> take_tickets(const Endpoint &end, Remote counter)
{
    constexpr std::size_t batch = 16;
    const Words results(end.pd(), batch);
    std::vector<std::uint64_t> tickets;

    for (int round = 0; round < 12; round++) {
        const std::uint64_t guess = tickets.empty() ? 0 : tickets.back() + 1;
        Requests requests;

        for (std::size_t i = 0; i < batch; i++)
            requests.push_back(round % 2 == 0
                                   ? add(i, results.sge(i), counter, 1)
                                   : exchange(i, results.sge(i), counter, guess + i, guess + i + 1));
        end.post(requests);
        for (std::size_t i = 0; i < batch; i++) {
            end.expect_send(i);
            if (round % 2 == 0 || results.get(i) == guess + i)
                tickets.push_back(results.get(i));
        }
    }
    return tickets;
}

void atomics_from_many_qps(const Rig &rig)
{
    const Pd pd = make_pd(rig.passive_context());
    const Words counter(pd.get(), 1);
    std::deque<Link> links;
    std::vector<std::future<std::vector<std::uint64_t>>> takers;
    std::vector<std::uint64_t> tickets;

    counter.set(0, 0);
    while (links.size() < 4)
        links.emplace_back(rig, Shape{}, Shape{.pd = pd.get()});
    takers.reserve(links.size());
    for (const Link &link : links)
        takers.push_back(
            std::async(std::launch::async, take_tickets, std::cref(link.active), counter.remote()));
    for (auto &taker : takers) {
        const auto taken = taker.get();

        tickets.insert(tickets.end(), taken.begin(), taken.end());
    }
    std::sort(tickets.begin(), tickets.end());
    for (std::size_t i = 0; i < tickets.size(); i++)
        require(tickets[i] == i, "ticket ", i, " was lost, or the one before it was given twice");
    counter.expect_word(0, tickets.size());
}

// Each request would change the blank memory, if it ran.
void atomic_remote_faults(const Rig &rig)
{
    struct Fault {
        const char *name;
        unsigned rights;
        std::size_t offset;
        std::uint32_t key_change;
        ibv_wc_status status;
    };

    for (const Fault &fault : {Fault{"misaligned", atomic_rights, 4, 0, IBV_WC_REM_INV_REQ_ERR},
                               Fault{"past the end", atomic_rights, 16, 0, IBV_WC_REM_ACCESS_ERR},
                               Fault{"unknown key", atomic_rights, 0, 1, IBV_WC_REM_ACCESS_ERR},
                               Fault{"no right", all_rights, 0, 0, IBV_WC_REM_ACCESS_ERR}}) {
        for (const bool adds : {false, true}) {
            const Link link(rig);
            const Words result(link.active.pd(), 1);
            const Region far(link.passive.pd(), 23, fault.rights);
            Remote target = far.remote(fault.offset);

            target.key ^= fault.key_change;
            during(fault.name, [&] {
                link.expect_refusal(adds ? add(1, result.sges(), target, 1)
                                         : exchange(1, result.sges(), target, result.get(0), 0),
                                    fault.status);
                far.expect_blank();
                result.expect_blank();
            });
        }
    }
}

void atomic_local_faults(const Rig &rig)
{
    for (const bool writable : {false, true}) {
        const Link link(rig);
        const Region result(link.active.pd(), writable ? 4 : 8, writable ? all_rights : 0);
        const Words far(link.passive.pd(), 1);

        // The length can be refused at once.
        if (link.active.try_post({add(1, result.sges(), far.remote(), 1)}) == 0)
            link.active.expect_send(1, writable ? IBV_WC_LOC_LEN_ERR : IBV_WC_LOC_PROT_ERR);
        else
            require(writable, "ibv_post_send failed");
        result.expect_blank();
        far.expect_blank();
    }
}

} // namespace

Cases operation_cases()
{
    Cases cases{
        {"immediate/write-bad-key", immediate_after_bad_write},
        {"atomics/values", atomic_values},
        {"atomics/order", atomic_order},
        {"atomics/around-late-sends", atomics_around_late_sends},
        {"atomics/from-many-qps", atomics_from_many_qps},
        {"atomics/remote-faults", atomic_remote_faults},
        {"atomics/local-faults", atomic_local_faults},
    };

    for (const auto opcode : immediate_operations) {
        const auto add_case = [&](const char *name, void (*run)(const Rig &, ibv_wr_opcode)) {
            cases.push_back({text("immediate/", is_write(opcode) ? "write-" : "send-", name),
                             [=](const Rig &rig) { run(rig, opcode); }});
        };

        add_case("sizes", immediate_sizes);
        add_case("alone", immediate_alone);
        add_case("inline-and-solicited", immediate_inline_and_solicited);
        add_case("late", immediate_late);
    }
    return cases;
}

} // namespace verbs_test
