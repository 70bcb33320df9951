/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_CM_LISTEN_H
#define ZWK_CM_LISTEN_H

#include <rdma/iw_cm.h>

int zwk_enable_device(struct ib_device *ibdev);
int zwk_create_listen(struct iw_cm_id *id, int backlog);
int zwk_destroy_listen(struct iw_cm_id *id);

#endif
