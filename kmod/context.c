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

static long ring_qp(struct zwk_agenda *agenda, unsigned long number)
{
	struct zwk_qp *qp = zwk_qp_find(number);
	long err = -EINVAL;

	if (!qp)
		return err;
	if (qp->item.agenda == agenda) {
		zwk_engine_doorbell(qp);
		err = 0;
	}
	zwk_qp_put(qp);
	return err;
}

static long visit(struct zwk_agenda *agenda)
{
	struct zwk_qp *qp = zwk_agenda_take(agenda);

	if (qp) {
		zwk_engine_visit(qp);
		zwk_qp_put(qp);
	}
	return 0;
}

static long ring_doorbell(struct file *file, unsigned int command,
			  unsigned long number)
{
	struct zwk_agenda *agenda = file->private_data;

	switch (command) {
	case ZW_DOORBELL_QP:
		return ring_qp(agenda, number);
	case ZW_DOORBELL_SRQ:
		return zwk_srq_doorbell(number, agenda->context);
	case ZW_DOORBELL_BUSY_POLL:
		return number ? -EINVAL : visit(agenda);
	default:
		return -ENOTTY;
	}
}

static int map_doorbell(struct file *file, struct vm_area_struct *vma)
{
	return zwk_agenda_mmap(file->private_data, vma);
}

static int release_doorbell(struct inode *inode, struct file *file)
{
	zwk_agenda_put(file->private_data);
	return 0;
}

static const struct file_operations doorbell_ops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = ring_doorbell,
	.compat_ioctl = ring_doorbell,
	.mmap = map_doorbell,
	.release = release_doorbell,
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

static int open_doorbell(struct zwk_agenda *agenda, struct ib_udata *udata)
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
	file = anon_inode_getfile("[zwarp-doorbell]", &doorbell_ops, agenda, O_RDONLY);
	if (IS_ERR(file)) {
		err = PTR_ERR(file);
		goto put_fd;
	}
	kref_get(&agenda->refs);
	fd_install(resp.doorbell_fd, file);
	return 0;

put_fd:
	put_unused_fd(resp.doorbell_fd);
	return err;
}

int zwk_alloc_context(struct ib_ucontext *ibctx, struct ib_udata *udata)
{
	struct zwk_context *context = container_of(ibctx, struct zwk_context, ib);
	static atomic_long_t serials;
	int err;

	err = check_request(ibctx->device, udata);
	if (err)
		return err;
	context->serial = atomic_long_inc_return(&serials);
	mutex_init(&context->lock);
	INIT_LIST_HEAD(&context->blocks);
	context->agenda = zwk_agenda_create(context->serial);
	if (!context->agenda)
		return -ENOMEM;
	err = open_doorbell(context->agenda, udata);
	if (err)
		zwk_agenda_put(context->agenda);
	return err;
}

void zwk_dealloc_context(struct ib_ucontext *ibctx)
{
	zwk_agenda_put(container_of(ibctx, struct zwk_context, ib)->agenda);
}

/*
 * ib_core destroys the objects, and mapped rings are ordinary counted pages, so
 * nothing is left to do. Offering this lets a device go while programs have it open.
 */
void zwk_disassociate_context(struct ib_ucontext *ibctx)
{
}
