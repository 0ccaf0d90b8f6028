"""The ops whose own GPU kernels the direct backend runs inside its engines."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from tensorflow.python.framework import kernels, op_def_registry

from tftrt_ops.errors import InputError
from tftrt_ops.native import interface


@dataclasses.dataclass(frozen=True)
class Hosting:
    shapes: Callable[..., Any] | None = None
    keywords: tuple[str, ...] = ()  # The attributes and the constant inputs that `shapes` takes.
    replay: bool = False


_hosted: dict[str, Hosting] = {}


def registered() -> Mapping[str, Hosting]:
    return _hosted


def forget(op: str) -> None:
    _hosted.pop(op, None)


def _check(op_def: Any) -> None:
    op = op_def.name
    if op in interface.ops():
        raise InputError(f"{op} has a definition, so it is its own plugin already.")
    if op_def.is_stateful:
        raise InputError(f"{op} has state, which an engine cannot share with TensorFlow.")
    if any("func" in attr.type for attr in op_def.attr):
        raise InputError(f"{op} calls a function, which a plugin cannot do.")
    devices = {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel}
    if devices.isdisjoint({"GPU", "DEFAULT"}):
        raise InputError(f"{op} has no GPU kernel in this process, so an engine cannot run it.")


def _keywords(op_def: Any, shapes: Callable[..., Any]) -> tuple[str, ...]:
    if not callable(shapes):
        raise TypeError(f"shapes is a function of the inputs' shapes, got {shapes!r}.")
    parameters = inspect.signature(shapes).parameters.values()
    keywords = tuple(each.name for each in parameters if each.kind == each.KEYWORD_ONLY)
    single = [arg for arg in op_def.input_arg if not (arg.number_attr or arg.type_list_attr)]
    available = [each.name for each in (*op_def.attr, *single)]
    if unknown := [name for name in keywords if name not in available]:
        raise InputError(
            f"The rule takes {', '.join(unknown)}, and the attributes and inputs of {op_def.name} "
            f"are {', '.join(available)}."
        )
    return keywords


def host_op(op: str, shapes: Callable[..., Any] | None = None, *, replay: bool = False) -> None:
    """Makes the direct backend run the GPU kernel of every node of type `op` inside its engines.

    `shapes` is needed only where the op's shape function leaves a size open. It gets each input's
    shape, and gives the output's shape, or a list with one for each output. A keyword-only
    parameter gets the attribute, or the value of the constant input, that has its name.

    `replay=True` declares that the kernel may be recorded as a CUDA graph: all that it does is
    launch work on its op's stream, and the same work for the same shapes.
    """
    if not isinstance(op, str):
        raise TypeError(f"op is the op's type, such as 'Dilation2D', got {op!r}.")
    op_def = op_def_registry.get(op)
    if op_def is None:
        raise InputError(f"TensorFlow has no op {op}. Load its library with tf.load_op_library.")
    _check(op_def)
    _hosted[op] = Hosting(shapes, () if shapes is None else _keywords(op_def, shapes), replay)
