// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "tests/core/support.h"

#include <algorithm>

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
    case ZW_WINDOW_ERROR:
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
    *out << (mode.extended ? "Extended" : "Plain") << (mode.crc ? "" : "WithoutCrc");
}

std::string outcomes(const Completions &completions)
{
    std::string text;

    for (const zw_completion &done : completions)
        text += (text.empty() ? "" : ", ") + std::to_string(done.id) + " " + status_name(done.status);
    return text;
}

Bytes output(Endpoint &end)
{
    end.transmit_all();
    return end.wire.take();
}

std::vector<Frame> output_frames(Endpoint &end)
{
    return parse(output(end), end.terms.crc);
}

Bytes gather(const Endpoint &end, const Spans &spans)
{
    Bytes data;

    for (const zw_span &span : spans) {
        const Region &region = end.regions.at(span.key);
        append(data, region.bytes(span.addr - region.base, span.length));
    }
    return data;
}

Bytes scattered(const Region &region, const Spans &spans, View data)
{
    Bytes image = region.original();

    for (const zw_span &span : spans) {
        const size_t size = std::min<size_t>(span.length, data.size());

        if (span.key == region.key)
            std::copy_n(data.begin(), size, image.begin() + (span.addr - region.base));
        data = data.subspan(size);
    }
    return image;
}

} // namespace zwarp::model
