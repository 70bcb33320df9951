// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// Connects through rdma_cm, step by step, and takes a failure at any of them.
#pragma once

#include <functional>

#include "link.h"

namespace verbs_test {

class Call {
public:
    using Step = std::function<bool(const std::function<void()> &)>;

    static bool plainly(const std::function<void()> &step)
    {
        step();
        return true;
    }

    explicit Call(const Rig &rig) : options_(rig.options), port_(options_.port + 1)
    {
        const InNamespace inside(options_.passive);
        sockaddr_storage address = options_.passive.socket_address(port_);

        listener_ = create_id(channel_.get(), 0);
        succeed(rdma_bind_addr(listener_.get(), reinterpret_cast<sockaddr *>(&address)), "rdma_bind_addr");

        const InNamespace other(options_.active);

        // Told of no namespace, it enters none when it connects, which would allocate.
        active =
            std::make_unique<Endpoint>(Host{options_.active.address, ""}, options_.passive, port_, Shape{});
    }

    bool listen(const Step &take)
    {
        return take([&] { succeed(rdma_listen(listener_.get(), 8), "rdma_listen"); });
    }

    bool connect(const Step &take)
    {
        if (!take([&] { active->connect("hello"); }))
            return false;
        await("a request or an error",
              [&] { return readable(channel_->fd, 0) || readable(active->events()->fd, 0); });
        if (readable(channel_->fd, 0))
            return true;
        require(!is_established(), "a connection was made without its listener");
        return false;
    }

    void prepare_answer()
    {
        const CmEvent request = expect_event(channel_.get(), RDMA_CM_EVENT_CONNECT_REQUEST);

        answered_ = request.id;
        passive = std::make_unique<Endpoint>(CmId(request.id), Shape{});
        require(request.private_data == "hello", "the private data changed");
    }

    bool accept(const Step &take)
    {
        if (take([&] { passive->accept("welcome"); }))
            return is_established();
        // This counts only if the failure came before the driver heard of the answer.
        rdma_reject(answered_, nullptr, 0);
        await("the caller to hear of it",
              [&] { return readable(channel_->fd, 0) || readable(active->events()->fd, 0); });
        require(readable(active->events()->fd, 0) ||
                    next_event(channel_.get()).type != RDMA_CM_EVENT_CONNECT_REQUEST,
                "the caller was dropped, and dialled again");
        if (is_established())
            active->notice_peer_gone();
        return false;
    }

    std::unique_ptr<Endpoint> active;
    std::unique_ptr<Endpoint> passive;

private:
    [[nodiscard]] bool is_established() const
    {
        const CmEvent event = next_event(active->events());

        require(event.type != RDMA_CM_EVENT_ESTABLISHED || event.private_data == "welcome",
                "the private data changed");
        return event.type == RDMA_CM_EVENT_ESTABLISHED;
    }

    const Options &options_;
    std::uint16_t port_;
    CmChannel channel_ = open_channel();
    CmId listener_;
    rdma_cm_id *answered_ = nullptr;
};

} // namespace verbs_test
