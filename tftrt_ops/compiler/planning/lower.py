"""Applies the rules: to one node, to learn whether it can be lowered, and to a group."""

import contextlib
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence

from tftrt_ops.compiler.analysis import choices, inlining, lists
from tftrt_ops.compiler.analysis.functions import BRANCHES, LOOPS
from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import MEASURES
from tftrt_ops.compiler.emitting import registry
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.counts import NeedsExact
from tftrt_ops.compiler.emitting.network import Value
from tftrt_ops.compiler.emitting.registry import Rule
from tftrt_ops.compiler.lowering import padding
from tftrt_ops.compiler.lowering.plugins import settle
from tftrt_ops.model.settings import Settings

_log = logging.getLogger(__name__)


class LoweringFailed(Exception):
    def __init__(self, node: Node, reason: str, padded_by: Iterable[Node] = ()) -> None:
        """`padded_by` are nodes whose results it could take if they were in an earlier group."""
        super().__init__(reason)
        self.node, self.reason, self.padded_by = node, reason, set(padded_by)


def _held(result: Value | Tensor | None) -> Value | Tensor | None:
    return result.held if isinstance(result, Tensor) else result


def _apply(g: Builder, node: Node, rule: Rule) -> None:
    g.node, g.saturates = node, rule.saturates
    try:
        result = padding.apply(g, node, rule.lower)
        results = [result] if isinstance(result, Value | Tensor) else list(result)
        results += [None] * (len(node.outputs) - len(results))
        values = []
        for tensor, found in zip(node.outputs, results, strict=True):
            if tensor.used:
                g.require(found is not None, f"TensorRT does not give its output {tensor.name}")
                if not rule.saturates:
                    g.require_narrow(tensor)
                values.append((tensor.held, g.value(_held(found))))
        for tensor, value in values:
            g.bind(tensor, value)
    except Refusal:
        raise
    except Exception as error:
        _log.debug("The rule for %s failed", node, exc_info=True)
        raise Refusal(
            f"the rule for {node.op} failed on it, which is a bug in tftrt_ops; "
            f"please report it ({type(error).__name__})"
        ) from error
    finally:
        g.saturates, g.sees_padding = True, False


def _without_rule(node: Node) -> str:
    if node.inside:
        inner = next(each for each in node.inside.nodes() if each.stateful)
        return f"it holds {inner.name} ({inner.op}): {_without_rule(inner)}"
    if node.op in (*BRANCHES, *LOOPS):
        return "its functions cannot be read; move the heavy work out of it"
    if node.op.endswith("PartitionedCall"):
        return inlining.NOT_INLINED
    if node.op in ("ReadVariableOp", "ResourceGather", "ResourceGatherNd"):
        return "its variable can change, so an engine cannot hold it"
    if node.stateful or "Random" in node.op:
        return "it is random or has state, which an engine cannot share with TensorFlow"
    return f"there is no rule for {node.op}; write it with other ops, or give it a plugin"


def choose(
    node: Node, settings: Settings, plugins: bool = True, exporting: bool = False
) -> tuple[Rule, bool]:
    """The first rule that takes the node, and whether it makes a plugin.

    If none does, the refusal is that of the first rule that is not for a special case.
    """
    rules = [] if node.stateful else registry.candidates(node, plugins, exporting)
    if node.op in MEASURES:
        for tensor in node.inputs:
            tensor.require_fit()
    if not rules:
        raise Refusal(_without_rule(node))
    for tensor in node.inputs + [tensor for tensor in node.outputs if tensor.used]:
        if not (
            tensor.variable or tensor.node.absorbed or (tensor.constant and tensor in node.inputs)
        ):
            lists.require_fit(tensor, node)
    refusals = []
    for rule in rules:
        g = Builder(settings, plugins, exporting)
        g.may_pad = True
        try:
            for tensor in node.inputs:
                if not tensor.node.known and not tensor.node.absorbed:
                    g.take(tensor.held)
            _apply(g, node, rule)
        except Refusal as refusal:
            refusals.append((rule.priority > 0, refusal))
        else:
            return rule, g.made_plugin
    raise min(refusals, key=lambda found: found[0])[1]


def lower(
    g: Builder, nodes: Iterable[Node], rules: Mapping[Node, Rule], settled: Collection[Tensor] = ()
) -> None:
    """`nodes` are in order. Those that are known have no entry in `rules`.

    A tensor in `settled` is computed once, and is then ranked and compared in float32.
    """
    for node in nodes:
        if node in rules:
            try:
                is_exact = choices.ranks(node.definition) and any(x in settled for x in node.inputs)
                with g.in_float32() if is_exact else contextlib.nullcontext():
                    _apply(g, node, rules[node])
                for tensor in (tensor for tensor in node.outputs if tensor in settled):
                    settle(g, tensor)
            except NeedsExact as refusal:
                raise LoweringFailed(node, str(refusal), refusal.sources) from refusal
            except Refusal as refusal:
                raise LoweringFailed(node, str(refusal)) from refusal
        elif not node.refusal and _is_better_computed(node.outputs):
            with contextlib.suppress(Refusal):
                _apply(g, node, choose(node, g.settings, plugins=False)[0])


def _is_better_computed(outputs: Sequence[Tensor]) -> bool:
    """A large constant that TensorRT can derive need not be stored in the model."""
    return any(t.constant and t.value is None and not t.constant.variable for t in outputs)
