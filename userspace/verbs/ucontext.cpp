// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The verbs on devices and contexts.
#include "userspace/verbs/ucontext.h"

#include <algorithm>

#include "lib/settings.h"
#include "lib/verbs/features.h"
#include "userspace/mem/mr.h"
#include "userspace/verbs/qp.h"

#undef ibv_query_port

namespace zwarp::user {
namespace {

constexpr uint16_t default_pkey = 0xffff;

Device &device_of(ibv_context *context)
{
    return Context::from(context).device;
}

int query_device_ex(ibv_context *context, const ibv_query_device_ex_input *input, ibv_device_attr_ex *attr,
                    size_t size)
{
    constexpr uint64_t nanosecond_clock_khz = 1'000'000;
    ibv_device_attr_ex known{};

    if (input != nullptr && input->comp_mask != 0)
        return EINVAL;
    known.orig_attr = describe_device(device_of(context));
    known.device_cap_flags_ex = known.orig_attr.device_cap_flags | ZW_DEVICE_ATOMIC_WRITE;
    if (can_populate()) {
        known.odp_caps = {ZW_ODP_GENERAL, {ZW_ODP_RC, ZW_ODP_UC, ZW_ODP_UD}};
        known.xrc_odp_caps = ZW_ODP_XRC;
    }
    known.phys_port_cnt_ex = 1;
    known.completion_timestamp_mask = UINT64_MAX;
    known.hca_core_clock = nanosecond_clock_khz;
    known.packet_pacing_caps = pacing_caps;
    give_sized(attr, size, known);
    return 0;
}

int query_port_sized(ibv_context *context, uint8_t port, ibv_port_attr *attr, size_t size)
{
    return locked_verb([&] {
        require(port == 1, EINVAL);
        Device::refresh();
        give_sized(attr, size, describe_port(device_of(context)));
    });
}

ibv_gid_entry gid_entry(ibv_context *context, uint32_t port, uint32_t index)
{
    const Device &device = device_of(context);
    ibv_gid_entry entry{};

    require(port == 1 && index < Device::gid_table_length(), EINVAL);
    Device::refresh();
    std::ranges::copy(device.gid(index).raw, entry.gid.raw);
    entry.gid_index = index;
    entry.port_num = port;
    entry.gid_type = Device::is_roce() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB;
    entry.ndev_ifindex = device.netdev.index;
    return entry;
}

} // namespace

ibv_device_attr describe_device(const Device &device)
{
    ibv_device_attr attr{};

    strcpy(attr.fw_ver, "0.0.0"); // NOLINT(clang-analyzer-security.insecureAPI.strcpy): it fits
    attr.node_guid = attr.sys_image_guid = device.guid;
    attr.vendor_id = ZW_VENDOR_ID;
    attr.vendor_part_id = ZW_DRIVER_ID;
    attr.device_cap_flags = IBV_DEVICE_PORT_ACTIVE_EVENT | IBV_DEVICE_SYS_IMAGE_GUID |
                            IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_MEM_MGT_EXTENSIONS |
                            IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B | IBV_DEVICE_XRC;
    attr.max_mr_size = ZW_MAX_MR_SIZE;
    attr.page_size_cap = getpagesize();
    attr.max_pd = device.pds.limit;
    attr.max_mr = device.mrs.limit;
    attr.max_mw = device.mws.limit;
    attr.max_cq = device.cqs.limit;
    attr.max_qp = device.qps.limit;
    attr.max_srq = device.srqs.limit;
    attr.max_ah = device.ahs.limit;
    attr.max_cqe = ZW_MAX_CQE;
    attr.max_qp_wr = attr.max_srq_wr = ZW_MAX_WR;
    attr.max_sge = attr.max_sge_rd = attr.max_srq_sge = ZW_MAX_SGE;
    attr.max_qp_rd_atom = attr.max_qp_init_rd_atom = ZW_MAX_READS;
    attr.max_res_rd_atom = ZW_MAX_READS * attr.max_qp;
    attr.atomic_cap = IBV_ATOMIC_HCA;
    attr.max_mcast_grp = ZW_MAX_GROUPS;
    attr.max_mcast_qp_attach = ZW_MAX_MEMBERS;
    attr.max_total_mcast_qp_attach = ZW_MAX_GROUPS * ZW_MAX_MEMBERS;
    attr.max_pkeys = 1;
    attr.phys_port_cnt = 1;
    return attr;
}

ibv_port_attr describe_port(const Device &device)
{
    constexpr uint8_t link_up = 5, disabled = 3, width_1x = 1, speed_qdr = 4;
    ibv_port_attr attr{};

    attr.state = device.netdev.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
    attr.phys_state = device.netdev.active ? link_up : disabled;
    attr.max_mtu = IBV_MTU_4096;
    attr.active_mtu = device.mtu();
    attr.port_cap_flags = IBV_PORT_CM_SUP | (Device::is_roce() ? IBV_PORT_IP_BASED_GIDS : 0);
    attr.flags = Device::is_roce() ? IBV_QPF_GRH_REQUIRED : 0;
    attr.max_msg_sz = ZW_MAX_MESSAGE;
    attr.gid_tbl_len = static_cast<int>(Device::gid_table_length());
    attr.pkey_tbl_len = 1;
    attr.active_width = width_1x;
    attr.active_speed = speed_qdr;
    attr.link_layer = IBV_LINK_LAYER_ETHERNET;
    return attr;
}

Context::Context(Device &device) : verbs_context{}, device(device)
{
    sz = sizeof(verbs_context);
    context.device = &device;
    context.cmd_fd = -1;
    context.async_fd = events.fd();
    context.num_comp_vectors = static_cast<int>(sysconf(_SC_NPROCESSORS_CONF));
    context.abi_compat = __VERBS_ABI_IS_EXTENDED;
    query_port = query_port_sized;
    query_device_ex = user::query_device_ex;
    query_rt_values = zwarp::query_rt_values;
    for (const auto install : {install_mr_verbs, install_mw_verbs, install_cq_verbs, install_srq_verbs,
                               install_qp_verbs, install_xrcd_verbs, install_odp_verbs})
        install(*this);
    // From now on, changes to the interface are events.
    Device::refresh();
    device.contexts.push_back(this);
}

Context::~Context()
{
    device.contexts.remove(this);
}

extern "C" {

ibv_device **ibv_get_device_list(int *count)
{
    if (count != nullptr)
        *count = 0;
    return locked_maker([&] {
        const std::vector<Device *> devices = Device::list();
        auto *list = new ibv_device *[devices.size() + 1] {};

        std::ranges::copy(devices, list);
        if (count != nullptr)
            *count = static_cast<int>(devices.size());
        return list;
    });
}

void ibv_free_device_list(ibv_device **list)
{
    delete[] list;
}

const char *ibv_get_device_name(ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(ibv_device *device)
{
    return static_cast<Device *>(device)->guid;
}

// It is the kernel's number for a device.
int ibv_get_device_index(ibv_device * /*device*/)
{
    return -1;
}

ibv_context *ibv_open_device(ibv_device *device)
{
    return locked_maker([&] { return &open_context(*static_cast<Device *>(device)).context; });
}

// As the kernel does, this ends whatever the program has left. Those objects' memory stays.
int ibv_close_device(ibv_context *context)
{
    return locked_verb([&] {
        Context &ours = Context::from(context);

        if (ours.users == 0 && !ours.events.has_reader()) {
            delete &ours;
            return;
        }
        for (const auto &[number, qp] : Qp::all()) {
            if (qp->is_only_of(context))
                qp->discard();
        }
    });
}

int ibv_query_device(ibv_context *context, ibv_device_attr *attr)
{
    *attr = describe_device(device_of(context));
    return 0;
}

// Programs built before ibv_port_attr grew come this way.
int ibv_query_port(ibv_context *context, uint8_t port, _compat_ibv_port_attr *attr)
{
    return query_port_sized(context, port, reinterpret_cast<ibv_port_attr *>(attr),
                            offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_gid(ibv_context *context, uint8_t port, int index, ibv_gid *gid)
{
    return locked_verb([&] { *gid = gid_entry(context, port, index).gid; }) == 0 ? 0 : -1;
}

int _ibv_query_gid_ex(ibv_context *context, uint32_t port, uint32_t index, ibv_gid_entry *entry,
                      uint32_t flags, size_t size)
{
    return locked_verb([&] {
        const ibv_gid_entry known = gid_entry(context, port, index);

        require(flags == 0 && size >= sizeof(known), EINVAL);
        require(gid_from(&known.gid) != zw_gid{}, ENODATA);
        give_sized(entry, size, known);
    });
}

ssize_t _ibv_query_gid_table(ibv_context *context, ibv_gid_entry *entries, size_t capacity, uint32_t flags,
                             size_t size)
{
    size_t count = 0;
    const int error = locked_verb([&] {
        Device::refresh();
        while (device_of(context).gid(count) != zw_gid{})
            count++;
        require(flags == 0 && size >= sizeof(*entries) && count <= capacity, EINVAL);
        for (size_t index = 0; index < count; index++)
            give_sized(reinterpret_cast<char *>(entries) + index * size, size, gid_entry(context, 1, index));
    });

    return error == 0 ? static_cast<ssize_t>(count) : -error;
}

// Private to rdma-core, whose ibv_devinfo calls it. 0 stands for InfiniBand and RoCE v1, and 1 for v2.
int ibv_query_gid_type(ibv_context *context, uint8_t port, unsigned index, int *type)
{
    return locked_call([&] {
        const ibv_gid_entry entry = gid_entry(context, port, index);

        *type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 && gid_from(&entry.gid) != zw_gid{} ? 1 : 0;
    });
}

int ibv_query_pkey(ibv_context * /*context*/, uint8_t port, int index, __be16 *pkey)
{
    *pkey = default_pkey;
    return minus_one_unless([&] { require(port == 1 && index == 0, EINVAL); });
}

int ibv_get_pkey_index(ibv_context * /*context*/, uint8_t port, __be16 pkey)
{
    return minus_one_unless([&] { require(port == 1 && pkey == default_pkey, ENOENT); });
}

int ibv_get_async_event(ibv_context *context, ibv_async_event *event)
{
    const auto taken = [event](const AsyncEvent &next) {
        *event = next.event;
        if (next.reported != nullptr)
            ++*next.reported;
    };

    return Context::from(context).events.take(taken) ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event *event)
{
    const auto &element = event->element;

    switch (event->event_type) {
    case IBV_EVENT_CQ_ERR:
        return acknowledge(*element.cq, element.cq->async_events_completed);
    case IBV_EVENT_SRQ_LIMIT_REACHED:
        return acknowledge(*element.srq, element.srq->events_completed);
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_SQ_DRAINED:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return acknowledge(*element.qp, element.qp->events_completed);
    default:
        return;
    }
}

} // extern "C"

Context &open_context(Device &device)
{
    device.counters.keep_in(Settings::read().counters_folder, device.name);
    return *new Context(device);
}

} // namespace zwarp::user
