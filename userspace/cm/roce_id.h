// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm as on RoCE: InfiniBand's events, and QPs that follow InfiniBand's rules.
//
// The request and the reply are MPA's. If each end has a QP of its id's own, or the peer is an iWARP
// device, their TCP connection goes on as that QP's stream. Otherwise the programs may do what they
// like with their QPs, so those connect by hand, and the connection stays as a Control.
#pragma once

#include "lib/settings.h"
#include "userspace/cm/cm_id.h"
#include "userspace/cm/control.h"
#include "userspace/cm/roce_listen.h"

namespace zwarp::user {

class RoceId final : public CmId {
public:
    RoceId(rdma_event_channel *events, void *user_context, rdma_port_space space);

    // roce_id.cpp
    void connect(const rdma_conn_param *offer) override;
    bool accept(const rdma_conn_param *offer) override;

    // roce_connection.cpp
    void reject(const void *private_data, uint8_t length) override;
    void establish() override;
    void notify() const override;
    bool disconnect() override;
    void deliver(CmEvent &news) noexcept override;
    void silence() override;

    // roce_path.cpp
    void resolve_route() override;
    void prepare_qp() override;
    int init_qp_attr(ibv_qp_attr &attr) const override;
    void join(const Address &group, bool send_only, void *user_context);
    void leave(const Address &group);

private:
    // InfiniBand's reasons for a rejection, and its answers about a datagram service.
    static constexpr int invalid_service_id = 8, consumer_defined = 28, sidr_unsupported = 1,
                         sidr_rejected = 2;
    static constexpr uint8_t rejection_size = 148;
    // How long Linux repeats a reply or a disconnect for the peer's program to answer.
    static constexpr auto answer_time = 69s;

    struct Membership {
        zw_gid group;
        bool send_only;
    };

    // roce_id.cpp
    void take_port(const Address &address, const Device *device, bool named) override;
    void start_listening() override;
    std::unique_ptr<CmId> id_for(const Passive &passive) override;
    CmEvent request_event() override;
    void run() override;
    zw_mpa_params offer_of(const rdma_conn_param *offer, rdma_conn_param usual);
    [[nodiscard]] Qp *stream_qp() const;
    void hear(const zw_startup &peer);
    void take_reply();
    void fail(int error);
    CmEvent padded_event(rdma_cm_event_type type, int status, const zw_startup *peer);

    // roce_connection.cpp
    void ready_to_receive() override;
    void opened() override;
    void closed() override;
    void take_over_socket();
    void carry(Qp &chosen);
    void attach(Socket socket, const zw_negotiated &negotiated);
    void start_stream();
    void confirm();
    void read_control(Control &control);
    void end_unestablished(std::span<const u8> private_data = {});
    void note_end(bool &side);

    // roce_path.cpp
    [[nodiscard]] bool is_datagram() const { return qp_type == IBV_QPT_UD; }
    [[nodiscard]] zw_gid own_gid() const;
    [[nodiscard]] uint8_t timeout() const;
    [[nodiscard]] ibv_ah_attr address_of(const zw_gid &gid) const;
    void set_path();
    void move_qp(Qp &own, ibv_qp_state state) const;
    void connect_qp(Qp &own) const;
    void stop_qp() const;
    void describe_peer(rdma_ud_param &param, const zw_gid &gid, uint32_t qp_number) const;
    void deliver_join(CmEvent &news) const;

    const zw_port_space space_;
    std::optional<RoceListener> listener_;
    std::unique_ptr<Active> active_; // until its socket has a use
    std::optional<Control> control_;
    Settings settings_; // as they were at the program's offer
    ibv_sa_path_rec path_{};
    std::vector<Membership> groups_;

    zw_cm_params own_{}, peer_{};
    unsigned generation_ = process::generation();
    bool is_active_ = false;
    bool knows_peer_ = false; // from its request or reply, until the end
    uint8_t reads_in_ = 0, reads_out_ = 0;
    bool hung_up_ = false, peer_gone_ = false; // once both are, the wait for stray packets begins
    Time ending_due_ = Time::max();            // of that wait, or of one for the peer's program
};

} // namespace zwarp::user
