"""What is known of TensorLists. An engine holds a list as one tensor of all its items.

A list has such a tensor only where its length follows from shapes and its items have one shape.
"""

import tensorflow as tf

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import IDENTITIES, Partial, shape_of
from tftrt_ops.compiler.analysis.slicing import sizes_of

MAKERS = ("TensorListReserve", "EmptyTensorList")
WRITERS = ("TensorListSetItem", "TensorListPushBack")
READERS = ("TensorListGetItem", "TensorListStack", "TensorListConcatV2")


def items_of(tensor: Tensor) -> Tensor:
    if tensor.stacked is None or tensor.stacked.blank:
        raise Refusal(f"the shape of the items of {tensor.name} is unknown; set an element_shape")
    return tensor.stacked


def position_written(node: Node) -> Dim | None:
    """Where a writer puts its item, if that follows from shapes."""
    if node.op == "TensorListPushBack":
        return node.inputs[0].held.shape[0]
    return None if node.inputs[1].sizes is None else sizes_of(node.inputs[1])[0]


def may_grow(node: Node) -> bool:
    return node.op == "TensorListPushBack" or bool(node.attrs.get("resize_if_index_out_of_bounds"))


@shape_of(" ".join(READERS))
def _read(node: Node) -> list[Partial]:
    length, *item = items_of(node.inputs[0]).shape
    if node.op == "TensorListConcatV2":
        return [[length * item[0], *item[1:]]]
    return [item if node.op == "TensorListGetItem" else [length, *item]]


def _made(node: Node) -> Tensor:
    element = node.inputs[0]
    length = sizes_of(node.inputs[1])[0] if node.op == "TensorListReserve" else 0
    item = [-1] if element.sizes is None else sizes_of(element)
    blank = not all(dims.at_least(size, 0) for size in item)
    shape = (length,) if blank else (length, *item)
    return Tensor(node, 0, node.attrs["element_dtype"], shape, bounds=(0, 0), blank=blank)


def _written(node: Node, before: Tensor) -> Tensor | None:
    item, length, position = node.inputs[-1], before.shape[0], position_written(node)
    replaces_all = length == 0 or (length == 1 and position == 0)
    if not (before.blank or replaces_all or before.shape[1:] == item.shape):
        return None
    if may_grow(node) and position == length:
        length += 1
    elif may_grow(node) and (position is None or not dims.at_least(length, position + 1)):
        return None
    bounds = None
    if before.bounds and item.bounds:
        bounds = min(before.bounds[0], item.bounds[0]), max(before.bounds[1], item.bounds[1])
    return Tensor(node, 0, item.dtype, (length, *item.shape), bounds=bounds)


def like(tensor: Tensor, source: Tensor) -> Tensor:
    """The items of the list `tensor`, which are as `source` is."""
    return Tensor(
        tensor.node,
        tensor.index,
        source.dtype,
        source.shape,
        bounds=source.bounds,
        blank=source.blank,
    )


def learn(node: Node) -> None:
    """Raises Refusal where too little is known of the node's inputs."""
    if node.op in ("Identity", "IdentityN"):
        for output, source in zip(node.outputs, node.inputs, strict=True):
            output.stacked = source.stacked and like(output, source.stacked)
    elif node.op in MAKERS:
        node.output.stacked = _made(node)
    elif node.op == "TensorListFromTensor" and node.inputs[0].dtype != tf.variant:
        node.output.stacked = like(node.output, node.inputs[0])
    elif node.op in WRITERS and (before := node.inputs[0].stacked):
        node.output.stacked = _written(node, before)
    elif node.op in READERS and node.output.dtype.is_integer:
        node.output.bounds = items_of(node.inputs[0]).bounds or node.output.bounds


def require_fit(tensor: Tensor, node: Node) -> None:
    """Refuses an input or an output of the node that no engine can hold for it."""
    takes_lists = node.inside or node.op in IDENTITIES or "TensorList" in node.op
    if tensor.stacked and not takes_lists:
        raise Refusal(f"{tensor.name} is a TensorList, and there is no rule for {node.op} on one")
    if tensor.dtype == tf.variant and takes_lists and not tensor.stacked:
        raise Refusal(
            f"an engine can hold {tensor.name} only as a TensorList that it makes itself, if its "
            "length follows from shapes and its items have one shape"
        )
    tensor.require_fit()
