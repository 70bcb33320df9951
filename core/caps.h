/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* What a device reports of itself, which is the same on every host. */
#ifndef ZW_CORE_CAPS_H
#define ZW_CORE_CAPS_H

/* A locally administered OUI. Some programs take vendor 0 for rxe. */
#define ZW_VENDOR_ID	0x7a7770

#define ZW_MAX_PD	65536
#define ZW_MAX_MR	262144
#define ZW_MAX_CQ	65536
#define ZW_MAX_QP	65536
#define ZW_MAX_SRQ	65536
#define ZW_MAX_XRCD	65536
#define ZW_MAX_MW	262144
#define ZW_MAX_AH	1048576
#define ZW_MAX_GROUPS	1024
#define ZW_MAX_MEMBERS	256
#define ZW_MAX_CQE	1048576
#define ZW_MAX_WR	16384
/* Keeps the module's table of pages within what kvmalloc() gives. */
#define ZW_MAX_MR_SIZE	(1ULL << 39)
#define ZW_GIDS		32
/* Page faults that are served at once; and how many of them, or prefetches, may be queued. */
#define ZW_MAX_FAULTS	256
#define ZW_MAX_QUEUED_FAULTS 65536

/* Older headers have no names for Atomic Write's bits. */
#define ZW_DEVICE_ATOMIC_WRITE	(1ULL << 40)

/* On-demand paging, as verbs numbers it: explicit and implicit; then by transport. */
#define ZW_ODP_GENERAL	0x03
/* Send, receive and an SRQ's receive */
#define ZW_ODP_UD	0x23
/* Also Write */
#define ZW_ODP_UC	(ZW_ODP_UD | 0x04)
/* Also Read, atomics and Atomic Write */
#define ZW_ODP_RC	(ZW_ODP_UC | 0x98)
/* XRC has no receives but an SRQ's. */
#define ZW_ODP_XRC	(ZW_ODP_RC & ~0x02)

#endif
