// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "sockets/rdma/fabric.h"

#include <fcntl.h>

#include <algorithm>
#include <map>

namespace zwarp::sockets {
namespace {

constexpr unsigned shares_in_a_cq = 32;
// How soon it is noticed that the program has stopped polling.
constexpr Time standby_tick = 10 * millisecond;

struct Queue {
    ibv_comp_channel *channel;
    ibv_cq *cq;
    unsigned shares = 0;
    bool armed = false;
};

int sleepers;

class Fabric final : public Task {
public:
    static inline Fabric *instance;

    static Fabric &get()
    {
        if (instance == nullptr) {
            const auto fresh = std::make_shared<Fabric>();

            Scheduler::enlist(fresh);
            instance = fresh.get();
        }
        return *instance;
    }

    rdma_event_channel *cm_channel()
    {
        if (cm_channel_ == nullptr) {
            cm_channel_ = rdma_create_event_channel();
            require(cm_channel_ != nullptr, ENODEV, "rdma_cm cannot be opened");
            listen_to(cm_channel_->fd);
        }
        return cm_channel_;
    }

    ibv_cq *join(ibv_context *device);
    void leave(ibv_cq *cq);
    bool poll();
    void run() override;
    void abandon() override;

    [[nodiscard]] bool is_armed() const
    {
        return std::all_of(queues_.begin(), queues_.end(), [](const Queue &each) { return each.armed; });
    }

    std::map<uint32_t, CqShare *> shares;
    uint32_t last_share = 0;
    bool program_polls = false;
    bool must_arm = false;

private:
    void listen_to(int fd)
    {
        checked(fcntl(fd, F_SETFL, O_NONBLOCK));
        watch(fd);
    }

    void take_notices();

    rdma_event_channel *cm_channel_ = nullptr;
    std::vector<Queue> queues_;
};

ibv_cq *Fabric::join(ibv_context *device)
{
    must_arm = true;
    wake();
    for (Queue &queue : queues_) {
        if (queue.cq->context == device && queue.shares < shares_in_a_cq) {
            queue.shares++;
            return queue.cq;
        }
    }

    ibv_comp_channel *channel = ibv_create_comp_channel(device);

    require(channel != nullptr, errno, "no completion channel can be made");
    try {
        listen_to(channel->fd);

        ibv_cq *cq = ibv_create_cq(device, shares_in_a_cq * CqShare::entries, nullptr, channel, 0);

        require(cq != nullptr, errno, "no CQ can be made");
        queues_.push_back({channel, cq, 1});
        return cq;
    } catch (const Refusal &) {
        ibv_destroy_comp_channel(channel);
        throw;
    }
}

// An unused CQ goes, since its device may.
void Fabric::leave(ibv_cq *cq)
{
    const auto queue =
        std::find_if(queues_.begin(), queues_.end(), [cq](const Queue &each) { return each.cq == cq; });

    // What the QP has left there must not take the next one's room.
    poll();
    if (--queue->shares != 0)
        return;
    unwatch(queue->channel->fd);
    ibv_destroy_cq(cq);
    ibv_destroy_comp_channel(queue->channel);
    queues_.erase(queue);
}

bool Fabric::poll()
{
    constexpr int at_once = 32;
    ibv_wc completions[at_once];
    bool found = false;

    for (const Queue &queue : queues_) {
        for (int count = at_once; count == at_once;) {
            count = ibv_poll_cq(queue.cq, at_once, completions);
            for (int index = 0; index < count; index++) {
                if (const auto share = shares.find(completions[index].wr_id >> 32); share != shares.end()) {
                    share->second->completions.push_back(completions[index]);
                    share->second->owner.wake();
                    found = true;
                }
            }
        }
    }
    return found;
}

void Fabric::take_notices()
{
    rdma_cm_event *event = nullptr;
    ibv_cq *cq = nullptr;
    void *unused = nullptr;

    while (cm_channel_ != nullptr && rdma_get_cm_event(cm_channel_, &event) == 0) {
        const rdma_cm_id *id = event->event == RDMA_CM_EVENT_CONNECT_REQUEST ? event->listen_id : event->id;

        static_cast<CmId *>(id->context)->note(*event);
        rdma_ack_cm_event(event);
    }
    for (Queue &queue : queues_) {
        while (ibv_get_cq_event(queue.channel, &cq, &unused) == 0) {
            ibv_ack_cq_events(cq, 1);
            queue.armed = false;
        }
    }
}

void Fabric::run()
{
    if (take_events() != 0) {
        take_notices();
        // Decide about arming once the completions have woken whom they are for.
        if (poll())
            return wake();
    }
    if (is_armed())
        return;
    if (!std::exchange(must_arm, false) && sleepers <= 0 && std::exchange(program_polls, false)) {
        wake_by(now() + standby_tick);
    } else {
        for (Queue &queue : queues_)
            queue.armed = queue.armed || ibv_req_notify_cq(queue.cq, 0) == 0;
    }
    poll();
}

void Fabric::abandon()
{
    instance = nullptr;
    sleepers = 0;
}

} // namespace

CmId::CmId(Task &owner) : owner_(owner)
{
    checked(rdma_create_id(Fabric::get().cm_channel(), &id_, this, RDMA_PS_TCP));
}

CmId::CmId(Task &owner, rdma_cm_id *requested) : owner_(owner), id_(requested)
{
    id_->context = this;
}

CmId::~CmId()
{
    requests.clear();
    rdma_destroy_id(id_);
}

bool CmId::has_ended() const
{
    constexpr uint32_t harmless = 1 << RDMA_CM_EVENT_ADDR_RESOLVED | 1 << RDMA_CM_EVENT_ROUTE_RESOLVED |
                                  1 << RDMA_CM_EVENT_CONNECT_REQUEST | 1 << RDMA_CM_EVENT_ESTABLISHED |
                                  1 << RDMA_CM_EVENT_ADDR_CHANGE;

    return (seen_ & ~harmless) != 0;
}

void CmId::note(const rdma_cm_event &event)
{
    const bool is_request = event.event == RDMA_CM_EVENT_CONNECT_REQUEST;
    CmId &subject = is_request ? *requests.emplace_back(new CmId(owner_, event.id)) : *this;
    const rdma_conn_param &param = event.param.conn;

    if ((is_request || event.event == RDMA_CM_EVENT_ESTABLISHED) && param.private_data != nullptr)
        subject.private_data.assign(static_cast<const char *>(param.private_data), param.private_data_len);
    subject.seen_ |= 1U << event.event;
    owner_.wake();
}

CqShare::CqShare(Task &owner, ibv_context *device)
    : owner(owner), number_(++Fabric::get().last_share), cq_(Fabric::get().join(device))
{
    Fabric::get().shares[number_] = this;
}

CqShare::~CqShare()
{
    Fabric::instance->shares.erase(number_);
    Fabric::instance->leave(cq_);
}

bool fabric::progress()
{
    bool found = false;

    if (SignalsHeld::may_be_in_handler()) {
        arm();
    } else if (Fabric::instance != nullptr) {
        Fabric::instance->program_polls = true;
        found = Fabric::instance->poll();
    }
    Scheduler::catch_up();
    return found;
}

void fabric::arm()
{
    if (Fabric::instance != nullptr && !Fabric::instance->is_armed()) {
        Fabric::instance->must_arm = true;
        Fabric::instance->wake();
    }
}

void fabric::count_sleepers(int change)
{
    sleepers += change;
    if (change > 0)
        arm();
}

} // namespace zwarp::sockets
