// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// librdmacm's conveniences: an id's own queues, and endpoints made from names.
#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include "lib/verbs/features.h"
#include "userspace/cm/cm_id.h"

namespace zwarp::user {
namespace {

template <typename Object>
Object *made(Object *object)
{
    require(object != nullptr, errno);
    return object;
}

// A CQ that the id makes for a program that has passed none.
struct OwnCq {
    ibv_cq *create(rdma_cm_id &id, uint32_t entries) const
    {
        if (channel == nullptr)
            channel = made(ibv_create_comp_channel(id.verbs));
        if (cq == nullptr)
            cq = made(ibv_create_cq(id.verbs, std::max<int>(entries, 1), &id, channel, 0));
        return cq;
    }

    void destroy() const
    {
        if (cq != nullptr)
            ibv_destroy_cq(std::exchange(cq, nullptr));
        if (channel != nullptr)
            ibv_destroy_comp_channel(std::exchange(channel, nullptr));
    }

    ibv_cq *&cq;
    ibv_comp_channel *&channel;
};

void destroy_own_cqs(rdma_cm_id &id)
{
    OwnCq{id.send_cq, id.send_cq_channel}.destroy();
    if (id.srq == nullptr || !Srq::from(id.srq).xrc)
        OwnCq{id.recv_cq, id.recv_cq_channel}.destroy();
}

void create_id_qp(rdma_cm_id &id, ibv_qp_init_attr_ex &attr)
{
    if ((attr.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || attr.pd == nullptr) {
        attr.comp_mask |= IBV_QP_INIT_ATTR_PD;
        attr.pd = id.pd;
    }
    if (attr.srq == nullptr)
        attr.srq = id.srq;
    if (attr.send_cq == nullptr && attr.qp_type != IBV_QPT_XRC_RECV)
        attr.send_cq = OwnCq{id.send_cq, id.send_cq_channel}.create(id, attr.cap.max_send_wr);
    if (attr.recv_cq == nullptr && !is_xrc(attr.qp_type)) {
        const uint32_t shared = attr.srq != nullptr ? Srq::from(attr.srq).receives.ring.entries() : 0;

        attr.recv_cq =
            OwnCq{id.recv_cq, id.recv_cq_channel}.create(id, std::max(attr.cap.max_recv_wr, shared));
    }
    id.qp = made(verbs_get_ctx(id.verbs)->create_qp_ex(id.verbs, &attr));
    if (const int error = locked_verb([&] { CmId::from(&id).prepare_qp(); })) {
        ibv_destroy_qp(std::exchange(id.qp, nullptr));
        refuse(error);
    }
    id.pd = attr.pd;
}

// Each part of an rdma_addrinfo is malloc()'s: libfabric adds entries of its own to a list, for us to free.
void set_address(sockaddr *&field, socklen_t &length, const Address &address)
{
    free(std::exchange(field, static_cast<sockaddr *>(made(malloc(address.size())))));
    length = address.size();
    memcpy(field, &address.any, length);
}

void set_source(rdma_addrinfo &info, const Address &address)
{
    set_address(info.ai_src_addr, info.ai_src_len, address);
    info.ai_family = address.family();
}

void set_destination(rdma_addrinfo &info, const Address &address)
{
    set_address(info.ai_dst_addr, info.ai_dst_len, address);
    info.ai_family = address.family();
}

// Returns as getaddrinfo() does.
int look_up(const char *node, const char *service, const rdma_addrinfo &hints, rdma_addrinfo &info)
{
    const bool passive = (hints.ai_flags & RAI_PASSIVE) != 0;
    addrinfo wanted{};
    addrinfo *found = nullptr;

    wanted.ai_flags =
        (passive ? AI_PASSIVE : 0) | ((hints.ai_flags & RAI_NUMERICHOST) != 0 ? AI_NUMERICHOST : 0);
    wanted.ai_family =
        hints.ai_family == AF_INET || hints.ai_family == AF_INET6 ? hints.ai_family : AF_UNSPEC;
    wanted.ai_socktype = SOCK_STREAM;
    if (const int error = getaddrinfo(node, service, &wanted, &found))
        return error;

    const std::unique_ptr<addrinfo, void (*)(addrinfo *)> owner(found, freeaddrinfo);

    (passive ? set_source : set_destination)(info, Address(found->ai_addr));
    return 0;
}

void open_endpoint(rdma_cm_id *id, const rdma_addrinfo &info, ibv_pd *pd, ibv_qp_init_attr *attr)
{
    constexpr int timeout_ms = 2000;

    if (attr != nullptr)
        attr->qp_type = static_cast<ibv_qp_type>(info.ai_qp_type);
    if ((info.ai_flags & RAI_PASSIVE) != 0) {
        checked(rdma_bind_addr(id, info.ai_src_addr));
        if (pd != nullptr)
            id->pd = pd;
        if (attr != nullptr)
            CmId::from(id).recipe = *attr;
        return;
    }
    checked(rdma_resolve_addr(id, info.ai_src_addr, info.ai_dst_addr, timeout_ms));
    checked(rdma_resolve_route(id, timeout_ms));
    if (attr != nullptr)
        checked(rdma_create_qp(id, pd, attr));
}

} // namespace

extern "C" {

int rdma_create_qp_ex(rdma_cm_id *id, ibv_qp_init_attr_ex *attr)
{
    ibv_qp_init_attr_ex filled = *attr;

    if (id->verbs == nullptr || id->qp != nullptr)
        return minus_one_unless([] { refuse(EINVAL); });
    if (const int error = error_of([&] { create_id_qp(*id, filled); })) {
        destroy_own_cqs(*id);
        errno = error;
        return -1;
    }
    *attr = filled;
    return 0;
}

int rdma_create_qp(rdma_cm_id *id, ibv_pd *pd, ibv_qp_init_attr *attr)
{
    ibv_qp_init_attr_ex extended{};

    // It starts with the same fields.
    memcpy(&extended, attr, offsetof(ibv_qp_init_attr_ex, comp_mask));
    extended.comp_mask = IBV_QP_INIT_ATTR_PD;
    extended.pd = pd;

    const int result = rdma_create_qp_ex(id, &extended);

    memcpy(attr, &extended, offsetof(ibv_qp_init_attr_ex, comp_mask));
    return result;
}

void rdma_destroy_qp(rdma_cm_id *id)
{
    if (id->qp != nullptr)
        ibv_destroy_qp(std::exchange(id->qp, nullptr));
    destroy_own_cqs(*id);
}

int rdma_create_srq_ex(rdma_cm_id *id, ibv_srq_init_attr_ex *attr)
{
    return minus_one_unless([&] {
        require(id->verbs != nullptr && id->srq == nullptr, EINVAL);
        if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr->pd == nullptr) {
            attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
            attr->pd = id->pd;
        }
        if (is_xrc(*attr) && ((attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ) == 0 || attr->cq == nullptr)) {
            attr->comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
            attr->cq = OwnCq{id->recv_cq, id->recv_cq_channel}.create(*id, attr->attr.max_wr);
        }
        id->srq = made(verbs_get_ctx(id->verbs)->create_srq_ex(id->verbs, attr));
        id->pd = attr->pd;
    });
}

int rdma_create_srq(rdma_cm_id *id, ibv_pd *pd, ibv_srq_init_attr *attr)
{
    ibv_srq_init_attr_ex extended{};

    extended.srq_context = attr->srq_context;
    extended.attr = attr->attr;
    extended.comp_mask = IBV_SRQ_INIT_ATTR_PD;
    extended.pd = pd;

    const int result = rdma_create_srq_ex(id, &extended);

    attr->attr = extended.attr;
    return result;
}

void rdma_destroy_srq(rdma_cm_id *id)
{
    if (id->srq != nullptr)
        ibv_destroy_srq(std::exchange(id->srq, nullptr));
    if (id->qp == nullptr)
        destroy_own_cqs(*id);
}

int rdma_getaddrinfo(const char *node, const char *service, const rdma_addrinfo *given,
                     rdma_addrinfo **result)
{
    const rdma_addrinfo hints = given != nullptr ? *given : rdma_addrinfo{};
    int failure = 0;
    const int status = minus_one_unless([&] {
        std::unique_ptr<rdma_addrinfo, void (*)(rdma_addrinfo *)> info(
            static_cast<rdma_addrinfo *>(made(calloc(1, sizeof(rdma_addrinfo)))), rdma_freeaddrinfo);
        const bool datagrams = hints.ai_qp_type == IBV_QPT_UD || hints.ai_port_space == RDMA_PS_UDP;

        require(node != nullptr || service != nullptr || given != nullptr, EINVAL);
        info->ai_flags = hints.ai_flags;
        info->ai_family = hints.ai_family;
        info->ai_qp_type = hints.ai_qp_type != 0 ? hints.ai_qp_type : datagrams ? IBV_QPT_UD : IBV_QPT_RC;
        info->ai_port_space = hints.ai_port_space != 0 ? hints.ai_port_space
                              : datagrams              ? RDMA_PS_UDP
                                                       : RDMA_PS_TCP;
        if (hints.ai_src_len != 0)
            set_source(*info, checked_address(hints.ai_src_addr));
        if (hints.ai_dst_len != 0)
            set_destination(*info, checked_address(hints.ai_dst_addr));
        if (node != nullptr || service != nullptr)
            failure = look_up(node, service, hints, *info);
        if (failure == 0)
            *result = info.release();
    });

    return status != 0 ? status : failure;
}

void rdma_freeaddrinfo(rdma_addrinfo *list)
{
    while (list != nullptr) {
        free(list->ai_src_addr);
        free(list->ai_dst_addr);
        free(list->ai_src_canonname);
        free(list->ai_dst_canonname);
        free(list->ai_route);
        free(list->ai_connect);
        free(std::exchange(list, list->ai_next));
    }
}

int rdma_create_ep(rdma_cm_id **id, rdma_addrinfo *info, ibv_pd *pd, ibv_qp_init_attr *attr)
{
    rdma_cm_id *fresh = nullptr;

    if (rdma_create_id(nullptr, &fresh, nullptr, static_cast<rdma_port_space>(info->ai_port_space)) != 0)
        return -1;
    if (const int error = error_of([&] { open_endpoint(fresh, *info, pd, attr); })) {
        rdma_destroy_ep(fresh);
        errno = error;
        return -1;
    }
    *id = fresh;
    return 0;
}

void rdma_destroy_ep(rdma_cm_id *id)
{
    rdma_destroy_qp(id);
    rdma_destroy_srq(id);
    rdma_destroy_id(id);
}

// The request's id keeps its event until it is accepted.
int rdma_get_request(rdma_cm_id *listener, rdma_cm_id **id)
{
    auto recipe = CmId::from(listener).recipe;
    rdma_cm_event *event = nullptr;

    if (!CmId::from(listener).is_synchronous())
        return minus_one_unless([] { refuse(EINVAL); });
    if (rdma_get_cm_event(listener->channel, &event) != 0)
        return -1;

    rdma_cm_id *request = event->id;

    request->event = event;
    if (recipe && rdma_create_qp(request, listener->pd, &*recipe) != 0) {
        const int error = errno;

        rdma_destroy_id(request);
        errno = error;
        return -1;
    }
    *id = request;
    return 0;
}

} // extern "C"

} // namespace zwarp::user
