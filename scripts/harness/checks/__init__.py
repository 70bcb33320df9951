# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""scripts/test, and its parts other than the system tests."""
