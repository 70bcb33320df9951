// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Every asynchronous event of a context, including those that no Mailbox is given.
#pragma once

#include <algorithm>
#include <vector>

#include "check.h"
#include "cm.h"

namespace verbs_test {

class EventLog {
public:
    explicit EventLog(ibv_context *context) : context_(context) {}

    // The object is a QP or CQ, and is left out for an event of the port or device.
    void expect(ibv_event_type type, const void *object = nullptr)
    {
        while (std::find(seen_.begin(), seen_.end(), Entry{type, object}) == seen_.end()) {
            ibv_async_event event{};

            require(readable(context_->async_fd, patience / 1ms) &&
                        ibv_get_async_event(context_, &event) == 0,
                    "there was no event '", ibv_event_type_str(type), "'");
            seen_.emplace_back(event.event_type, object_of(event));
            ibv_ack_async_event(&event);
        }
    }

private:
    using Entry = std::pair<ibv_event_type, const void *>;

    static const void *object_of(const ibv_async_event &event)
    {
        if (event.event_type == IBV_EVENT_CQ_ERR)
            return event.element.cq;
        return event.event_type <= IBV_EVENT_PATH_MIG_ERR ? event.element.qp : nullptr;
    }

    ibv_context *context_;
    std::vector<Entry> seen_;
};

} // namespace verbs_test
