// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/command.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "uapi/zwarp_abi.h"

namespace zwarp {
namespace {

class Message {
public:
    // The kernel wants a small input in place of its address.
    void add_input(uint16_t id, Part part)
    {
        ib_uverbs_attr attribute = describe(id, part);

        if (part.data != nullptr && part.size <= sizeof(attribute.data)) {
            attribute.data = 0;
            std::memcpy(&attribute.data, part.data, part.size);
        }
        append(attribute);
    }

    void add_output(uint16_t id, Part part) { append(describe(id, part)); }

    void add_object(uint16_t id, uint32_t handle)
    {
        ib_uverbs_attr attribute = describe(id, {});

        attribute.data = handle;
        std::memcpy(&bytes_[length_], &attribute, sizeof(attribute));
        length_ += sizeof(attribute);
    }

    int send(int fd, uint16_t method, uint16_t object = UVERBS_OBJECT_DEVICE)
    {
        ib_uverbs_ioctl_hdr header{};

        header.length = length_;
        header.object_id = object;
        header.method_id = method;
        header.num_attrs = static_cast<uint16_t>((length_ - sizeof(header)) / sizeof(ib_uverbs_attr));
        header.driver_id = ZW_DRIVER_ID;
        std::memcpy(bytes_.data(), &header, sizeof(header));
        return ioctl(fd, RDMA_VERBS_IOCTL, bytes_.data()) == 0 ? 0 : errno;
    }

private:
    // The command's number and its four parts.
    static constexpr size_t max_attributes = 5;

    static ib_uverbs_attr describe(uint16_t id, Part part)
    {
        ib_uverbs_attr attribute{};

        attribute.attr_id = id;
        attribute.len = part.size;
        attribute.flags = UVERBS_ATTR_F_MANDATORY;
        attribute.data = reinterpret_cast<uintptr_t>(part.data);
        return attribute;
    }

    void append(const ib_uverbs_attr &attribute)
    {
        if (attribute.len == 0)
            return;
        std::memcpy(&bytes_[length_], &attribute, sizeof(attribute));
        length_ += sizeof(attribute);
    }

    alignas(ib_uverbs_ioctl_hdr)
        std::array<std::byte, sizeof(ib_uverbs_ioctl_hdr) + max_attributes * sizeof(ib_uverbs_attr)> bytes_{};
    uint16_t length_ = sizeof(ib_uverbs_ioctl_hdr);
};

} // namespace

int execute(const ibv_context *context, const Command &command)
{
    uint64_t number = command.number;
    Message message;

    message.add_input(UVERBS_ATTR_WRITE_CMD, &number);
    message.add_input(UVERBS_ATTR_CORE_IN, command.request);
    message.add_output(UVERBS_ATTR_CORE_OUT, command.response);
    message.add_input(UVERBS_ATTR_UHW_IN, command.driver_request);
    message.add_output(UVERBS_ATTR_UHW_OUT, command.driver_response);
    return message.send(context->cmd_fd, UVERBS_METHOD_INVOKE_WRITE);
}

// As a command it fails since Linux 6.15, which takes the command's number for a list of descriptors.
int get_context(const ibv_context *context, uint32_t &vectors, Part driver_request, Part driver_response)
{
    Message message;

    message.add_output(UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, &vectors);
    message.add_input(UVERBS_ATTR_UHW_IN, driver_request);
    message.add_output(UVERBS_ATTR_UHW_OUT, driver_response);
    return message.send(context->cmd_fd, UVERBS_METHOD_GET_CONTEXT);
}

int prefetch(const ibv_pd *pd, uint64_t advice, uint32_t flags, std::span<ibv_sge> sges)
{
    // An attribute's length has 16 bits.
    constexpr size_t most = UINT16_MAX / sizeof(ibv_sge);

    for (size_t done = 0; done < sges.size(); done += most) {
        Part list(&sges[done]);
        Message message;

        list.size = static_cast<uint16_t>(std::min(most, sges.size() - done) * sizeof(ibv_sge));
        message.add_object(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, pd->handle);
        message.add_input(UVERBS_ATTR_ADVISE_MR_ADVICE, &advice);
        message.add_input(UVERBS_ATTR_ADVISE_MR_FLAGS, &flags);
        message.add_input(UVERBS_ATTR_ADVISE_MR_SGE_LIST, list);
        if (const int error = message.send(pd->context->cmd_fd, UVERBS_METHOD_ADVISE_MR, UVERBS_OBJECT_MR))
            return error;
    }
    return 0;
}

int execute_destroy(const ibv_context *context, const Command &command)
{
    const int error = execute(context, command);

    return error == EIO ? 0 : error;
}

} // namespace zwarp
