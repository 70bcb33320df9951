// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What "rdma resource show qp -dd" adds. Any user may ask, so it has nothing secret. */
#include <linux/inet.h>
#include <net/ipv6.h>
#include <net/netlink.h>
#include <rdma/restrack.h>

#include "kmod/cm/qpn_port.h"
#include "kmod/qp.h"
#include "kmod/verbs/restrack.h"

/* Each of these returns true if the message is full. */
static bool put_text(struct sk_buff *msg, const char *name, const char *text)
{
	return rdma_nl_put_driver_string(msg, name, text);
}

static bool put_number(struct sk_buff *msg, const char *name, u32 number)
{
	return rdma_nl_put_driver_u32(msg, name, number);
}

static bool put_address(struct sk_buff *msg, const char *name, const struct in6_addr *gid)
{
	char text[INET6_ADDRSTRLEN];

	if (ipv6_addr_v4mapped(gid))
		snprintf(text, sizeof(text), "%pI4", &gid->s6_addr32[3]);
	else
		snprintf(text, sizeof(text), "%pI6c", gid);
	return put_text(msg, name, text);
}

static bool put_negotiated(struct sk_buff *msg, const struct zwk_history *history)
{
	const struct zw_negotiated *negotiated = &history->negotiated;

	return put_number(msg, "crc", negotiated->crc) ||
	       put_number(msg, "markers_in", negotiated->markers_in) ||
	       put_number(msg, "markers_out", negotiated->markers_out) ||
	       put_number(msg, "early_placement", negotiated->early) ||
	       put_number(msg, "extensions", negotiated->extension) ||
	       put_number(msg, "rfc7306", negotiated->rfc7306) ||
	       put_number(msg, "frame_size", history->frame_size) ||
	       put_number(msg, "ird", negotiated->ird) ||
	       put_number(msg, "ord", negotiated->ord);
}

static bool put_connection(struct sk_buff *msg, const struct zwk_qp *qp)
{
	static const char * const stages[] = {
		[ZWK_STAGE_NONE] = "none",
		[ZWK_STAGE_CONNECTING] = "connecting",
		[ZWK_STAGE_WAITING] = "waiting",
		[ZWK_STAGE_ESTABLISHED] = "established",
		[ZWK_STAGE_CLOSED_HERE] = "closed_here",
		[ZWK_STAGE_CLOSED_BY_PEER] = "closed_by_peer",
		[ZWK_STAGE_FAILED] = "failed",
	};
	const struct zwk_history *history = &qp->history;
	bool by_hand = qp->core.setup.transport != ZW_IWARP;

	if (put_text(msg, "connection", stages[history->stage]))
		return true;
	if (history->stage == ZWK_STAGE_NONE)
		return false;
	return put_text(msg, "via", zwk_qp_via(qp)) ||
	       put_text(msg, "role", zwk_history_role(history)) ||
	       put_address(msg, "local_addr", &history->local.address) ||
	       put_number(msg, "local_port", history->local.port) ||
	       put_address(msg, "peer_addr", &history->peer.address) ||
	       put_number(msg, "peer_port", history->peer.port) ||
	       (by_hand && put_number(msg, "qp_port", qp->port->number)) ||
	       (history->frame_size && put_negotiated(msg, history));
}

static bool put_datagram_port(struct sk_buff *msg, const struct zwk_qp *qp)
{
	struct zwk_source first;

	return put_text(msg, "via", zwk_qp_via(qp)) ||
	       (zwk_gid_source(qp->device, 0, &first) &&
		put_address(msg, "local_addr", &first.address)) ||
	       put_number(msg, "local_port", zw_port_of(qp->ud->range, qp->ib->qp_num));
}

/* A device is seen from every network namespace, but is no other container's business. */
static bool may_see(const struct zwk_qp *qp)
{
	const struct net *net = current->nsproxy->net_ns;

	return net_eq(net, qp->device->net) || net_eq(net, &init_net);
}

/* The error comes last, since it is the one value with spaces in it. */
static int put_table(struct sk_buff *msg, const struct zwk_qp *qp)
{
	struct nlattr *table = nla_nest_start_noflag(msg, RDMA_NLDEV_ATTR_DRIVER);
	char error[ZW_TEXT_SIZE];

	if (!table)
		return -EMSGSIZE;
	zwk_reason_text(error, qp->history.error, qp->history.detail);
	if ((qp->core.setup.transport == ZW_UD ? put_datagram_port(msg, qp) :
						     put_connection(msg, qp)) ||
	    put_text(msg, "last_error", error)) {
		nla_nest_cancel(msg, table);
		return -EMSGSIZE;
	}
	nla_nest_end(msg, table);
	return 0;
}

/* The message is in the kernel and has its room already, so nothing here waits for the reader. */
int zwk_describe_qp(struct sk_buff *msg, struct ib_qp *ibqp)
{
	struct zwk_qp *qp = zwk_qp_find_listed(ibqp);
	int err;

	if (!qp)
		return -EAGAIN;
	zwk_qp_lock(qp);
	if (qp->history.stage == ZWK_STAGE_ESTABLISHED)
		zwk_history_negotiated(qp);
	err = may_see(qp) ? put_table(msg, qp) : 0;
	zwk_qp_unlock(qp);
	zwk_qp_put(qp);
	return err;
}
