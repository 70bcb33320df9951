// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "lib/ring/extended_cq.h"

#include <cerrno>

#include "lib/ring/clock.h"

namespace zwarp {

ExtendedCq::ExtendedCq() : ibv_cq_ex{}
{
    start_poll = [](ibv_cq_ex *cq, ibv_poll_cq_attr *attr) { return from(cq).start(attr); };
    next_poll = [](ibv_cq_ex *cq) { return from(cq).advance(); };
    end_poll = [](ibv_cq_ex *cq) { from(cq).batch_lock_.unlock(); };

    read_opcode = [](ibv_cq_ex *cq) { return static_cast<ibv_wc_opcode>(from(cq).current_.opcode); };
    read_vendor_err = [](ibv_cq_ex *cq) { return from(cq).current_.vendor_error; };
    read_byte_len = [](ibv_cq_ex *cq) { return from(cq).current_.length; };
    read_imm_data = [](ibv_cq_ex *cq) { return from(cq).current_.immediate; }; // or the invalidated key
    read_qp_num = [](ibv_cq_ex *cq) { return from(cq).current_.qp_num; };
    read_src_qp = [](ibv_cq_ex *cq) { return from(cq).current_.source_qp % (1U << ZW_SL_SHIFT); };
    read_sl = [](ibv_cq_ex *cq) -> uint8_t { return from(cq).current_.source_qp >> ZW_SL_SHIFT; };
    read_wc_flags = [](ibv_cq_ex *cq) -> unsigned { return from(cq).current_.flags; };
    read_completion_ts = [](ibv_cq_ex *cq) -> uint64_t { return from(cq).current_.timestamp; };
    read_completion_wallclock_ns = [](ibv_cq_ex *cq) { return to_wall_clock(from(cq).current_.timestamp); };

    // IP has no such addresses.
    read_slid = [](ibv_cq_ex *) { return uint32_t{0}; };
    read_dlid_path_bits = [](ibv_cq_ex *) { return uint8_t{0}; };
}

int ExtendedCq::start(const ibv_poll_cq_attr *attr)
{
    if (attr != nullptr && attr->comp_mask != 0) [[unlikely]]
        return EINVAL;

    batch_lock_.lock();
    const int error = advance();

    // No ibv_end_poll follows a start that fails.
    if (error != 0)
        batch_lock_.unlock();
    return error;
}

int ExtendedCq::advance()
{
    const int count = ring.poll(current_);

    if (count <= 0)
        return count == 0 ? ENOENT : -count;

    wr_id = current_.wr_id;
    status = static_cast<ibv_wc_status>(current_.status);
    return 0;
}

} // namespace zwarp
