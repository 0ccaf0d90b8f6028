"""Works out the plugin that runs a node's own GPU kernel, and the shapes of its outputs."""

import dataclasses
import functools
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tftrt_ops.compiler.analysis import defined, kernels
from tftrt_ops.compiler.analysis.flat import NodeDef
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.native import interface, serialization
from tftrt_ops.ops import hosting, shape_rules
from tftrt_ops.ops.hosting import Hosting

PLUGIN = "TftrtHostOp"
_TYPES = (tf.float32, tf.float16, tf.int32)

_Shape = Sequence[Any]  # Of integers and `shape_rules.Size`s. None is a size that is not known.


class NeedsRule(Refusal):
    """The op's shape function is not enough."""


def _answer(reply: Mapping[str, Any]) -> Mapping[str, Any]:
    if "error" in reply:
        raise Refusal(reply["error"])
    return reply


@dataclasses.dataclass(frozen=True)
class Hosted:
    """Its properties raise Refusal for a node that cannot be hosted."""

    node: Node
    hosting: Hosting

    @functools.cached_property
    def _kernel(self) -> Mapping[str, Any]:
        return _answer(interface.hosted_kernel(self._definition({})))

    @functools.cached_property
    def inputs(self) -> dict[int, Tensor]:
        """By position, those that the engine gives. The plugin holds the others as constants."""

        def is_held(i: int, x: Tensor) -> bool:
            needs_it = i in self._kernel["host_inputs"] or x.dtype not in _TYPES
            return x.constant is not None and (needs_it or x.constant.small)

        return {i: x for i, x in enumerate(self.node.inputs) if not is_held(i, x)}

    @property
    def outputs(self) -> list[Tensor]:
        return [y for y in self.node.outputs if y.used]

    @property
    def waits_for(self) -> list[Tensor]:
        """The inputs that each call copies to the host."""
        return [x for i, x in self.inputs.items() if i in self._kernel["host_inputs"]]

    @property
    def replayable(self) -> bool:
        from_host = any(y.index in self._kernel["host_outputs"] for y in self.outputs)
        return self.hosting.replay and not self.waits_for and not from_host

    @functools.cached_property
    def description(self) -> defined.Description:
        for tensor in (*self.inputs.values(), *self.outputs):
            if tensor.dtype not in _TYPES:
                raise Refusal(
                    f"{tensor.name} is {tensor.dtype.name}, and a hosted kernel exchanges float32, "
                    "float16 and int32 with its engine"
                )
        held = {i: x for i, x in enumerate(self.node.inputs) if i not in self.inputs}
        definition = self._definition(held)
        plugin = NodeDef(op=PLUGIN)
        plugin.attr["node"].s = definition
        plugin.attr["outputs"].list.i.extend(y.index for y in self.outputs)
        plugin.attr["shapes"].s = "\n".join(self._rule(definition)).encode()
        ports = {f"input_{i}": x.shape for i, x in self.inputs.items()}
        return defined.describe_bytes(plugin.SerializeToString(), ports)

    def _definition(self, constants: Mapping[int, Tensor]) -> bytes:
        node = self.node
        definition = NodeDef(name=node.name, op=node.op, attr=node.attr_protos)
        if "_kernel" in node.definition.attr:  # A label that chooses among the op's kernels.
            definition.attr["_kernel"].CopyFrom(node.definition.attr["_kernel"])
        for i, x in constants.items():
            value = tf.make_tensor_proto(kernels.read(x), x.dtype)
            definition.attr[f"_tftrt_input_{i}"].tensor.CopyFrom(value)
        return bytes(definition.SerializeToString(deterministic=True))

    def _rule(self, definition: bytes) -> list[str]:
        """A line of a shape rule for each output that is used."""
        given: list[_Shape] = [x.shape for x in self.node.inputs]
        for port, (i, x) in enumerate(self.inputs.items()):
            pairs = zip(x.shape, shape_rules.input_shape(port, x.rank), strict=True)
            given[i] = tuple(size if isinstance(size, int) else symbol for size, symbol in pairs)
        inferred = _from_shape_function(definition, given)
        if not self.hosting.shapes:
            return [shape_rules.shape_line(_known(y, inferred[y.index])) for y in self.outputs]
        keywords = {name: self._keyword(name) for name in self.hosting.keywords}
        try:
            shapes = _one_for_each(self.hosting.shapes(*given, **keywords), len(inferred))
            lines = [shape_rules.shape_line(shapes[y.index]) for y in self.outputs]
        except Exception as error:
            raise Refusal(f"its host_op rule failed ({type(error).__name__}: {error})") from error
        for y in self.outputs:
            _require_agreement(y, shapes[y.index], inferred[y.index])
        return lines

    def _keyword(self, name: str) -> Any:
        attrs, position = self.node.attrs, 0
        if name in attrs:
            return attrs[name]
        for arg in self.node.signature.input_arg:
            if arg.name == name:
                break
            listed = len(attrs[arg.type_list_attr]) if arg.type_list_attr else 1
            position += attrs[arg.number_attr] if arg.number_attr else listed
        tensor = self.node.inputs[position]
        if tensor.constant is None:
            raise Refusal(
                f"its host_op rule takes the value of {tensor.name}, and a size cannot depend on "
                "data; make that a constant"
            )
        return kernels.read(tensor).tolist()


def _from_shape_function(definition: bytes, given: Sequence[_Shape]) -> list[_Shape | None]:
    sizes = {
        str(i): [size if isinstance(size, int) else -1 for size in shape]
        for i, shape in enumerate(given)
    }
    answer = _answer(interface.hosted_shapes(definition, serialization.serialize("", sizes)))
    return [
        shape and [given[size[0]][size[1]] if isinstance(size, list) else size for size in shape]
        for shape in answer["shapes"]
    ]


def _known(tensor: Tensor, shape: _Shape | None) -> _Shape:
    missing = [f"axis {axis}" for axis, size in enumerate(shape or ()) if size is None]
    if shape is None or missing:
        raise NeedsRule(
            f"its shape function does not give {' or '.join(missing) or 'the shape'} of "
            f"{tensor.name}. If that follows from the inputs' shapes, give host_op a rule as "
            "shapes=. A size that depends on data cannot be in an engine"
        )
    return shape


def _one_for_each(result: Any, outputs: int) -> list[_Shape]:
    is_list = len(result) > 0 and all(isinstance(item, Sequence) for item in result)
    shapes = [*result] if is_list else [result]
    if len(shapes) != outputs:
        raise ValueError(f"it gives {len(shapes)} shapes, and the op has {outputs} outputs")
    return shapes


def _require_agreement(tensor: Tensor, ruled: _Shape, inferred: _Shape | None) -> None:
    if inferred is None:
        return
    ours, its = (
        tf.TensorShape([size if isinstance(size, int) and size >= 0 else None for size in shape])
        for shape in (ruled, inferred)
    )
    if not ours.is_compatible_with(its):
        raise Refusal(
            f"its host_op rule gives {tensor.name} the shape {ours}, and its shape function {its}"
        )


def of(node: Node) -> Hosted:
    return Hosted(node, hosting.registered()[node.op])


def output_shapes(node: Node) -> list[Any]:
    hosted = of(node)
    shapes = iter(hosted.description.shapes([x.shape for x in hosted.inputs.values()]))
    return [next(shapes) if y.used else tf.TensorShape(None) for y in node.outputs]


def advice(node: Node, has_rules: bool) -> str:
    """To follow the reason why a node stays outside, if `host_op` could take it in."""
    if node.op in hosting.registered() or node.op in interface.ops():
        return ""
    try:
        _ = Hosted(node, Hosting()).description
    except NeedsRule:
        if has_rules:  # Then the compiler knows the op, and its size most likely depends on data.
            return ""
        return f". With a shape rule, host_op({node.op!r}) would run its GPU kernel in the engine"
    except Exception:  # Advice must never cost a conversion.
        logging.getLogger(__name__).debug("%s cannot be hosted", node, exc_info=True)
        return ""
    return f". host_op({node.op!r}) would run its GPU kernel in the engine"
