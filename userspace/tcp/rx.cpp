// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Without CRC, a large frame's payload is read straight to its destination, together with the
// next header. Everything else goes through a buffer: a frame whose CRC or markers have to be
// checked first, and small frames, for which a system call each would cost more than the copy.
#include "userspace/tcp/rx.h"

#include <optional>

#include "userspace/mem/mr.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {
namespace {

constexpr size_t input_budget = 1 << 20;
constexpr size_t largest_frame = 68 << 10;
constexpr size_t large_frame = 4096;
constexpr size_t unchecked_read = 16 << 10;

// The bytes on offer: first those that are already in place, and then the buffer's.
[[gnu::tls_model("initial-exec")]] constinit thread_local struct {
    uint32_t placed = 0;
    const u8 *buffered = nullptr;

    [[nodiscard]] const u8 *at(uint32_t offset) const { return buffered + (offset - placed); }
} on_offer;

// Reads to the sink and then to the buffer. Returns nothing if the sink is scattered or protected.
std::optional<ssize_t> read_directly(const Socket &socket, zw_cursor sink, uint32_t length, iovec buffer)
{
    std::array<iovec, ZW_MAX_SGE + 1> pieces;
    msghdr message{};
    bool reachable = true;
    const Access access;

    for_each_piece(sink, length, [&](const Mr &mr, u64 address, u32 size) {
        u8 *place = mr.pages().find(access, mr.registered(address), size, PROT_WRITE);

        reachable &= place != nullptr;
        pieces[message.msg_iovlen++] = {place, size};
    });
    if (!reachable)
        return {};
    pieces[message.msg_iovlen++] = buffer;
    message.msg_iov = pieces.data();
    return recvmsg(socket.fd(), &message, 0);
}

} // namespace

// Stops behind the next header if the frame may be large, so that its payload need not be moved.
size_t Input::worth_reading(const zw_qp &core, uint32_t direct) const
{
    const size_t held = end_ - start_;

    if (core.negotiated.markers_in)
        return largest_frame;
    if (!core.negotiated.crc) {
        // The rest of a frame that is dropped, or is for on-demand memory, goes through the buffer.
        const size_t rest = direct == 0 && zw_rx_left(&core) > held ? zw_rx_left(&core) - held : 0;

        return std::max(rest, in_bulk_ ? ZW_LAST_BYTES + ZW_TRAILER_MAX + ZW_HEADER_MAX : unchecked_read);
    }
    if (held >= ZW_LENGTH_SIZE) {
        const size_t size = zw_frame_size(buffer_->data() + start_);

        if (size >= largest_frame / 2)
            return size - held + ZW_HEADER_MAX;
    }
    return largest_frame;
}

// Returns how many bytes came, or 0 if there is no point in reading again.
size_t Input::read_once(const Socket &socket, zw_qp &core)
{
    const size_t held = end_ - start_;
    zw_cursor sink{};
    uint32_t direct = held == 0 ? zw_rx_unchecked(&core, &sink) : 0;
    size_t wanted = worth_reading(core, direct);
    std::optional<ssize_t> result;

    if (!buffer_)
        buffer_ = Spare<Buffer>::take();
    if (held < large_frame || end_ + wanted > buffer_->size()) {
        memmove(buffer_->data(), buffer_->data() + start_, held);
        start_ = 0;
        end_ = held;
    }
    if (direct != 0)
        result = read_directly(socket, sink, direct, {buffer_->data() + end_, wanted});
    // The buffer is empty if there is anything to place directly, so it has room for that.
    if (!result) {
        wanted += std::exchange(direct, 0);
        result = recv(socket.fd(), buffer_->data() + end_, wanted, 0);
    }

    const ssize_t got = *result;

    if (got <= 0) {
        ended = got == 0 || (errno != EAGAIN && errno != EINTR);
        error = got != 0 && ended ? errno : 0;
        return 0;
    }

    const uint32_t placed = std::min<size_t>(got, direct);

    // An answer brings the acknowledgement of its request, which has to complete first.
    if (zw_qp_awaits_tcp(&core) && !zw_sq_is_drained(&core))
        Qp::from(&core).conn->confirm(core);
    end_ += got - placed;
    offer(core, placed);
    return static_cast<size_t>(got) == direct + wanted ? got : 0;
}

void Input::offer(zw_qp &core, uint32_t placed)
{
    const Access access;

    on_offer = {placed, buffer_->data() + start_};
    start_ += zw_rx_run(&core, placed + (end_ - start_)) - placed;
    // The last frame of a large message may be short, and the next message is probably like it.
    if (zw_rx_header(&core)->length >= large_frame)
        in_bulk_ = true;
    else if (zw_rx_left(&core) < large_frame)
        in_bulk_ = false;
}

void Input::receive(const Socket &socket, zw_qp &core)
{
    for (size_t total = 0;
         total < input_budget && !ended && core.state == ZW_RUNNING && !zw_rx_stalled(&core);) {
        const size_t got = read_once(socket, core);

        if (got == 0)
            break;
        total += got;
    }
    if (start_ == end_) {
        buffer_.reset();
        start_ = end_ = 0;
    }
}

void Input::resume(zw_qp &core)
{
    if (start_ != end_)
        offer(core, 0);
}

extern "C" {

void zw_host_rx_read(zw_qp * /*qp*/, u32 at, void *to, u32 len)
{
    memcpy(to, on_offer.at(at), len);
}

u32 zw_host_rx_crc(zw_qp * /*qp*/, u32 at, u32 len, u32 crc)
{
    return zw_host_crc32c(crc, on_offer.at(at), len);
}

bool zw_host_rx_place(zw_qp *qp, u32 at, zw_mr *mr, u64 addr, u32 len)
{
    const uint32_t in_place = at < on_offer.placed ? std::min(on_offer.placed - at, len) : 0;

    if (Mr::from(mr).has_ended())
        return false;
    if (in_place != len) {
        // A long copy may bypass the cache, and so overtake the end of an earlier message.
        if (len >= large_frame)
            __sync_synchronize();
        Mr::from(mr).write(addr + in_place, on_offer.at(at + in_place), len - in_place);
        zw_host_count(qp, ZW_RX_STAGED_BYTES, len - in_place);
    }
    return true;
}

} // extern "C"

} // namespace zwarp::user
