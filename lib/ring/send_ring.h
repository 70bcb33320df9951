// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include "lib/ring/work_ring.h"

namespace zwarp {

// A send ring also takes batches, as the ibv_wr_* calls make them. A batch is built in
// the free slots, under the ring's lock, and the consumer sees all of it or none.
// Its first error is kept for complete(), and turns the later steps into no-ops.
class SendRing : public WorkRing<SendFormat> {
public:
    void start()
    {
        const uint32_t tail = lock();

        batch_ = {.tail = tail};
    }

    // Takes the request's operation. The calls below add its data and destination.
    void add(const ibv_send_wr &request, ibv_mw_type window_type = IBV_MW_TYPE_2)
    {
        if (batch_.lacks_destination) [[unlikely]]
            fail(EINVAL);
        fail(check_room(batch_.tail));
        if (batch_.error != 0) [[unlikely]]
            return;

        batch_.entry = &slot(batch_.tail++);
        batch_.lacks_destination = format().type == IBV_QPT_UD;
        batch_.error = format().write_operation(*batch_.entry, request, window_type);
        batch_.lacks_data = !includes(local_operations, request.opcode);
    }

    void set_list(std::span<const ibv_sge> sges)
    {
        if (take(batch_.lacks_data)) [[likely]]
            batch_.error = format().write_list(*batch_.entry, sges);
    }

    void set_inline(std::span<const ibv_data_buf> pieces)
    {
        if (take(batch_.lacks_data)) [[likely]]
            batch_.error = format().write_inline(*batch_.entry, pieces);
    }

    void set_destination(const ibv_ah *handle, uint32_t qp_num, uint32_t qkey)
    {
        if (take(batch_.lacks_destination)) [[likely]]
            batch_.error = SendFormat::write_destination(*batch_.entry, handle, qp_num, qkey);
    }

    void fail(int error)
    {
        if (batch_.error == 0)
            batch_.error = error;
    }

    template <typename Doorbell>
    int complete(Doorbell doorbell)
    {
        if (batch_.lacks_destination) [[unlikely]]
            fail(EINVAL);
        if (const int error = batch_.error) [[unlikely]] {
            abort();
            return error;
        }
        publish_and_unlock(batch_.tail, doorbell);
        return 0;
    }

    void abort() { unlock(); }

    // Posts the bind of a type 1 window, and on success gives it its next key.
    template <typename Doorbell>
    int bind(ibv_mw &window, const ibv_mw_bind &how, Doorbell doorbell)
    {
        ibv_send_wr request{};

        request.wr_id = how.wr_id;
        request.opcode = IBV_WR_BIND_MW;
        request.send_flags = how.send_flags;
        start();
        request.bind_mw = {.mw = &window, .rkey = ibv_inc_rkey(window.rkey), .bind_info = how.bind_info};
        add(request, IBV_MW_TYPE_1);
        // Before the entry is out, since another thread may poll its completion at once.
        if (batch_.error == 0)
            window.rkey = request.bind_mw.rkey;
        return complete(doorbell);
    }

private:
    // Each part of a request can be set once, and only if its operation has such a part.
    bool take(bool &lacking)
    {
        if (!lacking) [[unlikely]]
            fail(EINVAL);
        lacking = false;
        return batch_.error == 0;
    }

    struct Batch {
        uint32_t tail = 0;
        int error = 0;
        zw_send_entry *entry = nullptr; // the latest
        bool lacks_data = false;
        bool lacks_destination = false;
    } batch_;
};

} // namespace zwarp
