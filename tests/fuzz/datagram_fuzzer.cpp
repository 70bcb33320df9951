// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// What anyone can send to a QP's port: a greeting, and datagrams for any receives.
#include <algorithm>

#include "tests/core/frame.h"
#include "tests/core/host/connection.h"
#include "tests/fuzz/input.h"

namespace zwarp::model {
namespace {

constexpr u32 qkey = 0x11111111;
constexpr u32 grh_size = 40;

void patch(Input &input, Bytes &bytes, size_t within)
{
    while (input.below(4) == 1) {
        const u32 at = input.below(std::min(within, bytes.size()));
        bytes[at] ^= input.byte();
    }
}

Bytes attempt(const zw_greeting &greeting)
{
    Bytes buffer(ZW_GREETING_SIZE), frame(ZW_STARTUP_MAX);
    zw_mpa_params params{};

    zw_direct_params(&params, &greeting, buffer.data());
    frame.resize(zw_startup_request(&params, frame.data()));
    return frame;
}

void check_number(Input &input, u32 number)
{
    const u16 first = input.below(UINT16_MAX);
    const zw_ports ports{first, u16(first + 1 + input.below(UINT16_MAX - first))};
    const u16 port = zw_port_of(ports, number);

    require(port >= ports.first && port <= ports.last, "every number has a port in the range");
    if (port == ports.last)
        return;
    const u32 highest = zw_number_at(ports, port, zw_numbers_at(ports, port) - 1);
    require(highest < ZW_MULTICAST_QP && zw_port_of(ports, highest) == port, "a port's numbers lead to it");
}

void greet(Input &input)
{
    const zw_xrc xrc = input.one_of({ZW_NOT_XRC, ZW_NOT_XRC, ZW_XRC_INITIATOR, ZW_XRC_TARGET});
    const zw_greeting sent{xrc || input.flag() ? ZW_RC : ZW_UC,
                           xrc,
                           u32(input.number(4)),
                           u32(input.number(4)),
                           input.number(8),
                           input.number(8)};
    const Bytes clean = attempt(sent);
    Bytes frame = clean;
    zw_greeting greeting;
    zw_startup peer;

    patch(input, frame, unlimited);
    append(frame, input.bytes(input.size(4)));
    zw_startup_init(&peer, false);
    if (feed(peer, frame) != ZW_STARTUP_DONE || !zw_greeting_decode(&greeting, &peer)) {
        require(frame != clean, "our own greeting is understood");
        return;
    }
    require(peer.private_length >= 16 &&
                std::ranges::equal(View(attempt(greeting)).last(24).first(8), View(peer.private_data + 8, 8)),
            "a greeting means what it says");

    const zw_gid ours{{1}}, theirs{{input.one_of<u8>({0, 2})}};
    zw_pairing here{{}, ours, theirs}, there{greeting, theirs, ours};

    const zw_xrc other_half = std::array{ZW_NOT_XRC, ZW_XRC_TARGET, ZW_XRC_INITIATOR}.at(greeting.xrc);

    zw_pairing_begin(&here, greeting.transport, other_half, greeting.to, greeting.from, input.number(8));
    require((zw_pairing_answer(&here, &greeting, &theirs, &ours, false) == ZW_ACCEPT) ==
                (greeting.echo == here.greeting.token),
            "an attempt needs the token");
    require(zw_pairing_answer(&there, &here.greeting, &ours, &theirs, false) == ZW_ACCEPT,
            "an attempt that is returned is accepted");
    require(zw_pairing_answer(&here, &there.greeting, &theirs, &ours, true) !=
                zw_pairing_answer(&there, &here.greeting, &ours, &theirs, true),
            "just one of two crossing attempts is kept");
    check_number(input, greeting.to);
}

class Receiver : Endpoint {
public:
    Receiver() : Endpoint(0xb000)
    {
        setup.transport = ZW_UD;
        attr.qkey = qkey;
    }

    void post(Input &input);
    void deliver(View bytes);
    void serve();

private:
    void store_waiting();
    void check_arrival(const zw_datagram &datagram, View payload);

    std::deque<std::pair<zw_datagram, Bytes>> waiting_;
    std::vector<Sges> posted_;
};

// Each SGE has a region of its own, so that nothing overwrites what is to be checked.
void Receiver::post(Input &input)
{
    Sges &sges = posted_.emplace_back();

    for (u32 count = input.size(3); count; count--) {
        const u32 size = input.size(13);
        Mr &mr = add_mr(size, input.rarely() ? 0 : ZW_LOCAL_WRITE);
        zw_bound_sge &sge = sges.emplace_back(mr.whole());

        if (input.below(4) == 3)
            mr.set_pages(input.one_of({Page::absent, Page::going, Page::present, Page::absent, Page::hole}));
        if (input.rarely())
            sge.addr += int8_t(input.byte());
    }
    post_receive(sges);
}

void Receiver::deliver(View bytes)
{
    zw_datagram datagram;
    zw_cursor sink;
    zw_gid destination{};

    if (bytes.size() >= ZW_DATAGRAM_HEADER)
        std::ranges::copy(bytes.first(ZW_DATAGRAM_HEADER).last(sizeof(destination)), destination.raw);
    if (!zw_datagram_decode(&datagram, bytes.data(), bytes.size(), &destination))
        return;
    const View payload = bytes.subspan(ZW_DATAGRAM_HEADER);

    require(datagram.length == payload.size() && datagram.length <= ZW_DATAGRAM_MAX, "the length is right");
    zw_multicast_address(&datagram.to.gid, datagram.flags & ZW_WORK_SOLICITED);
    if (!waiting_.empty() || !zw_datagram_open(this, qkey, &datagram, &sink)) {
        if (zw_datagram_is_to_wait(this, &datagram, waiting_.size()))
            waiting_.emplace_back(datagram, Bytes(payload.begin(), payload.end()));
        require(waiting_.size() <= posted_.size() - receives_done.size(),
                "no more wait than there are receives");
        store_waiting();
        return;
    }
    for (View rest = payload; !rest.empty();) {
        u64 addr;
        const u32 piece = zw_cursor_next(&sink, rest.size(), &addr);

        zw_host_place_last(sink.sge->mr, addr, rest.data(), piece);
        rest = rest.subspan(piece);
    }
    zw_datagram_placed(this, &datagram);
    check_arrival(datagram, payload);
}

void Receiver::store_waiting()
{
    for (; !waiting_.empty(); waiting_.pop_front()) {
        const auto &[datagram, payload] = waiting_.front();
        const size_t completed = receives_done.size();

        if (!zw_datagram_store(this, &datagram, payload.data()))
            return;
        if (receives_done.size() > completed && receives_done.back().status == ZW_SUCCESS)
            check_arrival(datagram, payload);
    }
    if (state == ZW_CLOSING) {
        require(rq.receive.status, "only a bad receive ends a datagram QP");
        finish();
    }
}

void Receiver::serve()
{
    serve_faults();
    store_waiting();
}

void Receiver::check_arrival(const zw_datagram &datagram, View payload)
{
    const zw_completion &done = receives_done.back();
    Bytes stored;

    require(datagram.qkey == qkey, "a datagram needs the Q_Key");
    for (const zw_bound_sge &sge : posted_.at(done.id - 1))
        append(stored, mrs.at(sge.key).bytes());
    require(done.status == ZW_SUCCESS && done.length == grh_size + payload.size() &&
                stored.size() >= done.length &&
                std::ranges::equal(View(stored).subspan(grh_size, payload.size()), payload),
            "the payload arrives behind the GRH");
}

Bytes choose_datagram(Input &input)
{
    Bytes bytes(ZW_DATAGRAM_HEADER);
    zw_request request{};

    request.flags = input.byte();
    request.remote_key = qkey;
    zw_datagram_encode(&request, input.number(3), qkey, bytes.data());
    patch(input, bytes, ZW_DATAGRAM_HEADER);
    append(bytes, noise(input.size(13), 1));
    return bytes;
}

} // namespace

void fuzz(Input &input)
{
    Receiver receiver;

    greet(input);
    for (int step = 0; step < 32 && !input.empty(); step++) {
        if (input.flag())
            receiver.post(input);
        else if (input.below(4) == 3)
            receiver.serve();
        else if (input.rarely())
            receiver.deliver(input.bytes(input.byte()));
        else
            receiver.deliver(choose_datagram(input));
    }
}

} // namespace zwarp::model
