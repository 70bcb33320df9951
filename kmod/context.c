// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * A process's context, and its doorbell: a descriptor of its own, because a
 * uverbs command costs an allocation and several lookups.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>

#include "context.h"
#include "engine.h"
#include "srq.h"

static long ring_doorbell(struct file *file, unsigned int command,
			  unsigned long number)
{
	struct zwk_qp *qp;
	long err = -EINVAL;

	if (command == ZW_DOORBELL_SRQ)
		return zwk_srq_doorbell(number, (unsigned long)file->private_data);
	if (command != ZW_DOORBELL_QP)
		return -ENOTTY;
	qp = zwk_qp_find(number);
	if (!qp)
		return err;
	if (qp->owner.context == (unsigned long)file->private_data) {
		zwk_engine_doorbell(qp);
		err = 0;
	}
	zwk_qp_put(qp);
	return err;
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
	if (!err && (req.features || req.reserved))
		return zwk_refuse(ibdev, -EOPNOTSUPP,
				  "the provider needs features %#x", req.features);
	return err;
}

int zwk_alloc_context(struct ib_ucontext *ibctx, struct ib_udata *udata)
{
	struct zwk_context *context = container_of(ibctx, struct zwk_context, ib);
	struct zw_context_resp resp = {};
	static atomic_long_t serials;
	struct file *file;
	int err;

	err = check_request(ibctx->device, udata);
	if (err)
		return err;
	context->serial = atomic_long_inc_return(&serials);

	resp.doorbell_fd = get_unused_fd_flags(O_CLOEXEC);
	if (resp.doorbell_fd < 0)
		return resp.doorbell_fd;
	err = zwk_respond(udata, &resp, sizeof(resp));
	if (err)
		goto put_fd;
	file = anon_inode_getfile("[zwarp-doorbell]", &doorbell_ops,
				  (void *)context->serial, O_RDWR);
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

/*
 * ib_core destroys the objects, and mapped rings are ordinary counted pages, so
 * nothing is left to do. Offering this for disassociation too lets a device go
 * while programs have it open.
 */
void zwk_release_context(struct ib_ucontext *ibctx)
{
}
