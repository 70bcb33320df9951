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
#define ZW_MAX_MW	262144
#define ZW_MAX_AH	1048576
#define ZW_MAX_GROUPS	1024
#define ZW_MAX_MEMBERS	256
#define ZW_MAX_CQE	1048576
#define ZW_MAX_WR	16384
/* Keeps the module's table of pages within what kvmalloc() gives. */
#define ZW_MAX_MR_SIZE	(1ULL << 39)
#define ZW_GIDS		32

#endif
