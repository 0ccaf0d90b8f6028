"""Runs an op's launches with guard bands around their memory, for `check_op`."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tftrt_ops.ops.cuda import plan
from tftrt_ops.ops.cuda.arguments import Buffer

BAND = 1 << 16  # Bytes.
# A kernel may well write one of these, but not each in its turn. The last is a large number.
POISONS = (0xA5, 0x5A)

Memory = npt.NDArray[np.uint8]

wanted = contextvars.ContextVar("wanted", default=False)


@contextlib.contextmanager
def around_eager_calls() -> Iterator[None]:
    token = wanted.set(True)
    try:
        yield
    finally:
        wanted.reset(token)


def _extent(buffer: Buffer) -> int:
    assert isinstance(buffer.bytes, int)
    return buffer.bytes


def _lay_out(buffers: Sequence[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Where each begins, and the bytes of all with their bands."""
    starts, end = {}, BAND
    for buffer in buffers:
        starts[buffer] = end
        end += -(-_extent(buffer) // 256) * 256 + 2 * BAND
    return starts, end - BAND


def _faults(gpu: plan.Gpu, starts: Mapping[Buffer, int], runs: Sequence[Memory]) -> Iterator[str]:
    written = np.any([run != poison for run, poison in zip(runs, POISONS, strict=True)], axis=0)
    for buffer, start in starts.items():
        end = start + _extent(buffer)
        if (before := np.flatnonzero(written[start - BAND : start])).size:
            yield f"writes up to {BAND - before[0]} bytes before the start of {buffer.name}"
        if (after := np.flatnonzero(written[end : end + BAND])).size:
            yield f"writes up to {after[-1] + 1} bytes past the end of {buffer.name}"
        left = np.flatnonzero(~written[start:end].reshape(-1, buffer.dtype.size).any(axis=1))
        if left.size and buffer in gpu.outputs:
            first = [int(i) for i in np.unravel_index(left[0], np.array(buffer.shape, int))]
            yield f"leaves {left.size} elements of {buffer.name} unwritten, first at {first}"


def run(
    name: str, inputs: Sequence[plan.Port], gpu: plan.Gpu, call: Callable[[str], tf.Tensor]
) -> list[tf.Tensor]:
    """The outputs of launches that were planned for exact shapes, or AssertionError.

    All outputs and workspaces lie in the one float32 output of the programs that `call` runs.
    """
    starts, total = _lay_out([*gpu.outputs, *gpu.workspaces])
    steps = gpu.steps(lambda b: f"out:0:{starts[b]}" if b in starts else b.place)
    outputs, rule = [plan.Port("memory", tf.float32, 1)], [*gpu.checks, f"shape {total // 4}"]
    runs = []
    for poison in POISONS:
        filled = [f"fill out:0 {total} {poison}", *steps]
        variant = plan.Variant(inputs[0].dtype, filled, gpu.module.ptx)
        runs.append(call(plan.write(name, inputs, outputs, rule, [variant])).numpy().view(np.uint8))
    if faults := list(_faults(gpu, starts, runs)):
        raise AssertionError(f"gpu: {name} {', and '.join(faults)}.")
    parts = ((b, runs[-1][starts[b] :][: _extent(b)]) for b in gpu.outputs)
    return [tf.constant(part.view(b.dtype.as_numpy_dtype).reshape(b.shape)) for b, part in parts]
