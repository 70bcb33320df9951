// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#pragma once

#include <array>
#include <functional>
#include <map>

#include "tests/core/host/region.h"
#include "tests/core/host/wire.h"

namespace zwarp::model {

// An address and a key, as a program learns them from its peer.
struct Remote {
    u64 addr = 0;
    u32 key = 0;
};

inline Remote remote(const Region &region, u64 offset = 0)
{
    return {region.base + offset, region.key};
}

struct Request {
    u8 op = ZW_OP_SEND;
    Spans spans{};
    Remote remote{};
    u8 flags = ZW_WORK_SIGNALED;
    Bytes inline_data{}; // in place of spans, unless empty
    u8 status = ZW_SUCCESS;
};

struct Receive {
    Spans spans{};
    u8 status = ZW_SUCCESS;
};

using Completions = std::vector<zw_completion>;

// A queue pair with all that a host keeps for it. Requests and receives each get the ids 1, 2, 3...
// contract.cpp is its other half: the functions that the core calls.
struct Endpoint : zw_qp {
    static constexpr u32 depth = 16;

    // Keys are consecutive from first_key.
    explicit Endpoint(u32 first_key);
    Endpoint(const Endpoint &) = delete;
    ~Endpoint();

    // What a program does. Nothing moves until the core is run.
    Region &add_region(u32 length, u32 rights = all_rights);
    // Returns whether that ended the stream.
    bool deregister(Region &region);
    void post(Request request) { requests.push_back(std::move(request)); }
    void post_send(const Spans &spans) { post({ZW_OP_SEND, spans}); }
    void post_write(const Spans &spans, Remote to) { post({ZW_OP_WRITE, spans, to}); }
    void post_read(const Spans &spans, Remote from) { post({ZW_OP_READ, spans, from}); }
    void post_receive(const Spans &spans) { receives.push_back({spans}); }

    // What an engine does.
    void receive(View bytes = {});
    // Puts one batch on the wire, and returns whether there is more.
    bool transmit(size_t room = unlimited);
    void transmit_all();
    // Towards a plain peer, confirms what has left the wire, as TCP would.
    void acknowledge();
    // Closes, sends the last frames, spoils what is on loan, and flushes.
    void finish();

    u32 mss = 1448;
    bool can_lend = true;
    std::function<void(const zw_completion &)> on_completion;
    // Called after payload is placed, to act in the middle of zw_rx_run().
    std::function<void()> on_placement;

    Completions requests_done, receives_done;
    std::array<u64, ZW_COUNTERS> counters{};
    Wire wire;
    Bytes input; // arrived, and not yet taken by the core

    std::map<u32, Region> regions;
    std::deque<Request> requests; // those not yet retired
    std::deque<Receive> receives;
    u32 first_request = 0; // the core's index of requests.front()
    u64 requests_retired = 0, receives_taken = 0;

private:
    u32 next_key_;
    std::vector<zw_request> slots_;
    Spans slot_spans_;
};

} // namespace zwarp::model
