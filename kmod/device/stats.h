/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_DEVICE_STATS_H
#define ZWK_DEVICE_STATS_H

#include <rdma/ib_verbs.h>

#include "core/host.h"

/* The module's own follow the core's. */
enum zwk_counter {
	ZWK_CONNECTIONS = ZW_COUNTERS,
	ZWK_CONNECT_FAILURES,
	ZWK_PEER_RESETS,
	ZWK_REFUSALS,
	ZWK_COUNTERS
};

struct zwk_counters {
	u64 value[ZWK_COUNTERS];
};

struct zwk_device;

/* @counter is of either enum. */
void zwk_count(struct zwk_device *device, unsigned int counter, u32 amount);
struct rdma_hw_stats *zwk_alloc_stats(struct ib_device *ibdev, u32 port);
int zwk_get_stats(struct ib_device *ibdev, struct rdma_hw_stats *stats,
		  u32 port, int index);

#endif
