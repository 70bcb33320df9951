// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A process's context, and its doorbell: a descriptor of its own, because a
 * uverbs command costs an allocation and several lookups.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>

#include "kmod/qp.h"
#include "kmod/queue/srq.h"
#include "kmod/verbs/ucontext.h"

/* A doorbell may outlive its context, so it knows that only by a number. */
static atomic_long_t doorbells_made;

static long ring_qp(unsigned long doorbell, unsigned long number, void (*answer)(struct zwk_qp *))
{
	struct zwk_qp *qp = zwk_qp_find(number);
	long err = -EINVAL;

	if (!qp)
		return err;
	if (qp->context && qp->context->doorbell == doorbell) {
		answer(qp);
		err = 0;
	}
	zwk_qp_put(qp);
	return err;
}

static long ring_doorbell(struct file *file, unsigned int command,
			  unsigned long number)
{
	unsigned long doorbell = (unsigned long)file->private_data;

	switch (command) {
	case ZW_DOORBELL_QP:
		return ring_qp(doorbell, number, zwk_sched_doorbell);
	case ZW_DOORBELL_SRQ:
		return zwk_srq_doorbell(number, doorbell);
	case ZW_DOORBELL_BUSY_POLL:
		return ring_qp(doorbell, number, zwk_sched_busy_poll);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations doorbell_ops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = ring_doorbell,
	.compat_ioctl = ring_doorbell,
};

static int check_request(struct ib_device *ibdev, struct ib_udata *udata)
{
	struct zw_context_req req;
	int err = zwk_check_udata(ibdev, udata, sizeof(req));

	if (err)
		return err;
	if (udata->inlen < sizeof(req))
		return zwk_refuse(ibdev, -EINVAL, "not opened by zwarp's provider");
	err = ib_copy_from_udata(&req, udata, sizeof(req));
	if (!err && (req.abi_version != ZW_ABI_VERSION || req.reserved))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "the provider has ABI version %u, and the module %u",
				  req.abi_version, ZW_ABI_VERSION);
	return err;
}

static int open_doorbell(unsigned long doorbell, struct ib_udata *udata)
{
	struct zw_context_resp resp = {};
	struct file *file;
	int err;

	resp.doorbell_fd = get_unused_fd_flags(O_CLOEXEC);
	if (resp.doorbell_fd < 0)
		return resp.doorbell_fd;
	err = zwk_respond(udata, &resp, sizeof(resp));
	if (err)
		goto put_fd;
	file = anon_inode_getfile("[zwarp-doorbell]", &doorbell_ops, (void *)doorbell, O_RDONLY);
	if (IS_ERR(file)) {
		err = PTR_ERR(file);
		goto put_fd;
	}
	fd_install(resp.doorbell_fd, file);
	return 0;

put_fd:
	put_unused_fd(resp.doorbell_fd);
	return err;
}

int zwk_alloc_ucontext(struct ib_ucontext *ibctx, struct ib_udata *udata)
{
	struct zwk_ucontext *context = container_of(ibctx, struct zwk_ucontext, ib);
	int err;

	err = check_request(ibctx->device, udata);
	if (err)
		return err;
	mutex_init(&context->lock);
	INIT_LIST_HEAD(&context->blocks);
	context->doorbell = atomic_long_inc_return(&doorbells_made);
	return open_doorbell(context->doorbell, udata);
}

void zwk_dealloc_ucontext(struct ib_ucontext *ibctx)
{
	mutex_destroy(&container_of(ibctx, struct zwk_ucontext, ib)->lock);
}

/*
 * ib_core destroys the objects, and mapped rings are ordinary counted pages, so
 * nothing is left to do. Offering this lets a device go while programs have it open.
 */
void zwk_disassociate_ucontext(struct ib_ucontext *ibctx)
{
}
