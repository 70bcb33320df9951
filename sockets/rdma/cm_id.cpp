// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/rdma/cm_id.h"

#include <fcntl.h>

namespace zwarp::sockets {
namespace {

// Held from taking an event until it is acknowledged.
constinit std::mutex events_mutex;

} // namespace

class CmId::Events final : public Task {
public:
    static rdma_event_channel *channel()
    {
        const std::lock_guard guard(events_mutex);

        if (instance == nullptr) {
            const auto fresh = std::make_shared<Events>();

            Scheduler::enlist(fresh);
            instance = fresh.get();
        }
        if (instance->channel_ == nullptr) {
            instance->channel_ = rdma_create_event_channel();
            require(instance->channel_ != nullptr, ENODEV, "rdma_cm cannot be opened");
            checked(fcntl(instance->channel_->fd, F_SETFL, O_NONBLOCK));
            instance->watch(instance->channel_->fd);
        }
        return instance->channel_;
    }

private:
    void serve(uint32_t /*events*/) override
    {
        const std::lock_guard guard(events_mutex);

        for (rdma_cm_event *event = nullptr; rdma_get_cm_event(channel_, &event) == 0;) {
            const rdma_cm_id *id =
                event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->listen_id : event->id;

            error_of([&] { static_cast<CmId *>(id->context)->note(*event); });
            rdma_ack_cm_event(event);
        }
    }

    void abandon() override { instance = nullptr; }

    static inline Events *instance;
    rdma_event_channel *channel_ = nullptr;
};

CmId::CmId(Task &owner) : owner_(owner)
{
    checked(rdma_create_id(Events::channel(), &id_, this, RDMA_PS_TCP));
}

CmId::CmId(Task &owner, rdma_cm_id *requested) : owner_(owner), id_(requested)
{
    id_->context = this;
}

CmId::~CmId()
{
    take_requests();

    const std::lock_guard guard(events_mutex);

    rdma_destroy_id(id_);
}

bool CmId::has_ended() const
{
    constexpr uint32_t harmless = 1 << RDMA_CM_EVENT_ADDR_RESOLVED | 1 << RDMA_CM_EVENT_ROUTE_RESOLVED |
                                  1 << RDMA_CM_EVENT_CONNECT_REQUEST | 1 << RDMA_CM_EVENT_ESTABLISHED |
                                  1 << RDMA_CM_EVENT_ADDR_CHANGE;

    return (seen_ & ~harmless) != 0;
}

std::string CmId::private_data() const
{
    const std::lock_guard guard(events_mutex);

    return private_data_;
}

std::vector<std::unique_ptr<CmId>> CmId::take_requests()
{
    const std::lock_guard guard(events_mutex);

    return std::exchange(requests_, {});
}

// The library changes an id's QP as it hands out some events.
void CmId::destroy_qp()
{
    const std::lock_guard guard(events_mutex);

    rdma_disconnect(id_);
    rdma_destroy_qp(id_);
}

void CmId::note(const rdma_cm_event &event)
{
    const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    CmId &subject = is_request ? *requests_.emplace_back(new CmId(owner_, event.id)) : *this;
    const rdma_conn_param &param = event.param.conn;

    if ((is_request || event.event == RDMA_CM_EVENT_ESTABLISHED) && param.private_data != nullptr)
        subject.private_data_.assign(static_cast<const char *>(param.private_data), param.private_data_len);
    subject.seen_ |= 1U << event.event;
    owner_.wake_by(0);
}

} // namespace zwarp::sockets
