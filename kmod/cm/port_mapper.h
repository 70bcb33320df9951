/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Standing in for this host's port mapper. */
#ifndef ZWK_CM_PORT_MAPPER_H
#define ZWK_CM_PORT_MAPPER_H

#include "core/port_mapper.h"
#include "kmod/net/sock.h"

struct zwk_mapper;

/* Answers at a listener's address. NULL if it cannot, as when iwpmd does. */
struct zwk_mapper *zwk_mapper_get(const struct zwk_bind_address *listener);
void zwk_mapper_put(struct zwk_mapper *mapper);

#endif
