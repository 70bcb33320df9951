// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// An id's port, and the request and the reply.
#include "userspace/cm/roce_id.h"

namespace zwarp::user {
namespace {

// InfiniBand's messages have this much private data, however little was passed.
constexpr uint8_t request_size = 56, reply_size = 196, sidr_request_size = 180, sidr_reply_size = 136;
constexpr uint8_t most_retries = 7;

zw_port_space space_of(rdma_port_space space)
{
    constexpr std::array spaces{RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB};
    const auto *found = std::ranges::find(spaces, space);

    require(found != spaces.end(), EINVAL);
    return zw_port_space(found - spaces.begin());
}

} // namespace

RoceId::RoceId(rdma_event_channel *events, void *user_context, rdma_port_space space)
    : CmId(events, user_context, space), space_(space_of(space))
{
}

void RoceId::take_port(const Address &address, const Device *device, bool named)
{
    constexpr int most_tries = 100;

    // The id may have had this very port, at the wildcard address.
    claim_.reset();
    for (int tries = 1;; tries++) {
        // TCP judges the address and the privilege, and chooses a port that it too has free.
        const int verdict = address.port() < IPPORT_RESERVED
                                ? error_of([&] { CmId::take_port(address, device, named); })
                                : EADDRINUSE;

        if (verdict != 0) {
            require(verdict == EADDRINUSE && address.port() != 0, verdict);
            local_ = bound_socket(address.with_port(0), device, false).local().with_port(address.port());
        }
        if (!named)
            return;
        socket_ = {};

        const int error = error_of([this] { claim_port(space_); });

        if (error == 0)
            break;
        require(address.port() == 0 && tries < most_tries, error);
    }
    // Such ids share their port until one listens.
    if (reuse_)
        claim_.reset();
}

void RoceId::start_listening()
{
    if (!claim_)
        claim_port(space_);
    listener_.emplace(claim_.value(), space_, listen_address(), Settings::read().ports,
                      [this](auto passive) { take_request(std::move(passive)); });
}

// A caller may have been told of this TCP port when it was another listener's.
std::unique_ptr<CmId> RoceId::id_for(const Passive &passive)
{
    const zw_cm_params &wanted = passive.peer.cm;

    if (wanted.present ? wanted.space != space_ || wanted.destination_port != local_.port()
                       : space_ != ZW_SPACE_TCP)
        return nullptr;

    auto request = std::make_unique<RoceId>(is_synchronous() ? nullptr : channel, context, ps);

    request->traffic_class_ = traffic_class_;
    return request;
}

void RoceId::hear(const zw_startup &peer)
{
    const zw_gid address = gid_of(remote_);

    peer_ = peer.cm;
    if (!peer_.present) {
        peer_.carries_data = true;
        peer_.retry_count = peer_.rnr_retry_count = most_retries;
        peer_.responder_resources = peer.ird;
        peer_.initiator_depth = peer.ord;
    }
    // Within a host, an address may not tell which device the peer has.
    if (!peer_.present ||
        (!device().netdev.has_address(address) && device().sibling_with(address) == nullptr))
        peer_.gid = address;
    reads_in_ = peer_.initiator_depth;
    reads_out_ = peer_.responder_resources;
    knows_peer_ = true;
}

CmEvent RoceId::padded_event(rdma_cm_event_type type, int status, const zw_startup *peer)
{
    const bool is_request = type == RDMA_CM_EVENT_CONNECT_REQUEST;
    CmEvent news = event_of(type, status, peer);
    const uint8_t length = news.param.conn.private_data_len;
    uint8_t least = is_request ? request_size : status == 0 ? reply_size : rejection_size;

    news.param = {};
    if (is_datagram())
        least = is_request ? sidr_request_size : sidr_reply_size;
    else if (status == 0)
        news.param.conn = {.private_data = nullptr,
                           .private_data_len = 0,
                           .responder_resources = reads_in_,
                           .initiator_depth = reads_out_,
                           .flow_control = peer_.flow_control,
                           .retry_count = is_request ? peer_.retry_count : uint8_t{},
                           .rnr_retry_count = peer_.rnr_retry_count,
                           .srq = peer_.srq,
                           .qp_num = peer_.qp_num};
    news.param.conn.private_data_len = std::max(length, least);
    return news;
}

CmEvent RoceId::request_event()
{
    hear(passive_->peer);
    if (peer_.present) {
        remote_.set_port(peer_.source_port);
        ack_timeout_ = peer_.timeout;
    }
    if (traffic_class_ == 0) {
        traffic_class_ = peer_.traffic_class;
        passive_->socket.set_traffic_class(traffic_class_);
    }
    if (!is_datagram())
        set_path();
    return padded_event(RDMA_CM_EVENT_CONNECT_REQUEST, 0, &passive_->peer);
}

zw_mpa_params RoceId::offer_of(const rdma_conn_param *offer, rdma_conn_param usual)
{
    usual.retry_count = usual.rnr_retry_count = most_retries;

    const rdma_conn_param &given = offer != nullptr ? *offer : usual;
    zw_mpa_params params = mpa_params_of(settings_ = Settings::read(), given);

    own_ = {.present = true,
            .carries_data = qp != nullptr && qp->qp_type == IBV_QPT_RC,
            .srq = qp != nullptr ? qp->srq != nullptr : given.srq != 0,
            .flow_control = given.flow_control != 0,
            .space = static_cast<u8>(space_),
            .retry_count = std::min(given.retry_count, most_retries),
            .rnr_retry_count = std::min(given.rnr_retry_count, most_retries),
            .responder_resources = static_cast<u8>(params.ird),
            .initiator_depth = static_cast<u8>(params.ord),
            .traffic_class = traffic_class_,
            .timeout = timeout(),
            .source_port = local_.port(),
            .destination_port = remote_.port(),
            .qp_num = qp != nullptr ? qp->qp_num : given.qp_num,
            .gid = own_gid()};
    params.cm = own_;
    return params;
}

// The QP that could take the stream, if the program has named one.
Qp *RoceId::stream_qp() const
{
    Qp *named = is_datagram() ? nullptr : Qp::find(own_.qp_num);
    const bool is_free = named != nullptr && &named->device == verbs->device && named->core.type == ZW_RC &&
                         named->core.state == ZW_IDLE && named->manager == nullptr;

    return is_free ? named : nullptr;
}

void RoceId::connect(const rdma_conn_param *offer)
{
    rdma_conn_param most{};
    Route route{local_, remote_, traffic_class_};

    require_stage(Stage::route_resolved);
    most.responder_resources = most.initiator_depth = ZW_MAX_READS;

    zw_mpa_params params = offer_of(offer, most);
    const bool roce_only = space_ != ZW_SPACE_TCP || stream_qp() == nullptr;

    // An iWARP listener sees a port that the program has named only if TCP has that free.
    const bool is_named = !socket_.is_open();

    if (is_named && error_of([this] { CmId::take_port(local_, &device(), true); }) != 0)
        route.local.set_port(0);
    socket_.set_reuse(true);
    params.strict &= !roce_only;

    auto active = std::make_unique<Active>(static_cast<Task &>(*this), device(), route, std::move(socket_));

    active->start(nullptr, ZW_CONNECT_CM, params, Lookup{space_, roce_only, is_named});
    active_ = std::move(active);
    is_active_ = true;
    generation_ = process::generation();
    reads_in_ = own_.responder_resources;
    stage_ = Stage::connecting;
    run();
}

void RoceId::run()
{
    const Time now = Clock::now();

    // A forked child must not connect in its parent's name.
    if (generation_ != process::generation())
        return;
    if (stage_ == Stage::connecting) {
        if (const int error = active_->advance(); error == 0)
            take_reply();
        else if (error != EINPROGRESS)
            fail(error);
    } else if (passive_ != nullptr && now >= passive_->since + startup_time) {
        passive_.reset();
    } else if (control_) {
        read_control(*control_);
    }
    if (now >= ending_due_) {
        ending_due_ = Time::max();
        if (peer_gone_) {
            report(event_of(RDMA_CM_EVENT_TIMEWAIT_EXIT));
        } else if (stage_ == Stage::answered) {
            end_unestablished();
            report(event_of(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT));
        } else if (hung_up_) {
            closed();
        }
    }
    wake_by(ending_due_);
}

void RoceId::fail(int error)
{
    const std::unique_ptr<Active> active = std::move(active_);
    const bool rejected = active->result == ZW_STARTUP_REJECTED;
    const zw_startup *reply = rejected ? &active->peer : nullptr;

    stage_ = Stage::ended;
    explain(error, *active);
    // What does not speak MPA is a TCP service, and no listener of rdma_cm's.
    if (error != ECONNREFUSED && error != ECONNRESET && error != EPROTO)
        report(event_of(error == EMSGSIZE ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_UNREACHABLE, -error));
    else if (is_datagram())
        report(padded_event(RDMA_CM_EVENT_UNREACHABLE, rejected ? sidr_rejected : sidr_unsupported, reply));
    else
        report(padded_event(RDMA_CM_EVENT_REJECTED, rejected ? consumer_defined : invalid_service_id, reply));
    if (error == ETIMEDOUT && active->query.roce_only && !active->query.roce)
        notice(text("no port mapper answers at %s: admit UDP port %d", remote_.host_name().c_str(),
                    ZW_MAPPER_PORT));
}

void RoceId::take_reply()
{
    hear(active_->peer);

    CmEvent news = padded_event(RDMA_CM_EVENT_CONNECT_RESPONSE, 0, &active_->peer);

    stage_ = Stage::answered;
    active_->socket.unwatch();
    active_->mappers = {};
    if (is_datagram()) {
        news.event = RDMA_CM_EVENT_ESTABLISHED;
        describe_peer(news.param.ud, peer_.gid, peer_.qp_num);
        active_.reset();
        stage_ = Stage::ended;
    }
    report(news);
}

bool RoceId::accept(const rdma_conn_param *offer)
{
    rdma_conn_param matching{};

    require_stage(Stage::requested);
    require(passive_ != nullptr, ETIMEDOUT, "a connection was accepted too late");
    matching.responder_resources = reads_in_;
    matching.initiator_depth = reads_out_;

    zw_mpa_params params = offer_of(offer, matching);
    const bool carried = peer_.carries_data && (own_.carries_data || !peer_.present);
    Qp *chosen = carried ? stream_qp() : nullptr;

    require(!carried || chosen != nullptr, EINVAL, "this connection needs a free RC QP of the same device");
    params.cm.carries_data = carried;
    params.strict &= carried;

    const std::unique_ptr<Passive> passive = std::move(passive_);

    if (const int error = error_of([&] {
            if (carried)
                carry(*chosen);
            if (qp != nullptr && !is_datagram())
                move_qp(Qp::from(qp), IBV_QPS_INIT);
            reads_in_ = own_.responder_resources;
            reads_out_ = own_.initiator_depth;
            if (qp != nullptr && !is_datagram())
                connect_qp(Qp::from(qp));

            const zw_negotiated negotiated = passive->accept(params);

            stage_ = is_datagram() ? Stage::ended : Stage::answered;
            if (carried)
                attach(std::move(passive->socket), negotiated);
            else if (!is_datagram())
                control_.emplace(static_cast<Task &>(*this), std::move(passive->socket),
                                 settings_.peer_timeout);
            // Such an initiator says nothing until its program does.
            if (carried && negotiated.rtr == 0 && negotiated.extension == 0)
                opened();
        })) {
        end_unestablished();
        stop_qp();
        refuse(error);
    }
    if (stage_ == Stage::answered)
        wake_by(ending_due_ = Clock::now() + answer_time);
    if (carried)
        chosen->run();
    return !is_datagram();
}

} // namespace zwarp::user
