/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* A UDP socket's arriving datagrams, taken one at a time by a worker. */
#ifndef ZWK_INBOX_H
#define ZWK_INBOX_H

#include <linux/net.h>
#include <linux/workqueue.h>

#include "../core/ud.h"

struct zwk_device;
struct zwk_inbox;
struct zwk_qp;

/* Returns false if the datagram was for nobody. */
typedef bool zwk_inbox_handler(struct zwk_inbox *inbox,
			       const struct zw_datagram *datagram);

struct zwk_inbox {
	struct zwk_device *device;
	struct socket *sock;
	zwk_inbox_handler *handler;
	wait_queue_entry_t watch;
	struct work_struct work;
};

void zwk_inbox_start(struct zwk_inbox *inbox, struct zwk_device *device,
		     struct socket *sock, zwk_inbox_handler *handler);
void zwk_inbox_stop(struct zwk_inbox *inbox);
/* For a handler: gives the current datagram to a UD QP. */
void zwk_inbox_deliver(struct zwk_inbox *inbox, struct zwk_qp *qp,
		       const struct zw_datagram *datagram);

#endif
