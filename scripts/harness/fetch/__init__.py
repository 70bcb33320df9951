# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What is fetched or built once, and kept in the cache."""
