#!/usr/bin/env python3
"""Draws the results of `speed.py --json` as one panel for each core."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    options = parser.parse_args()
    results = [row for path in options.results for row in json.loads(path.read_text())]
    cores = list(dict.fromkeys(row["core"] for row in results if row["ratio"]))

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "qopt", "font.size": 9})
    figure, panels = plt.subplots(
        1, len(cores), figsize=(1.45 * len(cores) + 1, 2.4), sharex=True, sharey=True,
        squeeze=False, layout="constrained",
    )  # fmt: skip
    for core, panel in zip(cores, panels[0], strict=True):
        rows = [row for row in results if row["core"] == core and row["ratio"]]
        bars = panel.barh([row["model"] for row in rows], [row["ratio"] for row in rows])
        panel.bar_label(bars, fmt="%.1f", padding=2)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(f"{core}, {'measured' if core == 'host' else 'estimated'}")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0.2)
    panels[0][0].invert_yaxis()
    figure.supxlabel("Speed as a multiple of XNNPACK's")
    figure.savefig(options.output, metadata={"Date": None})


if __name__ == "__main__":
    main()
