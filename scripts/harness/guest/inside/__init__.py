# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""The parts of the harness that run in the guest."""
