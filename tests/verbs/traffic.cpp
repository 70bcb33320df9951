// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "traffic.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "check.h"
#include "transfer.h"

namespace verbs_test {
namespace {

// Two frames between zwarp ends.
constexpr std::size_t longest = 96 * kib;
constexpr std::size_t shelf_starts = 5000;
constexpr std::uint32_t longest_pause_ms = 200;
// Sooner than whoever waits for this end gives up.
constexpr auto stall = patience - 15s;
constexpr auto probe_after = 300ms;

constexpr std::array opcodes{
    IBV_WR_SEND,      IBV_WR_SEND_WITH_IMM,        IBV_WR_RDMA_WRITE,        IBV_WR_RDMA_WRITE_WITH_IMM,
    IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP};

bool is_atomic(ibv_wr_opcode opcode)
{
    return opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
}

bool delivers(ibv_wr_opcode opcode)
{
    return !is_atomic(opcode) && opcode != IBV_WR_RDMA_READ;
}

std::size_t random_size(std::minstd_rand &random)
{
    constexpr std::array<std::size_t, 5> bounds{0, Traffic::inline_bytes, page, by_reference, longest};
    const std::size_t kind = random() % (bounds.size() - 1);

    return bounds.at(kind) + random() % (bounds.at(kind + 1) - bounds.at(kind) + 1);
}

// A message that was cut off leaves its own bytes, or what its sender wrote after the flush.
void expect_part(const Region &region, std::size_t size, std::size_t phase)
{
    for (std::size_t at = 0; at < region.size();) {
        const Bytes rest = region.bytes().subspan(at);
        const Bytes inside = rest.first(size - std::min(at, size));
        const std::size_t good = std::max({match_byte(rest, blank_byte), match_byte(inside, scribble_byte),
                                           match_pattern(inside, phase + at)});

        require(good > 0, "byte ", at, " of an unfinished message of ", size, " is wrong");
        at += good;
    }
    region.expect_guards();
}

} // namespace

void Traffic::Totals::add(const Totals &other)
{
    requests += other.requests;
    bytes += other.bytes;
    flushed += other.flushed;
    longest_round = std::max(longest_round, other.longest_round);
}

Traffic::Traffic(const Endpoint &end, std::uint32_t seed)
    : end_(end), seed_(seed), own_plans_(seed), peer_plans_(seed), whims_(~seed),
      shelf_(end.pd(), shelf_starts + longest), word_(end.pd(), sizeof(peer_word_), atomic_rights)
{
    shelf_.fill(0);
    std::memset(word_.bytes().data(), 0, word_.size());
    for (std::size_t index = 0; index < most_steps; index++)
        outboxes_.emplace_back(end.pd(), longest, all_rights, 8 * (whims_() % (page / 8)));
    for (std::size_t index = 0; index < 2 * most_steps; index++)
        inboxes_.emplace_back(end.pd(), longest, all_rights, whims_() % page);
}

Traffic::Directory Traffic::directory() const
{
    Directory own{{}, shelf_.remote(), word_.remote(), seed_};

    std::transform(inboxes_.begin(), inboxes_.end(), own.inboxes.begin(),
                   [](const Region &region) { return region.remote(); });
    return own;
}

Traffic::Plan Traffic::make_plan(std::minstd_rand &random)
{
    Plan plan(1 + random() % most_steps);

    for (Step &step : plan) {
        const bool last = &step == &plan.back();

        step.opcode = last ? IBV_WR_SEND : opcodes.at(random() % opcodes.size());
        step.size = is_atomic(step.opcode) ? sizeof(std::uint64_t) : random_size(random);
        step.phase = step.opcode == IBV_WR_RDMA_READ ? random() % shelf_starts : random();
        step.signalled = last || random() % 2 == 0;
    }
    return plan;
}

const Region &Traffic::inbox(std::size_t round, std::size_t index) const
{
    return inboxes_[round % 2 * most_steps + index];
}

Traffic::Totals Traffic::run(const Directory &peer)
{
    peer_ = peer;
    peer_plans_.seed(peer.seed);
    for (ibv_cq *cq : {end_.send_cq(), end_.recv_cq()})
        succeed(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    for (;; rounds++) {
        during(text("round ", rounds.load()), [&] { play_round(); });
        if (broken)
            break;
    }
    end_.await_error();
    end_.expect_quiet();
    check_remains(rounds, incoming_);
    check_remains(rounds + 1, make_plan(peer_plans_));
    shelf_.expect(0);
    word_.expect_guards();
    return totals_;
}

void Traffic::play_round()
{
    // The peer's Sends then often come before their receives.
    const bool late = whims_() % 4 == 0;

    incoming_ = make_plan(peer_plans_);
    arrived_ = 0;
    if (!late)
        post_receives();
    std::this_thread::sleep_for(1ms * (whims_() % longest_pause_ms));

    const auto start = Clock::now();

    post_requests();
    if (late)
        post_receives();
    while (!posted_.empty() || !awaited_.empty()) {
        if (readable(end_.send_cq()->channel->fd, probe_after / 1ms))
            take_completions();
        else if (may_break && !broken && end_.is_like_infiniband() && posted_.empty())
            probe();
        require(Clock::now() - start < stall, "stalled with ", posted_.size(), " requests and ",
                awaited_.size(), " receives outstanding");
    }
    totals_.longest_round = std::max(totals_.longest_round, (Clock::now() - start) / 1ms * 1ms);
}

Request Traffic::prepare(const Step &step, std::size_t index)
{
    const Region &buffer = outboxes_[index];
    Request request{next_id_++, step.opcode, buffer.sges({{0, step.size}})};

    posted_.push_back({request.id, step, &buffer, peer_word_});
    request.flags = step.signalled ? IBV_SEND_SIGNALED : 0;
    if (delivers(step.opcode)) {
        buffer.fill({{0, step.size}}, step.phase);
        request.immediate = static_cast<std::uint32_t>(step.phase);
        if (is_write(step.opcode))
            request.remote = peer_.inboxes.at(rounds % 2 * most_steps + index);
        if (step.size <= inline_bytes && whims_() % 2 == 0)
            request.flags |= IBV_SEND_INLINE;
        return request;
    }
    buffer.blank();
    request.remote = peer_.word;
    if (step.opcode == IBV_WR_RDMA_READ) {
        request.remote = {peer_.shelf.address + step.phase, peer_.shelf.key};
    } else if (step.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.operand = step.phase;
        peer_word_ += step.phase;
    } else {
        // Every other comparison fails.
        request.operand = peer_word_ + step.phase % 2;
        request.swap = peer_word_ * 31 + step.phase;
        if (request.operand == peer_word_)
            peer_word_ = request.swap;
    }
    return request;
}

void Traffic::post_requests()
{
    const Plan plan = make_plan(own_plans_);
    Requests batch;

    for (std::size_t index = 0; index < plan.size(); index++) {
        batch.push_back(prepare(plan[index], index));
        if (index + 1 == plan.size() || whims_() % 2 == 0)
            end_.post(std::exchange(batch, {}));
    }
}

void Traffic::post_receives()
{
    for (std::size_t index = 0; index < incoming_.size(); index++) {
        const ibv_wr_opcode opcode = incoming_[index].opcode;

        if (!delivers(opcode) || opcode == IBV_WR_RDMA_WRITE)
            continue;
        awaited_.push_back({next_id_, index});
        end_.receive(next_id_++, is_write(opcode) ? Sges{} : inbox(rounds, index).sges());
    }
}

// A QP connected by hand hears that its peer has gone only from a request of its own.
void Traffic::probe()
{
    posted_.push_back({next_id_, {IBV_WR_RDMA_WRITE, 0, 0, true}, &outboxes_.front(), 0});
    end_.post({next_id_++, IBV_WR_RDMA_WRITE});
}

// A CQ is polled only after its event, so that a lost event is a stall too.
void Traffic::take_completions()
{
    ibv_cq *cq = nullptr;
    void *context = nullptr;

    succeed(ibv_get_cq_event(end_.send_cq()->channel, &cq, &context), "ibv_get_cq_event");
    ibv_ack_cq_events(cq, 1);
    succeed(ibv_req_notify_cq(cq, 0), "ibv_req_notify_cq");
    while (const auto done = poll_completion(cq)) {
        require(done->qp_num == end_.qp()->qp_num, "a completion names the wrong QP");
        if (cq == end_.send_cq())
            take_send(*done);
        else
            take_receive(*done);
    }
}

void Traffic::note_failure(const ibv_wc &done)
{
    const bool fitting = done.status == IBV_WC_WR_FLUSH_ERR || done.status == IBV_WC_RETRY_EXC_ERR ||
                         done.status == IBV_WC_REM_OP_ERR;

    require(may_break && fitting, done.wr_id, " ended with '", ibv_wc_status_str(done.status),
            "', vendor error 0x", std::hex, done.vendor_err);
    broken = true;
    totals_.flushed++;
}

// The oldest request has succeeded.
void Traffic::retire()
{
    const auto [id, step, buffer, old_word] = posted_.front();

    posted_.pop_front();
    totals_.requests++;
    if (is_atomic(step.opcode)) {
        require(std::memcmp(buffer->bytes().data(), &old_word, sizeof(old_word)) == 0, name_of(step.opcode),
                " ", id, " returned the wrong value");
    } else if (step.opcode == IBV_WR_RDMA_READ) {
        buffer->expect({{0, step.size}}, step.phase);
        totals_.bytes += step.size;
    } else {
        std::memset(buffer->bytes().data(), scribble_byte, step.size);
    }
}

void Traffic::take_send(const ibv_wc &done)
{
    // Once one has failed, those without a signal complete too.
    while (!sends_failed_ && !posted_.empty() && !posted_.front().step.signalled &&
           posted_.front().id < done.wr_id)
        retire();
    require(!posted_.empty() && posted_.front().id == done.wr_id, "request ", done.wr_id,
            " completed out of turn");

    const Posted oldest = posted_.front();

    if (done.status == IBV_WC_SUCCESS) {
        require(!sends_failed_, "request ", done.wr_id, " succeeded after a failure");
        require(oldest.step.signalled, "request ", done.wr_id, " completed without a signal");
        return retire();
    }
    note_failure(done);
    sends_failed_ = true;
    if (oldest.step.opcode == IBV_WR_RDMA_READ)
        expect_part(*oldest.buffer, oldest.step.size, oldest.step.phase);
    oldest.buffer->scribble();
    posted_.pop_front();
}

void Traffic::take_receive(const ibv_wc &done)
{
    require(!awaited_.empty() && awaited_.front().id == done.wr_id, "receive ", done.wr_id,
            " completed out of turn");

    const std::size_t index = awaited_.front().index;
    const Step &step = incoming_[index];

    awaited_.pop_front();
    if (done.status != IBV_WC_SUCCESS) {
        receives_failed_ = true;
        return note_failure(done);
    }
    require(!receives_failed_, "receive ", done.wr_id, " succeeded after a failure");
    require(done.opcode == (is_write(step.opcode) ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV) &&
                done.byte_len == step.size &&
                done.wc_flags == (has_immediate(step.opcode) ? IBV_WC_WITH_IMM : 0) &&
                (!has_immediate(step.opcode) || done.imm_data == step.phase),
            "receive ", done.wr_id, " does not describe a ", name_of(step.opcode), " of ", step.size,
            " bytes");

    // It vouches for the Writes before it.
    for (; arrived_ <= index; arrived_++) {
        const Step &earlier = incoming_[arrived_];
        const Region &buffer = inbox(rounds, arrived_);

        if (!delivers(earlier.opcode))
            continue;
        during(name_of(earlier.opcode), [&] { buffer.expect({{0, earlier.size}}, earlier.phase); });
        std::memset(buffer.bytes().data(), blank_byte, earlier.size);
        totals_.bytes += earlier.size;
    }
}

// A frame with a bad CRC must not have been placed.
void Traffic::check_remains(std::size_t round, const Plan &plan) const
{
    for (std::size_t index = 0; index < most_steps; index++) {
        if (index < plan.size() && delivers(plan[index].opcode))
            expect_part(inbox(round, index), plan[index].size, plan[index].phase);
        else
            inbox(round, index).expect_blank();
    }
}

} // namespace verbs_test
