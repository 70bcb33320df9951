// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm's ids and their events, as far as they are the same on iWARP and on RoCE.
// Unless it says otherwise, a function here needs the lock.
#pragma once

#include <rdma/rdma_cma.h>

#include <thread>

#include "userspace/cm/listen.h"
#include "userspace/cm/port_space.h"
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
    bool reader_is_away = false; // it has been waited for in vain
};

// Closes the channel when its last user has gone.
void release(CmChannel &channel);

// A synchronous id waits for the event that answers a call, and keeps it for the program to read.
// Not under the lock.
int conclude(rdma_cm_id *id, int result);

// The context that all ids on a device share.
ibv_context *cm_context_of(Device &device);

class CmId : public rdma_cm_id, protected Task, protected Manager {
public:
    ~CmId() override;

    static CmId &from(rdma_cm_id *id) { return *static_cast<CmId *>(id); }

    void set_option(int name, const void *value, size_t size);
    void bind(const Address &address) { bind_to(address, true); }
    void resolve_address(const sockaddr *source, const sockaddr *destination);
    virtual void resolve_route();
    void listen();
    // Takes the QP that has just been made for it as far as it can go without a peer.
    virtual void prepare_qp() = 0;
    // Returns the mask.
    virtual int init_qp_attr(ibv_qp_attr &attr) const = 0;
    virtual void connect(const rdma_conn_param *offer) = 0;
    // These two return whether an event is on its way.
    virtual bool accept(const rdma_conn_param *offer) = 0;
    virtual bool disconnect() = 0;
    virtual void reject(const void *private_data, uint8_t length);
    virtual void establish() = 0;
    virtual void notify() const {}
    // As the program takes an event, which this may change.
    virtual void deliver(CmEvent & /*news*/) noexcept {}
    void move_to(rdma_event_channel *events);
    // Afterwards the program is given no more of its events.
    virtual void silence();

    [[nodiscard]] Qp *carrier() const { return carrier_; }
    [[nodiscard]] bool is_synchronous() const { return synchronous_; }

    std::optional<ibv_qp_init_attr> recipe; // for the QPs of a synchronous listener's requests
    // From rdma_resolve_addrinfo(), until the program asks for it.
    std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo *)> resolved{nullptr, rdma_freeaddrinfo};
    // The events that the program has been given, and those that it has acknowledged.
    uint32_t reported = 0, acknowledged = 0;
    pthread_mutex_t mutex{};
    pthread_cond_t cond{};

protected:
    enum class Stage {
        idle,
        bound,
        address_resolved,
        route_resolved,
        listening,
        requested,
        connecting,
        answered, // on RoCE: the reply has come or gone, and the active side has the last word
        connected,
        ended
    };

    // Without a channel it is synchronous: each call waits for its own event.
    CmId(rdma_event_channel *events, void *user_context, rdma_port_space space);

    // Sets local_. The port is `named` unless it is only a connection's source, and any will do.
    virtual void take_port(const Address &address, const Device *device, bool named);
    virtual void start_listening() = 0;
    // A new id for a request to this listener, or null if the request is not for it.
    virtual std::unique_ptr<CmId> id_for(const Passive &passive) = 0;
    // For such an id, once it has its addresses and the request.
    virtual CmEvent request_event() = 0;

    void require_stage(Stage stage) const { require(stage_ == stage, EINVAL); }
    [[nodiscard]] Device &device() const { return Context::from(verbs).device; }
    [[nodiscard]] ListenAddress listen_address() const { return {local_, one_family_, traffic_class_}; }
    [[nodiscard]] Socket bound_socket(const Address &address, const Device *device, bool needs_port) const;
    void claim_port(zw_port_space space);
    void set_addresses();
    void take_request(std::unique_ptr<Passive> passive);
    // The settings, with what the program asks for.
    static zw_mpa_params mpa_params_of(const Settings &settings, const rdma_conn_param &offer);
    // Says why, if the error does not.
    void explain(int error, const zw_connect &active) const;
    CmEvent event_of(rdma_cm_event_type type, int status = 0, const zw_startup *peer = nullptr);
    void report(const CmEvent &news);
    EventQueue<CmEvent> &events() { return CmChannel::from(channel).events; }

    Stage stage_ = Stage::idle;
    Address local_, remote_;
    Socket socket_; // holds a TCP port
    std::optional<PortClaim> claim_;
    std::unique_ptr<Passive> passive_;
    Qp *carrier_ = nullptr;           // the QP whose manager this is
    bool owes_disconnection_ = false; // no call has waited for that event yet

    uint8_t traffic_class_ = 0;
    std::optional<uint8_t> ack_timeout_;
    bool reuse_ = false;
    std::optional<bool> one_family_;

private:
    void bind_to(const Address &address, bool named);
    void settle_on(Device &device);
    std::list<CmEvent> withdraw_events();

    static inline int count_ = 0;
    Use use_{count_};
    bool synchronous_ = false;
};

std::unique_ptr<CmId> make_iwarp_id(rdma_event_channel *events, void *user_context);

} // namespace zwarp::user
