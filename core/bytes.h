/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/* Numbers in byte strings, big-endian unless named otherwise. */
#ifndef ZW_CORE_BYTES_H
#define ZW_CORE_BYTES_H

#include <zw_platform.h>

static inline u32 zw_min(u32 a, u32 b)
{
	return a < b ? a : b;
}

static inline u16 zw_get16(const u8 *p)
{
	return (u16)(p[0] << 8 | p[1]);
}

static inline u32 zw_get32(const u8 *p)
{
	return (u32)p[0] << 24 | (u32)p[1] << 16 | (u32)p[2] << 8 | p[3];
}

static inline u64 zw_get64(const u8 *p)
{
	return (u64)zw_get32(p) << 32 | zw_get32(p + 4);
}

static inline u32 zw_get_le32(const u8 *p)
{
	return (u32)p[3] << 24 | (u32)p[2] << 16 | (u32)p[1] << 8 | p[0];
}

static inline void zw_put16(u8 *p, u16 value)
{
	p[0] = value >> 8;
	p[1] = value & 0xff;
}

static inline void zw_put32(u8 *p, u32 value)
{
	zw_put16(p, value >> 16);
	zw_put16(p + 2, value & 0xffff);
}

static inline void zw_put64(u8 *p, u64 value)
{
	zw_put32(p, (u32)(value >> 32));
	zw_put32(p + 4, (u32)value);
}

static inline void zw_put_le32(u8 *p, u32 value)
{
	zw_put32(p, __builtin_bswap32(value));
}

#endif
