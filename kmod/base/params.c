// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The parameters that can be changed at any time. */
#include <linux/module.h>
#include <net/tcp.h>

#include "kmod/base/params.h"

/* As the kernel's own bool, which does not skip spaces. */
static int set_switch(const char *text, const struct kernel_param *param)
{
	return param_set_bool(text ? skip_spaces(text) : NULL, param);
}

static const struct kernel_param_ops switch_ops = {
	.flags = KERNEL_PARAM_OPS_FL_NOARG,
	.set = set_switch,
	.get = param_get_bool,
};

static bool crc = true;
module_param_cb(crc, &switch_ops, &crc, 0644);
MODULE_PARM_DESC(crc, "Ask for CRCs; they are off only if both ends say no (default: 1)");

static bool markers;
module_param_cb(markers, &switch_ops, &markers, 0644);
MODULE_PARM_DESC(markers, "Ask peers for MPA markers (default: 0)");

static bool early_placement;
module_param_cb(early_placement, &switch_ops, &early_placement, 0644);
MODULE_PARM_DESC(early_placement, "Place frames that arrive out of order at once; implies markers (default: 0)");

static bool strict;
module_param_cb(strict, &switch_ops, &strict, 0644);
MODULE_PARM_DESC(strict, "Neither offer nor accept zwarp's extensions through rdma_cm (default: 0)");

static bool rfc7306;
module_param_cb(rfc7306, &switch_ops, &rfc7306, 0644);
MODULE_PARM_DESC(rfc7306, "Peers that are not zwarp have immediate data and atomics (default: 0)");

static unsigned int peer_timeout = ZW_PEER_TIMEOUT;

static int set_peer_timeout(const char *text, const struct kernel_param *param)
{
	unsigned int seconds;
	char more;

	if (sscanf(text, " %6u %c", &seconds, &more) != 1 || seconds > MAX_TCP_KEEPIDLE) {
		pr_err("peer_timeout=: give a number of seconds up to %d, or 0 for no limit\n",
		       MAX_TCP_KEEPIDLE);
		return -EINVAL;
	}
	WRITE_ONCE(peer_timeout, seconds);
	return 0;
}

static const struct kernel_param_ops peer_timeout_ops = {
	.set = set_peer_timeout,
	.get = param_get_uint,
};
module_param_cb(peer_timeout, &peer_timeout_ops, &peer_timeout, 0644);
MODULE_PARM_DESC(peer_timeout, "Seconds after which a silent peer counts as dead; 0 for no limit (default: 30)");

/* One word, so that both halves change at once. */
static u32 ports = (u32)ZW_FIRST_PORT << 16 | ZW_LAST_PORT;

static int set_ports(const char *text, const struct kernel_param *param)
{
	unsigned int first, last;
	char more;

	if (sscanf(text, " %6u - %6u %c", &first, &last, &more) != 2 || !first ||
	    first >= last || last > U16_MAX) {
		pr_err("ports=: give a range of at least two ports, such as %d-%d\n",
		       ZW_FIRST_PORT, ZW_LAST_PORT);
		return -EINVAL;
	}
	WRITE_ONCE(ports, first << 16 | last);
	return 0;
}

static int get_ports(char *text, const struct kernel_param *param)
{
	struct zw_ports range = zwk_param_ports();

	return sysfs_emit(text, "%u-%u\n", range.first, range.last);
}

static const struct kernel_param_ops ports_ops = {
	.set = set_ports,
	.get = get_ports,
};
module_param_cb(ports, &ports_ops, NULL, 0644);
MODULE_PARM_DESC(ports, "TCP and UDP ports for QPs without rdma_cm, the same on all hosts (default: 62500-63500)");

void zwk_params(struct zw_mpa_params *params)
{
	params->crc = READ_ONCE(crc);
	params->markers = READ_ONCE(markers);
	params->early = READ_ONCE(early_placement);
	params->strict = READ_ONCE(strict);
	params->rfc7306 = READ_ONCE(rfc7306);
}

u32 zwk_param_peer_timeout(void)
{
	return READ_ONCE(peer_timeout);
}

struct zw_ports zwk_param_ports(void)
{
	u32 range = READ_ONCE(ports);

	return (struct zw_ports) { range >> 16, range & 0xffff };
}
