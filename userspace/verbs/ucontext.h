// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An open device, and its asynchronous events.
#pragma once

#include "userspace/device/device.h"
#include "userspace/queue/events.h"

namespace zwarp::user {

struct AsyncEvent {
    ibv_async_event event;
    uint32_t *reported = nullptr; // its object's count of events that the program has been given
};

struct Context : verbs_context {
    explicit Context(Device &device);
    ~Context();

    static Context &from(ibv_context *context) { return *static_cast<Context *>(verbs_get_ctx(context)); }

    // For an object that is being destroyed.
    void withdraw_events(const uint32_t &reported)
    {
        events.withdraw([&reported](const AsyncEvent &each) { return each.reported == &reported; });
    }

    Device &device;
    EventQueue<AsyncEvent> events;
    int users = 0; // its PDs, XRC domains, CQs and channels
};

Context &open_context(Device &device);
ibv_device_attr describe_device(const Device &device);
ibv_port_attr describe_port(const Device &device);

// Each of these fills in the verbs that programs reach through a context.
void install_mr_verbs(verbs_context &verbs);
void install_mw_verbs(verbs_context &verbs);
void install_cq_verbs(verbs_context &verbs);
void install_srq_verbs(verbs_context &verbs);
void install_qp_verbs(verbs_context &verbs);
void install_xrcd_verbs(verbs_context &verbs);
void install_odp_verbs(verbs_context &verbs);

} // namespace zwarp::user
