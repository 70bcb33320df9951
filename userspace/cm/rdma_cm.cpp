// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// librdmacm's calls on channels, ids and events.
#include <fcntl.h>

#include <array>

#include "lib/verbs/object.h"
#include "userspace/cm/roce_id.h"

namespace zwarp::user {
namespace {

void drop_own_event(rdma_cm_id *id)
{
    if (id->event != nullptr)
        rdma_ack_cm_event(std::exchange(id->event, nullptr));
}

// A thread that poll() has told of an event would block for ever if the event went with its id;
// that of rping 59 does. An adapter's slow teardown gives it time, and so does this.
// Returns false if it is to be called again.
bool silence_once_read(CmId &id, Time deadline)
{
    CmChannel &channel = CmChannel::from(id.channel);

    if (channel.last_reader != std::thread::id() && channel.last_reader != std::this_thread::get_id() &&
        !channel.reader_is_away && !id.is_synchronous() && (fcntl(channel.fd, F_GETFL) & O_NONBLOCK) == 0 &&
        channel.events.has_any([&id](const CmEvent &each) { return each.id == &id; })) {
        if (Clock::now() < deadline)
            return false;
        channel.reader_is_away = true;
    }
    id.silence();
    return true;
}

// An iWARP device has no groups.
RoceId &roce_id(rdma_cm_id *id)
{
    require(Device::is_roce(), EOPNOTSUPP);
    return static_cast<RoceId &>(CmId::from(id));
}

} // namespace

int conclude(rdma_cm_id *id, int result)
{
    if (result != 0 || !CmId::from(id).is_synchronous())
        return result;
    drop_own_event(id);
    if (rdma_get_cm_event(id->channel, &id->event) != 0)
        return -1;
    if (id->event->status == 0)
        return 0;
    errno = id->event->event == RDMA_CM_EVENT_REJECTED ? ECONNREFUSED : std::abs(id->event->status);
    return -1;
}

extern "C" {

rdma_event_channel *rdma_create_event_channel()
{
    return locked_maker([]() -> rdma_event_channel * { return new CmChannel; });
}

// Programs do this while another thread is on its way back for an event; rping 44 is one.
// So a channel that another thread has read goes only with the next such.
void rdma_destroy_event_channel(rdma_event_channel *channel)
{
    locked_call([&] {
        static CmChannel *kept;
        CmChannel *gone = &CmChannel::from(channel);

        if (gone->last_reader != std::thread::id() && gone->last_reader != std::this_thread::get_id())
            std::swap(gone, kept);
        if (gone != nullptr)
            release(*gone);
    });
}

int rdma_get_cm_event(rdma_event_channel *channel, rdma_cm_event **event)
{
    CmEvent next{};
    const auto taken = [&](const CmEvent &first) {
        CmChannel::from(channel).last_reader = std::this_thread::get_id();
        CmChannel::from(channel).reader_is_away = false;
        next = first;
        next.holder().reported++;
        CmId::from(next.id).deliver(next);
    };

    if (!CmChannel::from(channel).events.take(taken))
        return -1;

    auto *given = new (std::nothrow) CmEvent(next);

    if (given == nullptr) {
        acknowledge(next.holder(), next.holder().acknowledged);
        errno = ENOMEM;
        return -1;
    }
    if (given->param.conn.private_data_len != 0)
        given->param.conn.private_data = given->private_data.data();
    *event = given;
    return 0;
}

int rdma_ack_cm_event(rdma_cm_event *event)
{
    return minus_one_unless([&] {
        require(event != nullptr, EINVAL);

        const std::unique_ptr<CmEvent> ours(static_cast<CmEvent *>(event));

        acknowledge(ours->holder(), ours->holder().acknowledged);
    });
}

int rdma_create_id(rdma_event_channel *channel, rdma_cm_id **id, void *context, rdma_port_space space)
{
    return locked_call([&] {
        // The others need InfiniBand's connection manager, which no iWARP device has.
        require(space == RDMA_PS_TCP || Device::is_roce(), EOPNOTSUPP);
        *id = Device::is_roce() ? new RoceId(channel, context, space)
                                : make_iwarp_id(channel, context).release();
    });
}

int rdma_destroy_id(rdma_cm_id *id)
{
    CmId &ours = CmId::from(id);

    drop_own_event(id);
    for (const Time deadline = Clock::now() + 200ms;; usleep(100)) {
        bool silenced = false;

        if (locked_call([&] { silenced = silence_once_read(ours, deadline); }) != 0)
            return -1;
        if (silenced)
            break;
    }
    await_acknowledgements(ours, ours.acknowledged, ours.reported);
    return locked_call([&] {
        // Whoever held its events may have gone on using it.
        ours.silence();
        delete &ours;
    });
}

int rdma_migrate_id(rdma_cm_id *id, rdma_event_channel *channel)
{
    CmId &ours = CmId::from(id);
    uint32_t on_old_channel = 0;

    if (channel == nullptr && ours.is_synchronous())
        return minus_one_unless([] { refuse(EINVAL); });
    drop_own_event(id);
    if (locked_call([&] {
            ours.move_to(channel);
            on_old_channel = ours.reported;
        }) != 0)
        return -1;
    await_acknowledgements(ours, ours.acknowledged, on_old_channel);
    return 0;
}

int rdma_set_option(rdma_cm_id *id, int level, int name, void *value, size_t size)
{
    return locked_call([&] {
        require(level == RDMA_OPTION_ID, EOPNOTSUPP);
        CmId::from(id).set_option(name, value, size);
    });
}

int rdma_bind_addr(rdma_cm_id *id, sockaddr *address)
{
    return locked_call([&] { CmId::from(id).bind(checked_address(address)); });
}

int rdma_resolve_addr(rdma_cm_id *id, sockaddr *source, sockaddr *destination, int /*timeout_ms*/)
{
    return conclude(id, locked_call([&] { CmId::from(id).resolve_address(source, destination); }));
}

int rdma_resolve_route(rdma_cm_id *id, int /*timeout_ms*/)
{
    return conclude(id, locked_call([&] { CmId::from(id).resolve_route(); }));
}

// A burst of requests is lost if the backlog is small, so it is not taken as a limit.
int rdma_listen(rdma_cm_id *id, int /*backlog*/)
{
    return locked_call([&] { CmId::from(id).listen(); });
}

int rdma_connect(rdma_cm_id *id, rdma_conn_param *offer)
{
    return conclude(id, locked_call([&] { CmId::from(id).connect(offer); }));
}

int rdma_accept(rdma_cm_id *id, rdma_conn_param *offer)
{
    bool has_event = false;
    const int result = locked_call([&] { has_event = CmId::from(id).accept(offer); });

    if (result == 0 && CmId::from(id).is_synchronous())
        drop_own_event(id);
    return has_event ? conclude(id, result) : result;
}

int rdma_reject(rdma_cm_id *id, const void *private_data, uint8_t length)
{
    return locked_call([&] { CmId::from(id).reject(private_data, length); });
}

int rdma_reject_ece(rdma_cm_id *id, const void *private_data, uint8_t length)
{
    return rdma_reject(id, private_data, length);
}

int rdma_disconnect(rdma_cm_id *id)
{
    send_early_requests([&] { return CmId::from(id).carrier(); });

    bool has_event = false;
    const int result = locked_call([&] { has_event = CmId::from(id).disconnect(); });

    return has_event ? conclude(id, result) : result;
}

int rdma_establish(rdma_cm_id *id)
{
    return locked_call([&] { CmId::from(id).establish(); });
}

int rdma_notify(rdma_cm_id *id, ibv_event_type /*event*/)
{
    return locked_call([&] { CmId::from(id).notify(); });
}

int rdma_init_qp_attr(rdma_cm_id *id, ibv_qp_attr *attr, int *mask)
{
    return locked_call([&] {
        ibv_qp_attr found{};

        require(id->verbs != nullptr, EINVAL);
        found.qp_state = attr->qp_state;
        *mask = CmId::from(id).init_qp_attr(found);
        *attr = found;
    });
}

// These are options of a vendor's, and this one has none.
int rdma_set_local_ece(rdma_cm_id *id, ibv_ece *ece)
{
    return minus_one_unless([&] {
        require(id != nullptr && id->qp == nullptr && ece != nullptr && ece->vendor_id != 0 &&
                    ece->comp_mask == 0,
                EINVAL);
    });
}

int rdma_get_remote_ece(rdma_cm_id *id, ibv_ece *ece)
{
    return minus_one_unless([&] {
        require(id != nullptr && id->qp == nullptr && ece != nullptr, EINVAL);
        *ece = {};
    });
}

int rdma_join_multicast_ex(rdma_cm_id *id, rdma_cm_join_mc_attr_ex *attr, void *context)
{
    return conclude(id, locked_call([&] {
                        const bool has_flags = (attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS) != 0;

                        require(attr->comp_mask < RDMA_CM_JOIN_MC_ATTR_RESERVED, EOPNOTSUPP);
                        require((attr->comp_mask & RDMA_CM_JOIN_MC_ATTR_ADDRESS) != 0 && has_flags &&
                                    attr->join_flags < RDMA_MC_JOIN_FLAG_RESERVED,
                                EINVAL);
                        roce_id(id).join(checked_address(attr->addr),
                                         attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context);
                    }));
}

int rdma_join_multicast(rdma_cm_id *id, sockaddr *group, void *context)
{
    return conclude(id, locked_call([&] { roce_id(id).join(checked_address(group), false, context); }));
}

int rdma_leave_multicast(rdma_cm_id *id, sockaddr *group)
{
    return locked_call([&] { roce_id(id).leave(checked_address(group)); });
}

__be16 rdma_get_src_port(rdma_cm_id *id)
{
    return id->route.addr.src_sin.sin_port;
}

__be16 rdma_get_dst_port(rdma_cm_id *id)
{
    return id->route.addr.dst_sin.sin_port;
}

ibv_context **rdma_get_devices(int *count)
{
    if (count != nullptr)
        *count = 0;
    return locked_maker([&] {
        const std::vector<Device *> devices = Device::list();
        auto list = std::make_unique<ibv_context *[]>(devices.size() + 1);

        std::ranges::transform(devices, list.get(), [](Device *device) { return cm_context_of(*device); });
        if (count != nullptr)
            *count = static_cast<int>(devices.size());
        return list.release();
    });
}

void rdma_free_devices(ibv_context **list)
{
    delete[] list;
}

} // extern "C"

} // namespace zwarp::user
