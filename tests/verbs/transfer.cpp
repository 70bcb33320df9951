// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "transfer.h"

#include "check.h"

namespace verbs_test {
namespace {

ibv_wc_opcode completion_opcode(ibv_wr_opcode opcode)
{
    if (opcode == IBV_WR_RDMA_WRITE)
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

Request Transfer::prepare(ibv_wr_opcode opcode, std::uint64_t id)
{
    static std::size_t messages = 0;

    opcode_ = opcode;
    id_ = id;
    phase = phase_of(++messages);
    source.fill(phase);
    target.blank();
    if (opcode == IBV_WR_RDMA_READ)
        return {id, opcode, target.sges(), source.remote()};
    if (opcode == IBV_WR_RDMA_WRITE)
        return {id, opcode, source.sges(), target.remote()};
    to_.receive(id, target.sges());
    return {id, opcode, source.sges()};
}

void Transfer::start(ibv_wr_opcode opcode)
{
    Request request = prepare(opcode);

    requester().post(std::move(request));
}

void Transfer::complete() const
{
    const ibv_wc done = requester().expect_send(id_);

    // The tail first, since it is the last to leave.
    if (source.size() != 0)
        source.bytes().back() = scribble_byte;
    source.scribble();
    require(done.opcode == completion_opcode(opcode_), "completed with opcode ", done.opcode);
}

void Transfer::verify() const
{
    if (opcode_ == IBV_WR_SEND)
        to_.expect_receive(id_, source.size());
    else if (opcode_ == IBV_WR_RDMA_WRITE)
        settle(from_, to_);
    target.expect(phase);
    source.expect_guards();
    // As in a real program, the source's owner hears of it before letting go.
    if (opcode_ == IBV_WR_RDMA_READ)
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

} // namespace verbs_test
