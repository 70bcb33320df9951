// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/rdma/qp.h"

#include <sys/mman.h>

#include <cstring>

namespace zwarp::sockets {
namespace {

constexpr unsigned send_depth = Cq::entries - wire::message_slots;
// A message of the stream has up to three Writes before it, since both rings may wrap.
constexpr unsigned kept_for_stream = 4;
constexpr unsigned kept_for_urgent = 4;
// Each acknowledgement answers several messages, so they cannot fill the other half.
constexpr unsigned ordinary_messages = wire::message_slots / 2;
constexpr unsigned acknowledged_at_once = wire::message_slots / 4;
constexpr uint8_t reads_at_once = 8;

} // namespace

Pages::Pages(size_t size)
    : data(static_cast<char *>(
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
      size(size)
{
    require(data != MAP_FAILED, ENOMEM, "there is no memory for its buffers");
    madvise(data, size, MADV_DONTFORK);
}

Pages::~Pages()
{
    munmap(data, size);
}

Qp::Qp(Task &owner, std::unique_ptr<CmId> id)
    : owner_(owner), id_(std::move(id)), cq_{std::make_shared<Cq>(owner, id_->get()->verbs)},
      pd_(ibv_alloc_pd(id_->get()->verbs)),
      confirms_arrival_(std::string_view(ibv_get_device_name(id_->get()->verbs->device)).starts_with("zwarp"))
{
    ibv_qp_init_attr attr{};

    require(pd_ != nullptr, errno, "no protection domain can be made");
    slots_key_ = add_mr(slots_.data, slots_.size, IBV_ACCESS_LOCAL_WRITE).lkey;
    attr.send_cq = attr.recv_cq = cq().get();
    attr.cap = {send_depth, wire::message_slots, 1, 1, 0};
    attr.qp_type = IBV_QPT_RC;
    if (rdma_create_qp(id_->get(), pd_.get(), &attr) != 0)
        refuse(errno, "no QP can be made");
    for (unsigned index = 0; index < wire::message_slots; index++)
        post_receive(index);
}

// The QP goes first, so that no region is in use when it goes.
Qp::~Qp()
{
    id_->destroy_qp();
}

ibv_mr &Qp::add_mr(void *address, size_t length, unsigned access)
{
    Mr mr(ibv_reg_mr(pd_.get(), address, length, access));

    if (mr == nullptr)
        refuse(errno, "memory cannot be registered; see ulimit -l");
    return *mrs_.emplace_back(std::move(mr));
}

void Qp::remove_mr(const ibv_mr &mr)
{
    std::erase_if(mrs_, [&](const Mr &each) { return each.get() == &mr; });
}

void Qp::open(const wire::PrivateData &data)
{
    rdma_conn_param offer{};

    offer.private_data = &data;
    offer.private_data_len = sizeof(data);
    offer.responder_resources = offer.initiator_depth = reads_at_once;
    offer.retry_count = offer.rnr_retry_count = 7;
    checked((id_->has_seen(RDMA_CM_EVENT_CONNECT_REQUEST) ? rdma_accept : rdma_connect)(id_->get(), &offer));
}

void Qp::stop()
{
    ibv_qp_attr attr{};

    attr.qp_state = IBV_QPS_ERR;
    failed_ |= ibv_modify_qp(id_->get()->qp, &attr, IBV_QP_STATE) != 0;
    owner_.wake();
}

void Qp::post_receive(unsigned index)
{
    ibv_sge piece{reinterpret_cast<uintptr_t>(slot(index)), wire::message_size, slots_key_};
    ibv_recv_wr request{index, nullptr, &piece, 1};
    ibv_recv_wr *bad = nullptr;

    failed_ |= ibv_post_recv(id_->get()->qp, &request, &bad) != 0;
}

std::span<const char> Qp::receive()
{
    if (std::exchange(holds_message_, false))
        post_receive(heard_++ % wire::message_slots);
    while (next_completion_ < cq().completions.size()) {
        const ibv_wc &completion = cq().completions[next_completion_++];
        const char *message = slot(heard_ % wire::message_slots);
        wire::Header header{};

        if (completion.status != IBV_WC_SUCCESS) {
            failed_ = true;
            refused_ |= completion.status == IBV_WC_REM_ACCESS_ERR;
        } else if (completion.opcode != IBV_WC_RECV) {
            completed_ = static_cast<uint32_t>(completion.wr_id);
        } else {
            memcpy(&header, message, sizeof(header));
            require(completion.byte_len >= sizeof(header) &&
                        header.heard - acknowledged_ <= sent_ - acknowledged_,
                    EPROTO, "the peer sent a malformed message");
            acknowledged_ = header.heard;
            is_acknowledgement_wanted_ |= (header.flags & wire::wants_acknowledgement) != 0;
            holds_message_ = true;
            return {message, completion.byte_len};
        }
    }
    cq().completions.clear();
    next_completion_ = 0;
    return {};
}

bool Qp::owes_acknowledgement() const
{
    return is_acknowledgement_wanted_ || heard_ - told_ >= acknowledged_at_once;
}

bool Qp::has_arrived(uint32_t message, uint32_t request) const
{
    return confirms_arrival_ ? has_completed(request) : int32_t(acknowledged_ - message) >= 0;
}

bool Qp::can_send(Priority priority) const
{
    if (priority == Priority::urgent)
        return sent_ - acknowledged_ < wire::message_slots && queued_ - completed_ < send_depth;
    return sent_ - acknowledged_ < ordinary_messages && can_transfer();
}

bool Qp::can_transfer() const
{
    return queued_ - completed_ < send_depth - kept_for_stream - kept_for_urgent;
}

// The peer has acknowledged the message that last had this slot.
std::span<char> Qp::body() const
{
    return std::span(slot(wire::message_slots + sent_ % wire::message_slots), wire::message_size)
        .subspan(sizeof(wire::Header));
}

ibv_send_wr &Qp::queue(ibv_wr_opcode opcode, const ibv_sge &local)
{
    pieces_.push_back(local);

    ibv_send_wr &request = requests_.emplace_back();

    request.wr_id = ++queued_;
    request.opcode = opcode;
    request.num_sge = 1;
    return request;
}

void Qp::send(wire::Header header, size_t body_size)
{
    char *message = body().data() - sizeof(header);
    const uint32_t size = sizeof(header) + body_size;

    header.heard = told_ = heard_;
    is_acknowledgement_wanted_ = false;
    memcpy(message, &header, sizeof(header));
    queue(IBV_WR_SEND, {reinterpret_cast<uintptr_t>(message), size, slots_key_}).send_flags =
        IBV_SEND_SIGNALED;
    sent_++;
}

void Qp::transfer(ibv_wr_opcode opcode, const ibv_sge &local, uint64_t address, uint32_t key)
{
    if (local.length != 0)
        queue(opcode, local).wr.rdma = {address, key};
}

void Qp::post()
{
    ibv_send_wr *bad = nullptr;

    if (requests_.empty())
        return;
    for (size_t index = 0; index < requests_.size(); index++) {
        requests_[index].sg_list = &pieces_[index];
        requests_[index].next = index + 1 < requests_.size() ? &requests_[index + 1] : nullptr;
    }
    if (ibv_post_send(id_->get()->qp, requests_.data(), &bad) != 0) {
        failed_ = true;
        owner_.wake();
    }
    requests_.clear();
    pieces_.clear();
}

} // namespace zwarp::sockets
