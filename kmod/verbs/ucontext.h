/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_VERBS_UCONTEXT_H
#define ZWK_VERBS_UCONTEXT_H

#include <rdma/uverbs_ioctl.h>

int zwk_alloc_ucontext(struct ib_ucontext *ibctx, struct ib_udata *udata);
void zwk_dealloc_ucontext(struct ib_ucontext *ibctx);
void zwk_disassociate_ucontext(struct ib_ucontext *ibctx);

#endif
