// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Looks up a device's GIDs, on either kind of link. */
#include <net/ipv6.h>

#include "kmod/device/device.h"
#include "kmod/device/gid.h"

bool zwk_gid_source(struct zwk_device *device, u32 index, struct zwk_source *source)
{
	struct zwk_gids *gids = &device->gids;
	unsigned int seq;

	if (index >= ZWK_ROCE_GIDS)
		return false;
	do {
		seq = read_seqbegin(&gids->lock);
		*source = gids->slots[index];
	} while (read_seqretry(&gids->lock, seq));
	return source->ifindex;
}

bool zwk_gid_find(struct zwk_device *device, const struct in6_addr *address, int ifindex,
		  struct zwk_source *source)
{
	struct zwk_source each;

	source->ifindex = 0;
	for (u32 index = 0; index < READ_ONCE(device->gids.count); index++) {
		if (!zwk_gid_source(device, index, &each) ||
		    !ipv6_addr_equal(&each.address, address))
			continue;
		*source = each;
		if (!ifindex || each.ifindex == ifindex)
			break;
	}
	return source->ifindex;
}

bool zwk_gid_on(struct zwk_device *device, int ifindex, struct zwk_source *source)
{
	for (u32 index = 0; index < READ_ONCE(device->gids.count); index++)
		if (zwk_gid_source(device, index, source) && source->ifindex == ifindex)
			return true;
	return false;
}

bool zwk_gids_include(struct zwk_device *device, const struct in6_addr *address)
{
	struct zwk_source source;

	return zwk_gid_find(device, address, 0, &source);
}

bool zwk_gids_primary(struct zwk_device *device, bool ipv4,
		      struct in6_addr *address)
{
	struct zwk_source source;

	for (u32 index = 0; zwk_gid_source(device, index, &source); index++) {
		*address = source.address;
		if (ipv6_addr_v4mapped(address) == ipv4)
			return true;
	}
	return false;
}

const char *zwk_gid_advice(const struct in6_addr *remote)
{
	if (!(ipv6_addr_type(remote) & IPV6_ADDR_LINKLOCAL))
		return "";
	return ". That GID needs IPv6 and a common link: give both hosts IPv4 addresses, or pass the index of a routable GID";
}

int zwk_resolve_path(struct zwk_device *device, const struct rdma_ah_attr *path,
		     bool multicast, struct zwk_source *local,
		     struct in6_addr *remote)
{
	const struct ib_global_route *route = rdma_ah_read_grh(path);

	*remote = zwk_address_of(zw_gid_from_isatap(zwk_gid_of(&route->dgid)));
	if (!(rdma_ah_get_ah_flags(path) & IB_AH_GRH) || ipv6_addr_any(remote))
		return zwk_refuse(&device->ib, -EINVAL,
				  "an address vector has no GID: pass a GID index, such as -g 0 or -x 0");
	if (!zwk_gid_source(device, route->sgid_index, local))
		return zwk_refuse(&device->ib, -EINVAL,
				  "GID %u is no IP address: give %s one, or pass another GID index",
				  route->sgid_index, device->netdev->name);
	if (rdma_is_multicast_addr(remote) ? multicast :
	    ipv6_addr_v4mapped(&local->address) == ipv6_addr_v4mapped(remote))
		return 0;
	return zwk_refuse(&device->ib, -EINVAL,
			  "%pI6c cannot be reached from GID %u, %pI6c: pass GID indexes of one address family",
			  remote, route->sgid_index, &local->address);
}
