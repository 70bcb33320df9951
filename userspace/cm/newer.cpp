// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The calls that librdmacm has gained since 44. They get their names as those of verbs/newer.cpp do.
#include "userspace/cm/cm_id.h"

namespace zwarp::user {

int write_cm_event(rdma_cm_id *id, unsigned type, int status, uint64_t argument) asm("rdma_write_cm_event");
int resolve_addrinfo(rdma_cm_id *id, const char *node, const char *service,
                     const rdma_addrinfo *hints) asm("rdma_resolve_addrinfo");
int query_addrinfo(rdma_cm_id *id, rdma_addrinfo **info) asm("rdma_query_addrinfo");

namespace {

constexpr unsigned addrinfo_resolved = 16, users_own_event = 18;
constexpr int ask_subnet_administrator = 0x10; // RAI_SA

// Older headers have neither the type nor the member for the argument.
void push_event(rdma_cm_id *id, unsigned type, int status, uint64_t argument)
{
    CmEvent news{};

    news.id = id;
    news.status = status;
    memcpy(&news.event, &type, sizeof(type));
    memcpy(&news.param, &argument, sizeof(argument));
    require(CmChannel::from(id->channel).events.push(news), ENOMEM);
}

} // namespace

int write_cm_event(rdma_cm_id *id, unsigned type, int status, uint64_t argument)
{
    return locked_call([&] {
        require(id != nullptr && type == users_own_event, EINVAL);
        push_event(id, type, status, argument);
    });
}

// As in librdmacm, the name is looked up before the call returns.
int resolve_addrinfo(rdma_cm_id *id, const char *node, const char *service, const rdma_addrinfo *hints)
{
    const int result = minus_one_unless([&] {
        rdma_addrinfo *list = nullptr;

        require(id != nullptr, EINVAL);
        require(hints == nullptr || (hints->ai_flags & ask_subnet_administrator) == 0, EOPNOTSUPP);
        if (const int failure = rdma_getaddrinfo(node, service, hints, &list))
            refuse(failure == -1 ? errno : ENXIO);

        decltype(CmId::resolved) found(list, rdma_freeaddrinfo);
        const Locked locked;

        require(CmId::from(id).resolved == nullptr, EBUSY);
        push_event(id, addrinfo_resolved, 0, 0);
        CmId::from(id).resolved = std::move(found);
    });

    return conclude(id, result);
}

int query_addrinfo(rdma_cm_id *id, rdma_addrinfo **info)
{
    return locked_call([&] {
        require(id != nullptr && info != nullptr, EINVAL);
        require(CmId::from(id).resolved != nullptr, ENOENT);
        *info = CmId::from(id).resolved.release();
    });
}

} // namespace zwarp::user
