# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""What the tests share, and the programs that they run on a node."""
