/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Whose a QP is, and so who may connect it, and whose memory and network policy it uses. */
#ifndef ZWK_NET_OWNER_H
#define ZWK_NET_OWNER_H

#include <linux/cgroup-defs.h>

struct socket;

/* All zeros for the kernel. */
struct zwk_owner {
	struct file *file;		/* carries the credentials, as netfilter wants them */
	struct sock_cgroup_data cgroups;
	struct mm_struct *mm;
	struct mem_cgroup *memcg;
};

static inline bool zwk_owner_is_kernel(const struct zwk_owner *owner)
{
	return !owner->file;
}

/* For sockets that serve all users. */
extern const struct zwk_owner zwk_kernel_owner;

int zwk_owner_init(struct zwk_owner *owner, bool kernel);
void zwk_owner_put(struct zwk_owner *owner);
bool zwk_owner_is_calling(const struct zwk_owner *owner);
const struct cred *zwk_owner_cred(const struct zwk_owner *owner);
/* Whether the socket's owner falls under the same policy as this user's process. */
bool zwk_owner_is_like(const struct zwk_owner *owner, const struct socket *sock);
/* Enough to make more sockets like this one, whose references it borrows. */
struct zwk_owner zwk_owner_of(const struct socket *sock);
/* Makes a socket that holds no data the owner's. */
int zwk_owner_adopt(const struct zwk_owner *owner, struct socket *sock, bool active);
void zwk_owners_exit(void);

#endif
