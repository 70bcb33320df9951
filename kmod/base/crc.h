/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#ifndef ZWK_BASE_CRC_H
#define ZWK_BASE_CRC_H

void zwk_crc_init(void);
void zwk_crc_exit(void);

#endif
