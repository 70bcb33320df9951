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

View offered(zw_qp *qp, u32 at, u32 len)
{
    require(u64{at} + len <= host(qp).input.size(), "only offered bytes are read");
    require(at >= host(qp).readable_from, "nothing is read from a gap");
    return {host(qp).input.data() + at, len};
}

bool has_ended(const Mr &mr)
{
    return mr.revocable && !mr.registered;
}

bool store(zw_mr *target, u64 addr, View bytes)
{
    auto *mr = static_cast<Mr *>(target);

    require(mr->access & (ZW_LOCAL_WRITE | ZW_REMOTE_WRITE), "a read-only region is not written");
    if (has_ended(*mr) || !mr->reach(addr, bytes.size()))
        return false;
    std::ranges::copy(bytes, mr->touch(addr, bytes.size()).begin());
    return true;
}

void add_payload(zw_qp *qp, View bytes, bool may_refer, u32 *crc)
{
    if (crc)
        *crc = zw_host_crc32c(*crc, bytes.data(), bytes.size());
    host(qp).wire.add_payload(bytes, may_refer);
}

u8 copy_sges(const Sges &sges, zw_bound_sge *to)
{
    std::ranges::copy(sges, to);
    return sges.size();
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
    req->immediate = request.immediate;
    req->srq_num = request.srq_num;
    if (qp->setup.transport == ZW_UD)
        req->destination = request.destination;
    else if (request.op == ZW_OP_BIND)
        req->binding = request.binding;
    else
        req->atomic = {request.compare_add, request.swap};
    req->num_sge = copy_sges(request.sges, req->sges);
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
    return host(qp).receive_queue().size();
}

bool zw_host_recv_take(zw_qp *qp, zw_receive *recv)
{
    std::deque<Receive> &receives = host(qp).receive_queue();

    if (receives.empty())
        return false;
    recv->id = ++host(qp).receives_owner().receives_taken;
    recv->status = receives.front().status;
    recv->num_sge = copy_sges(receives.front().sges, recv->sges);
    receives.pop_front();
    return true;
}

void zw_host_complete(zw_qp *qp, const zw_completion *done)
{
    Endpoint &end = host(qp);
    Completions &queue = is_receive(*done) ? end.receives_done : end.requests_done;

    require(queue.empty() || queue.back().id < done->id, "completions come once, and in order");
    queue.push_back(*done);
    if (is_receive(*done) && qp->setup.xrc == ZW_XRC_TARGET) {
        require(end.srq_in_use == &end.srqs.at(qp->rq.srq_num), "a receive completes on its own SRQ");
        end.srq_in_use->done.push_back(*done);
    }
    if (end.on_completion)
        end.on_completion(*done);
}

bool zw_host_cq_holds(zw_qp *qp, bool recv, u32 end)
{
    return end > host(qp).polled.at(recv);
}

const void *zw_host_srq_select(zw_qp *qp, u32 number)
{
    Endpoint &end = host(qp);
    const auto found = end.srqs.find(number);

    require(qp->setup.xrc == ZW_XRC_TARGET && !qp->rq.filling, "only a target with no receive changes SRQs");
    end.srq_in_use = found != end.srqs.end() ? &found->second : nullptr;
    return end.srq_in_use ? end.srq_in_use->pd : nullptr;
}

zw_mr *zw_host_mr_get(zw_qp *qp, u32 key)
{
    Mr *mr = host(qp).find_mr(key);

    if (mr)
        mr->hold(1);
    if (host(qp).on_lookup)
        host(qp).on_lookup();
    return mr;
}

void zw_host_mr_put(zw_mr *mr)
{
    static_cast<Mr *>(mr)->hold(-1);
}

bool zw_host_invalidate(zw_qp *qp, u32 key, bool by_peer)
{
    host(qp).local_operations += !by_peer;
    return host(qp).invalidate(key, by_peer);
}

bool zw_host_bind(zw_qp *qp, const zw_request *req)
{
    host(qp).local_operations++;
    return host(qp).bind({.remote = {req->remote_addr, req->remote_key}, .binding = req->binding});
}

bool zw_host_atomic(zw_mr *target, const zw_atomic *atomic, u64 *old)
{
    auto *mr = static_cast<Mr *>(target);

    require(mr->access & ZW_REMOTE_ATOMIC, "an atomic has the right");
    require((atomic->offset + mr->skew) % sizeof(u64) == 0, "an atomic is aligned");
    if (has_ended(*mr) || !mr->reach(atomic->offset, sizeof(u64)))
        return false;
    u8 *word = mr->touch(atomic->offset, sizeof(u64)).data();

    memcpy(old, word, sizeof(u64));
    const u64 value = zw_atomic_apply(atomic, *old);
    memcpy(word, &value, sizeof(u64));
    return true;
}

bool zw_host_mr_has_ended(zw_mr *mr)
{
    return has_ended(*static_cast<Mr *>(mr));
}

bool zw_host_mr_is_present(zw_qp *, zw_mr *target, u64 addr, u32 len, bool)
{
    auto *mr = static_cast<Mr *>(target);
    const std::span<Page> pages = mr->pages(addr, len);

    require(mr->on_demand && mr->holders > 0 && len > 0, "only a held on-demand region is asked about");
    std::ranges::replace(pages, Page::gone, Page::absent);
    return std::ranges::all_of(pages, [](Page page) { return page == Page::present || page == Page::going; });
}

void zw_host_fault_begin(zw_qp *qp, zw_mr *target, u64 addr, u32 len, u32 ahead, bool write)
{
    auto *mr = static_cast<Mr *>(target);

    require(!host(qp).host_faults.at(write), "a fault ends before the next of its kind begins");
    require(mr->holders > 0 && !mr->pages(addr, len + ahead).empty(),
            "a fault is in a held on-demand region");
    require(!write || (mr->access & (ZW_LOCAL_WRITE | ZW_REMOTE_WRITE | ZW_REMOTE_ATOMIC)),
            "a read-only region is not made writable");
    host(qp).host_faults.at(write) = Fault{mr, addr, len, ahead};
}

zw_fault_status zw_host_fault_status(zw_qp *qp, bool write)
{
    const std::optional<Fault> &fault = host(qp).host_faults.at(write);

    require(fault.has_value(), "only a fault that has begun has a status");
    return fault ? fault->status : ZW_FAULT_OVER;
}

void zw_host_fault_end(zw_qp *qp, bool write)
{
    require(host(qp).host_faults.at(write).has_value(), "only a fault that has begun is ended");
    host(qp).host_faults.at(write).reset();
}

void zw_host_rx_read(zw_qp *qp, u32 at, void *to, u32 len)
{
    std::ranges::copy(offered(qp, at, len), static_cast<u8 *>(to));
}

u32 zw_host_rx_crc(zw_qp *qp, u32 at, u32 len, u32 crc)
{
    return zw_host_crc32c(crc, offered(qp, at, len).data(), len);
}

bool zw_host_rx_place(zw_qp *qp, u32 at, zw_mr *mr, u64 addr, u32 len)
{
    if (!store(mr, addr, offered(qp, at, len)))
        return false;
    if (host(qp).on_placement)
        host(qp).on_placement();
    return true;
}

bool zw_host_place_last(zw_mr *mr, u64 addr, const u8 *from, u32 len)
{
    return store(mr, addr, {from, len});
}

u32 zw_host_tx_mss(zw_qp *qp)
{
    return host(qp).mss;
}

u32 zw_host_tx_unacknowledged(zw_qp *qp)
{
    return host(qp).wire.size();
}

bool zw_host_tx_can_zc(zw_qp *qp)
{
    return host(qp).can_zc;
}

bool zw_host_tx_begin(zw_qp *qp, const u8 *header, u32 len, bool zc)
{
    return host(qp).wire.begin_frame({header, len}, zc);
}

void zw_host_tx_bytes(zw_qp *qp, const u8 *from, u32 len, u32 *crc)
{
    add_payload(qp, {from, len}, false, crc);
}

void zw_host_tx_mr(zw_qp *qp, zw_mr *mr, u64 addr, u32 len, u32 *crc)
{
    if (zw_host_mr_has_ended(mr) || !static_cast<Mr *>(mr)->reach(addr, len))
        host(qp).wire.open_batch(0);
    else
        add_payload(qp, static_cast<Mr *>(mr)->touch(addr, len), true, crc);
    require(!mr->on_demand || !qp->tx.message.zc, "on-demand payload is copied");
}

bool zw_host_tx_end(zw_qp *qp, const u8 *trailer, u32 len)
{
    return host(qp).wire.end_frame({trailer, len}, qp->tx.position);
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
