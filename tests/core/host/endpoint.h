// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <array>
#include <functional>
#include <list>
#include <map>
#include <optional>

#include "tests/core/host/mr.h"
#include "tests/core/host/wire.h"

namespace zwarp::model {

// An address and a key, as a program learns them from its peer.
struct Remote {
    u64 addr = 0;
    u32 key = 0;
};

inline Remote remote(const Mr &mr, u64 offset = 0)
{
    return {mr.base + offset, mr.key};
}

// The fields that tests most often give come first.
struct Request { // NOLINT(clang-analyzer-optin.performance.Padding)
    u8 op = ZW_OP_SEND;
    Sges sges{};
    Remote remote{};
    u8 flags = ZW_WORK_SIGNALED;
    Bytes inline_data{}; // in place of SGEs, unless empty
    u8 status = ZW_SUCCESS;
    u32 immediate = 0;
    u64 compare_add = 0, swap = 0;
    zw_binding binding{};
    zw_destination destination{};
    u32 srq_num = 0;
};

Request with_immediate(Request request, u32 immediate);
Request with_srq(Request request, u32 number);
Request atomic_write(const Sges &value, Remote word);
Request fetch_add(const Sges &result, Remote word, u64 addend);
Request compare_swap(const Sges &result, Remote word, u64 compare, u64 swap);
// The window's new key is to be the one given.
Request bind_mw(u32 key, const zw_bound_sge &range, u8 access = ZW_REMOTE_ACCESS);
Request invalidate_mw(u32 key);

struct Receive {
    Sges sges{};
    u8 status = ZW_SUCCESS;
};

using Completions = std::vector<zw_completion>;

inline bool is_receive(const zw_completion &done)
{
    return done.op == ZW_OP_RECEIVE || done.op == ZW_OP_RECEIVE_WRITE;
}

struct XrcSrq {
    const void *pd;
    std::deque<Receive> receives{};
    Completions done{}; // they are among their target's too
};

struct Fault {
    Mr *mr;
    u64 addr;
    u32 length, ahead;
    zw_fault_status status = ZW_FAULT_PENDING;
};

// A queue pair with all that a host keeps for it. Requests and receives each get the ids 1, 2, 3...
// contract.cpp is its other half: the functions that the core calls.
struct Endpoint : zw_qp {
    static constexpr u32 depth = 16;

    // Keys are consecutive from first_key.
    explicit Endpoint(u32 first_key);
    Endpoint(const Endpoint &) = delete;
    ~Endpoint();

    // What a program does. Nothing moves until the core is run.
    Mr &add_mr(u32 length, u32 access = all_access);
    // As a ULP registers it: for local use too, and either end may invalidate it.
    Mr &add_fast_mr(u32 length);
    // Returns whether that ended the stream.
    bool deregister(Mr &mr);
    // Returns its key, whose low byte each bind may change.
    u32 add_mw(bool tied);
    // These two act at once, as when their request is posted to another queue pair.
    bool bind(const Request &request);
    bool invalidate(u32 key, bool by_peer = false);
    // From now on uses the PD, regions and windows of the other, which must live longer.
    // With setup.srq_pd, also its receives.
    void share(Endpoint &other);
    // In this XRC target's domain, with the PD of its regions.
    XrcSrq &add_srq(u32 number) { return srqs.try_emplace(number, XrcSrq{this}).first->second; }
    void destroy_srq(u32 number);
    void post(Request request) { requests.push_back(std::move(request)); }
    void post_send(const Sges &sges) { post({ZW_OP_SEND, sges}); }
    void post_write(const Sges &sges, Remote to) { post({ZW_OP_WRITE, sges, to}); }
    void post_read(const Sges &sges, Remote from) { post({ZW_OP_READ, sges, from}); }
    void post_receive(const Sges &sges) { receives.push_back({sges}); }

    // What an engine does.
    void receive(View bytes = {});
    // Shows the core bytes that lie this far behind those that have arrived, and forgets them again.
    void receive_early(size_t gap, View bytes);
    // Brings in the pages of the faults that are pending.
    void serve_faults(bool with_ahead = true);
    bool has_fault_to_serve() const;
    // Some of the pages that are present become absent, or are about to.
    void evict_pages(Random &random);
    // Lets the time of a plain peer's waiting Send run out.
    void give_up_stall() { zw_qp_limit_waits(this, zw_qp_limit_waits(this, 0)); }
    // Puts one batch on the wire, and returns whether there is more.
    bool transmit(size_t room = unlimited);
    void transmit_all();
    // Towards a plain peer, confirms what has left the wire, as TCP would.
    void acknowledge();
    // The stream has ended. Sends the last frames, poisons what is in flight, and restarts or flushes.
    void hang_up();
    // The same by this end's own wish, so it always flushes.
    void finish();

    Mr *find_mr(u32 key);
    Endpoint &receives_owner() { return setup.srq_pd ? *owner_ : *this; }
    std::deque<Receive> &receive_queue()
    {
        return srq_in_use ? srq_in_use->receives : receives_owner().receives;
    }

    u32 mss = 1448;
    bool can_zc = true;
    bool paged = false;       // most new regions are on demand, and absent
    bool slow_faults = false; // settling does not serve them
    std::function<void(const zw_completion &)> on_completion;
    // Called after payload is placed, to act in the middle of zw_rx_run().
    std::function<void()> on_placement;
    // Called when a key has been looked up, before its region is used.
    std::function<void()> on_lookup;

    Completions requests_done, receives_done;
    std::array<u32, 2> polled{}; // the heads of the send and receive CQs
    std::array<u64, ZW_COUNTERS> counters{};
    Wire wire;
    Bytes input; // arrived, and not yet taken by the core

    size_t readable_from = 0; // of input, during receive_early()

    std::map<u32, Mr> mrs;
    std::deque<Request> requests; // those not yet retired
    std::deque<Receive> receives;
    std::map<u32, XrcSrq> srqs;
    XrcSrq *srq_in_use = nullptr;
    std::array<std::optional<Fault>, 2> host_faults; // for reading and for writing
    u32 first_request = 0;                           // the core's index of requests.front()
    u64 requests_retired = 0, receives_taken = 0;
    u32 local_operations = 0; // how often the core has asked for a request's bind or invalidation

private:
    Mw *find_mw(u32 key);

    Endpoint *owner_ = this;
    bool shared_ = false;
    std::map<u32, Mw> mws_;  // by key without its low byte
    std::list<Mr> bindings_; // ended ones too
    u32 next_key_;
    std::vector<zw_request> slots_;
    Sges slot_sges_;
};

} // namespace zwarp::model
