// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "userspace/cm/cm_id.h"

#include "lib/settings.h"

namespace zwarp::user {
namespace {

// Asks the routing table, and sends nothing.
Address source_for(Address destination)
{
    const Socket probe(destination.family(), SOCK_DGRAM);

    destination.set_port(std::max<uint16_t>(destination.port(), 1));
    checked(connect(probe.fd(), &destination.any, destination.size()));
    return probe.local();
}

Address loopback_of(const Address &like)
{
    const zw_gid four = gid_of(in_addr{htonl(INADDR_LOOPBACK)});

    return like.family() == AF_INET ? to_address(four, like.port()) : Address(in6addr_loopback, like.port());
}

// Says so if it does.
bool overflows(const zw_startup &peer, const Address &remote)
{
    if (!zw_private_data_overflows(&peer))
        return false;
    notice(text("%s sent %u private bytes, of which rdma_cm can pass only %u", remote.name().c_str(),
                peer.private_length, ZW_CM_PRIVATE_MAX));
    return true;
}

uint8_t reads_of(uint8_t wanted)
{
    return wanted == RDMA_MAX_RESP_RES ? ZW_MAX_READS : wanted;
}

} // namespace

CmId &CmEvent::holder() const
{
    return CmId::from(listen_id != nullptr ? listen_id : id);
}

void release(CmChannel &channel)
{
    if (--channel.users == 0 && !channel.events.has_reader())
        delete &channel;
}

ibv_context *cm_context_of(Device &device)
{
    if (device.cm_context == nullptr)
        device.cm_context = &open_context(device).context;
    return device.cm_context;
}

CmId::CmId(rdma_event_channel *events, void *user_context, rdma_port_space space) : rdma_cm_id{}
{
    allow_descriptors_for(count_);
    context = user_context;
    ps = space;
    qp_type = space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
    move_to(events);
}

CmId::~CmId()
{
    release(CmChannel::from(channel));
}

std::list<CmEvent> CmId::withdraw_events()
{
    return events().withdraw([this](const CmEvent &each) { return &each.holder() == this; });
}

void CmId::move_to(rdma_event_channel *events)
{
    CmChannel &next = events != nullptr ? CmChannel::from(events) : *new CmChannel;
    rdma_event_channel *before = channel;
    const auto pending = before != nullptr ? withdraw_events() : std::list<CmEvent>();

    next.users += events != nullptr ? 1 : 0;
    synchronous_ = events == nullptr;
    channel = &next;
    for (const CmEvent &each : pending) {
        next.events.push(each);
        // A request that the program has not heard of goes with its listener.
        if (each.id != this)
            from(each.id).move_to(events);
    }
    if (before != nullptr)
        release(CmChannel::from(before));
}

void CmId::silence()
{
    if (Qp *qp = std::exchange(carrier_, nullptr))
        qp->hang_up();
    claim_.reset();
    passive_.reset();
    for (const CmEvent &each : withdraw_events()) {
        if (each.id != this)
            delete &from(each.id);
    }
}

CmEvent CmId::event_of(rdma_cm_event_type type, int status, const zw_startup *peer)
{
    CmEvent news{{.id = this, .listen_id = nullptr, .event = type, .status = status, .param = {}}};
    rdma_conn_param &param = news.param.conn;

    if (peer == nullptr)
        return news;
    param.private_data_len = std::min<unsigned>(peer->private_length, ZW_CM_PRIVATE_MAX);
    param.initiator_depth = peer->ird;
    param.responder_resources = peer->ord;
    std::copy_n(peer->private_data, param.private_data_len, news.private_data.begin());
    return news;
}

void CmId::report(const CmEvent &news)
{
    events().push(news);
}

void CmId::settle_on(Device &device)
{
    if (device.cm_pd == nullptr)
        device.cm_pd = new Pd(Context::from(cm_context_of(device)), nullptr);
    if (pd == nullptr || verbs != device.cm_context)
        pd = device.cm_pd;
    verbs = device.cm_context;
    port_num = 1;
}

void CmId::set_addresses()
{
    rdma_ib_addr &gids = route.addr.addr.ibaddr;

    route.addr.src_sin6 = local_.six;
    route.addr.dst_sin6 = remote_.six;
    std::ranges::copy(gid_of(local_).raw, gids.sgid.raw);
    std::ranges::copy(gid_of(remote_).raw, gids.dgid.raw);
    gids.pkey = UINT16_MAX;
}

void CmId::set_option(int name, const void *value, size_t size)
{
    const bool is_byte = name == RDMA_OPTION_ID_TOS || name == RDMA_OPTION_ID_ACK_TIMEOUT;
    int number = 0;

    require(is_byte || name == RDMA_OPTION_ID_REUSEADDR || name == RDMA_OPTION_ID_AFONLY, EOPNOTSUPP);
    require(value != nullptr && size == (is_byte ? 1 : sizeof(number)), EINVAL);
    if (is_byte)
        number = *static_cast<const uint8_t *>(value);
    else
        memcpy(&number, value, size);

    if (name == RDMA_OPTION_ID_TOS)
        traffic_class_ = number;
    else if (name == RDMA_OPTION_ID_ACK_TIMEOUT)
        ack_timeout_ = std::min(number, 31);
    else if (name == RDMA_OPTION_ID_REUSEADDR)
        reuse_ = number != 0;
    else
        one_family_ = number != 0;
}

Socket CmId::bound_socket(const Address &address, const Device *device, bool needs_port) const
{
    Socket socket(address.family(), SOCK_STREAM);

    socket.set(IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, needs_port ? 0 : 1);
    socket.set_one_family(one_family_);
    // In a VRF, only then is the address this host's.
    if (device != nullptr)
        socket.bind_interface(device->netdev.index);
    // rdma_cm's ports have no TIME_WAIT to wait for, but are nobody else's while bound.
    socket.set_reuse(address.port() != 0);
    socket.bind(address);
    socket.set_reuse(reuse_);
    require(device != nullptr || address.is_wildcard() || address.is_loopback(), ENODEV);
    return socket;
}

void CmId::take_port(const Address &address, const Device *device, bool /*named*/)
{
    socket_ = bound_socket(address, device, true);
    local_ = socket_.local();
}

void CmId::claim_port(zw_port_space space)
{
    const Socket usual(local_.family(), SOCK_STREAM);

    claim_.emplace(space, local_,
                   !one_family_.value_or(socket_option<int>(usual.fd(), IPPROTO_IPV6, IPV6_V6ONLY) != 0));
}

void CmId::bind_to(const Address &address, bool named)
{
    require_stage(Stage::idle);

    // As in the kernel, a loopback address chooses no device yet. libfabric relies on that.
    Device *device = address.is_wildcard() || address.is_loopback() ? nullptr : Device::owning(address);

    take_port(address, device, named);
    if (device != nullptr)
        settle_on(*device);
    stage_ = Stage::bound;
    set_addresses();
}

void CmId::resolve_address(const sockaddr *source, const sockaddr *destination)
{
    Address target = checked_address(destination);
    Address from = stage_ == Stage::bound ? local_ : Address();

    require(stage_ == Stage::idle || stage_ == Stage::bound, EINVAL);
    if (stage_ == Stage::idle && source != nullptr && source->sa_family != AF_UNSPEC)
        from = checked_address(source);
    if (target.is_wildcard())
        target = loopback_of(target);
    require(from.is_wildcard() || from.family() == target.family(), EINVAL);
    if (target.family() == AF_INET6 && target.six.sin6_scope_id == 0)
        target.six.sin6_scope_id = from.six.sin6_scope_id;

    if (from.is_wildcard()) {
        const uint16_t port = from.port();

        if (const int error = error_of([&] { from = source_for(target); }))
            return report(event_of(RDMA_CM_EVENT_ADDR_ERROR, -error));
        from.set_port(port);
        if (Device::owning(from) == nullptr) {
            notice(text("no device has %s, from which %s is reached; see ZWARP_NETDEV",
                        from.host_name().c_str(), target.host_name().c_str()));
            return report(event_of(RDMA_CM_EVENT_ADDR_ERROR, -ENODEV));
        }
        socket_ = {};
        stage_ = Stage::idle;
    }
    if (stage_ == Stage::idle)
        bind_to(from, from.port() != 0);

    Device *device = Device::owning(local_);

    require(device != nullptr, ENODEV);
    settle_on(*device);
    remote_ = target;
    stage_ = Stage::address_resolved;
    set_addresses();
    report(event_of(RDMA_CM_EVENT_ADDR_RESOLVED));
}

void CmId::resolve_route()
{
    require_stage(Stage::address_resolved);
    stage_ = Stage::route_resolved;
    report(event_of(RDMA_CM_EVENT_ROUTE_RESOLVED));
}

void CmId::listen()
{
    if (stage_ == Stage::listening)
        return;
    if (stage_ == Stage::idle) {
        Address any;

        any.any.sa_family = AF_INET;
        bind(any);
    }
    require_stage(Stage::bound);
    // So that a bad setting is refused now, and each request finds its device open.
    for (Device *device : Device::list())
        cm_context_of(*device);
    start_listening();
    stage_ = Stage::listening;
}

void CmId::take_request(std::unique_ptr<Passive> passive)
{
    const Address local = passive->socket.local();
    Device *device = Device::known_to_own(local);

    if (device == nullptr || device->cm_context == nullptr)
        return notice(passive->remote.name() + " called " + local.name() + ", where no device listens");
    if (const int arrival = passive->socket.interface(); arrival != 0 && arrival != device->netdev.index &&
                                                         arrival != device->netdev.vrf &&
                                                         !local.is_loopback())
        return notice(passive->remote.name() + " called " + local.name() +
                      " by another interface than that address's");
    if (const int error = route_error(local, passive->remote, device->netdev.vrf))
        return notice("cannot answer " + passive->remote.name() + ": " + strerror(error));
    if (overflows(passive->peer, passive->remote))
        return;

    std::unique_ptr<CmId> request = id_for(*passive);

    if (request == nullptr)
        return;
    request->settle_on(*device);
    request->local_ = local.with_port(local_.port());
    request->remote_ = passive->remote;
    request->stage_ = Stage::requested;
    request->wake_by(passive->since + startup_time);
    request->passive_ = std::move(passive);

    CmEvent news = request->request_event();

    request->set_addresses();
    news.listen_id = this;
    if (events().push(news))
        (void)request.release();
}

zw_mpa_params CmId::mpa_params_of(const Settings &settings, const rdma_conn_param &offer)
{
    zw_mpa_params params = settings.mpa_params();

    params.ird = reads_of(offer.responder_resources);
    params.ord = reads_of(offer.initiator_depth);
    params.private_data = offer.private_data;
    params.private_length = offer.private_data != nullptr ? offer.private_data_len : 0;
    if (std::max(params.ird, params.ord) > ZW_MAX_READS)
        refuse(EINVAL, text("a connection has at most %d Reads", ZW_MAX_READS));
    return params;
}

void CmId::explain(int error, const zw_connect &active) const
{
    if (error == EADDRNOTAVAIL || error == EADDRINUSE)
        notice("cannot call " + remote_.name() + " from " + local_.name() + ", which is taken or gone");
    if (has_reply(active))
        overflows(active.peer, remote_);
    if (error == EPROTO)
        notice(remote_.name() + " does not speak MPA revision 1 or 2");
}

void CmId::reject(const void *private_data, uint8_t length)
{
    rdma_conn_param refusal{};

    require_stage(Stage::requested);
    refusal.private_data = private_data;
    refusal.private_data_len = length;

    const zw_mpa_params mpa_params = mpa_params_of(Settings::read(), refusal);

    if (const auto passive = std::move(passive_))
        passive->reject(mpa_params);
    stage_ = Stage::ended;
}

} // namespace zwarp::user
