"""Any op that has a definition, and any op that `register_plugin` maps, as a plugin node."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tftrt_ops import ops
from tftrt_ops.compiler.analysis import defined, dims, kernels
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import INT32_MAX, INT32_MIN, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import like_first, shape_of
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.builder import Builder, Data, held_as
from tftrt_ops.compiler.emitting.examples import (
    Example,
    bools,
    floats,
    indices,
    ints,
    numbers,
    values,
)
from tftrt_ops.compiler.emitting.network import Op, Value
from tftrt_ops.compiler.emitting.registry import Rule, lowers
from tftrt_ops.model.graphs import in_order
from tftrt_ops.model.settings import Settings
from tftrt_ops.native import interface
from tftrt_ops.native.op_library import raw_ops
from tftrt_ops.ops import mappings
from tftrt_ops.ops.registry import can_replay

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
# These have rules of their own, stand for users' ops, or are in no TensorFlow graph.
_UNLISTED = (
    "TftrtCast",
    "TftrtGatherScatter",
    "TftrtPairSum",
    "TftrtCudaOp",
    "TftrtDense",
    "TftrtImageNorm",
)


def require_rewriting(settings: Settings) -> None:
    if not settings.rewrite_stock_ops:
        raise Refusal("it needs a plugin of tftrt_ops, and rewrite_stock_ops is False")


def add_plugin(
    g: Builder,
    node: Node,
    operands: Sequence[Data],
    for_a_cpu: Callable[..., Sequence[Array]] = lambda *arrays: arrays,
    replaces: bool = True,
) -> list[Value]:
    """The plugin of `node`, which need not be in the graph. Plugins carry bool as int32.

    `for_a_cpu` gives operands on which the CPU's kernel answers as the GPU's does on the real ones.
    Unless it `replaces` the node that is being lowered, reports name it by its own op.
    """

    def carrier(dtype: tf.DType) -> tf.DType:
        return tf.int32 if dtype == tf.bool else held_as(dtype)

    def reference(*arrays: Array) -> list[Array]:
        results = kernels.run(node, for_a_cpu(*arrays))
        return [y.astype(np.int32) if y.dtype == bool else y for y in results]

    results = g.plugin(
        node.op,
        defined.describe(node, [x.shape for x in operands]).data,
        [g.cast(x, carrier(x.dtype)) for x in operands],
        [carrier(tensor.dtype) for tensor in node.outputs],
        version=str(defined.schema(node.op)["version"]),
        reference=reference,
        elementwise=defined.outline(node)[1],
        replaces=replaces,
    )
    return [g.cast(y, held_as(t.dtype)) for y, t in zip(results, node.outputs, strict=True)]


def settle(g: Builder, tensor: Tensor) -> None:
    """Copies it through a plugin. TensorRT's graph compiler may otherwise compute it for each of
    its readers, and round it to float16 for only some."""
    before, g.sees_padding = g.sees_padding, True
    value = g.value(tensor)
    copy = defined.make_node("TftrtCast", SrcT=value.dtype, DstT=tf.float32)
    [copied] = add_plugin(g, copy, [value], replaces=False)
    copied.dims = value.dims
    g.bind(tensor, g.cast(copied, value.dtype))
    g.sees_padding = before


def _was_channels_first(image: Value) -> bool:
    """Whether a layer that works in NCHW, such as a convolution, comes before it."""

    def turns(op: Op) -> bool:
        return op.type == "Transpose" and op.attrs["perm"] == TO_NHWC

    def sources(op: Op) -> list[Op]:
        images = [x for x in op.inputs if x and (x.dims is None or x.rank == 4)]
        return [] if turns(op) else [x.op for x in images if x.op]

    return any(map(turns, in_order([image.op] if image.op else [], sources)))


def _pool_gradient(x: tf.Tensor) -> tf.Tensor:
    return tf.gradients(ops.pool2d(x, 2), x, x[:, :, ::2, ::2])[0]


def _pool_after_a_transpose(x: tf.Tensor) -> tf.Tensor:
    return ops.pool2d(tf.transpose(x, TO_NHWC), [3, 2], 1, 1, "avg", data_format="NHWC")


def _scatter_raw(x: tf.Tensor, at: tf.Tensor, updates: tf.Tensor) -> tf.Tensor:
    return raw_ops().tftrt_scatter_elements(x, at, updates, axis=1, reduction="max")


def _suppress_raw(boxes: tf.Tensor, scores: tf.Tensor) -> list[tf.Tensor]:
    boxes, scores = (tf.cast(x, tf.float32) for x in (boxes, scores))
    return [
        *raw_ops().tftrt_nms(boxes, scores, [3], [0.25], [0.0], [0.0]),
        *raw_ops().tftrt_combined_nms(
            boxes[:, :, None], scores[..., None], [3], [2], [0.25], [0.0]
        ),
        raw_ops().tftrt_crop_and_resize(boxes[..., None], boxes[0, :1] / 4, [0], [[0, 0]] * 3),
    ]


_FAR = (INT32_MIN, INT32_MAX, -(2**40), 2**40)
_EXAMPLES = [
    Example(lambda x: ops.increment(x, -2), numbers("n", 3)),
    Example(lambda x: ops.increment(x, 2**24 + 1), ints("n")),
    Example(lambda x: ops.pool2d(x, 3, 2, 1, ceil_mode=True), floats("n", 2, "h", 6)),
    Example(lambda x: ops.pool2d(x, 2, adaptive=True, data_format="NHWC"), floats("n", 5, "w", 8)),
    Example(_pool_after_a_transpose, floats("n", 8, "h", 5)),
    Example(_pool_gradient, floats("n", 2, 4, 6, dtypes=[tf.float32])),
    Example(
        lambda x, at, updates: ops.scatter_elements(x, at, updates, reduction="add"),
        *(numbers(5, 3), indices("n", 1, low=-5), numbers("n", 3)),
    ),
    Example(_scatter_raw, floats("n", 5), indices("n", 4), floats("n", 4)),
    Example(lambda x: ops.scatter_elements(x, [[0, 0]], [[7, 8]]), ints("n", 2)),
    Example(
        lambda x, begin, end: ops.dynamic_strided_slice(x, begin, end, [1, -2], size=[3, 2]),
        *(values("n", 5), indices(2, low=-6), indices(2, low=-6, edges=_FAR[2:3])),
    ),
    Example(
        lambda x, begin: ops.dynamic_strided_slice(x, begin, [INT32_MAX], axes=[1]),
        *(floats("n", 5), indices(1, low=-4)),
    ),
    Example(lambda x: ops.nonzero(x, 6, -1, tf.int64, return_count=True), bools("n", 3)),
    Example(ops.nonzero, numbers("n", 3, edges=[0, 0])),
    Example(lambda x: ops.unique(x, sorted=True), ints("n", 3)),
    Example(lambda x: ops.unique(x, size=4, out_type=tf.int64), floats("n", 2, edges=[1, 1])),
    Example(lambda x, at: raw_ops().tftrt_gather(x, at, axis=1), floats("n", 5), indices("m", 2)),
    Example(
        lambda x, w, h, mask: raw_ops().tftrt_recurrent(x, w, w[0], h, -h, mask),
        *(floats(*shape, dtypes=[tf.float32]) for shape in (("t", "n", 8), (2, 8), ("n", 2))),
        ints("t", "n", low=0, high=1),
    ),
    Example(raw_ops().tftrt_scatter_nd, values(5, 2), indices(1, 1), values(1, 2)),
    Example(raw_ops().tftrt_segment_reduce, ints("n", 2), indices("n"), bools(5)),
    Example(_suppress_raw, ints(2, "n", 4), ints(2, "n")),
    Example(ops.increment, indices("n", dtypes=[tf.int64]), refused="x is int64"),
    Example(lambda x: ops.nonzero(x, size=2**30), floats("n", 2), refused="smaller size="),
    Example(
        lambda x, at: ops.scatter_elements(x, at, x, validate_indices=True),
        *(ints(5), ints(5)),
        refused="waits for the GPU",
    ),
]


@lowers(
    *(op for op in interface.ops() if hasattr(raw_ops(), op) and op not in _UNLISTED),
    saturates=True,
    limits="A plugin. Only indices may be int64.",
    examples=_EXAMPLES,
)
def defined_op(g: Builder, node: Node) -> list[Value]:
    is_image = defined.schema(node.op)["layout"] == "image"
    is_nhwc = is_image and node.attrs["data_format"] == "NHWC"
    if not is_nhwc or not any(_was_channels_first(g.value(x)) for x in node.inputs):
        return add_plugin(g, node, node.inputs)
    turned = defined.make_node(node.op, node.attr_protos, data_format="NCHW")
    results = add_plugin(g, turned, [g.transpose(x, TO_NCHW) for x in node.inputs])
    for result, tensor in zip(results, node.outputs, strict=True):
        result.dims = tuple(tensor.shape[axis] for axis in TO_NCHW)
    return [g.transpose(result, TO_NHWC) for result in results]


shape_of("TftrtCast")(like_first)


def cast_to(dtype: tf.DType, x: tf.Tensor) -> tf.Tensor:
    return raw_ops().tftrt_cast(x, DstT=dtype)


CAST_EXAMPLES = [
    Example(lambda x: cast_to(tf.float32, x), values("n", 3, edges=[2049])),
    Example(lambda x: cast_to(tf.int32, x), floats("n", 6, edges=[*_FAR, np.nan, np.inf])),
    Example(lambda x: cast_to(tf.int32, x), indices("n", 4, dtypes=[tf.int64], edges=_FAR)),
    Example(lambda x: cast_to(tf.float32, cast_to(tf.int64, x)), ints("n", 2, edges=_FAR)),
    Example(lambda x: cast_to(tf.float32, x), indices("n", dtypes=[tf.int64]), refused="int64"),
]


@lowers(
    "TftrtCast",
    saturates=True,
    limits="A plugin, but between integers it takes no work.",
    examples=CAST_EXAMPLES,
)
def saturating_cast(g: Builder, node: Node) -> Value:
    [x], target = node.inputs, held_as(node.output.dtype)
    if held_as(x.dtype) == target:
        return g.value(x)
    g.require_narrow(x)
    return add_plugin(g, defined.make_node(node.op, SrcT=held_as(x.dtype), DstT=target), [x])[0]


def mapped_op(g: Builder, node: Node) -> list[Value]:
    mapping = mappings.registered()[node.op]
    any_free_axis = any(dims.static(x.shape) is None for x in node.inputs)
    answer = interface.mapped_plugin(defined.serialized(node), mapping.serialized(), any_free_axis)
    if "error" in answer:
        raise Refusal(f"plugin {mapping.plugin}: {answer['error']}")
    return g.plugin(
        mapping.plugin,
        bytes.fromhex(answer["data"]),
        node.inputs,
        [tensor.dtype for tensor in node.outputs],
        version=mapping.version,
        namespace=mapping.namespace,
        replayable=can_replay([node.op]),
    )


_USERS_OP = Rule((), defined_op, (), saturates=True)
_MAPPED_OP = Rule((), mapped_op, ())


def _find(node: Node) -> list[Rule]:
    if node.op in mappings.registered():
        return [_MAPPED_OP]
    return [_USERS_OP] if node.op not in registry.RULES and defined.schema(node.op) else []


registry.FINDERS.append(_find)
