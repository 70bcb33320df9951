// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Every byte of every operation arrives, and nothing else changes. These cases
// ask for nothing beyond plain iWARP, so either end may be another driver.
#include <algorithm>
#include <list>

#include "cases.h"
#include "check.h"
#include "transfer.h"

namespace verbs_test {
namespace {

void run_all(const Endpoint &from, const Endpoint &to, std::size_t size, Offsets offsets)
{
    Transfer transfer(from, to, size, offsets);

    during(text("from offset ", offsets.source, " to ", offsets.target), [&] {
        for (const auto opcode : operations)
            transfer.run(opcode);
    });
}

void sizes(const Rig &rig)
{
    // The last byte of: padding, an inline request, a Send's and a Write's
    // frame at MTU 1500, a page, the same frames at MTU 9000, a copied request,
    // the largest frames, and a 16-bit length.
    constexpr std::array<std::size_t, 14> edges{
        1, 4, 7, 256, 1424, 1428, page, 8924, 8928, by_reference, 64750, 64754, 64 * kib, 256 * kib};
    const Link link(rig);

    for (const std::size_t edge : edges) {
        for (const std::size_t size : {edge - 1, edge, edge + 1}) {
            run_all(link.active, link.passive, size, {size % 2, page - 1});
            run_all(link.passive, link.active, size, {page - 3, size % 2 * 7});
        }
    }
}

void large(const Rig &rig)
{
    const Link link(rig);

    run_all(link.passive, link.active, mib, {});
    run_all(link.passive, link.active, rig.options.max_size / 16 + 3, {page - 1, 1});
    run_all(link.active, link.passive, rig.options.max_size, {1, page - 1});
}

// Unequal pieces, in descending order of address and with gaps between them.
Pieces scatter(std::size_t size, std::size_t count, std::size_t gap)
{
    Pieces pieces;
    std::size_t offset = gap;

    for (std::size_t left = count; left > 0; left--) {
        const std::size_t length = left == 1 ? size : std::max<std::size_t>(1, left % 3 * size / (2 * left));

        pieces.push_back({offset, length});
        offset += length + gap;
        size -= length;
    }
    std::reverse(pieces.begin(), pieces.end());
    return pieces;
}

void run_scattered(const Link &link, std::size_t size, std::size_t phase)
{
    const Endpoint &near = link.active;
    const Endpoint &far = link.passive;
    const Region local(near.pd(), size + 20 * page);
    const Region remote(far.pd(), size + 20 * page);
    const Pieces whole{{5, size}};
    const Pieces gathered = scatter(size, static_cast<std::size_t>(near.limits().max_sge), page - 1);
    const Pieces received = scatter(size + 9, static_cast<std::size_t>(far.limits().max_sge), 3);
    const Pieces sinks = scatter(size, static_cast<std::size_t>(near.limits().max_sge_rd), 1001);

    local.fill(gathered, phase);
    near.post({1, IBV_WR_RDMA_WRITE, local.sges(gathered), remote.remote(5)});
    near.expect_send(1);
    settle(near, far);
    remote.expect(whole, phase);

    local.blank();
    near.post({2, IBV_WR_RDMA_READ, local.sges(sinks), remote.remote(5)});
    near.expect_send(2);
    local.expect(sinks, phase);

    // The receive is longer than the message, and its tail must stay blank.
    Pieces used;
    std::size_t left = size;

    for (const Piece &piece : received) {
        used.push_back({piece.offset, std::min(piece.length, left)});
        left -= used.back().length;
    }
    remote.blank();
    local.fill(gathered, phase + 1);
    far.receive(3, remote.sges(received));
    near.post({3, IBV_WR_SEND, local.sges(gathered)});
    near.expect_send(3);
    far.expect_receive(3, size);
    remote.expect(used, phase + 1);
}

void gather_and_scatter(const Rig &rig)
{
    const Link link(rig);

    for (const std::size_t size : {std::size_t{61}, 5 * kib + 1, by_reference + 1, 300 * kib + 3})
        during(text(size, " bytes"), [&] { run_scattered(link, size, phase_of(size)); });
}

// Many mixed requests in both directions at once, wrapping the rings.
void pipeline(const Rig &rig)
{
    constexpr std::array<std::size_t, 7> lengths{0, 13, 70001, 1500, by_reference, 9001, 200};
    const Link link(rig, {.depth = 16, .reads = 2});
    std::list<Transfer> transfers;

    for (const std::size_t length : lengths) {
        transfers.emplace_back(link.active, link.passive, length, Offsets{length % 5, 1});
        transfers.emplace_back(link.passive, link.active, length, Offsets{3, length % 7});
    }
    for (std::size_t round = 0; round < 12; round++) {
        std::vector<std::pair<const Transfer *, Request>> batch;

        for (Transfer &transfer : transfers) {
            const std::size_t id = batch.size();

            batch.emplace_back(&transfer,
                               transfer.prepare(operations.at((round + id * (round / 3)) % 3), id));
        }
        for (const auto &[transfer, request] : batch)
            transfer->requester().post(request);
        for (const Transfer &transfer : transfers)
            transfer.complete();
        for (const auto &[transfer, request] : batch) {
            if (request.opcode == IBV_WR_SEND)
                transfer->verify();
        }
        settle(link.active, link.passive);
        settle(link.passive, link.active);
        for (const Transfer &transfer : transfers)
            transfer.target.expect(transfer.phase);
    }
}

// The traffic whose byte counters show how it was sent and placed.
void megabyte_writes(const Rig &rig)
{
    const Link link(rig);
    std::list<Transfer> transfers;

    for (std::size_t i = 0; i < 4; i++)
        transfers.emplace_back(link.active, link.passive, mib);
    for (std::size_t round = 0; round < 8; round++) {
        std::vector<Request> requests;

        for (Transfer &transfer : transfers)
            requests.push_back(transfer.prepare(IBV_WR_RDMA_WRITE, requests.size()));
        link.active.post(requests);
        for (const Transfer &transfer : transfers)
            transfer.complete();
        for (const Transfer &transfer : transfers)
            transfer.verify();
    }
}

// A short sample of each kind of frame, for a packet capture.
void sample(const Rig &rig)
{
    const Link link(rig);

    for (const std::size_t size : {0U, 1U, 1001U, 5002U})
        run_all(link.active, link.passive, size, {});
}

} // namespace

Cases data_cases()
{
    return {
        {"data/sizes", sizes}, {"data/gather-and-scatter", gather_and_scatter}, {"data/pipeline", pipeline},
        {"data/large", large}, {"traffic/megabyte-writes", megabyte_writes},    {"traffic/sample", sample},
    };
}

} // namespace verbs_test
