/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CM_QPN_PORT_H
#define ZWK_CM_QPN_PORT_H

#include "core/direct.h"
#include "kmod/udp/ud.h"

struct zwk_listener;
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
	atomic_t waiting;		/* QPs that wait for their peer */
	struct work_struct closer;
	struct mutex lock;		/* guards the next two */
	struct zwk_listener *listener;	/* while listening */
	struct list_head uppers;	/* see zwk_port_on() */

	struct zwk_ud_port ud;
};

/* Returns a port with room for one more QP. */
struct zwk_port *zwk_port_get(struct zwk_device *device, int type,
			      const struct zwk_owner *owner);
void zwk_port_put(struct zwk_port *port);
u32 zwk_port_random_number(const struct zwk_port *port);

/* The TCP port of the same number on this interface, which lasts as long as @port. */
struct zwk_port *zwk_port_on(struct zwk_port *port, int ifindex);
/* Binds the device's TCP ports on any interface that it has come to serve. */
void zwk_ports_follow_gids(struct zwk_device *device);

/* Listens until each call of this, failed or not, has been matched by the next. */
int zwk_port_listen(struct zwk_port *port);
/* Any context. */
void zwk_port_unlisten(struct zwk_port *port);

#endif
