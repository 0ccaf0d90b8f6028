"""Times the GPU kernels beside PyTorch's. It needs PyTorch and no TensorFlow.

python -m benchmarks.kernels [--only TEXT] [--json FILE]
"""

import argparse
import functools
import json
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from benchmarks.workloads import Input, Workload, all_workloads
from tftrt_ops.kernels import Kernel

Run = Callable[[], Any]

COUNTED = ("TftrtNonzero", "TftrtUnique")  # PyTorch waits for these ops' counts.
CACHE_BYTES = 100 << 20  # Twice an H100's L2.


def make(spec: Input) -> torch.Tensor:
    dtype = getattr(torch, spec.dtype)
    if spec.values:
        return torch.tensor(spec.values, dtype=dtype, device="cuda")
    if spec.share:
        return (torch.rand(spec.shape, device="cuda") < spec.share).to(dtype)
    if spec.below:
        shape = (*spec.shape[:-1], 1) if spec.same_across_row else spec.shape
        return (
            torch.randint(spec.below, shape, device="cuda")
            .to(dtype)
            .expand(spec.shape)
            .contiguous()
        )
    return torch.randn(spec.shape, dtype=dtype, device="cuda")


def pytorch(work: Workload, inputs: Sequence[torch.Tensor]) -> Any:
    x, attrs = inputs[0], work.attrs
    if work.op == "TftrtIncrement":
        return x + attrs["inc"]
    if work.op == "TftrtScatterElements":
        how, args = attrs["reduction"], (attrs["axis"], inputs[1].expand_as(inputs[2]), inputs[2])
        if how in ("none", "add"):
            return x.scatter(*args) if how == "none" else x.scatter_add(*args)
        return x.scatter_reduce(*args, {"max": "amax", "mul": "prod", "mean": "mean"}[how])
    if work.op == "TftrtPool2D":
        last = attrs["data_format"] == "NHWC"
        image = x.permute(0, 3, 1, 2) if last else x
        if attrs.get("adaptive"):
            y = functional.adaptive_avg_pool2d(image, attrs["ksize"][0])
        else:
            window = [attrs[name][0] for name in ("ksize", "strides", "paddings")]
            average = attrs["pooling_type"] == "avg"
            y = (
                functional.avg_pool2d(image, *window, False, False)
                if average
                else functional.max_pool2d(image, *window)
            )
        return y.permute(0, 2, 3, 1) if last else y
    if work.op == "TftrtDynamicStridedSlice":
        bounds = zip(*(spec.values for spec in work.inputs[1:]), strict=True)
        where = (..., *(slice(*bound) for bound in bounds))
        return x[where].contiguous()
    return torch.nonzero(x) if work.op == "TftrtNonzero" else torch.unique(x, return_inverse=True)


def ours(
    work: Workload, sets: Sequence[Sequence[torch.Tensor]]
) -> tuple[list[Run], list[torch.Tensor]]:
    """A run for each set of inputs. They share their outputs, as PyTorch's runs do."""
    kernel = Kernel(work.op, [(spec.dtype, spec.shape) for spec in work.inputs], work.attrs)
    outputs = [torch.empty(s, dtype=getattr(torch, d), device="cuda") for d, s in kernel.outputs]
    workspace = torch.empty(kernel.workspace_bytes, dtype=torch.uint8, device="cuda")

    def run(launch: Callable[[int], None], _alive: torch.Tensor) -> None:
        launch(torch._C._cuda_getCurrentRawStream(0))

    addresses = [[t.data_ptr() for t in (*inputs, *outputs)] for inputs in sets]
    launches = [kernel.bind(buffers, True, workspace.data_ptr()) for buffers in addresses]
    return [functools.partial(run, launch, workspace) for launch in launches], outputs


def check(work: Workload, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
    x = inputs[0]
    if work.op == "TftrtUnique":
        values, first, inverse, counts = (
            t if i == 2 else t[: int(outputs[4])] for i, t in enumerate(outputs[:4])
        )
        expected, expected_counts = torch.unique(x, return_counts=True)
        order = torch.argsort(values)
        assert torch.equal(values[order], expected) and torch.equal(values[inverse], x)
        assert torch.equal(counts[order].long(), expected_counts) and torch.equal(x[first], values)
        assert bool(((values if work.attrs["sorted"] else first).diff() > 0).all())
    elif work.attrs.get("reduction") == "none":  # PyTorch lets any duplicate win.
        rows = torch.arange(len(inputs[1]), device="cuda")[:, None].expand_as(inputs[1])
        last = torch.full(x.shape, -1, device="cuda").scatter_reduce(0, inputs[1], rows, "amax")
        assert torch.equal(outputs[0], torch.where(last < 0, x, inputs[2].gather(0, last.clamp(0))))
    else:
        wide = [t.float() if t.dtype == torch.float16 else t for t in inputs]
        expected = pytorch(work, wide).flatten().to(outputs[0].dtype)
        actual = outputs[0].flatten()[: expected.numel()]
        assert work.op not in COUNTED or int(outputs[1]) * x.ndim == expected.numel()
        rounds = work.attrs.get("reduction", work.attrs.get("pooling_type")) in (
            "add",
            "mul",
            "mean",
            "avg",
        )
        tolerance = 2e-3 * rounds
        sizes = expected.abs().float()  # A long sum's rounding follows its size on the way.
        scale = max(1.0, float(sizes.mean()), float(sizes.max()) / 100) if rounds else 0
        assert torch.allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)


def microseconds(runs: Sequence[Run], replay: bool) -> float:
    """The median time of a run. `replay` captures the runs in a CUDA graph, to hide the host."""

    def timed(work: Run) -> float:
        start, stop = torch.cuda.Event(True), torch.cuda.Event(True)
        start.record()
        work()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop)) * 1000

    once = min(timed(runs[0]) for _ in range(2))
    count = max(1, min(48, round(2000 / once)))

    def batch() -> None:
        for i in range(count):
            runs[i % len(runs)]()

    work: Run = batch
    if replay and once < 500:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            graph.capture_begin()
            batch()
            graph.capture_end()
        work = graph.replay
    return statistics.median([timed(work) for _ in range(8)][1:]) / count


def measure(work: Workload) -> dict[str, Any]:
    size = sum(math.prod(spec.shape) * getattr(torch, spec.dtype).itemsize for spec in work.inputs)
    # Inputs of middling size are rotated, so that they do not stay in the cache.
    copies = min(8, math.ceil(CACHE_BYTES / size)) if size > 1 << 20 else 1
    sets = [[make(spec) for spec in work.inputs] for _ in range(copies)]
    runs, outputs = ours(work, sets)
    runs[0]()
    check(work, sets[0], outputs)

    def with_count(run: Run) -> Any:
        run()
        return outputs[-1].item()

    counted = work.op in COUNTED
    row: dict[str, Any] = {"name": work.name, "baseline": work.baseline}
    row["ours"] = microseconds(runs, replay=True)
    theirs = [functools.partial(pytorch, work, inputs) for inputs in sets]
    row["pytorch"] = microseconds(theirs, replay=not counted)
    if counted:
        waiting = [functools.partial(with_count, run) for run in runs]
        row["ours_with_count"] = microseconds(waiting, replay=False)
    elif work.op != "TftrtScatterElements":
        result = pytorch(work, sets[0]).nbytes
        row["bytes"] = result + (result if work.op == "TftrtDynamicStridedSlice" else size)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", default=[""], help="keep the workloads whose names hold one of these"
    )
    parser.add_argument("--json", type=Path)
    args = parser.parse_args()

    source, target = torch.randn(2**26, device="cuda"), torch.empty(2**26, device="cuda")
    copy_rate = 2 * source.nbytes / microseconds([lambda: target.copy_(source)], replay=False)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"A copy moves {copy_rate / 1e6:.2f} TB/s. Microseconds: ours, PyTorch's")
    rows = []
    for work in all_workloads():
        if not any(text in work.name for text in args.only):
            continue
        rows.append(row := measure(work))
        extra = f"{row['bytes'] / row['ours'] / copy_rate:4.0%} of copy" if "bytes" in row else ""
        if "ours_with_count" in row:
            extra = f"{row['pytorch'] / row['ours_with_count']:.2f}x with count"
        times = f"{row['ours']:8.1f} {row['pytorch']:8.1f} {row['pytorch'] / row['ours']:5.2f}x"
        print(f"{times} {work.name}  {extra}", flush=True)
    if args.json:
        about = {
            "gpu": torch.cuda.get_device_name(),
            "pytorch": torch.__version__,
            "copy_rate": copy_rate,
        }
        args.json.write_text(json.dumps({**about, "rows": rows}, indent=1))


if __name__ == "__main__":
    main()
