// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A host's RDMA device as a program finds it without rdma_cm, and its asynchronous events.
#pragma once

#include <deque>

#include "host.h"
#include "owned.h"

namespace verbs_test {

// An IPv4 address takes the form ::ffff:a.b.c.d.
ibv_gid gid_of(const std::string &address);

// Whether it looks like a RoCE adapter, and not like an iWARP one.
bool is_roce(ibv_context *context);
// Whether it is a RoCE device of the kernel's, which keeps its GIDs and connects it through ib_cm.
bool has_ib_cm(ibv_context *context);

class Device {
public:
    // Opens the device that has the host's address among its GIDs.
    explicit Device(const Host &host);
    // The same, going by another of its GIDs.
    Device(const Host &host, int gid_index);
    // The same, opened once for the whole program.
    static const Device &of(const Host &host);

    [[nodiscard]] ibv_context *context() const { return context_.get(); }
    [[nodiscard]] ibv_gid gid() const { return gid_; }
    [[nodiscard]] ibv_ah_attr address_vector(const ibv_gid &destination) const;
    [[nodiscard]] std::uint64_t counter(const std::string &name) const;

private:
    Context context_;
    ibv_gid gid_;
    std::uint8_t gid_index_ = 0;
};

// The objects of a context share its events, so each event is filed with its
// object: a QP or SRQ has a mailbox as its context pointer.
class Mailbox {
public:
    ibv_event_type next(ibv_context *context);
    void expect(ibv_context *context, ibv_event_type type);
    void expect_empty(ibv_context *context);

private:
    static bool deliver(ibv_context *context, int milliseconds);

    std::deque<ibv_event_type> events_;
};

} // namespace verbs_test
