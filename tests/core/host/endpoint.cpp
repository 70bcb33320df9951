// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/host/endpoint.h"

namespace zwarp::model {

Endpoint::Endpoint(u32 first_key) : next_key_(first_key), slots_(depth), slot_spans_(depth * ZW_MAX_SPANS)
{
    zw_qp_init(this, this, slots_.data(), depth, slot_spans_.data(), ZW_MAX_SPANS);
}

Endpoint::~Endpoint()
{
    on_completion = nullptr;
    finish();
}

Region &Endpoint::add_region(u32 length, u32 rights)
{
    const u32 key = next_key_++;
    // Unaligned, and too large for 32 bits.
    const u64 base = u64{key} << 32 | 0x1003;

    return regions.try_emplace(key, zw_region{domain, base, length, rights}, key).first->second;
}

bool Endpoint::deregister(Region &region)
{
    region.registered = false;
    const bool held = zw_qp_revoke(this, &region);

    require(held == (region.holders > 0), "zw_qp_revoke() knows of every reference");
    if (held) {
        require(state == ZW_CLOSING, "revoking a held region ends the stream");
        finish();
    }
    return held;
}

void Endpoint::receive(View bytes)
{
    append(input, bytes);
    if (zw_rx_stalled(this)) {
        if (receives.empty())
            return;
        zw_rx_resume(this);
    }
    const u32 taken = zw_rx_run(this, input.size());

    require(taken <= input.size(), "no more is taken than was offered");
    input.erase(input.begin(), input.begin() + taken);
    require(zw_rx_stalled(this) || input.size() < ZW_LENGTH_SIZE + UINT16_MAX + ZW_TRAILER_MAX,
            "less than a frame is left over");
    zw_sq_retire(this);
}

bool Endpoint::transmit(size_t room)
{
    wire.open_batch(room);
    const bool more = zw_tx_fill(this);
    const zw_state before = state;

    zw_sq_retire(this);
    return more || state != before;
}

void Endpoint::transmit_all()
{
    for (bool more = true; more;) {
        const u64 retired = requests_retired;

        // Retiring makes room to fetch further requests.
        more = transmit() || requests_retired != retired;
    }
}

void Endpoint::acknowledge()
{
    if (ext.on || state == ZW_CLOSED || wire.last_taken() <= tx.confirmed)
        return;
    zw_qp_confirm(this, wire.last_taken());
    zw_sq_retire(this);
}

void Endpoint::finish()
{
    zw_qp_close(this);
    transmit_all();
    if (zw_qp_on_loan(this))
        wire.spoil();
    // One flush takes a queue's worth, and this host's queue has no limit.
    for (size_t flushes = 1 + requests.size() / depth; flushes; flushes--)
        zw_qp_flush(this);
    require(requests.empty() && receives.empty(), "a flush empties the queues");
    for (const auto &[key, region] : regions)
        require(region.holders == 0, "a flush puts every region");
}

} // namespace zwarp::model
