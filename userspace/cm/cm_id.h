// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm's ids and their events. Unless it says otherwise, a function here needs the lock.
#pragma once

#include <rdma/rdma_cma.h>

#include <thread>

#include "userspace/cm/listen.h"
#include "userspace/verbs/qp.h"

namespace zwarp::user {

class CmId;

struct CmEvent : rdma_cm_event {
    // The id that cannot go until this is acknowledged: for a request, the listener.
    [[nodiscard]] CmId &holder() const;

    std::array<u8, UINT8_MAX + 1> private_data{};
};

struct CmChannel : rdma_event_channel {
    CmChannel() : rdma_event_channel{} { fd = events.fd(); }

    static CmChannel &from(rdma_event_channel *channel) { return *static_cast<CmChannel *>(channel); }

    EventQueue<CmEvent> events;
    int users = 1; // the program and each id
    std::thread::id last_reader;
};

// Closes the channel when its last user has gone.
void release(CmChannel &channel);

// The context that all ids on a device share.
ibv_context *cm_context_of(Device &device);

class CmId final : public rdma_cm_id, Task, Manager {
public:
    // Without a channel it is synchronous: each call waits for its own event.
    CmId(rdma_event_channel *events, void *user_context);
    ~CmId() override;

    static CmId &from(rdma_cm_id *id) { return *static_cast<CmId *>(id); }

    void set_option(int name, const void *value, size_t size);
    void bind(const Address &address);
    void resolve_address(const sockaddr *source, const sockaddr *destination);
    void resolve_route();
    void listen();
    void connect(const rdma_conn_param *offer);
    void accept(const rdma_conn_param *offer);
    void reject(const void *private_data, uint8_t length);
    // Returns whether an event is on its way.
    bool disconnect();
    void move_to(rdma_event_channel *events);
    // Afterwards the program is given no more of its events.
    void silence();

    [[nodiscard]] bool is_synchronous() const { return synchronous_; }

    std::optional<ibv_qp_init_attr> recipe; // for the QPs of a synchronous listener's requests
    // The events that the program has been given, and those that it has acknowledged.
    uint32_t reported = 0, acknowledged = 0;
    pthread_mutex_t mutex{};
    pthread_cond_t cond{};

private:
    enum class Stage {
        idle,
        bound,
        address_resolved,
        route_resolved,
        listening,
        requested,
        connecting,
        connected,
        ended
    };

    void run() override;
    void answered(int error, const zw_connect &active) override;
    void closed() override;

    void require_stage(Stage stage) const { require(stage_ == stage, EINVAL); }
    void settle_on(Device &device);
    void set_addresses();
    void take_request(std::unique_ptr<Passive> passive);
    Qp &prepare_qp(const rdma_conn_param &offer, zw_mpa_params &mpa_params) const;
    CmEvent event_of(rdma_cm_event_type type, int error = 0, const zw_startup *peer = nullptr);
    void report(const CmEvent &news);
    std::list<CmEvent> withdraw_events();

    Stage stage_ = Stage::idle;
    bool synchronous_ = false;
    Address local_, remote_;
    Socket socket_; // holds the port
    std::optional<CmListener> listener_;
    std::unique_ptr<Passive> passive_;
    Qp *carrier_ = nullptr;           // the QP whose manager this is
    bool owes_disconnection_ = false; // no call has waited for that event yet

    uint8_t traffic_class_ = 0;
    bool reuse_ = false;
    std::optional<bool> one_family_;
};

} // namespace zwarp::user
