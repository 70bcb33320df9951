/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Words that users see, which are the same on every host. */
#ifndef ZW_CORE_NAMES_H
#define ZW_CORE_NAMES_H

#include "host.h"

/* It is inline for programs that read counters, and have no core. */
static inline const char *zw_counter_name(u32 counter)
{
	static const char * const names[ZW_COUNTERS] = {
		"tx_zerocopy_bytes", "tx_copied_bytes", "rx_placed_bytes", "rx_staged_bytes",
		"crc_errors", "terminates_sent", "terminates_received", "late_receives",
		"datagrams_dropped", "rx_early_placed_bytes", "peer_timeouts", "rx_changed_frames",
		"page_faults",
	};

	return names[counter];
}

#define ZW_TEXT_SIZE	128

/* These describe an enum zw_error. The second writes at most ZW_TEXT_SIZE bytes. */
const char *zw_error_name(u32 error);
const char *zw_terminate_text(char *buffer, u32 error, bool received);
/* What the negative errno of a direct connection suggests; NULL if only the path or ports. */
const char *zw_direct_hint(int err);

#endif
