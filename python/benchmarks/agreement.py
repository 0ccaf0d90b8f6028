"""Counts how often a converted text classifier picks the class that its original picks.

    python -m benchmarks.agreement MODEL SENTENCES.npz [--precision FP16 INT8]

The file holds the model's inputs, a row for each sentence. The first rows are for the conversion,
and the others for the count.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

import tftrt_ops
from tftrt_ops import benchmark
from tftrt_ops.model import files
from tftrt_ops.runtime import evidence

BATCH, CONVERSION_BATCHES = 32, 4


def measure(source: Path, sentences: Path, precision: str, work: Path) -> dict[str, Any]:
    rows = dict(np.load(sentences))
    starts = range(0, len(next(iter(rows.values()))) - BATCH + 1, BATCH)
    batches = [{name: x[i : i + BATCH] for name, x in rows.items()} for i in starts]
    seen, unseen = batches[:CONVERSION_BATCHES], batches[CONVERSION_BATCHES:]
    # A precision that misses its tolerance is still to be counted.
    report = tftrt_ops.convert(source, work / precision, seen, precision, tolerance=np.inf)

    def logits(folder: Path) -> Any:
        model = tftrt_ops.load(folder)
        return np.concatenate([model(**batch)["logits"] for batch in unseen])

    expected = logits(source)
    with evidence.engines_must_run():
        found = logits(work / precision)
    return {
        "sentences": len(found),
        "same_class": int(np.sum(found.argmax(1) == expected.argmax(1))),
        "largest_difference": float(np.abs(found - expected).max()),
        "error_on_the_samples": report.signatures["serving_default"].max_error,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("sentences", type=Path)
    parser.add_argument("--precision", nargs="+", default=["FP16", "INT8"])
    args = parser.parse_args()
    with files.scratch() as work, benchmark.builder_held():
        for precision in args.precision:
            print(precision, measure(args.model, args.sentences, precision, work), flush=True)


if __name__ == "__main__":
    main()
