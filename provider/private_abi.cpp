// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// libibverbs takes a provider's verbs as a table of functions. The table's order
// is private and changes between releases, even under one ABI number, so we
// learn it by experiment. A scratch context with no device behind it is given a
// table of distinct markers. For most verbs the library copies the marker into a
// public field, where we can read it. For the others we call the public function
// and see which marker runs.
//
// Only the structures below are taken on trust. They are the same under every
// ABI number in known_abis, which is why any other number is refused.
#include "provider/private_abi.h"

#include <dlfcn.h>
#include <sys/types.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "uapi/zwarp_abi.h"

namespace zwarp {
namespace {

// build.mk reads this line, and gives the library a file name for each number.
constexpr std::array known_abis{34, 57, 59, 64, 65};

// Generous bounds on what the library keeps to itself.
constexpr size_t max_slots = 192;
constexpr size_t max_context_size = 4096;

struct DeviceMatch {
    static constexpr uint8_t by_driver_id = 3;

    void *cookie = nullptr;
    uint64_t driver_id = 0;
    std::array<uint16_t, 2> pci_ids{};
    uint8_t method = 0; // 0 ends a list
};

struct LibraryDevice : ibv_device {
    const void *driver;
    int references;
    std::array<std::byte, 512> rest;
};

// The front of what the library has learnt about a device before it offers it to us.
struct FoundDevice {
    std::array<void *, 4> links;
    unsigned flags;
    std::array<char, IBV_SYSFS_NAME_MAX> uverbs_name;
    dev_t number;
    std::array<char, IBV_SYSFS_NAME_MAX + IBV_SYSFS_PATH_MAX + 512> names;
    uint64_t guid;
    uint32_t driver_id;
    ibv_node_type node_type;
};

struct LibraryDriver {
    const char *name;
    uint32_t oldest_kernel_abi;
    uint32_t newest_kernel_abi;
    const DeviceMatch *matches;
    void *unused_static_list;
    void *unused_match_callback;
    void *(*open)(ibv_device *, int command_fd, void *);
    void *unused_import_callback;
    LibraryDevice *(*new_device)(FoundDevice *);
    void (*free_device)(LibraryDevice *);
};

using Slot = void (*)();
using Table = std::array<Slot, max_slots>;

// The library's own context, `void *` here, ends with the public ibv_context.
struct Binding {
    void (*register_driver)(const LibraryDriver *);
    void *(*new_context)(ibv_device *, int command_fd, size_t size, void *offset, uint32_t driver_id);
    void (*set_table)(void *, const Slot *);
    void (*end_context)(void *);

    size_t public_offset;
    size_t context_size;
    size_t extended_flag_offset;
    std::byte extended_flag;
    ibv_node_type node_type;
    Table table;
    Verbs verbs;
};

// Written once, before the library can call us.
Binding binding;

ibv_context *public_part(void *context)
{
    return reinterpret_cast<ibv_context *>(static_cast<std::byte *>(context) + binding.public_offset);
}

void free_context(void *context)
{
    binding.end_context(context);
    std::free(context);
}

void *open_device(ibv_device *device, int command_fd, void * /*vendor_data*/)
{
    void *context = binding.new_context(device, command_fd, binding.public_offset + binding.context_size,
                                        nullptr, ZW_DRIVER_ID);
    if (context == nullptr)
        return nullptr;

    if (const int error = binding.verbs.open_context(public_part(context))) {
        free_context(context);
        errno = error;
        return nullptr;
    }
    binding.set_table(context, binding.table.data());
    return context;
}

void close_device(ibv_context *context)
{
    binding.verbs.close_context(context);
    free_context(reinterpret_cast<std::byte *>(context) - binding.public_offset);
}

// When new_device returns, the library overwrites the device's node and transport
// types from this record. Programs read them before they open anything.
void set_node_type(FoundDevice &found)
{
    // A RoCE link is a channel adapter already.
    if (found.driver_id == ZW_DRIVER_ID &&
        (found.node_type == IBV_NODE_RNIC || found.node_type == binding.node_type))
        found.node_type = binding.node_type;
    else
        (void)std::fputs(
            "zwarp: ZWARP_TRANSPORT is ignored: this libibverbs describes devices in an unknown layout\n",
            stderr);
}

LibraryDevice *new_device(FoundDevice *found)
{
    if (binding.node_type != IBV_NODE_RNIC)
        set_node_type(*found);
    return static_cast<LibraryDevice *>(std::calloc(1, sizeof(LibraryDevice)));
}

void free_device(LibraryDevice *device)
{
    std::free(device);
}

constexpr std::array matches{
    DeviceMatch{.driver_id = ZW_DRIVER_ID, .method = DeviceMatch::by_driver_id},
    DeviceMatch{},
};

constexpr LibraryDriver driver{
    .name = "zwarp",
    // The library would drop a device of another version without naming the cure. Opening it does.
    .oldest_kernel_abi = 0,
    .newest_kernel_abi = UINT32_MAX,
    .matches = matches.data(),
    .unused_static_list = nullptr,
    .unused_match_callback = nullptr,
    .open = open_device,
    .unused_import_callback = nullptr,
    .new_device = new_device,
    .free_device = free_device,
};

bool refuse(const char *problem, const char *subject = "")
{
    (void)std::fprintf(stderr, "zwarp: cannot bind this libibverbs, so no device is offered: %s%s\n", problem,
                       subject);
    return false;
}

template <typename Function>
bool look_up(void *library, const char *name, Function *&function)
{
    function = reinterpret_cast<Function *>(dlsym(library, name));
    return function != nullptr;
}

template <typename Function>
bool require(void *library, const char *name, Function *&function)
{
    return look_up(library, name, function) || refuse("it lacks ", name);
}

bool find_entry_points(void *library)
{
    const bool known = std::ranges::any_of(known_abis, [library](int abi) {
        std::array<char, 64> name{};

        (void)std::snprintf(name.data(), name.size(), "verbs_register_driver_%d", abi);
        return look_up(library, name.data(), binding.register_driver);
    });

    if (!known)
        return refuse("its private ABI is unknown");
    return require(library, "_verbs_init_and_alloc_context", binding.new_context) &&
           require(library, "verbs_set_ops", binding.set_table) &&
           require(library, "verbs_uninit_context", binding.end_context);
}

// The library's context grows at the front. The public part starts with the
// device pointer, and the word before that is the size of the whole.
bool find_public_part(const void *scratch, const ibv_device *device)
{
    const auto *bytes = static_cast<const std::byte *>(scratch);

    for (size_t offset = sizeof(verbs_context::sz); offset + sizeof(ibv_context) <= max_context_size;
         offset += alignof(ibv_context)) {
        const auto *candidate = reinterpret_cast<const ibv_context *>(bytes + offset);
        size_t size = 0;

        std::memcpy(&size, bytes + offset - sizeof(size), sizeof(size));
        if (candidate->device == device && size == offset + sizeof(ibv_context) &&
            candidate->abi_compat == __VERBS_ABI_IS_EXTENDED) {
            binding.public_offset = offset;
            return true;
        }
    }
    return refuse("its context has an unknown layout");
}

size_t last_marker;

template <size_t Index>
int marker()
{
    last_marker = Index;
    return EOPNOTSUPP;
}

template <typename Function>
Slot to_slot(Function *function)
{
    return reinterpret_cast<Slot>(function);
}

template <size_t... Index>
Table make_markers(std::index_sequence<Index...> /*indices*/)
{
    return {to_slot(marker<Index>)...};
}

template <typename Function>
bool place(const char *name, size_t slot, Function *verb)
{
    if (slot >= max_slots || binding.table[slot] != nullptr)
        return refuse("there is no place for ", name);
    binding.table[slot] = to_slot(verb);
    return true;
}

// The slot that a public field was copied from, or max_slots.
template <typename Function>
size_t slot_copied_to(const Table &markers, Function *field)
{
    return static_cast<size_t>(std::ranges::find(markers, to_slot(field)) - markers.begin());
}

bool place_copied_verbs(const Table &markers, const verbs_context &more)
{
    const ibv_context_ops &ops = more.context.ops;
    const Verbs &verbs = binding.verbs;
    const auto copied = [&markers](const char *name, auto *field, auto *verb) {
        return place(name, slot_copied_to(markers, field), verb);
    };

    return copied("ibv_alloc_pd", ops._compat_alloc_pd, verbs.alloc_pd) &&
           copied("ibv_alloc_parent_domain", more.alloc_parent_domain, verbs.alloc_parent_domain) &&
           copied("ibv_dealloc_pd", ops._compat_dealloc_pd, verbs.dealloc_pd) &&
           copied("ibv_reg_mr", ops._compat_reg_mr, verbs.reg_mr) &&
           copied("ibv_rereg_mr", ops._compat_rereg_mr, verbs.rereg_mr) &&
           copied("ibv_dereg_mr", ops._compat_dereg_mr, verbs.dereg_mr) &&
           copied("ibv_alloc_mw", ops.alloc_mw, verbs.alloc_mw) &&
           copied("ibv_bind_mw", ops.bind_mw, verbs.bind_mw) &&
           copied("ibv_dealloc_mw", ops.dealloc_mw, verbs.dealloc_mw) &&
           copied("ibv_create_ah", ops._compat_create_ah, verbs.create_ah) &&
           copied("ibv_destroy_ah", ops._compat_destroy_ah, verbs.destroy_ah) &&
           copied("ibv_create_cq", ops._compat_create_cq, verbs.create_cq) &&
           copied("ibv_poll_cq", ops.poll_cq, verbs.poll_cq) &&
           copied("ibv_req_notify_cq", ops.req_notify_cq, verbs.req_notify_cq) &&
           copied("ibv_resize_cq", ops._compat_resize_cq, verbs.resize_cq) &&
           copied("ibv_destroy_cq", ops._compat_destroy_cq, verbs.destroy_cq) &&
           copied("ibv_create_srq", ops._compat_create_srq, verbs.create_srq) &&
           copied("ibv_create_srq_ex", more.create_srq_ex, verbs.create_srq_ex) &&
           copied("ibv_modify_srq", ops._compat_modify_srq, verbs.modify_srq) &&
           copied("ibv_query_srq", ops._compat_query_srq, verbs.query_srq) &&
           copied("ibv_post_srq_recv", ops.post_srq_recv, verbs.post_srq_recv) &&
           copied("ibv_destroy_srq", ops._compat_destroy_srq, verbs.destroy_srq) &&
           copied("ibv_create_qp", ops._compat_create_qp, verbs.create_qp) &&
           copied("ibv_create_qp_ex", more.create_qp_ex, verbs.create_qp_ex) &&
           copied("ibv_modify_qp", ops._compat_modify_qp, verbs.modify_qp) &&
           copied("ibv_modify_qp_rate_limit", more.modify_qp_rate_limit, verbs.limit_qp_rate) &&
           copied("ibv_query_qp", ops._compat_query_qp, verbs.query_qp) &&
           copied("ibv_post_send", ops.post_send, verbs.post_send) &&
           copied("ibv_post_recv", ops.post_recv, verbs.post_recv) &&
           copied("ibv_attach_mcast", ops._compat_attach_mcast, verbs.attach_mcast) &&
           copied("ibv_detach_mcast", ops._compat_detach_mcast, verbs.detach_mcast) &&
           copied("ibv_destroy_qp", ops._compat_destroy_qp, verbs.destroy_qp) &&
           copied("ibv_advise_mr", more.advise_mr, verbs.advise_mr) &&
           copied("ibv_open_xrcd", more.open_xrcd, verbs.open_xrcd) &&
           copied("ibv_close_xrcd", more.close_xrcd, verbs.close_xrcd) &&
           copied("ibv_get_srq_num", more.get_srq_num, verbs.get_srq_num) &&
           copied("ibv_open_qp", more.open_qp, verbs.open_qp) &&
           copied("ibv_query_rt_values_ex", more.query_rt_values, verbs.query_rt_values);
}

// This one has no copy, and no public function reaches it on a scratch context.
// The table is sorted by name, so it is the only slot between two that we can find.
bool place_create_cq_ex(const Table &markers, const verbs_context &more)
{
    const size_t slot = slot_copied_to(markers, more.context.ops._compat_create_cq) + 1;
    const bool enclosed = slot_copied_to(markers, more.ibv_create_flow) == slot + 1;

    return place("ibv_create_cq_ex", enclosed ? slot : max_slots, binding.verbs.create_cq_ex);
}

// The slot that a public function ends up in, or max_slots.
template <typename... Arguments>
size_t slot_called_by(void *library, const char *name, Arguments... arguments)
{
    int (*function)(Arguments...) = nullptr;

    last_marker = max_slots;
    if (look_up(library, name, function))
        function(arguments...);
    return last_marker;
}

bool place_hidden_verbs(void *library, ibv_context *context)
{
    const Verbs &verbs = binding.verbs;
    const auto called = [=](const char *name, auto *verb, auto... arguments) {
        return place(name, slot_called_by(library, name, context, arguments...), verb);
    };
    ibv_device_attr device{};
    ibv_port_attr port{};
    LibraryQp qp{};

    // Old releases lack this one, and on some processors the library answers it alone.
    const char *const in_order = "ibv_query_qp_data_in_order";
    qp.qp_base.context = context;
    const size_t slot = slot_called_by(library, in_order, &qp.qp_base, IBV_WR_RDMA_WRITE, 0U);

    return (slot == max_slots || place(in_order, slot, verbs.query_qp_data_in_order)) &&
           called("ibv_query_device", verbs.query_device, &device) &&
           called("ibv_query_port", verbs.query_port, uint8_t{1}, &port) &&
           called("ibv_close_device", close_device);
}

// Finds the bit that ibv_qp_to_qp_ex tests. It has to lie behind the calls that we
// fill in, and inside LibraryQp, or the library would take our fields for it.
bool find_extended_flag(void *library)
{
    constexpr size_t first = offsetof(ibv_qp_ex, wr_abort) + sizeof(ibv_qp_ex::wr_abort);
    struct {
        LibraryQp qp;
        std::array<uint8_t, 1024> beyond;
    } scratch{};
    auto *bytes = reinterpret_cast<std::byte *>(&scratch.qp);
    ibv_qp_ex *(*to_extended)(ibv_qp *) = nullptr;

    if (!require(library, "ibv_qp_to_qp_ex", to_extended))
        return false;

    scratch.beyond.fill(UINT8_MAX);
    if (to_extended(&scratch.qp.qp_base) == nullptr) {
        for (size_t bit = first * CHAR_BIT; bit < sizeof(LibraryQp) * CHAR_BIT; bit++) {
            binding.extended_flag_offset = bit / CHAR_BIT;
            binding.extended_flag = std::byte{1} << bit % CHAR_BIT;
            mark_extended(scratch.qp);
            if (to_extended(&scratch.qp.qp_base) == &scratch.qp)
                return true;
            bytes[binding.extended_flag_offset] = {};
        }
    }
    return refuse("its QP has an unknown layout");
}

bool fill_table(void *library)
{
    LibraryDevice device{};

    // Or the library would free the device together with the context.
    device.references = 1;
    void *scratch = binding.new_context(&device, -1, max_context_size, nullptr, ZW_DRIVER_ID);
    if (scratch == nullptr)
        return refuse("it cannot make a context");

    bool filled = find_public_part(scratch, &device);
    if (filled) {
        const Table markers = make_markers(std::make_index_sequence<max_slots>());
        const verbs_context &more = *verbs_get_ctx(public_part(scratch));

        binding.set_table(scratch, markers.data());
        filled = place_copied_verbs(markers, more) && place_create_cq_ex(markers, more) &&
                 place_hidden_verbs(library, public_part(scratch));
    }
    free_context(scratch);
    return filled;
}

} // namespace

void mark_extended(LibraryQp &qp)
{
    reinterpret_cast<std::byte *>(&qp)[binding.extended_flag_offset] |= binding.extended_flag;
}

bool has_room_for_atomic_write()
{
    return binding.extended_flag_offset > offsetof(ibv_qp_ex, wr_atomic_write);
}

bool register_provider(void *library, const Verbs &verbs, size_t context_size, ibv_node_type node_type)
{
    // To dlsym, a null handle would mean the whole process.
    if (library == nullptr)
        return refuse("it is not loaded as libibverbs.so.1");

    binding = {};
    binding.verbs = verbs;
    binding.context_size = context_size;
    binding.node_type = node_type;
    if (!find_entry_points(library) || !fill_table(library) || !find_extended_flag(library))
        return false;

    binding.register_driver(&driver);
    return true;
}

} // namespace zwarp
