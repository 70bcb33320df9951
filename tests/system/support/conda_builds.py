# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Builds tests/programs against conda-forge's libraries."""

import functools

from harness import host


@functools.cache
def program(prefix, name, *libraries):
    """Return its path within the checkout. It finds that environment by its RPATH."""
    target = host.BUILD / "conda" / prefix.name / name
    target.parent.mkdir(parents=True, exist_ok=True)
    host.output(["g++", "-std=c++20", "-O2", host.REPO / f"tests/programs/{name}.cpp", "-o", target,
                 f"-I{prefix}/include", f"-L{prefix}/lib", *libraries,
                 f"-Wl,--disable-new-dtags,-rpath,{prefix}/lib"])
    return target.relative_to(host.REPO)
