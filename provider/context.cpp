// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include "provider/context.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "provider/command.h"

namespace zwarp {
namespace {

// Without it, the module's workers do everything.
zw_agenda *map_agenda(const zw_context_resp &response)
{
    if ((response.features & ZW_FEATURE_AGENDA) == 0)
        return nullptr;

    void *page = mmap(nullptr, sizeof(zw_agenda), PROT_READ, MAP_SHARED, response.doorbell_fd, 0);

    return page == MAP_FAILED ? nullptr : static_cast<zw_agenda *>(page);
}

} // namespace

int open_context(ibv_context *context)
{
    zw_context_req driver_request{};
    zw_context_resp driver_response{};
    uint32_t vectors = 0;

    if (const int error = get_context(context, vectors, &driver_request, &driver_response))
        return error;

    // The library makes the descriptor for events itself.
    context->num_comp_vectors = static_cast<int>(vectors);
    static_cast<Context *>(context)->doorbell_fd = driver_response.doorbell_fd;
    static_cast<Context *>(context)->agenda = map_agenda(driver_response);
    return 0;
}

void close_context(ibv_context *context)
{
    const Context &ours = *static_cast<Context *>(context);

    if (ours.agenda != nullptr)
        munmap(ours.agenda, sizeof(zw_agenda));
    close(ours.doorbell_fd);
}

// A failure is not the poster's to handle: its requests are in the ring and cannot
// be taken back. It means that the device has gone, which an event reports.
void ring_doorbell(const ibv_context *context, unsigned long doorbell, uint32_t number)
{
    ioctl(static_cast<const Context *>(context)->doorbell_fd, doorbell, static_cast<unsigned long>(number));
}

} // namespace zwarp
