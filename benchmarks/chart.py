"""Draws docs/speed.svg from the table of headline figures in the README. Needs matplotlib."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).parents[1]
ROW = re.compile(r"^\| \[(.+?)\]\(.+?\) \| (.+?) \| ([\d.]+)\D+ \| ([\d.]+)\D+ \|$", re.M)


def main() -> None:
    rows = ROW.findall((ROOT / "README.md").read_text("utf-8"))
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.family": "sans-serif"}
    figure, axes = plt.subplots(figsize=(8, 0.6 * len(rows) + 0.7), layout="constrained")
    for i, (phase, colour) in enumerate([("Prefill", "#9ec5e8"), ("Decode", "#1f5f99")]):
        places = [row + 0.36 * i - 0.18 for row in range(len(rows))]
        gains = [float(row[2 + i]) for row in rows]
        axes.bar_label(
            axes.barh(places, gains, 0.36, label=phase, color=colour), padding=3, fmt="%.1f"
        )
    axes.set_yticks(range(len(rows)), [f"{what}\nagainst {peer}" for what, peer, *_ in rows])
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
