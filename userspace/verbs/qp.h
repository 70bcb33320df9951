// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// A queue pair. The rings are for any thread; the rest needs its poll group's lock.
#pragma once

#include "lib/ring/qp_completions.h"
#include "userspace/cm/active.h"
#include "userspace/cm/direct.h"
#include "userspace/mem/pager.h"
#include "userspace/queue/cq.h"
#include "userspace/queue/srq.h"
#include "userspace/sched/coalesce.h"
#include "userspace/sched/process.h"
#include "userspace/tcp/conn.h"
#include "userspace/udp/ud.h"
#include <functional>

namespace zwarp::user {

struct Settings;

// The rdma_cm id whose connection a QP carries.
class Manager {
public:
    // The QP's start-up has ended, with 0 or an errno value. After a failure the two have parted.
    virtual void answered(int /*error*/, const zw_connect & /*active*/) {}
    // The QP has been moved to RTR.
    virtual void ready_to_receive() {}
    // The stream's first frame has passed.
    virtual void opened() {}
    // The connection has ended, and the two have parted. On iWARP the QP has been flushed.
    virtual void closed() = 0;

protected:
    ~Manager() = default;
};

struct Qp final : ibv_qp_ex, Task {
    // qp.cpp
    // An XRC target has a domain in place of a PD.
    Qp(Device &owner, Pd *pd, XrcDomain *xrc_domain, const ibv_qp_init_attr &wanted);
    ~Qp() override;

    // An ibv_qp is the first member of an ibv_qp_ex.
    static Qp &from(ibv_qp *qp)
    {
        if (qp->qp_type == IBV_QPT_XRC_RECV) [[unlikely]]
            return static_cast<TargetHandle *>(qp)->target;
        return *static_cast<Qp *>(reinterpret_cast<ibv_qp_ex *>(qp));
    }
    static Qp &from(zw_qp *core) { return *static_cast<Core *>(core)->qp; }
    static std::unordered_map<uint32_t, Qp *> &all() { return forever<std::unordered_map<uint32_t, Qp *>>(); }
    static Qp *find(uint32_t number);

    [[nodiscard]] uint32_t number() const { return qp_base.qp_num; }
    [[nodiscard]] uint32_t unseen_requests() const { return zw_send_ring_count(&sends.core, &core); }
    // An XRC initiator has only a send CQ, and a target only that of its SRQ.
    [[nodiscard]] Cq *cq(bool recv) const { return cqs_[recv ? 1 : 0]; }
    Receives &receive_queue() { return srq != nullptr ? srq->receives : receives; }
    // For an XRC target. Returns null if there is no such SRQ.
    Srq *select_srq(uint32_t srq_num);
    // Whether no other context has a handle on it.
    [[nodiscard]] bool is_only_of(const ibv_context *context) const;
    void raise(zw_event event);

    // qp_state.cpp
    void modify(const ibv_qp_attr &wanted, int mask);
    [[nodiscard]] ibv_qp_attr query() const;
    // Applies to the next connection.
    void adopt(const Settings &settings);
    void limit_rate() const;

    // progress.cpp
    void run() override;
    [[nodiscard]] bool is_on_data_path() const override;
    void answer_bell() override;
    bool stop_holding_for(uint32_t key) override;
    [[nodiscard]] bool is_holding() const { return zw_ext_holds_back(&core) && unseen_requests() != 0; }
    [[nodiscard]] bool owes_ack() const override;
    // Looks at the socket without having been told of anything there.
    void run_on_fresh_input();
    void connect(const Route &route, zw_connect_kind kind, const zw_mpa_params &wanted);
    // As Active::advance(). After a success the QP has its connection.
    int advance_active();
    void attach(Socket socket, const zw_negotiated &negotiated);
    // See zw_qp_has_early_requests(). Once it is false, they have been sent or have had their time.
    bool has_early_requests();
    // These end the connection, if there is one, and flush. The second completes nothing.
    void close();
    void discard();
    // Ends a connection from rdma_cm, and parts from the manager. Only on iWARP does that flush.
    void hang_up();
    // Its interface has gone down.
    void cut_off();
    void let_go_of(const Mr &mr);

    Device &device;
    ibv_qp_cap cap;
    bool extended = false; // it has the ibv_wr_* calls
    OwnedRing sends;
    SendRing send_ring;
    Receives receives; // empty with an SRQ, and on XRC
    Srq *srq = nullptr;
    XrcDomain *domain;                 // of an XRC target
    std::list<TargetHandle *> handles; // likewise
    SrqWaiter srq_waiter{{}, this};
    QpCompletions completions;
    std::shared_ptr<Port> port;

    ibv_ah_attr ah_attr{};
    zw_mpa_params mpa_params{};
    Manager *manager = nullptr;
    std::unique_ptr<Active> active;
    std::optional<Direct> direct;
    std::unique_ptr<Conn> conn;

    std::array<Faults, 2> faults; // for reading and for writing
    std::list<WaitingDatagram> backlog;

    int groups = 0;
    uint32_t async_events = 0;
    bool has_mws = false;
    bool overrun = false;    // a completion was lost
    bool discarding = false; // completions and events are not wanted

    struct Core : zw_qp {
        Qp *qp;
    } core{};

private:
    bool progress();
    bool progress_unconnected();
    void finish_connecting();
    bool progress_conn();
    void receive();
    void lose_conn();
    void detach();
    void enter_error();
    void outlive_conn();
    void tell_manager();
    void publish_completions();
    void publish();
    void report(const char *what) const;
    void use_queues(Pd &pd, const ibv_qp_init_attr &wanted);

    Use quota_;
    std::optional<Use> pd_use_, srq_use_;
    std::array<std::optional<Use>, 2> cq_uses_;
    std::array<Cq *, 2> cqs_{};
    Srq *last_used_srq_ = nullptr; // see Srq::Xrc
    decltype(zeroed<zw_request>(0)) requests_;
    decltype(zeroed<zw_bound_sge>(0)) sges_;

    unsigned generation_ = process::generation();
    unsigned peer_timeout_ = 0;
    Time attached_;
    bool must_read_ = false;
    bool opening_ = false; // the stream's first frame has yet to pass
    Coalescer coalescer_;
};

// Before a call that ends a QP, without the lock. find() has it, and returns the QP or null.
void send_early_requests(const std::function<Qp *()> &find);

} // namespace zwarp::user
