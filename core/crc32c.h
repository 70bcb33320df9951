/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZW_CORE_CRC32C_H
#define ZW_CORE_CRC32C_H

#include <zw_platform.h>

/* A sum starts from this, and is inverted at the end. */
#define ZW_CRC_SEED 0xffffffffU

/* Call once, before zw_crc32c(). */
void zw_crc32c_init(void);
u32 zw_crc32c(u32 crc, const void *data, size_t len);

#endif
