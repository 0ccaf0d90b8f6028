"""Standard ONNX ops in the place of plugins other than scatters, for export."""

import functools

import numpy as np
import tensorflow as tf

from tftrt_ops import ops
from tftrt_ops.compiler.analysis import kernels
from tftrt_ops.compiler.analysis.dims import Dim, ceildiv, maximum
from tftrt_ops.compiler.analysis.graph import INT32_MAX, INT32_MIN, Node
from tftrt_ops.compiler.emitting.builder import Builder, held_as
from tftrt_ops.compiler.emitting.examples import Example, floats, indices, ints, numbers
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import exports
from tftrt_ops.compiler.lowering.indexing import take
from tftrt_ops.compiler.lowering.plugins import CAST_EXAMPLES, TO_NCHW, TO_NHWC
from tftrt_ops.native.op_library import raw_ops

_LAST_FLOAT_IN_INT32 = 2**31 - 128


@exports(
    "TftrtIncrement",
    examples=[
        Example(lambda x: ops.increment(x, -2), numbers("n", 3)),
        Example(lambda x: ops.increment(x, 2**24 + 1), ints("n")),
    ],
)
def increment(g: Builder, node: Node) -> Value:
    [inc] = kernels.run(node, [np.zeros(())])  # As the op itself rounds it.
    result: Value = g.Add(node.inputs[0], inc)
    return result


@exports("TftrtCast", saturates=True, examples=CAST_EXAMPLES)
def saturating_cast(g: Builder, node: Node) -> Value:
    [x], target = node.inputs, held_as(node.output.dtype)
    if target.is_floating:
        g.require_narrow(x)
    if target.is_floating or not x.dtype.is_floating:
        return g.cast(x, target)
    real = g.cast(x, tf.float32)
    safe = g.Clip(g.Where(g.IsNaN(real), 0, real), INT32_MIN, _LAST_FLOAT_IN_INT32)
    result: Value = g.Where(g.Greater(real, _LAST_FLOAT_IN_INT32), INT32_MAX, g.cast(safe, target))
    return result


@exports(
    "TftrtGather",
    saturates=True,
    examples=[
        Example(
            lambda x, at: raw_ops().tftrt_gather(x, at, axis=-1),
            *(floats("n", 5), indices(3, data=[2, -1, 5])),
            expect=lambda x, _: x[:, [2, 2, 2]] * np.array([1, 0, 0], x.dtype),
        )
    ],
)
def gather(g: Builder, node: Node) -> Value:
    table, at = node.inputs
    return take(g, table, at, node.attrs["axis"] % table.rank)


def _pads(g: Builder, node: Node, length: Dim, axis: int, window: int, step: int) -> list[Dim]:
    """Before and after one spatial axis: 0 is the height, and 1 the width."""
    algorithm, given = node.attrs["padding_algorithm"], node.attrs["paddings"]
    if algorithm == "VALID":
        return [0, 0]
    if algorithm == "EXPLICIT":
        return [*given[2 * axis : 2 * axis + 2]] if len(given) == 4 else [(given * 2)[axis]] * 2
    total = maximum((ceildiv(length, step) - 1) * step + window - length, 0)
    g.require(isinstance(total, int), "its SAME padding varies with the image's size; fix the size")
    return [total // 2, total - total // 2]


def _pool(x: tuple[int | str, ...], refused: str | None = None, **attrs: object) -> Example:
    function = functools.partial(ops.pool2d, **attrs)
    return Example(function, floats(*x), lengths=(3, 7), refused=refused)


_FREE, _FIXED = ("n", 2, "h", "w"), ("n", 7, 6, 2)


@exports(
    "TftrtPool2D",
    examples=[
        _pool(_FREE, ksize=2),
        _pool(_FREE, ksize=[3, 2], strides=[2, 1], paddings=[2, 0, 0, 1], pooling_type="avg"),
        _pool(_FREE, ksize=3, strides=2, paddings=[1, 2], pooling_type="avg", exclusive=False),
        _pool(_FREE, ksize=2, strides=1, padding_algorithm="SAME"),
        _pool(_FREE, ksize=2, paddings=1, padding_algorithm="VALID"),
        _pool(_FIXED, ksize=3, strides=2, padding_algorithm="SAME", data_format="NHWC"),
        _pool(_FIXED, global_pooling=True, pooling_type="avg", data_format="NHWC"),
        _pool(_FREE, global_pooling=True),
        _pool(_FREE, ksize=2, padding_algorithm="SAME", refused="varies with the image"),
        _pool(_FREE, ksize=2, ceil_mode=True, refused="ceil_mode"),
        _pool(_FREE, ksize=2, adaptive=True, refused="adaptive"),
    ],
)
def pool2d(g: Builder, node: Node) -> Value:
    attrs, x = node.attrs, g.value(node.inputs[0])
    is_nhwc, is_max = attrs["data_format"] == "NHWC", attrs["pooling_type"] == "max"
    x = g.transpose(x, TO_NCHW) if is_nhwc else x
    if attrs["global_pooling"]:
        y = g.GlobalMaxPool(x) if is_max else g.GlobalAveragePool(x)
    else:
        for option in ("adaptive", "ceil_mode"):
            g.require(not attrs[option], f"ONNX has no pool with its {option} windows; use plugins")
        window, steps = (attrs["ksize"] * 2)[:2], ((attrs["strides"] or attrs["ksize"]) * 2)[:2]
        (top, bottom), (left, right) = (
            _pads(g, node, x.shape[2 + i], i, window[i], steps[i]) for i in (0, 1)
        )
        shared = {"kernel_shape": window, "strides": steps, "pads": [top, left, bottom, right]}
        if is_max:
            y = g.MaxPool(x, **shared)
        else:
            y = g.AveragePool(x, count_include_pad=int(not attrs["exclusive"]), **shared)
    result: Value = g.transpose(y, TO_NHWC) if is_nhwc else y
    return result
