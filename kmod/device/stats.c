// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What "rdma statistic show" prints. */
#include "kmod/device/stats.h"
#include "kmod/qp.h"

static const struct rdma_stat_desc names[ZWK_COUNTERS] = {
	[ZW_TX_ZEROCOPY_BYTES].name = "tx_zerocopy_bytes",
	[ZW_TX_COPIED_BYTES].name = "tx_copied_bytes",
	[ZW_RX_PLACED_BYTES].name = "rx_placed_bytes",
	[ZW_RX_STAGED_BYTES].name = "rx_staged_bytes",
	[ZW_CRC_ERRORS].name = "crc_errors",
	[ZW_TERMINATES_SENT].name = "terminates_sent",
	[ZW_TERMINATES_RECEIVED].name = "terminates_received",
	[ZW_LATE_RECEIVES].name = "late_receives",
	[ZW_DATAGRAMS_DROPPED].name = "datagrams_dropped",
	[ZW_RX_EARLY_PLACED_BYTES].name = "rx_early_placed_bytes",
	[ZW_PEER_TIMEOUTS].name = "peer_timeouts",
	[ZW_RX_CHANGED_FRAMES].name = "rx_changed_frames",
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
