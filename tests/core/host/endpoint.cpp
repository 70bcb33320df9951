// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/host/endpoint.h"

namespace zwarp::model {

Request with_immediate(Request request, u32 immediate)
{
    request.flags |= ZW_WORK_IMMEDIATE;
    request.immediate = immediate;
    return request;
}

Request fetch_add(const Spans &result, Remote word, u64 addend)
{
    return {.op = ZW_OP_FETCH_ADD, .sges = result, .remote = word, .compare_add = addend};
}

Request compare_swap(const Spans &result, Remote word, u64 compare, u64 swap)
{
    return {.op = ZW_OP_COMPARE_SWAP, .sges = result, .remote = word, .compare_add = compare, .swap = swap};
}

Request bind_window(u32 key, const zw_bound_sge &range, u8 access)
{
    return {
        .op = ZW_OP_BIND, .remote = {range.addr, key}, .binding = {range.length, range.key, access, u8(key)}};
}

Request invalidate_window(u32 key)
{
    return {.op = ZW_OP_INVALIDATE, .remote = {0, key}};
}

Endpoint::Endpoint(u32 first_key) : next_key_(first_key), slots_(depth), slot_spans_(depth * ZW_MAX_SGE)
{
    zw_qp_init(this, this, slots_.data(), depth, slot_spans_.data(), ZW_MAX_SGE);
}

Endpoint::~Endpoint()
{
    on_completion = nullptr;
    finish();
}

Region &Endpoint::add_region(u32 length, u32 access)
{
    const u32 key = next_key_++;
    // Unaligned, and too large for 32 bits.
    const u64 base = u64{key} << 32 | (0x1008 - first_word);

    return regions.try_emplace(key, zw_mr{pd, base, length, access, false, nullptr, nullptr}, key)
        .first->second;
}

Region &Endpoint::add_fast_region(u32 length)
{
    Region &mr = add_region(length);

    mr.revocable = mr.peer_may_invalidate = true;
    return mr;
}

bool Endpoint::deregister(Region &mr)
{
    mr.registered = false;
    const bool held = zw_qp_revoke(this, &mr);

    require(held == (mr.holders > 0), "zw_qp_revoke() knows of every reference");
    if (held) {
        require(state == ZW_CLOSING, "revoking a held region ends the stream");
        finish();
    }
    return held;
}

u32 Endpoint::add_window(bool tied)
{
    windows_.emplace(next_key_, Window{tied});
    return next_key_++ << 8;
}

Window *Endpoint::find_window(u32 key)
{
    const auto found = owner_->windows_.find(key >> 8);
    return found != owner_->windows_.end() ? &found->second : nullptr;
}

Region *Endpoint::find_region(u32 key)
{
    const auto found = owner_->regions.find(key);
    const Window *window = find_window(key);
    Region *mr = window ? window->binding : nullptr;

    if (found != owner_->regions.end())
        mr = &found->second;
    return mr && mr->key == key && mr->registered ? mr : nullptr;
}

bool Endpoint::bind(const Request &request)
{
    Window *window = find_window(request.remote.key);
    Region *parent = find_region(request.binding.lkey);
    zw_mr attributes;

    if (!window || !parent || (window->tied && window->binding) ||
        !zw_mw_describe(&attributes, this, parent, request.remote.addr, &request.binding, window->tied))
        return false;
    if (window->binding)
        window->binding->registered = false;
    window->binding = &owner_->bindings_.emplace_back(
        attributes, (request.remote.key & ~0xffU) | request.binding.key, request.remote.addr);
    window->binding->peer_may_invalidate = window->tied;
    return true;
}

bool Endpoint::invalidate(u32 key, bool by_peer)
{
    Region *mr = find_region(key);

    if (!mr || !mr->peer_may_invalidate || (by_peer && mr->only && mr->only != this))
        return false;
    mr->registered = false;
    if (mr->parent)
        find_window(key)->binding = nullptr;
    return true;
}

void Endpoint::share(Endpoint &other)
{
    owner_ = &other;
    pd = other.pd;
    shared_ = other.shared_ = true;
}

void Endpoint::receive(View bytes)
{
    append(input, bytes);
    if (zw_rx_stalled(this)) {
        if (receives_owner().receives.empty())
            return;
        zw_rx_resume(this);
    }
    const u32 taken = zw_rx_run(this, input.size());

    require(taken <= input.size(), "no more is taken than was offered");
    input.erase(input.begin(), input.begin() + taken);
    constexpr size_t longest = ZW_LENGTH_SIZE + UINT16_MAX + ZW_TRAILER_MAX;
    const size_t markers = negotiated.markers_in ? longest / 508 + 1 : 0;

    require(zw_rx_stalled(this) || input.size() < longest + 4 * markers, "less than a frame is left over");
    zw_sq_retire(this);
}

void Endpoint::receive_early(size_t gap, View bytes)
{
    const size_t arrived = input.size();
    const auto progress = [this] { return std::tuple(state, requests_retired, receives_done.size()); };
    const auto before = progress();

    readable_from = arrived + gap;
    input.resize(readable_from);
    append(input, bytes);
    zw_rx_early(this, readable_from, bytes.size());
    input.resize(arrived);
    readable_from = 0;
    require(progress() == before, "nothing completes or fails before its turn");
}

bool Endpoint::transmit(size_t room)
{
    wire.open_batch(room);
    const zw_state before = state;
    const bool more = zw_tx_fill(this);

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

void Endpoint::hang_up()
{
    if (state == ZW_IDLE)
        return;
    zw_qp_lose(this);
    transmit_all();
    if (zw_qp_zc_in_flight(this))
        wire.spoil();
    if (zw_qp_restart(this)) {
        if (!sq.stranded)
            return;
        // This host has no clock to wait by.
        zw_sq_give_up(this, ZW_NO_ANSWER);
        zw_sq_retire(this);
    }
    // One flush takes a queue's worth, and this host's queue has no limit.
    for (size_t flushes = 1 + requests.size() / depth; flushes; flushes--)
        zw_qp_flush(this);
    require(requests.empty() && (receives.empty() || setup.srq_pd), "a flush empties the queues");
    for (const auto &[key, mr] : regions)
        require(mr.holders == 0 || shared_, "a flush puts every region");
}

void Endpoint::finish()
{
    zw_qp_close(this);
    hang_up();
}

} // namespace zwarp::model
