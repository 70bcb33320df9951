// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A batch is a list of pieces for one sendmsg(), and its payload stays in registered memory.
// The core takes a batch for a copy, so whatever TCP has no room for is copied at once. A batch
// is cut to the socket's room, which keeps that to about one frame.
#include "userspace/tcp/tx.h"

#include <linux/sock_diag.h>
#include <netinet/tcp.h>

#include "lib/checkers.h"
#include "userspace/base/crc.h"
#include "userspace/base/spare.h"
#include "userspace/mem/mr.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

constexpr size_t frame_room = 68 << 10; // the largest, with markers
constexpr size_t small_batch = 16 << 10;
constexpr size_t large_batch = 512 << 10;
// Less than this costs more as a piece of its own than as a copy.
constexpr size_t least_piece = 1024;
// Each batch of aligned frames starts a segment.
constexpr int send_flags = MSG_NOSIGNAL | MSG_EOR;

// The one that the core is filling.
[[gnu::tls_model("initial-exec")]] constinit thread_local Batch *batch;

} // namespace

// It is filled and emptied during one access to registered memory.
class Batch {
public:
    bool fill(const Socket &socket, zw_qp &core)
    {
        batch = this;
        socket_ = &socket;
        count_ = copied_ = bytes_ = limit_ = 0;
        ends_in_copy_ = false;
        return zw_tx_fill(&core);
    }

    bool has_room_for_frame()
    {
        constexpr size_t pieces_in_frame = 2 * ZW_MAX_SGE + 2;

        if (bytes_ >= small_batch && limit_ == 0)
            limit_ = std::clamp(socket_room(), small_batch + frame_room, large_batch) - frame_room;
        return bytes_ < std::max(limit_, small_batch) && count_ + pieces_in_frame <= pieces_.size() &&
               copied_ + frame_room <= copies_.size();
    }

    void refer(u8 *bytes, size_t length)
    {
        ends_in_copy_ = false;
        pieces_[count_++] = {bytes, length};
        bytes_ += length;
    }

    // Returns the place for a copy of this many bytes.
    u8 *append(size_t length)
    {
        u8 *place = copies_.data() + copied_;

        if (!std::exchange(ends_in_copy_, true))
            pieces_[count_++] = {place, 0};
        pieces_[count_ - 1].iov_len += length;
        copied_ += length;
        bytes_ += length;
        return place;
    }

    const u8 *copy(const u8 *bytes, size_t length)
    {
        return static_cast<u8 *>(memcpy(append(length), bytes, length));
    }

    ssize_t send(int flags)
    {
        msghdr message{};

        if (copied_ == bytes_)
            return ::send(socket_->fd(), copies_.data(), copied_, flags);
        message.msg_iov = pieces_.data();
        message.msg_iovlen = count_;
        return sendmsg(socket_->fd(), &message, flags);
    }

    void copy_rest(size_t sent, u8 *to) const
    {
        for (const iovec &piece : std::span(pieces_.data(), count_)) {
            const size_t gone = std::min(sent, piece.iov_len);

            to = std::copy_n(static_cast<const u8 *>(piece.iov_base) + gone, piece.iov_len - gone, to);
            sent -= gone;
        }
    }

    [[nodiscard]] size_t bytes() const { return bytes_; }

private:
    [[nodiscard]] size_t socket_room() const
    {
        const auto memory =
            socket_option<std::array<uint32_t, SK_MEMINFO_VARS>>(socket_->fd(), SOL_SOCKET, SO_MEMINFO);

        return memory[SK_MEMINFO_SNDBUF] -
               std::min(memory[SK_MEMINFO_SNDBUF], memory[SK_MEMINFO_WMEM_QUEUED]);
    }

    const Socket *socket_ = nullptr;
    size_t count_ = 0, copied_ = 0, bytes_ = 0, limit_ = 0;
    bool ends_in_copy_ = false;
    std::array<iovec, IOV_MAX> pieces_;
    std::array<u8, 4 * frame_room> copies_;
};

size_t Output::note(ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM && errno != EINTR)
        error = errno;
    result = std::max<ssize_t>(result, 0);
    given_ += result;
    return result;
}

uint64_t Output::acknowledged(const Socket &socket) const
{
    // The start-up frame may be among those bytes.
    return given_ - std::min<uint64_t>(given_, socket.unacknowledged());
}

bool Output::push(const Socket &socket)
{
    if (unsent() != 0 && error == 0)
        rest_sent_ += note(send(socket.fd(), rest_.data() + rest_sent_, unsent(), send_flags));
    if (unsent() != 0 && error == 0)
        return false;
    rest_ = std::vector<u8>();
    rest_sent_ = 0;
    return true;
}

void Output::send_batch(Batch &filled, bool cork)
{
    if (filled.bytes() == 0 || error != 0)
        return;

    const size_t sent = unsent() == 0 ? note(filled.send(cork ? MSG_NOSIGNAL | MSG_MORE : send_flags)) : 0;
    const size_t held = rest_.size();

    if (sent != 0)
        corked_ = cork;
    if (sent == filled.bytes() || error != 0)
        return;
    error = error_of([&] { rest_.resize(held + filled.bytes() - sent); });
    if (error == 0)
        filled.copy_rest(sent, rest_.data() + held);
}

bool Output::transmit(const Socket &socket, zw_qp &core, bool cork)
{
    if (error != 0 || !push(socket))
        return false;

    const auto next = Spare<Batch>::take();
    const Access access;
    const bool more = next->fill(socket, core);

    send_batch(*next, cork);
    return more && unsent() == 0;
}

// Setting this option sends what is queued.
void Output::uncork(const Socket &socket)
{
    if (std::exchange(corked_, false))
        socket.set(IPPROTO_TCP, TCP_NODELAY, 1);
}

void Output::finish(const Socket &socket, zw_qp &core)
{
    const int failure = error_of([&] {
        const auto next = Spare<Batch>::take();
        const Access access;

        // The second is for a Terminate that does not fit in the segment of the ack before it.
        for (int batches = 0; batches < 2; batches++) {
            next->fill(socket, core);
            send_batch(*next);
        }
    });

    error = error != 0 ? error : failure;
}

extern "C" {

u32 zw_host_tx_mss(zw_qp *qp)
{
    return socket_option<int>(Qp::from(qp).conn->socket.fd(), IPPROTO_TCP, TCP_MAXSEG);
}

// TCP's share would cost a system call, and matters only to a host that sends without a copy.
u32 zw_host_tx_unacknowledged(zw_qp *qp)
{
    return Qp::from(qp).conn->output.unsent();
}

// Without CRC, any payload stays in place until TCP copies it.
bool zw_host_tx_can_zc(zw_qp *qp)
{
    return qp->negotiated.crc;
}

bool zw_host_tx_begin(zw_qp * /*qp*/, const u8 *header, u32 len, bool /*zc*/)
{
    if (!batch->has_room_for_frame())
        return false;
    batch->copy(header, len);
    return true;
}

void zw_host_tx_bytes(zw_qp * /*qp*/, const u8 *from, u32 len, u32 *crc)
{
    const u8 *copy = batch->copy(from, len);

    if (crc != nullptr)
        *crc = zw_host_crc32c(*crc, copy, len);
}

void zw_host_tx_mr(zw_qp *qp, zw_mr *mr, u64 addr, u32 len, u32 *crc)
{
    const Mr &source = Mr::from(mr);
    // valgrind would object to a program's padding in a system call, but a copy can be called defined.
    u8 *bytes = len >= least_piece && !valgrind::is_watching()
                    ? source.pages().find({}, source.registered(addr), len, PROT_READ)
                    : nullptr;

    if (bytes == nullptr) {
        bytes = batch->append(len);
        source.read(addr, bytes, len);
    } else if (crc == nullptr || zw_tx_may_change(qp)) {
        batch->refer(bytes, len);
    } else {
        *crc = copy_with_crc(*crc, batch->append(len), bytes, len);
        return;
    }
    if (crc != nullptr)
        *crc = zw_host_crc32c(*crc, bytes, len);
}

bool zw_host_tx_end(zw_qp * /*qp*/, const u8 *trailer, u32 len)
{
    batch->copy(trailer, len);
    return true;
}

} // extern "C"

} // namespace zwarp::user
