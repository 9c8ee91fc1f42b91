#!/usr/bin/env python3
"""Draws slowdown by flow size, as CAVER's authors do, with a line for each combination of a sweep.

rdmalab sweep caver --vary fabric.load_balancing=ecmp,conga,hula,conweave,caver --seeds 3 --out caver
tools/caver-figure.py caver/sweep.json caver.pdf
"""

import itertools
import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

NAMES = {"ecmp": "ECMP", "conga": "CONGA", "hula": "HULA", "conweave": "ConWeave", "caver": "CAVER"}
PANELS = {"mean": "Mean slowdown", "p99": "99th percentile slowdown"}
# A 99th percentile needs this many flows in each run.
LEAST_FLOWS = 1000


def main(sweep: Path, output: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    combinations = json.loads(sweep.read_text())["means"]
    for place, (key, title) in enumerate(PANELS.items(), 1):
        axes = figure.add_subplot(1, len(PANELS), place, xlabel="Flow size (bytes)", ylabel=title)
        for means, marker in zip(combinations, itertools.cycle("osDv^")):
            sizes = [
                size for size in means["slowdown_by_size"] if size["flows"] >= LEAST_FLOWS * means["runs"]
            ]
            if not sizes:
                sys.exit(f"{sweep}: no size has {LEAST_FLOWS} flows in each run; lengthen the traffic")
            axes.errorbar(
                [size["mean_bytes"] for size in sizes],
                [size[key]["mean"] for size in sizes],
                [size[key]["ci95"] or 0 for size in sizes],
                label=", ".join(NAMES.get(str(value), str(value)) for value in means["settings"].values()),
                marker=marker,
                markersize=3,
                linewidth=1,
                capsize=2,
            )
        axes.set_xscale("log")
        axes.set_ylim(bottom=0)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False
    )
    figure.savefig(output, dpi=120)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
