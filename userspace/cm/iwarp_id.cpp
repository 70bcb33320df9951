// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// rdma_cm as on iWARP: its ports are TCP's, and a connection takes its QP to RTS and to ERR.
#include "lib/settings.h"
#include "userspace/cm/cm_id.h"

namespace zwarp::user {
namespace {

class IwarpId final : public CmId {
public:
    IwarpId(rdma_event_channel *events, void *user_context) : CmId(events, user_context, RDMA_PS_TCP) {}

    void prepare_qp() override { qp->state = IBV_QPS_INIT; }
    int init_qp_attr(ibv_qp_attr &attr) const override;
    void connect(const rdma_conn_param *offer) override;
    bool accept(const rdma_conn_param *offer) override;
    bool disconnect() override;
    // A connection is established without it.
    void establish() override { require(qp == nullptr, EINVAL); }

    void silence() override
    {
        listener_.reset();
        CmId::silence();
    }

private:
    void start_listening() override
    {
        // Or one that looks like RoCE would take this for a TCP service, and its callers for its own.
        claim_port(ZW_SPACE_TCP);
        socket_.set_reuse(true);
        listener_.emplace(listen_address(), [this](auto passive) { take_request(std::move(passive)); });
    }

    std::unique_ptr<CmId> id_for(const Passive & /*passive*/) override
    {
        return make_iwarp_id(is_synchronous() ? nullptr : channel, context);
    }

    CmEvent request_event() override { return event_of(RDMA_CM_EVENT_CONNECT_REQUEST, 0, &passive_->peer); }
    // The program has taken too long over a request.
    void run() override { passive_.reset(); }
    void answered(int error, const zw_connect &active) override;
    void closed() override;

    Qp &choose_qp(const rdma_conn_param &offer, zw_mpa_params &mpa_params) const;

    std::optional<CmListener> listener_;
};

int IwarpId::init_qp_attr(ibv_qp_attr &attr) const
{
    require(attr.qp_state >= IBV_QPS_INIT && attr.qp_state <= IBV_QPS_RTS, EINVAL);
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
    attr.port_num = port_num;
    return IBV_QP_PORT | (attr.qp_state == IBV_QPS_RTS ? 0 : IBV_QP_STATE | IBV_QP_ACCESS_FLAGS);
}

Qp &IwarpId::choose_qp(const rdma_conn_param &offer, zw_mpa_params &mpa_params) const
{
    Qp *chosen = qp != nullptr ? &Qp::from(qp) : Qp::find(offer.qp_num);
    const Settings settings = Settings::read();

    require(chosen != nullptr && &chosen->device == verbs->device, EINVAL,
            "a connection needs a QP of the same device");
    if (chosen->manager != nullptr || !zw_qp_is_connectable(&chosen->core))
        refuse(EINVAL, text("QP %u is connected, not RC, or not in INIT or RTR", chosen->number()));
    chosen->adopt(settings);
    mpa_params = mpa_params_of(settings, offer);
    return *chosen;
}

void IwarpId::connect(const rdma_conn_param *offer)
{
    rdma_conn_param most{};
    zw_mpa_params mpa_params{};

    require_stage(Stage::route_resolved);
    most.responder_resources = most.initiator_depth = ZW_MAX_READS;

    Qp &chosen = choose_qp(offer != nullptr ? *offer : most, mpa_params);

    // The port is not let go until the new socket has it.
    socket_.set_reuse(true);
    chosen.connect({local_, remote_, traffic_class_}, ZW_CONNECT_CM, mpa_params);
    socket_ = {};
    chosen.manager = this;
    carrier_ = &chosen;
    stage_ = Stage::connecting;
    chosen.run();
}

void IwarpId::answered(int error, const zw_connect &active)
{
    rdma_cm_event_type type = RDMA_CM_EVENT_CONNECT_ERROR;

    if (error == 0)
        type = RDMA_CM_EVENT_ESTABLISHED;
    else if (error == ECONNREFUSED || error == ECONNRESET)
        type = RDMA_CM_EVENT_REJECTED;
    else if (error == ETIMEDOUT)
        type = RDMA_CM_EVENT_UNREACHABLE;
    stage_ = error == 0 ? Stage::connected : Stage::ended;
    owes_disconnection_ = error == 0;
    if (error != 0)
        carrier_ = nullptr;
    explain(error, active);
    report(event_of(type, -error, has_reply(active) ? &active.peer : nullptr));
}

bool IwarpId::accept(const rdma_conn_param *offer)
{
    rdma_conn_param matching{};
    zw_mpa_params mpa_params{};

    require_stage(Stage::requested);
    require(passive_ != nullptr, ETIMEDOUT, "a connection was accepted too late");
    matching.responder_resources = passive_->peer.ord;
    matching.initiator_depth = passive_->peer.ird;

    Qp &chosen = choose_qp(offer != nullptr ? *offer : matching, mpa_params);
    const std::unique_ptr<Passive> passive = std::move(passive_);

    stage_ = Stage::ended;

    const zw_negotiated negotiated = passive->accept(mpa_params);
    CmEvent news = event_of(RDMA_CM_EVENT_ESTABLISHED);

    chosen.attach(std::move(passive->socket), negotiated);
    chosen.manager = this;
    carrier_ = &chosen;
    stage_ = Stage::connected;
    owes_disconnection_ = true;
    news.param.conn.initiator_depth = negotiated.ord;
    news.param.conn.responder_resources = negotiated.ird;
    report(news);
    chosen.run();
    return true;
}

bool IwarpId::disconnect()
{
    require(stage_ >= Stage::connecting, EINVAL);
    if (carrier_ != nullptr)
        carrier_->close();
    else if (qp != nullptr)
        Qp::from(qp).close();
    return std::exchange(owes_disconnection_, false);
}

void IwarpId::closed()
{
    carrier_ = nullptr;
    stage_ = Stage::ended;
    report(event_of(RDMA_CM_EVENT_DISCONNECTED));
}

} // namespace

std::unique_ptr<CmId> make_iwarp_id(rdma_event_channel *events, void *user_context)
{
    return std::make_unique<IwarpId>(events, user_context);
}

} // namespace zwarp::user
