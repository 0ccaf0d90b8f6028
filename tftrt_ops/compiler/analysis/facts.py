"""Works out all that is known of a node's outputs from what is known of its inputs."""

import contextlib
import copy
import functools
import itertools
import logging
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, dims, fixed_point, hosted, integers, kernels, lists
from tftrt_ops.compiler.analysis.constants import Constant
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.graph import INTEGERS, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import (
    IDENTITIES,
    RESHAPES,
    SHAPES,
    Partial,
    integers_of,
    with_rank,
)
from tftrt_ops.ops import hosting

CONTROL_FLOW = frozenset(
    prefix + op
    for prefix in ("", "Ref")
    for op in ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch", "_SwitchN")
)
_SIZE_TYPES = (*INTEGERS, tf.bool, *fixed_point.TYPES)
# Each pass has a graph learnt anew, which mostly asks the same questions.
_SHAPE_FUNCTIONS = weakref.WeakKeyDictionary[Graph, kernels.ShapeFunctions]()


@contextlib.contextmanager
def if_possible(node: Node) -> Iterator[None]:
    """Knowing less is always safe. Kernels fail here on what would fail at run time too."""
    try:
        yield
    except Refusal:
        pass
    except Exception:
        logging.getLogger(__name__).debug("Less is known of %s", node, exc_info=True)


def _is_plain(dtype: tf.DType) -> bool:
    return (
        bool(dtype.is_floating or dtype.is_integer or dtype.is_bool) and dtype == dtype.base_dtype
    )


def _recorded_shapes(node: Node) -> Sequence[tf.TensorShape]:
    attr = node.definition.attr
    if node.op == "ReadVariableOp" and node.inputs[0].node.op == "VarHandleOp":
        return [node.inputs[0].node.attrs["shape"]]
    if "_output_shapes" in attr and len(attr["_output_shapes"].list.shape) == len(node.outputs):
        return [tf.TensorShape(shape) for shape in attr["_output_shapes"].list.shape]
    return []


def _fix(tensor: Tensor, constant: Constant) -> None:
    tensor.constant, tensor.dims = constant, constant.shape
    if constant.small:
        tensor.value = constant.read()
        if tensor.dtype in _SIZE_TYPES and tensor.value.size <= integers.MOST_SIZES:
            is_float = tensor.dtype.is_floating
            counts = fixed_point.encode(tensor.value) if is_float else tensor.value.astype(np.int64)
            tensor.sizes = None if counts is None else integers.as_sizes(counts)


class Facts:
    def __init__(self, graph: Graph, ranks: Mapping[str, int]) -> None:
        self._graph = graph
        self._ranks = {name if ":" in name else f"{name}:0": rank for name, rank in ranks.items()}
        self._shape_functions = _SHAPE_FUNCTIONS.setdefault(graph, kernels.ShapeFunctions())
        self._serials = itertools.count()

    def within(self, body: Graph) -> "Facts":
        """For a function's body, whose free axes differ from all of these."""
        facts = copy.copy(self)
        facts._graph, facts._ranks = body, {}
        return facts

    def learn(self, node: Node) -> None:
        for tensor in node.outputs:
            tensor.constant = tensor.value = tensor.sizes = tensor.bounds = None
            tensor.stacked = tensor.likely = None
            tensor.assumed = any(source.assumed for source in node.inputs)
        if not self._find_stored(node):
            self._find_shapes(node)
            with if_possible(node):
                self._fold(node)
            with if_possible(node):
                self._find_sizes(node)
        for tensor in node.outputs:
            if tensor.dtype.is_integer:
                tensor.bounds = integers.bounds(tensor)
        with if_possible(node):
            lists.learn(node)

    def _find_stored(self, node: Node) -> bool:
        """Finds the constants and the weights, and what merely hands them on."""
        if node.outputs and node.output in self._graph.weights:
            name = self._graph.weights[node.output]
            weight = self._graph.flat.weights[name]
            node.output.variable = Constant.lazy(weight.read, [*map(int, weight.shape)], name)
            node.output.dims = ()
        elif node.op == "Const" and _is_plain(node.output.dtype):
            proto = node.attrs["value"]
            shape = [dim.size for dim in proto.tensor_shape.dim]
            _fix(node.output, Constant.lazy(functools.partial(tf.make_ndarray, proto), shape))
        elif node.op in ("Identity", "IdentityN") and all(t.variable for t in node.inputs):
            for output, source in zip(node.outputs, node.inputs, strict=True):
                output.variable, output.dims = source.variable, ()
        elif node.reads_weight and (variable := node.inputs[0].variable):
            if node.op == "VariableShape":
                shape_of_it = np.array(variable.shape, node.output.dtype.as_numpy_dtype)
                _fix(node.output, Constant.of(shape_of_it))
            elif node.op == "ReadVariableOp" and _is_plain(node.output.dtype):
                _fix(node.output, variable)
            else:
                return False
        else:
            return False
        return True

    def _find_shapes(self, node: Node) -> None:
        if not node.outputs:
            return
        symbolic: Sequence[Partial] = []
        if node.op in SHAPES or defined.schema(node.op):
            with if_possible(node):
                symbolic = SHAPES.get(node.op, defined.output_shapes)(node)
        elif node.op in hosting.registered():
            with if_possible(node):
                symbolic = hosted.output_shapes(node)
        inferred = self._shape_functions(node) if node.op != "Const" else []
        opinions = [symbolic, inferred, _recorded_shapes(node)]
        for i, tensor in enumerate(node.outputs):
            shapes = [opinion[i] for opinion in opinions if i < len(opinion)]
            shapes = [s for s in shapes if not isinstance(s, tf.TensorShape) or s.rank is not None]
            rank = None if shapes else self._ranks.get(tensor.name)
            if rank is not None and (assumed := with_rank(node, rank)) is not None:
                shapes, tensor.assumed = [assumed], True
            self.settle(tensor, [list(shape) for shape in shapes])

    def settle(self, tensor: Tensor, opinions: Sequence[Partial]) -> None:
        """A static size beats a symbolic one, which beats a new free axis unless it is long."""
        if not opinions:
            tensor.dims = None
            return
        agreeing = [opinion for opinion in opinions if len(opinion) == len(opinions[-1])]
        shape: list[Dim] = []
        for axis, sizes in enumerate(zip(*agreeing, strict=True)):
            known = [size for size in sizes if isinstance(size, int) and size >= 0]
            free = [size for size in sizes if isinstance(size, dims.Size) and size.is_short]
            shape.append([*known, *free, dims.free_axis(next(self._serials), (tensor, axis))][0])
        tensor.dims = tuple(shape)

    def _fold(self, node: Node) -> None:
        constants = [tensor.constant for tensor in node.inputs if tensor.constant]
        if not constants or len(constants) < len(node.inputs) or not self._is_foldable(node):
            return
        first, shapes = constants[0], [dims.static(t.dims or ()) for t in node.outputs]
        reshapes = node.op in RESHAPES or (node.op == "Pack" and len(constants) == 1)
        if node.op in IDENTITIES:
            results = constants
        elif reshapes and node.output.dims is not None and shapes[0] is not None:
            results = [first.reshaped(shapes[0])]
        elif node.op == "Transpose" and first.variable:
            results = [first.transposed(integers_of(node.inputs[1]))]
        else:
            results = [
                Constant.lazy(kernels.Derivation(tensor), shape)
                for tensor, shape in zip(node.outputs, shapes, strict=True)
                if tensor.dims is not None and shape is not None
            ]
            if len(results) < len(shapes) or all(result.small for result in results):
                arrays = kernels.run(node, [kernels.read(tensor) for tensor in node.inputs])
                results = [Constant.of(array) for array in arrays]
            elif node.op.startswith("Gather"):  # A CPU rejects indices that a GPU takes.
                return
        for tensor, result in zip(node.outputs, results, strict=True):
            _fix(tensor, result)

    def _is_foldable(self, node: Node) -> bool:
        calls = node.op in self._graph.functions or any(
            "func" in attr.type for attr in node.signature.attr
        )
        special = node.stateful or calls or node.op in CONTROL_FLOW or "Random" in node.op
        return not special and bool(node.outputs) and all(_is_plain(t.dtype) for t in node.outputs)

    def _find_sizes(self, node: Node) -> None:
        if not node.inputs or not all(map(_may_hold_sizes, node.outputs)):
            return
        found: Sequence[Array] | None = integers.sizes(node)
        for tensor, sizes in zip(node.outputs, found or [], strict=False):
            self.give_sizes(tensor, sizes)

    def give_sizes(self, tensor: Tensor, sizes: Array) -> None:
        tensor.sizes = sizes
        if dims.static(list(sizes.flat)) is not None:
            value = sizes / fixed_point.UNIT if tensor.dtype.is_floating else sizes
            _fix(tensor, Constant.of(np.array(value, tensor.dtype.as_numpy_dtype)))


def _may_hold_sizes(tensor: Tensor) -> bool:
    shape = None if tensor.dims is None else dims.static(tensor.dims)
    fits = shape is not None and math.prod(shape) <= integers.MOST_SIZES
    return fits and tensor.dtype in _SIZE_TYPES and tensor.constant is None
