/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_PORT_H
#define ZWK_PORT_H

#include "../core/direct.h"
#include "inbox.h"

struct zwk_acceptor;
struct zwk_owner;

/* The bound socket that some of a device's QP numbers lead to. */
struct zwk_port {
	struct list_head node;
	struct zwk_device *device;
	struct socket *sock;
	struct zw_ports range;		/* as it was set when this was bound */
	int vrf;			/* likewise, the netdev's */
	u16 number;
	u32 users;

	/* TCP */
	atomic_t waiting;		/* QPs that expect a call */
	struct work_struct closer;
	struct mutex lock;		/* guards acceptor */
	struct zwk_acceptor *acceptor;	/* while listening */

	/* UDP */
	struct zwk_inbox inbox;
	struct socket *local;		/* sends to the host's other interfaces */
};

/* Returns a port with room for one more QP. */
struct zwk_port *zwk_port_get(struct zwk_device *device, int type,
			      const struct zwk_owner *owner);
void zwk_port_put(struct zwk_port *port);
u32 zwk_port_random_number(const struct zwk_port *port);

/* Listens until each call of this, failed or not, has been matched by the next. */
int zwk_port_expect(struct zwk_port *port);
/* Any context. */
void zwk_port_expect_less(struct zwk_port *port);

#endif
