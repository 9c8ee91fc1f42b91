"""A paper-style figure: flow slowdown against load for three load balancers, with 95% confidence intervals.

python examples/figure.py slowdown.pdf
"""

import sys

import rdmalab
from matplotlib.figure import Figure

SCHEMES = {"ecmp": ("ECMP", "o"), "conweave": ("ConWeave", "s"), "caver": ("CAVER", "^")}
SEEDS, STUDENTS_T = 3, 4.303
SCENARIO = {
    "warm_up": "200us",
    "topology": {"kind": "leaf-spine", "leaves": 4, "spines": 4, "hosts_per_leaf": 8, "rate": "100G"},
    "traffic": [{"pattern": "poisson", "cdf": "storage", "load": 0.3, "duration": "3ms"}],
}


def main(path: str) -> None:
    vary: dict[str, list[object]] = {
        "fabric.load_balancing": list(SCHEMES),
        "traffic.0.load": [0.2, 0.3, 0.4],
    }
    runs = rdmalab.sweep(SCENARIO, vary, seeds=SEEDS).table()
    figure = Figure(figsize=(7, 2.6), layout="constrained")
    panels = {"slowdown.mean": "Mean slowdown", "slowdown.p99": "99th percentile slowdown"}
    for place, (column, title) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place, xlabel="Load (% of each host's link)", ylabel=title)
        for scheme, (label, marker) in SCHEMES.items():
            by_load = runs[runs["fabric.load_balancing"] == scheme].groupby("traffic.0.load")[column]
            means, margins = by_load.mean(), STUDENTS_T * by_load.sem()
            axes.errorbar(means.index * 100, means, margins, marker=marker, capsize=3, label=label)
        axes.spines[["top", "right"]].set_visible(False)
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=200)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "slowdown.pdf")
