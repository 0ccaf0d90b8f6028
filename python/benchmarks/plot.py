"""Draws the speed-ups over stock TF-TRT from the results of benchmarks.models.

python -m benchmarks.plot models.json docs/speed.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

STOCK = "stock TF-TRT"
BARS = {"TensorFlow": "#9aa5b1", STOCK: "#e3a13b", "tftrt_ops": "#2670b8"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path)
    args = parser.parse_args()

    times: dict[str, dict[str, float]] = {}
    results = json.loads(args.results.read_text())
    for name, result in results.items():
        for row in result["rows"]:
            leading = max(shape[0] for shape in row["shapes"].values())
            label = f"{name.split('-')[0]}\n{leading}"
            times.setdefault(label, {})[row["variant"]] = row["timing"]["in_graph"]

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    for i, (variant, colour) in enumerate(BARS.items()):
        places = [x + 0.27 * (i - 1) for x in range(len(times))]
        gains = [row[STOCK] / row[variant] for row in times.values()]
        axes.bar_label(
            axes.bar(places, gains, 0.27, color=colour, label=variant), fmt="%.1f", size=8
        )
    axes.set_xticks(range(len(times)), list(times))
    axes.set(xlabel="model, and its batch or number of candidates", ylabel=f"speed, {STOCK} = 1")
    axes.set_title(f"FP16 on {result['gpu']}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(args.picture, dpi=100)


if __name__ == "__main__":
    main()
