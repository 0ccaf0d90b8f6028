"""Draws the speed-ups over TensorFlow from the results of benchmarks.real_models.

python -m benchmarks.plot models.json ../docs/speed.png
"""

import argparse
import json
import math
from pathlib import Path

from matplotlib.figure import Figure

BARS = {"XLA": "#9aa5b1", "TF-TRT backend": "#e3a13b", "tftrt_ops": "#2670b8"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    results = json.loads(args.results.read_text())
    models = results["models"]
    bars = {
        name: colour for name, colour in BARS.items() if any(name in m for m in models.values())
    }
    width = 0.8 / len(bars)
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, size in zip(figure.subplots(2, sharex=True), ("small", "large"), strict=True):
        for i, (variant, colour) in enumerate(bars.items()):
            places = [x + width * (i + 0.5) - 0.4 for x in range(len(models))]
            gains = [
                times["TensorFlow"][size] / times[variant][size] if variant in times else math.nan
                for times in models.values()
            ]
            drawn = axes.bar(places, gains, width, color=colour, label=variant)
            axes.bar_label(drawn, fmt="%.1f", size=7)
        axes.set_ylabel(f"{size} input")
        axes.spines[["top", "right"]].set_visible(False)
    axes.set_xticks(range(len(models)), list(models), size=8)
    figure.axes[0].legend(frameon=False, ncols=len(bars), loc="lower right", bbox_to_anchor=(1, 1))
    figure.axes[0].set_title(f"Speed, with TensorFlow as 1, on {results['gpu']}", loc="left")
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
