// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>
#include <net/sock.h>

#include "context.h"
#include "owner.h"

/* Whether we hold memalloc_socks_key. Each switch of it patches the kernel's code. */
static atomic_t uses_reserves;

void zwk_owner_init(struct zwk_owner *owner, struct ib_udata *udata)
{
	if (!udata) {
		if (!atomic_xchg(&uses_reserves, 1))
			static_branch_inc(&memalloc_socks_key);
		return;
	}
	owner->context = zwk_context_serial(udata);
	owner->uid = current_euid();
	owner->mm = current->mm;
	mmgrab(owner->mm);
	owner->memcg = get_mem_cgroup_from_mm(owner->mm);
}

void zwk_owner_put(struct zwk_owner *owner)
{
	if (zwk_owner_is_kernel(owner))
		return;
	mem_cgroup_put(owner->memcg);
	mmdrop(owner->mm);
}

bool zwk_owner_is_calling(const struct zwk_owner *owner)
{
	return uid_eq(owner->uid, current_euid()) || owner->mm == current->mm;
}

/* TCP picks the cgroup of the task that makes or accepts a socket: often a worker. */
static int charge_to(struct mem_cgroup *memcg, struct sock *sk)
{
#ifdef CONFIG_MEMCG
	if (!memcg || !memcg->css.parent || sk->sk_memcg ||
	    !mem_cgroup_sockets_enabled || !cgroup_subsys_on_dfl(memory_cgrp_subsys))
		return 0;
	/* What the cgroup was never charged for cannot be given back to it. */
	sk_mem_reclaim(sk);
	if (sk->sk_forward_alloc || sk_rmem_alloc_get(sk) || sk->sk_wmem_queued)
		return -ECONNRESET;
	css_get(&memcg->css);
	sk->sk_memcg = memcg;
#endif
	return 0;
}

int zwk_owner_adopt(const struct zwk_owner *owner, struct socket *sock, bool calling)
{
	struct sock *sk = sock->sk;
	int err;

	lock_sock(sk);
	/* Reclaim may wait for the pages that an initiator writes out; not so a target. */
	if (zwk_owner_is_kernel(owner) && calling) {
		sock_set_flag(sk, SOCK_MEMALLOC);
		sk->sk_allocation = GFP_NOIO | __GFP_MEMALLOC;
	}
	err = charge_to(owner->memcg, sk);
	release_sock(sk);
	return err;
}

void zwk_owners_exit(void)
{
	if (atomic_read(&uses_reserves))
		static_branch_dec(&memalloc_socks_key);
}
