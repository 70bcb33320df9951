// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A socket takes its user and cgroups from the task that makes it or its listener. That is
 * often a worker, or another user of a shared port, so they are replaced with the owner's.
 */
#include <linux/anon_inodes.h>
#include <linux/bpf-cgroup.h>
#include <linux/file.h>
#include <linux/memcontrol.h>
#include <linux/sched/mm.h>
#include <net/cls_cgroup.h>
#include <net/netprio_cgroup.h>
#include <net/sock.h>

#include "kmod/net/owner.h"

/* Whether we hold memalloc_socks_key. Each switch of it patches the kernel's code. */
static atomic_t uses_reserves;

const struct zwk_owner zwk_kernel_owner;

#ifdef CONFIG_SOCK_CGROUP_DATA
static void take_current_cgroups(struct sock_cgroup_data *cgroups)
{
	rcu_read_lock();
	do
		cgroups->cgroup = task_dfl_cgroup(current);
	while (!cgroup_tryget(cgroups->cgroup));
	cgroup_bpf_get(cgroups->cgroup);
	rcu_read_unlock();
	sock_update_classid(cgroups);
	sock_update_netprioidx(cgroups);
}

static void put_cgroups(struct sock_cgroup_data *cgroups)
{
	cgroup_bpf_put(cgroups->cgroup);
	cgroup_put(cgroups->cgroup);
}

/* Packets may be reading the old ones, which RCU keeps for them. */
static void move_to_cgroups(struct sock *sk, struct sock_cgroup_data cgroups)
{
	cgroups.cgroup = cgroups.cgroup ?: &cgrp_dfl_root.cgrp;
	cgroup_get(cgroups.cgroup);
	cgroup_bpf_get(cgroups.cgroup);
	swap(sk->sk_cgrp_data, cgroups);
	put_cgroups(&cgroups);
}

static bool is_in_cgroups(const struct sock *sk, const struct sock_cgroup_data *cgroups)
{
	return sk->sk_cgrp_data.cgroup == cgroups->cgroup &&
	       sock_cgroup_classid(&sk->sk_cgrp_data) == sock_cgroup_classid(cgroups) &&
	       sock_cgroup_prioidx(&sk->sk_cgrp_data) == sock_cgroup_prioidx(cgroups);
}
#else
static void take_current_cgroups(struct sock_cgroup_data *cgroups) {}
static void put_cgroups(struct sock_cgroup_data *cgroups) {}
static void move_to_cgroups(struct sock *sk, struct sock_cgroup_data cgroups) {}

static bool is_in_cgroups(const struct sock *sk, const struct sock_cgroup_data *cgroups)
{
	return true;
}
#endif

int zwk_owner_init(struct zwk_owner *owner, bool kernel)
{
	struct file *file;

	if (kernel) {
		if (!atomic_xchg(&uses_reserves, 1))
			static_branch_inc(&memalloc_socks_key);
		return 0;
	}
	/* Nobody can open it. It may outlive the module, so its operations are the kernel's. */
	file = anon_inode_getfile("[zwarp]", &generic_ro_fops, NULL, O_RDONLY);
	if (IS_ERR(file))
		return PTR_ERR(file);
	owner->file = file;
	take_current_cgroups(&owner->cgroups);
	owner->mm = current->mm;
	mmgrab(owner->mm);
	owner->memcg = get_mem_cgroup_from_mm(owner->mm);
	return 0;
}

void zwk_owner_put(struct zwk_owner *owner)
{
	if (zwk_owner_is_kernel(owner))
		return;
	mem_cgroup_put(owner->memcg);
	mmdrop(owner->mm);
	put_cgroups(&owner->cgroups);
	fput(owner->file);
}

const struct cred *zwk_owner_cred(const struct zwk_owner *owner)
{
	return owner->file ? owner->file->f_cred : rcu_access_pointer(init_task.real_cred);
}

bool zwk_owner_is_calling(const struct zwk_owner *owner)
{
	return uid_eq(zwk_owner_cred(owner)->euid, current_euid()) || owner->mm == current->mm;
}

bool zwk_owner_is_like(const struct zwk_owner *owner, const struct socket *sock)
{
	if (!owner->file || !sock->file)
		return owner->file == sock->file;
	return !cred_fscmp(sock->file->f_cred, zwk_owner_cred(owner)) &&
	       is_in_cgroups(sock->sk, &owner->cgroups);
}

struct zwk_owner zwk_owner_of(const struct socket *sock)
{
	struct zwk_owner owner = { .file = sock->file, .cgroups = sock->sk->sk_cgrp_data };

#ifdef CONFIG_MEMCG
	owner.memcg = sock->sk->sk_memcg;
#endif
	return owner;
}

/* Those for a new socket, which may forbid or mark it, but not choose its interface. */
static int run_cgroup_programs(struct sock *sk)
{
	int ifindex = sk->sk_bound_dev_if, err;

	WRITE_ONCE(sk->sk_mark, 0);
	err = BPF_CGROUP_RUN_PROG_INET_SOCK(sk);
	WRITE_ONCE(sk->sk_bound_dev_if, ifindex);
	return err;
}

static void hand_over(struct socket *sock, const struct zwk_owner *owner)
{
	kuid_t uid = zwk_owner_cred(owner)->fsuid;

	SOCK_INODE(sock)->i_uid = uid;
	WRITE_ONCE(sock->sk->sk_uid, uid);
	sk_dst_reset(sock->sk);
	move_to_cgroups(sock->sk, owner->cgroups);
	if (owner->file)
		WRITE_ONCE(sock->file, get_file(owner->file));
}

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

int zwk_owner_adopt(const struct zwk_owner *owner, struct socket *sock, bool active)
{
	struct sock *sk = sock->sk;
	int err;

	lock_sock(sk);
	/* Reclaim may wait for the pages that an initiator writes out; not so a target. */
	if (zwk_owner_is_kernel(owner) && active) {
		sock_set_flag(sk, SOCK_MEMALLOC);
		sk->sk_allocation = GFP_NOIO | __GFP_MEMALLOC;
	}
	hand_over(sock, owner);
	err = run_cgroup_programs(sk) ?: charge_to(owner->memcg, sk);
	release_sock(sk);
	return err;
}

void zwk_owners_exit(void)
{
	if (atomic_read(&uses_reserves))
		static_branch_dec(&memalloc_socks_key);
}
