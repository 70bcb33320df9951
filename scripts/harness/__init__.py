# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Builds zwarp and runs it in QEMU guests, for the demo, the tests and the benchmark."""
