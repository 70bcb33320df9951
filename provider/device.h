// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
// The attributes of a device and of its port.
#pragma once

#include <infiniband/verbs.h>

namespace zwarp {

int query_device(ibv_context *context, const ibv_query_device_ex_input *input, ibv_device_attr_ex *attr,
                 size_t attr_size);
int query_port(ibv_context *context, uint8_t port, ibv_port_attr *attr);

} // namespace zwarp
