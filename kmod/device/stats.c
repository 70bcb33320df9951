// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What "rdma statistic show" prints. */
#include "kmod/device/stats.h"
#include "kmod/qp.h"

static struct rdma_stat_desc names[ZWK_COUNTERS] = {
	[ZWK_CONNECTIONS].name = "connections",
	[ZWK_CONNECT_FAILURES].name = "connect_failures",
	[ZWK_PEER_RESETS].name = "peer_resets",
	[ZWK_REFUSALS].name = "refusals",
};

void zwk_count(struct zwk_device *device, unsigned int counter, u32 amount)
{
	this_cpu_add(device->counters->value[counter], amount);
}

void zw_host_count(struct zw_qp *core, enum zw_counter counter, u32 amount)
{
	zwk_count(zwk_qp_of(core)->device, counter, amount);
}

struct rdma_hw_stats *zwk_alloc_stats(struct ib_device *ibdev, u32 port)
{
	for (int counter = 0; counter < ZW_COUNTERS; counter++)
		names[counter].name = zw_counter_name(counter);
	/* No lifespan: a reading is cheap, and should never be stale. */
	return rdma_alloc_hw_stats_struct(names, ZWK_COUNTERS, 0);
}

int zwk_get_stats(struct ib_device *ibdev, struct rdma_hw_stats *stats,
		  u32 port, int index)
{
	struct zwk_counters __percpu *counters = zwk_device(ibdev)->counters;
	int counter, cpu;

	for (counter = 0; counter < ZWK_COUNTERS; counter++) {
		u64 sum = 0;

		for_each_possible_cpu(cpu)
			sum += READ_ONCE(per_cpu_ptr(counters, cpu)->value[counter]);
		stats->value[counter] = sum;
	}
	return ZWK_COUNTERS;
}
