/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_DEVICE_DEVICE_H
#define ZWK_DEVICE_DEVICE_H

#include <linux/netdevice.h>
#include <rdma/ib_addr.h>
#include <rdma/uverbs_ioctl.h>

#include "core/caps.h"
#include "kmod/device/stats.h"
#include "kmod/device/gid.h"
#include "uapi/zwarp_abi.h"

#define ZWK_DRIVER_ID	((enum rdma_driver_id)ZW_DRIVER_ID)
#define ZWK_PORT	1
#define ZWK_SHORTCUTS	1024

struct zwk_gsi;
struct zwk_owner;

struct zwk_device {
	struct ib_device ib;
	struct list_head node;		/* see zwk_device_list() */
	bool roce;			/* the kind of link; otherwise iWARP */
	struct net_device *netdev;	/* held while the device exists */
	struct net *net;		/* the netdev's; only sockets hold it */
	struct zwk_counters __percpu *counters;
	struct xarray regions;		/* by the upper 24 bits of their keys */
	struct zwk_region *shortcuts[ZWK_SHORTCUTS];	/* see zwk_region_shortcut() */
	struct zwk_gids gids;
	struct zwk_gsi *gsi;		/* of a RoCE link */
	struct list_head udp_ports;	/* see udp/uppers.c */
	struct list_head groups;	/* see udp/mcast.c */
	atomic_t pds, mrs, cqs, qps, srqs, xrcds, mws, ahs, group_count;
	struct delayed_work outage;	/* see verbs/removal.c */
	atomic_t clients;		/* likewise */
	pid_t enabler;			/* see zwk_enable_device() */
	u32 port_caps;			/* that ULPs have set */
	bool gone;			/* it is being removed */
	bool active;			/* as last announced; under RTNL */
};

struct zwk_ucontext {
	struct ib_ucontext ib;
	unsigned long doorbell;		/* a number that its doorbell has, and no other */
	u64 exit_deadline;		/* see exit_deadline() */

	struct mutex lock;		/* guards the rest, and what is used in each block */
	struct list_head blocks;	/* of ring memory; see queue/ring.c */
	unsigned long block_pages;	/* in all of those */
	u64 blocks_made;
};

static inline struct zwk_ucontext *zwk_ucontext_of(struct ib_udata *udata)
{
	return rdma_udata_to_drv_context(udata, struct zwk_ucontext, ib);
}

static inline struct zwk_device *zwk_device(struct ib_device *ibdev)
{
	return container_of(ibdev, struct zwk_device, ib);
}

static inline bool zwk_netdev_is_active(const struct net_device *netdev)
{
	return netif_running(netdev) && netif_carrier_ok(netdev);
}

static inline enum ib_mtu zwk_device_mtu(const struct zwk_device *device)
{
	int mtu = READ_ONCE(device->netdev->mtu);

	/* rdma_cm leaves room for RoCE's headers, and programs size datagrams by either. */
	return device->roce ? iboe_get_mtu(mtu) ?: IB_MTU_256 : ib_mtu_int_to_enum(mtu);
}

/* Counts a refusal, logs why, and yields @err. */
#define zwk_refuse(ibdev, err, fmt, ...) ({				\
	struct ib_device *refuser = ibdev;				\
									\
	zwk_count(zwk_device(refuser), ZWK_REFUSALS, 1);		\
	ibdev_notice_ratelimited(refuser, fmt "\n", ##__VA_ARGS__);	\
	err;								\
})

/* Counts one more object, unless @limit exist and it is not for the @kernel. */
int zwk_device_charge(struct ib_device *ibdev, atomic_t *count, int limit,
		      const char *what, bool kernel);
/* Refuses driver data beyond @known bytes that is not 0. The kernel passes NULL. */
int zwk_check_udata(struct ib_device *ibdev, struct ib_udata *udata,
		    size_t known);
int zwk_respond(struct ib_udata *udata, void *resp, size_t size);
/* Reserves a random unused 24-bit index, other than 0, 1 and all ones. */
int zwk_reserve_random(struct xarray *table, u32 *index);

/* From its allocation to its end, a device is listed. It is found only while registered. */
void zwk_device_list(struct zwk_device *device);
void zwk_device_unlist(struct zwk_device *device);
/* The netdev's device of this kind, if it has one; drop it with ib_device_put(). */
struct zwk_device *zwk_device_get(const struct net_device *netdev, bool roce);
/* Any context. */
bool zwk_has_roce_link(const struct net *net);
void zwk_devices_remove_in(const struct net *net);
/* As zwk_sock_open(), in the netdev's namespace. */
struct socket *zwk_device_socket(struct zwk_device *device, int type, int ifindex,
				 const struct zwk_owner *owner);

#endif
