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

/* Returns false if the datagram was for nobody. */
typedef bool zwk_udp_rx_handler(struct zwk_udp_rx *rx,
				const struct zw_datagram *datagram);

struct zwk_udp_rx {
	struct zwk_device *device;
	struct socket *sock;
	zwk_udp_rx_handler *handler;
	wait_queue_entry_t watch;
	struct work_struct work;
};

void zwk_udp_rx_start(struct zwk_udp_rx *rx, struct zwk_device *device,
		      struct socket *sock, zwk_udp_rx_handler *handler);
void zwk_udp_rx_stop(struct zwk_udp_rx *rx);
/* For a handler: gives the current datagram to a UD QP. */
void zwk_udp_rx_deliver(struct zwk_udp_rx *rx, struct zwk_qp *qp,
			const struct zw_datagram *datagram);

#endif
