// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* CRC32c by table, for CPUs where the instruction is missing or emulated. */
#include "bytes.h"
#include "crc32c.h"

#define POLYNOMIAL	0x82f63b78U
#define STRIDE		16

/* table[n][b] is the sum of byte b followed by n zero bytes. */
static u32 table[STRIDE][256];

static u32 step(u32 crc, u8 byte)
{
	return (crc >> 8) ^ table[0][(u8)crc ^ byte];
}

void zw_crc32c_init(void)
{
	unsigned int byte, n;

	for (byte = 0; byte < 256; byte++) {
		u32 crc = byte;

		for (n = 0; n < 8; n++)
			crc = (crc >> 1) ^ (crc & 1 ? POLYNOMIAL : 0);
		table[0][byte] = crc;
	}
	for (n = 1; n < STRIDE; n++)
		for (byte = 0; byte < 256; byte++)
			table[n][byte] = step(table[n - 1][byte], 0);
}

static inline u32 word_sum(u32 word, unsigned int zeros)
{
	return table[zeros + 3][word & 0xff] ^
	       table[zeros + 2][(word >> 8) & 0xff] ^
	       table[zeros + 1][(word >> 16) & 0xff] ^ table[zeros][word >> 24];
}

u32 zw_crc32c(u32 crc, const void *data, size_t len)
{
	const u8 *p = data;

	for (; len >= STRIDE; len -= STRIDE, p += STRIDE)
		crc = word_sum(zw_get_le32(p) ^ crc, 12) ^
		      word_sum(zw_get_le32(p + 4), 8) ^
		      word_sum(zw_get_le32(p + 8), 4) ^
		      word_sum(zw_get_le32(p + 12), 0);
	while (len--)
		crc = step(crc, *p++);
	return crc;
}
