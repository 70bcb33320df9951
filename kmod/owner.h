/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Whose a QP is, and so who may connect it and whose memory it uses. */
#ifndef ZWK_OWNER_H
#define ZWK_OWNER_H

#include <linux/uidgid.h>

struct ib_udata;
struct socket;

/* All zeros for the kernel. */
struct zwk_owner {
	unsigned long context;		/* zwk_context.serial */
	kuid_t uid;
	struct mm_struct *mm;
	struct mem_cgroup *memcg;
};

static inline bool zwk_owner_is_kernel(const struct zwk_owner *owner)
{
	return !owner->context;
}

void zwk_owner_init(struct zwk_owner *owner, struct ib_udata *udata);
void zwk_owner_put(struct zwk_owner *owner);
bool zwk_owner_is_calling(const struct zwk_owner *owner);
/* Makes a TCP socket that holds no data the owner's. */
int zwk_owner_adopt(const struct zwk_owner *owner, struct socket *sock, bool calling);
void zwk_owners_exit(void);

#endif
