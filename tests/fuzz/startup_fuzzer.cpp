// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Any start-up frame in either role and any split, and the first frames of the stream behind it.
#include <algorithm>
#include <tuple>

#include "tests/core/host/connection.h"
#include "tests/core/marking.h"
#include "tests/fuzz/input.h"

namespace zwarp::model {
namespace {

zw_mpa_params choose_params(Input &input)
{
    static const Bytes private_data = noise(ZW_PRIVATE_MAX, 1);
    const u8 bits = input.byte();
    const bool as_roce = bits & 64;

    return {.private_data = private_data.data(),
            .private_length = u16(input.below((as_roce ? ZW_CM_PRIVATE_MAX : ZW_PRIVATE_MAX) + 1)),
            .ird = u16(input.below(ZW_MAX_READS + 1)),
            .ord = u16(input.below(ZW_MAX_READS + 1)),
            .revision = u8(bits & 1 ? 1 : 2),
            .crc = bool(bits & 2),
            .markers = bool(bits & 4),
            .early = bool(bits & 8),
            .strict = bool(bits & 16),
            .rfc7306 = bool(bits & 32),
            .cm = {.present = as_roce}};
}

// Most inputs get the right key, and a revision and a length that are nearly always possible.
Bytes choose_stream(Input &input, bool initiator)
{
    const std::string_view key = initiator ? "MPA ID Rep Frame" : "MPA ID Req Frame";
    Bytes stream;

    if (!input.rarely()) {
        stream.assign(key.begin(), key.end());
        stream.push_back(input.byte());
        stream.push_back(input.rarely() ? input.byte() : 1 + input.flag());
        append(stream, big_endian(input.size(10), 2));
        if (input.flag())
            append(stream, join({big_endian(input.number(4), 4), hex("7a777270")}));
    }
    append(stream, input.bytes(unlimited));
    return stream;
}

zw_startup_result feed_in_pieces(zw_startup &peer, View bytes, Random &random)
{
    zw_startup_result result = ZW_STARTUP_MORE;

    while (result == ZW_STARTUP_MORE && peer.received < bytes.size()) {
        const View rest = bytes.subspan(peer.received);

        result = feed(peer, rest.first(std::min<size_t>(rest.size(), 1 + random.size(7))));
    }
    return result;
}

auto parsed(const zw_startup &peer)
{
    return std::tuple(peer.received, peer.ird, peer.ord, peer.extension, peer.enhanced, peer.cm.present,
                      peer.cm.qp_num, Bytes(peer.private_data, peer.private_data + peer.private_length));
}

// For a frame of our own.
void understand(zw_startup &peer, View frame, const zw_mpa_params &params, zw_startup_result expected)
{
    require(feed(peer, frame) == expected && peer.received == frame.size(), "our own frame is understood");
    require(std::ranges::equal(View(peer.private_data, peer.private_length),
                               View(static_cast<const u8 *>(params.private_data), params.private_length)),
            "private data arrives as it was given");
}

zw_negotiated respond(const zw_startup &request, const zw_mpa_params &params, zw_startup &reply)
{
    Bytes frame(ZW_STARTUP_MAX);
    zw_negotiated negotiated;

    zw_startup_init(&reply, true);
    understand(reply, View(frame).first(zw_startup_reject(&request, &params, frame.data())), params,
               ZW_STARTUP_REJECTED);
    zw_startup_init(&reply, true);
    understand(reply, View(frame).first(zw_startup_accept(&request, &params, &negotiated, frame.data())),
               params, ZW_STARTUP_DONE);
    require(reply.enhanced == request.enhanced, "a reply is enhanced if the request was");
    return negotiated;
}

void agree_with_ourselves(const zw_mpa_params &active, const zw_mpa_params &passive)
{
    Bytes frame(ZW_STARTUP_MAX);
    zw_startup request, reply;
    zw_negotiated a;

    zw_startup_init(&request, false);
    understand(request, View(frame).first(zw_startup_request(&active, frame.data())), active,
               ZW_STARTUP_DONE);
    const zw_negotiated b = respond(request, passive, reply);

    zw_startup_conclude(&reply, &active, &a);
    require(std::tuple(a.error, a.crc, a.rtr, a.extension, a.markers_in, a.markers_out) ==
                std::tuple(0U, b.crc, b.rtr, b.extension, b.markers_out, b.markers_in),
            "both ends negotiate the same");
    require(!reply.enhanced || (a.ord <= b.ird && b.ord <= a.ird), "no ORD exceeds the other end's IRD");
}

void open_stream(const zw_negotiated &negotiated, View first_frames)
{
    Endpoint end(0xa000);

    end.post_receive({end.add_mr(64).whole()});
    end.post_send({});
    zw_qp_start(&end, &negotiated);
    end.transmit_all();
    require(negotiated.initiator || end.wire.empty(), "a responder does not speak first");
    end.receive(first_frames);
    end.transmit_all();

    const Bytes sent = end.wire.take();
    parse(negotiated.markers_out ? unmark(0, sent, negotiated.crc) : sent, negotiated.crc);
}

} // namespace

void fuzz(Input &input)
{
    const bool initiator = input.flag();
    const zw_mpa_params params = choose_params(input);
    Random random(input.byte());
    zw_startup whole, split, reply;
    zw_negotiated negotiated;

    if (input.rarely()) {
        agree_with_ourselves(params, choose_params(input));
        return;
    }
    const Bytes stream = choose_stream(input, initiator);

    zw_startup_init(&whole, initiator);
    zw_startup_init(&split, initiator);
    const zw_startup_result result = feed(whole, stream);

    require(feed_in_pieces(split, stream, random) == result, "a split does not change the verdict");
    if (result == ZW_STARTUP_MORE || result == ZW_STARTUP_MALFORMED)
        return;
    require(parsed(whole) == parsed(split), "a split does not change the meaning");
    require(whole.received == ZW_STARTUP_HEADER + (stream[18] << 8 | stream[19]),
            "start-up takes its frame and no more");
    require(whole.private_data + whole.private_length == whole.frame + whole.received,
            "private data ends with the frame");
    if (result == ZW_STARTUP_REJECTED)
        return;

    if (initiator)
        zw_startup_conclude(&whole, &params, &negotiated);
    else
        negotiated = respond(whole, params, reply);
    require(negotiated.ird <= ZW_MAX_READS &&
                negotiated.ord <= (whole.cm.present ? ZW_MAX_READS : params.ord),
            "depths stay within our limits");
    require(negotiated.crc >= params.crc && !(negotiated.extension && params.strict),
            "a peer cannot overrule us");
    open_stream(negotiated, View(stream).subspan(whole.received));
}

} // namespace zwarp::model
