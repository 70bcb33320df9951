// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/host/endpoint.h"

#include <algorithm>

namespace zwarp::model {

Request with_immediate(Request request, u32 immediate)
{
    request.flags |= ZW_WORK_IMMEDIATE;
    request.immediate = immediate;
    return request;
}

Request with_srq(Request request, u32 number)
{
    request.srq_num = number;
    return request;
}

Request atomic_write(const Sges &value, Remote word)
{
    return {ZW_OP_WRITE, value, word, ZW_WORK_SIGNALED | ZW_WORK_ATOMIC};
}

Request fetch_add(const Sges &result, Remote word, u64 addend)
{
    return {.op = ZW_OP_FETCH_ADD, .sges = result, .remote = word, .compare_add = addend};
}

Request compare_swap(const Sges &result, Remote word, u64 compare, u64 swap)
{
    return {.op = ZW_OP_COMPARE_SWAP, .sges = result, .remote = word, .compare_add = compare, .swap = swap};
}

Request bind_mw(u32 key, const zw_bound_sge &range, u8 access)
{
    return {
        .op = ZW_OP_BIND, .remote = {range.addr, key}, .binding = {range.length, range.key, access, u8(key)}};
}

Request invalidate_mw(u32 key)
{
    return {.op = ZW_OP_INVALIDATE, .remote = {0, key}};
}

Endpoint::Endpoint(u32 first_key) : next_key_(first_key), slots_(depth), slot_sges_(depth * ZW_MAX_SGE)
{
    zw_qp_init(this, this, slots_.data(), depth, slot_sges_.data(), ZW_MAX_SGE);
}

Endpoint::~Endpoint()
{
    on_completion = nullptr;
    finish();
}

Mr &Endpoint::add_mr(u32 length, u32 access)
{
    const u32 key = next_key_++;
    // Unaligned, and too large for 32 bits.
    const u64 base = u64{key} << 32 | (0x1008 - first_word);
    zw_mr attributes{};

    attributes.pd = setup.xrc == ZW_XRC_TARGET ? this : pd;
    attributes.base = base;
    attributes.length = length;
    attributes.access = access;

    Mr &mr = mrs.try_emplace(key, attributes, key).first->second;

    if (paged && key % 4)
        mr.set_pages(Page::absent);
    return mr;
}

Mr &Endpoint::add_fast_mr(u32 length)
{
    Mr &mr = add_mr(length);

    mr.revocable = mr.peer_may_invalidate = true;
    return mr;
}

bool Endpoint::deregister(Mr &mr)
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

u32 Endpoint::add_mw(bool tied)
{
    mws_.emplace(next_key_, Mw{tied});
    return next_key_++ << 8;
}

Mw *Endpoint::find_mw(u32 key)
{
    const auto found = owner_->mws_.find(key >> 8);
    return found != owner_->mws_.end() ? &found->second : nullptr;
}

Mr *Endpoint::find_mr(u32 key)
{
    const auto found = owner_->mrs.find(key);
    const Mw *mw = find_mw(key);
    Mr *mr = mw ? mw->binding : nullptr;

    if (found != owner_->mrs.end())
        mr = &found->second;
    return mr && mr->key == key && mr->registered ? mr : nullptr;
}

bool Endpoint::bind(const Request &request)
{
    Mw *mw = find_mw(request.remote.key);
    Mr *parent = find_mr(request.binding.lkey);
    zw_mr attributes;

    if (!mw || !parent || (mw->tied && mw->binding) ||
        !zw_mw_describe(&attributes, this, parent, request.remote.addr, &request.binding, mw->tied))
        return false;
    if (mw->binding)
        mw->binding->registered = false;
    mw->binding = &owner_->bindings_.emplace_back(
        attributes, (request.remote.key & ~0xffU) | request.binding.key, request.remote.addr);
    mw->binding->peer_may_invalidate = mw->tied;
    return true;
}

bool Endpoint::invalidate(u32 key, bool by_peer)
{
    Mr *mr = find_mr(key);

    if (!mr || !mr->peer_may_invalidate || (by_peer && mr->only && mr->only != this))
        return false;
    mr->registered = false;
    if (mr->parent)
        find_mw(key)->binding = nullptr;
    return true;
}

void Endpoint::share(Endpoint &other)
{
    owner_ = &other;
    pd = other.pd;
    shared_ = other.shared_ = true;
}

void Endpoint::destroy_srq(u32 number)
{
    if (srq_in_use == &srqs.at(number)) {
        zw_qp_leave_srq(this);
        srq_in_use = nullptr;
    }
    srqs.erase(number);
}

bool Endpoint::has_fault_to_serve() const
{
    return !slow_faults && std::ranges::any_of(host_faults, [](const std::optional<Fault> &fault) {
        return fault && fault->status == ZW_FAULT_PENDING;
    });
}

void Endpoint::serve_faults(bool with_ahead)
{
    for (std::optional<Fault> &fault : host_faults) {
        if (!fault || fault->status != ZW_FAULT_PENDING)
            continue;
        const std::span<Page> needed = fault->mr->pages(fault->addr, fault->length);

        fault->status = std::ranges::count(needed, Page::hole) ? ZW_FAULT_FAILED : ZW_FAULT_OVER;
        for (Page &page : fault->mr->pages(fault->addr, fault->length + (with_ahead ? fault->ahead : 0)))
            if (page == Page::absent || page == Page::gone)
                page = Page::present;
    }
}

void Endpoint::evict_pages(Random &random)
{
    for (auto &[key, mr] : mrs)
        for (Page &page : mr.pages(mr.base, mr.length))
            if (page == Page::present && random.one_in(4))
                page = random.one_in(2) ? Page::absent : Page::going;
}

void Endpoint::receive(View bytes)
{
    append(input, bytes);
    if (zw_rx_stalled(this) && !zw_rx_resume(this))
        return;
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
        wire.poison();
    if (zw_qp_restart(this)) {
        require(!host_faults[0] && !host_faults[1], "a restart ends every fault");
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
    require(!host_faults[0] && !host_faults[1], "a flush ends every fault");
    for (const auto &[key, mr] : mrs)
        require(mr.holders == 0 || shared_, "a flush puts every region");
}

void Endpoint::finish()
{
    zw_qp_close(this);
    hang_up();
}

} // namespace zwarp::model
