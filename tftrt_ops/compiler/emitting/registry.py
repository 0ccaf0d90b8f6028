"""The rules that lower TensorFlow ops to ONNX."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from tftrt_ops.compiler.analysis.graph import Node, Tensor
from tftrt_ops.compiler.emitting.builder import Builder
from tftrt_ops.compiler.emitting.examples import Example
from tftrt_ops.compiler.emitting.network import Value

Result: TypeAlias = Value | Tensor | Sequence[Value | Tensor | None]  # None: an unused output.
Lowering: TypeAlias = Callable[[Builder, Node], Result]
L = TypeVar("L", bound=Lowering)


@dataclasses.dataclass(frozen=True, eq=False)
class Rule:
    ops: tuple[str, ...]
    lower: Lowering
    examples: Sequence[Example]
    priority: int = 0
    saturates: bool = False
    limits: str = ""


RULES: dict[str, list[Rule]] = {}  # Each op's candidates, in the order that they are tried.
# Functions that offer plugins for nodes that are not known at import, such as users' own ops.
# What they offer takes the place of the op's rules.
FINDERS: list[Callable[[Node], Sequence[Rule]]] = []
# Standard ops in a plugin's place. They are for export alone: TensorRT 8.6 gets some wrong.
EXPORTS: dict[str, Rule] = {}


def lowers(
    *ops: str,
    examples: Sequence[Example],
    priority: int = 0,
    saturates: bool = False,
    limits: str = "",
) -> Callable[[L], L]:
    """Registers a rule.

    priority: an op's rules are tried from the highest down, until one does not refuse.
    saturates: the rule is right for int64 of any size: from inputs that were clamped to int32, it
        gives the true result, clamped. Other rules never see or give a `wide` tensor.
    limits: what the table of ops in the docs says that it refuses.
    """

    def register(lower: L) -> L:
        rule = Rule(ops, lower, examples, priority, saturates, limits)
        for op in ops:
            RULES[op] = sorted([*RULES.get(op, []), rule], key=lambda r: -r.priority)
        return lower

    return register


def exports(
    *ops: str, examples: Sequence[Example], saturates: bool = False, priority: int = -1
) -> Callable[[L], L]:
    """Registers a rule for export without plugins. With a priority above 0, for any export."""

    def register(lower: L) -> L:
        EXPORTS.update(dict.fromkeys(ops, Rule(ops, lower, examples, priority, saturates)))
        return lower

    return register


def ordinary(op: str) -> Rule:
    """The op's rule that is for no special case."""
    return next(rule for rule in RULES[op] if rule.priority == 0)


def candidates(node: Node, plugins: bool = True, exporting: bool = False) -> list[Rule]:
    found = [rule for finder in FINDERS for rule in finder(node)]
    if found and plugins:
        return found
    standard = EXPORTS.get(node.op) if exporting else None
    first = [standard] if standard and (standard.priority > 0 or not plugins) else []
    return [*first, *RULES.get(node.op, []), *found]
