// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// core/host.h for an Endpoint. Each function also checks the core's side of the bargain.
#include <algorithm>

#include "tests/core/host/endpoint.h"

using namespace zwarp::model;

namespace {

Endpoint &host(zw_qp *qp)
{
    return *static_cast<Endpoint *>(qp);
}

Region *find_region(zw_qp *qp, u32 key)
{
    const auto found = host(qp).regions.find(key);
    return found != host(qp).regions.end() && found->second.registered ? &found->second : nullptr;
}

View offered(zw_qp *qp, u32 at, u32 len)
{
    require(u64{at} + len <= host(qp).input.size(), "only offered bytes are read");
    return {host(qp).input.data() + at, len};
}

void store(zw_region *target, u64 addr, View bytes)
{
    auto *region = static_cast<Region *>(target);

    require(region->rights & (ZW_LOCAL_WRITE | ZW_REMOTE_WRITE), "a read-only region is not written");
    std::ranges::copy(bytes, region->access(addr, bytes.size()).begin());
}

void add_payload(zw_qp *qp, View bytes, bool lendable, u32 *crc)
{
    if (crc)
        *crc = zw_host_crc32c(*crc, bytes.data(), bytes.size());
    host(qp).wire.add_payload(bytes, lendable);
}

u8 copy_spans(const Spans &spans, zw_span *to)
{
    std::ranges::copy(spans, to);
    return spans.size();
}

} // namespace

bool zw_host_send_fetch(zw_qp *qp, u32 index, zw_request *req)
{
    const u32 position = index - host(qp).first_request;

    require(position <= host(qp).requests.size(), "requests are fetched in order");
    if (position >= host(qp).requests.size())
        return false;
    const Request &request = host(qp).requests[position];

    req->id = host(qp).requests_retired + position + 1;
    req->op = request.op;
    req->flags = request.flags;
    req->status = request.status;
    req->remote_addr = request.remote.addr;
    req->remote_key = request.remote.key;
    req->span_count = copy_spans(request.spans, req->spans);
    req->inline_data = nullptr;
    if (!request.inline_data.empty()) {
        req->inline_data = request.inline_data.data();
        req->length = request.inline_data.size();
    }
    return true;
}

// Frees inline data, so that ASan sees any later use.
void zw_host_send_retire(zw_qp *qp, u32 index)
{
    Endpoint &end = host(qp);

    require(index - end.first_request <= end.requests.size(), "only posted requests are retired");
    for (; end.first_request != index && !end.requests.empty(); end.first_request++) {
        end.requests.pop_front();
        end.requests_retired++;
    }
}

u32 zw_host_recv_count(zw_qp *qp)
{
    return host(qp).receives.size();
}

bool zw_host_recv_take(zw_qp *qp, zw_receive *recv)
{
    Endpoint &end = host(qp);

    if (end.receives.empty())
        return false;
    recv->id = ++end.receives_taken;
    recv->status = end.receives.front().status;
    recv->span_count = copy_spans(end.receives.front().spans, recv->spans);
    end.receives.pop_front();
    return true;
}

void zw_host_complete(zw_qp *qp, const zw_completion *done)
{
    Endpoint &end = host(qp);
    Completions &queue = done->op == ZW_OP_RECEIVE ? end.receives_done : end.requests_done;

    require(queue.empty() || queue.back().id < done->id, "completions come once, and in order");
    queue.push_back(*done);
    if (end.on_completion)
        end.on_completion(*done);
}

zw_region *zw_host_region_get(zw_qp *qp, u32 key)
{
    Region *region = find_region(qp, key);

    if (region)
        region->holders++;
    return region;
}

void zw_host_region_put(zw_region *region)
{
    require(static_cast<Region *>(region)->holders-- > 0, "only a held region is put");
}

bool zw_host_invalidate(zw_qp *qp, u32 key)
{
    Region *region = find_region(qp, key);

    if (!region || !region->peer_may_invalidate)
        return false;
    region->registered = false;
    return true;
}

void zw_host_rx_read(zw_qp *qp, u32 at, void *to, u32 len)
{
    std::ranges::copy(offered(qp, at, len), static_cast<u8 *>(to));
}

u32 zw_host_rx_crc(zw_qp *qp, u32 at, u32 len, u32 crc)
{
    return zw_host_crc32c(crc, offered(qp, at, len).data(), len);
}

void zw_host_rx_place(zw_qp *qp, u32 at, zw_region *region, u64 addr, u32 len)
{
    store(region, addr, offered(qp, at, len));
    if (host(qp).on_placement)
        host(qp).on_placement();
}

void zw_host_place_last(zw_region *region, u64 addr, const u8 *from, u32 len)
{
    store(region, addr, {from, len});
}

u32 zw_host_tx_mss(zw_qp *qp)
{
    return host(qp).mss;
}

bool zw_host_tx_can_lend(zw_qp *qp)
{
    return host(qp).can_lend;
}

bool zw_host_tx_begin(zw_qp *qp, const u8 *header, u32 len, bool lend)
{
    return host(qp).wire.begin_frame({header, len}, lend);
}

void zw_host_tx_bytes(zw_qp *qp, const u8 *from, u32 len, u32 *crc)
{
    add_payload(qp, {from, len}, false, crc);
}

void zw_host_tx_region(zw_qp *qp, zw_region *region, u64 addr, u32 len, u32 *crc)
{
    add_payload(qp, static_cast<Region *>(region)->access(addr, len), true, crc);
}

bool zw_host_tx_end(zw_qp *qp, const u8 *trailer, u32 len)
{
    return host(qp).wire.end_frame({trailer, len}, qp->tx.frames + 1);
}

u32 zw_host_crc32c(u32 crc, const void *data, size_t len)
{
    [[maybe_unused]] static const bool ready = (zw_crc32c_init(), true);

    return zw_crc32c(crc, data, len);
}

void zw_host_count(zw_qp *qp, zw_counter counter, u32 amount)
{
    host(qp).counters.at(counter) += amount;
}
