"""Times a specialized engine against one that TensorRT builds for that shape alone and replays.

    python -m benchmarks.exact_shapes MODELS NAME

MODELS is as for benchmarks.real_models, and the shape is that of the large sample.
"""

import argparse
from pathlib import Path

import tftrt_ops
from benchmarks import bare, onnx_route
from benchmarks.real_models import KEY, resident, samples
from tftrt_ops import benchmark, timing
from tftrt_ops.model import compare, files
from tftrt_ops.runtime import evidence


def measure(models: Path, name: str, work: Path) -> dict[str, int]:
    """Microseconds a call. Ours are in a graph loop."""
    source, (small, large) = models / name, samples(models, name)
    exact = [{key: array.shape for key, array in large.items()}]
    tftrt_ops.convert(source, work / "ours", [small, large], "FP16", specialize=exact)
    onnx_route.build(source, work / "plan", large, large, None)

    engine, given = bare.Engine((work / "plan").read_bytes()), resident(large)
    for output, expected in tftrt_ops.load(source)(**given).items():
        error = compare.difference(expected, engine.run(large)[output])[1]
        assert error <= compare.TOLERANCES["FP16"], f"the ONNX route's {output} is off by {error}"
    model = tftrt_ops.load(work / "ours")
    ours = {"general": model.without_specialized(), "specialized": model}
    loops = {way: timing.graph_loop(each.signatures[KEY], given) for way, each in ours.items()}
    with evidence.engines_must_run():
        times = {way: round(loop()) for way, loop in loops.items()}
        return {**times, "TensorRT alone": round(engine.microseconds(large, replayed=True))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("name")
    args = parser.parse_args()
    with files.scratch() as work, benchmark.builder_held():
        print(measure(args.models, args.name, work))


if __name__ == "__main__":
    main()
