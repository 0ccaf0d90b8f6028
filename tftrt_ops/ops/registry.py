"""Which ops have a TensorRT plugin, and what each plugin can do."""

import dataclasses
from collections.abc import Iterable

from tftrt_ops.native import interface
from tftrt_ops.ops import hosting, mappings

# Stock ops that the plugins can stand in for, with the reduction that each asks of them.
TENSOR_SCATTERS = {
    "TensorScatterUpdate": "none",
    "TensorScatterAdd": "add",
    "TensorScatterSub": "add",
    "TensorScatterMin": "min",
    "TensorScatterMax": "max",
}
SEGMENT_REDUCTIONS = {
    "UnsortedSegmentSum": "add",
    "UnsortedSegmentProd": "mul",
    "UnsortedSegmentMin": "min",
    "UnsortedSegmentMax": "max",
}


@dataclasses.dataclass(frozen=True)
class PluginOp:
    # A mapped plugin may do work on the host, which a CUDA graph would leave out.
    replayable: bool
    # Whether `plugin_runs()` sees it, as it does the plugins that come from a definition.
    counted: bool
    # False for an op that only carries tensors to or from an engine. It is no fault for it to be
    # outside one, and no reason to make one.
    belongs_in_engine: bool = True


_DEFINED = PluginOp(replayable=True, counted=True)
_MAPPED = PluginOp(replayable=False, counted=False)
_CARRIERS = {"TftrtCast": dataclasses.replace(_DEFINED, belongs_in_engine=False)}


def plugin_ops(also_mapped: Iterable[str] = ()) -> dict[str, PluginOp]:
    """By op type: the definitions loaded in this process, `register_plugin`'s mappings, and the
    hosted kernels. `also_mapped` names ops that a stored model maps, and this process may not."""
    return {
        **{op: PluginOp(each.replay, counted=False) for op, each in hosting.registered().items()},
        **dict.fromkeys([*mappings.registered(), *also_mapped], _MAPPED),
        **{op: _CARRIERS.get(op, _DEFINED) for op in interface.ops()},
    }


def ops_for_engines() -> set[str]:
    """The op types that have a plugin and should never be left outside an engine."""
    return {op for op, plugin in plugin_ops().items() if plugin.belongs_in_engine}


def can_replay(ops: Iterable[str]) -> bool:
    """Whether an engine that holds these op types may be replayed as a CUDA graph."""
    known = plugin_ops()
    return all(known[op].replayable for op in ops if op in known)
