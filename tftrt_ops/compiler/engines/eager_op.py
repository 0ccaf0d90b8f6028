"""Calls a prepared engine as an eager op, which spares a function's change of thread."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context, execute

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import Body
from tftrt_ops.compiler.engines import engine_op

# Takes a body's arguments and gives its results, or None if a function has to run the body.
EagerCall = Callable[[Sequence[tf.Tensor]], list[tf.Tensor] | None]

_OP = "TftrtCallEngine"
_LISTS = ("Tin", "Tout", "argument_types", "result_types")


def call_of(body: Body, keepers: Mapping[str, tf.Tensor]) -> EagerCall | None:
    """None unless the body is one bound engine, and `keepers` has its fallback's name."""
    found = functions.only_call(body, [engine_op.BOUND_OP])
    if found is None or any(node.device for node in body.nodes):
        return None
    node, sources, ports = found
    keeper = keepers.get(node.attr["fallback"].func.name)
    if keeper is None:
        return None

    values: dict[str, Any] = {name: list(node.attr[name].list.type) for name in _LISTS}
    values.update(
        Nin=node.attr["Nin"].i, Nout=node.attr["Nout"].i, fast_calls=node.attr["fast_calls"].b
    )
    attrs = tuple(itertools.chain(*values.items()))
    taken = [body.arguments.index(source) for source in sources]
    keeper_at, count = len(values["Tin"]), len(values["result_types"]) + 1
    # A function would run on the caller's device, which by default is the first GPU.
    scopes = (keeper.device, "") if keeper.device.endswith("GPU:0") else (keeper.device,)

    def call(arguments: Sequence[tf.Tensor]) -> list[tf.Tensor] | None:
        here = context.context()
        if here.device_name not in scopes:
            return None
        inputs = [arguments[i] for i in taken]
        inputs.insert(keeper_at, keeper)
        *outputs, ran = execute.quick_execute(_OP, count, inputs, attrs, here)
        return [outputs[port] for port in ports] if ran else None

    return call
