// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/host/connection.h"

#include <algorithm>

namespace zwarp::model {
namespace {

zw_mpa_params params_of(const Mode &mode, Asks asks)
{
    zw_mpa_params params{};

    params.ird = params.ord = mode.reads;
    params.revision = 2;
    params.crc = mode.crc;
    params.markers = asks == Asks::markers;
    params.early = asks == Asks::early;
    params.strict = !mode.extended;
    params.rfc7306 = mode.rfc7306;
    return params;
}

} // namespace

zw_startup_result feed(zw_startup &peer, View bytes, size_t step)
{
    zw_startup_result result = ZW_STARTUP_MORE;

    while (result == ZW_STARTUP_MORE && !bytes.empty()) {
        const size_t size = std::min({bytes.size(), step, size_t{zw_startup_wanted(&peer)}});

        require(size > 0, "an unfinished start-up frame wants more");
        if (size == 0)
            break;
        std::copy_n(bytes.begin(), size, peer.frame + peer.received);
        bytes = bytes.subspan(size);
        result = zw_startup_received(&peer, size);
    }
    return result;
}

Connection::Connection(const Mode &mode)
{
    a.paged = b.paged = mode.paged;
    if (mode.xrc) {
        a.setup.xrc = ZW_XRC_INITIATOR;
        b.setup.xrc = ZW_XRC_TARGET;
        b.pd = nullptr;
    }
    open(mode);
}

void Connection::open(const Mode &mode)
{
    const zw_mpa_params a_params = params_of(mode, mode.a_asks), b_params = params_of(mode, mode.b_asks);
    u8 frame[ZW_STARTUP_MAX];
    zw_startup peer;
    zw_negotiated negotiated;

    for (Endpoint *end : {&a, &b}) {
        end->setup.transport = mode.transport;
        end->wire = {};
        end->input.clear();
    }

    zw_startup_init(&peer, false);
    u32 size = zw_startup_request(&a_params, frame);
    require(feed(peer, {frame, size}) == ZW_STARTUP_DONE, "our own request is understood");
    size = zw_startup_accept(&peer, &b_params, &negotiated, frame);
    zw_qp_start(&b, &negotiated);

    zw_startup_init(&peer, true);
    require(feed(peer, {frame, size}) == ZW_STARTUP_DONE, "our own reply is understood");
    zw_startup_conclude(&peer, &a_params, &negotiated);
    zw_qp_start(&a, &negotiated);

    settle();
    require(a.ext.on == mode.extended && b.ext.on == mode.extended, "extensions are on if both want them");
}

void Connection::age(u32 count)
{
    for (Endpoint *end : {&a, &b}) {
        end->first_request = end->sq.retired = end->sq.sent = end->sq.fetched = count;
        end->sq.send_msn = end->rq.msn = count;
        end->sq.read_msn = end->responder.msn = count;
        end->sq.atomic_msn = end->responder.atomic_msn = count;
        end->responder.queue_head = end->responder.queue_tail = count;
        end->responder.zc_head = end->responder.zc_tail = count;
        end->tx.position = end->tx.confirmed = end->rx.position = count;
    }
}

void Connection::deliver(Endpoint &from, size_t most)
{
    peer_of(from).receive(from.wire.take(most));
    from.acknowledge();
}

void Connection::settle()
{
    // A receive may have been posted that ends a stall.
    a.receive();
    b.receive();
    for (bool moved = true; moved;) {
        moved = false;
        for (Endpoint *end : {&a, &b}) {
            if (end->has_fault_to_serve()) {
                end->serve_faults();
                end->receive();
                moved = true;
            }
            end->transmit_all();

            const u64 retired = end->requests_retired;

            moved |= !end->wire.empty();
            deliver(*end);
            // TCP's acknowledgement of earlier bytes may have made room for more requests.
            moved |= end->requests_retired != retired;
        }
        moved |= a.has_fault_to_serve() || b.has_fault_to_serve();
    }
    if (a.state != ZW_RUNNING || b.state != ZW_RUNNING) {
        a.hang_up();
        b.hang_up();
    }
}

Loop::Loop(bool crc, u16 reads) : Endpoint(0xc000)
{
    const zw_mpa_params params = params_of({.crc = crc, .reads = reads}, Asks::nothing);
    zw_negotiated agreed;

    setup.transport = ZW_RC;
    zw_startup_loop(&params, &agreed);
    zw_qp_start(this, &agreed);
}

void Loop::settle()
{
    for (transmit_all(); !wire.empty() || has_fault_to_serve(); transmit_all()) {
        if (has_fault_to_serve())
            serve_faults();
        receive(wire.take());
    }
    if (state != ZW_RUNNING)
        hang_up();
}

} // namespace zwarp::model
