# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Guests, sandboxes and real hosts: starting them, joining them, and running programs in them."""
