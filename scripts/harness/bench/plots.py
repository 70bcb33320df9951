# SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
"""Draws the sweep of message sizes, for the manual."""

import importlib.util
from pathlib import Path

from ..cli import HarnessError
from ..fetch import packages
from . import peers, results, workloads
from .results import Samples

# Text stays text and ids are fixed, so that files are small and equal figures give equal bytes.
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "zwarp", "font.size": 9}
_MARKERS = "osD^vPX"


def require() -> None:
    packages.require({"python3-matplotlib": ""})
    importlib.invalidate_caches()
    if not importlib.util.find_spec("matplotlib"):
        raise HarnessError("please install matplotlib for Python 3 first")


def curves(samples: Samples, latency: bool) -> dict[str, list[tuple[int, float]]]:
    """Return each peer's medians by size."""
    found: dict[str, list[tuple[int, float]]] = {}
    for row, by_peer in samples.items():
        workload = workloads.get(row)
        for peer, runs in by_peer.items():
            if runs and workload.is_latency == latency:
                found.setdefault(peer, []).append((workload.size, results.medians(runs)["figure"]))
    return found


def write(folder: Path, samples: Samples, caption: str) -> list[Path]:
    import matplotlib  # type: ignore[import]
    from matplotlib.figure import Figure  # type: ignore[import]

    paths = []
    for name, label in (("latency", "Write latency, µs (half a round trip)"),
                        ("bandwidth", "Write bandwidth, MiB/s")):
        by_peer = curves(samples, name == "latency")
        if not by_peer:
            continue
        with matplotlib.rc_context(_STYLE):
            figure = Figure(figsize=(7.5, 4.2), layout="constrained")
            axes = figure.subplots()
            for peer, points in by_peer.items():
                # A peer looks the same in every plot.
                index = list(peers.ALL).index(peer)
                axes.loglog(*zip(*points), label=peer, marker=_MARKERS[index % len(_MARKERS)],
                            markersize=4, color="black" if peer == "tcp" else f"C{index}",
                            linestyle="-" if peer.startswith(("zwarp", "rdma")) else "--")
            sizes = sorted({size for points in by_peer.values() for size, _ in points})
            axes.set_xticks(sizes, [workloads.size_name(size) for size in sizes])
            axes.yaxis.set_major_locator(matplotlib.ticker.LogLocator(subs=(1, 3)))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
            axes.set(xlabel="Message size", ylabel=label)
            axes.set_title(caption, fontsize=8, wrap=True, parse_math=False)
            axes.grid(alpha=0.3)
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            paths.append(folder / f"{name}.svg")
            figure.savefig(paths[-1], metadata={"Date": None, "Creator": None})
    return paths
