// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/support.h"

#include <algorithm>
#include <sstream>

namespace zwarp::model {
namespace {

const char *status_name(u8 status)
{
    switch (status) {
    case ZW_SUCCESS:
        return "ok";
    case ZW_LOCAL_LENGTH_ERROR:
        return "local length";
    case ZW_LOCAL_OPERATION_ERROR:
        return "local operation";
    case ZW_LOCAL_PROTECTION_ERROR:
        return "local protection";
    case ZW_FLUSHED:
        return "flushed";
    case ZW_MW_BIND_ERROR:
        return "window";
    case ZW_REMOTE_INVALID_REQUEST:
        return "invalid request";
    case ZW_REMOTE_ACCESS_ERROR:
        return "remote access";
    case ZW_REMOTE_OPERATION_ERROR:
        return "remote operation";
    case ZW_NO_ANSWER:
        return "no answer";
    case ZW_RECEIVER_NOT_READY:
        return "not ready";
    default:
        return "unknown status";
    }
}

} // namespace

void report_breach(const char *rule)
{
    ADD_FAILURE() << "The core broke a rule: " << rule;
}

void PrintTo(const Mode &mode, std::ostream *out)
{
    if (mode.transport == ZW_IWARP)
        *out << (mode.extended ? "Extended" : "Plain");
    else
        *out << (mode.transport == ZW_RC ? "Reliable" : "Unreliable");
    *out << (mode.xrc ? "Xrc" : "") << (mode.b_asks == Asks::nothing ? "" : "WithMarkers");
    *out << (mode.rfc7306 ? "WithRfc7306" : "") << (mode.crc ? "" : "WithoutCrc");
}

std::string outcomes(const Completions &completions)
{
    std::string text;

    for (const zw_completion &done : completions)
        text += (text.empty() ? "" : ", ") + std::to_string(done.id) + " " + status_name(done.status);
    return text;
}

std::string outcomes(const Connection &conn)
{
    return outcomes(conn.a.requests_done) + "; " + outcomes(conn.b.receives_done);
}

std::string arrivals(const Completions &completions)
{
    std::ostringstream text;

    for (const zw_completion &done : completions) {
        if (&done != completions.data())
            text << ", ";
        if (done.status) {
            text << status_name(done.status);
            continue;
        }
        text << (done.op == ZW_OP_RECEIVE_WRITE ? "Write" : "Send") << " of " << done.length;
        if (done.flags & ZW_WORK_IMMEDIATE)
            text << " with " << done.immediate;
        if (done.flags & ZW_WORK_DATAGRAM)
            text << " from " << done.source_qp;
        if (done.flags & ZW_WORK_SOLICITED)
            text << " solicited";
        if (done.flags & ZW_WORK_INVALIDATE)
            text << " invalidating";
    }
    return text.str();
}

Bytes expect_terminate(Endpoint &end, u16 code, const Bytes &header, const Bytes &read)
{
    const u8 flags = (header.empty() ? 0 : 0xc0) | (read.empty() ? 0 : 0x20);
    const Frame expected = terminate_frame(join({big_endian(code, 2), {flags, 0}, header, read}));
    Bytes sent = output(end);
    const std::vector<Frame> frames = parse(sent, end.negotiated.crc);

    EXPECT_EQ(frames.empty() ? Bytes() : frames.back().encode(), expected.encode());
    EXPECT_EQ(std::tuple(end.state, end.error, end.counters[ZW_TERMINATES_SENT]),
              std::tuple(ZW_CLOSING, 0x10000U | code, 1U));
    return sent;
}

void expect_memory_unchanged(const Endpoint &end)
{
    for (const auto &[key, mr] : end.mrs)
        EXPECT_TRUE(mr.unchanged()) << "region " << key;
}

Bytes output(Endpoint &end)
{
    end.transmit_all();
    return end.wire.take();
}

std::vector<Frame> output_frames(Endpoint &end)
{
    return parse(output(end), end.negotiated.crc);
}

Bytes gather(const Endpoint &end, const Sges &sges)
{
    Bytes data;

    for (const zw_bound_sge &sge : sges) {
        const Mr &mr = end.mrs.at(sge.key);
        append(data, mr.bytes(sge.addr - mr.base, sge.length));
    }
    return data;
}

Bytes scattered(const Mr &mr, const Sges &sges, View data)
{
    Bytes image = mr.original();

    for (const zw_bound_sge &sge : sges) {
        const size_t size = std::min<size_t>(sge.length, data.size());

        if (sge.key == mr.key)
            std::copy_n(data.begin(), size, image.begin() + (sge.addr - mr.base));
        data = data.subspan(size);
    }
    return image;
}

} // namespace zwarp::model
