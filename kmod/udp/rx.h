/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A UDP socket's arriving datagrams, taken one at a time by a worker. */
#ifndef ZWK_UDP_RX_H
#define ZWK_UDP_RX_H

#include <linux/net.h>
#include <linux/workqueue.h>

#include "core/ud.h"

struct zwk_device;
struct zwk_udp_rx;
struct zwk_qp;

/* Copies of a QP's datagrams that wait for on-demand memory, oldest first. */
struct zwk_backlog {
	struct list_head datagrams;
	u32 count;
};

struct zwk_udp_ops {
	/* Returns 0, -ENOENT if the datagram was for nobody, or -EAGAIN to be given it again. */
	int (*deliver)(struct zwk_udp_rx *rx, const struct zw_datagram *datagram);
	/* Binds a socket like @base's on an upper interface. If NULL, its port alone will do. */
	int (*bind)(struct zwk_udp_rx *base, struct socket *sock);
};

struct zwk_udp_rx {
	struct zwk_device *device;
	struct socket *sock;
	const struct zwk_udp_ops *ops;
	wait_queue_entry_t watch;
	struct delayed_work work;

	/* See uppers.c. */
	struct zwk_udp_rx *base;	/* the one on the device's own interface */
	struct list_head node, uppers;
	int cpu;			/* of the base: near which all their workers run */
};

void zwk_udp_rx_start(struct zwk_udp_rx *rx, struct zwk_device *device,
		      struct socket *sock, const struct zwk_udp_ops *ops);
void zwk_udp_rx_stop(struct zwk_udp_rx *rx);
/* For ops->deliver: gives the current datagram to a UD QP. */
void zwk_udp_rx_deliver(struct zwk_udp_rx *rx, struct zwk_qp *qp,
			const struct zw_datagram *datagram);
/* Likewise: copies it, header and all. */
bool zwk_udp_rx_peek(struct zwk_udp_rx *rx, struct kvec *pieces, u32 count, u32 bytes);
/* With the QP locked. One that has stopped drops them all. */
void zwk_udp_rx_store_backlog(struct zwk_qp *qp);

#endif
