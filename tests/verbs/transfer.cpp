// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "transfer.h"

#include "check.h"

namespace verbs_test {
namespace {

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode)
{
    if (is_write(opcode))
        return IBV_WC_RDMA_WRITE;
    return opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_SEND;
}

} // namespace

Transfer::Transfer(const Endpoint &from, const Endpoint &to, std::size_t size, Offsets offsets)
    : source(from.pd(), size, IBV_ACCESS_REMOTE_READ, offsets.source),
      target(to.pd(), size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE, offsets.target), from_(from),
      to_(to)
{
}

bool Transfer::takes_receive() const
{
    return request_.opcode != IBV_WR_RDMA_READ && request_.opcode != IBV_WR_RDMA_WRITE;
}

Request Transfer::prepare(ibv_wr_opcode opcode, std::uint64_t id)
{
    Request request = prepare_request(opcode, id);

    post_receive();
    return request;
}

Request Transfer::prepare_request(ibv_wr_opcode opcode, std::uint64_t id)
{
    static std::uint32_t messages = 0;

    phase = phase_of(++messages);
    source.fill(phase);
    target.blank();
    if (opcode == IBV_WR_RDMA_READ)
        request_ = {id, opcode, target.sges(), source.remote()};
    else
        request_ = {id, opcode, source.sges(), is_write(opcode) ? target.remote() : Remote{}};
    request_.immediate = messages * 0x9e37'79b9U;
    return request_;
}

void Transfer::post_receive() const
{
    if (takes_receive())
        to_.receive(request_.id, is_write(request_.opcode) ? Sges{} : target.sges());
}

void Transfer::start(ibv_wr_opcode opcode)
{
    Request request = prepare(opcode);

    requester().post(std::move(request));
}

void Transfer::complete() const
{
    const ibv_wc done = requester().expect_send(request_.id);

    // The tail first, since it is the last to leave.
    if (source.size() != 0)
        source.bytes().back() = scribble_byte;
    source.scribble();
    require(done.opcode == completion_opcode(request_.opcode), "completed with opcode ", done.opcode);
}

void Transfer::verify_arrival() const
{
    // Where the sender's completion vouches for the data, the receiver's is not waited for.
    if (takes_receive() && !from_.confirms_placement())
        to_.expect_arrival(request_, source.size());
    target.expect(phase);
    if (takes_receive() && from_.confirms_placement())
        to_.expect_arrival(request_, source.size());
    source.expect_guards();
}

void Transfer::verify() const
{
    if (request_.opcode == IBV_WR_RDMA_WRITE && !from_.confirms_placement())
        settle(from_, to_);
    verify_arrival();
    // As in a real program, the source's owner hears of it before letting go.
    if (request_.opcode == IBV_WR_RDMA_READ)
        settle(to_, from_);
}

void Transfer::run(ibv_wr_opcode opcode)
{
    during(text(name_of(opcode), " of ", source.size(), " bytes"), [&] {
        start(opcode);
        complete();
        verify();
    });
}

void exercise(const Endpoint &one, const Endpoint &other, std::size_t size)
{
    Transfer there(one, other, size);
    Transfer back(other, one, size);

    for (const auto opcode : operations) {
        there.run(opcode);
        back.run(opcode);
    }
}

} // namespace verbs_test
