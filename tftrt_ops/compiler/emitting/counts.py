"""Sizes that depend on data, in a network whose shapes do not.

An axis of such a size is *padded*: it is as long as a bound, and only its first entries, up to a
count, mean anything. Any size can be worked out from the bounds, or from the counts.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping

from tftrt_ops.compiler.analysis import dims
from tftrt_ops.compiler.analysis.dims import Atom, Dim
from tftrt_ops.compiler.analysis.graph import Node
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.emitting.network import Value

_FUNCTIONS: Mapping[str, Callable[[Dim, Dim], Dim]] = {
    "min": dims.minimum,
    "max": dims.maximum,
    "floordiv": lambda a, b: a // b,
    "broadcast": lambda a, b: dims.broadcast([a], [b])[0],
}


@dataclasses.dataclass(frozen=True)
class Count:
    value: Value  # An int32 scalar, from 0 to the bound.
    bound: Dim
    source: Node


class NeedsExact(Refusal):
    """A node cannot take the padded results of `sources`. In a later engine they are exact."""

    def __init__(self, sources: Iterable[Node]) -> None:
        super().__init__("it cannot take a size that depends on data")
        self.sources = set(sources)


class Counts:
    def __init__(self) -> None:
        self.of: dict[Atom, Count] = {}
        self.checks: list[Value] = []  # Scalars. If one is false, the fallback answers the call.
        self._first: dict[tuple[Value, Dim], Atom] = {}

    def add(self, axis: Atom, count: Count) -> None:
        self.of[axis] = count
        self._first.setdefault((count.value, count.bound), axis)

    def sources(self, sizes: Iterable[Dim]) -> list[Node]:
        """The nodes whose counts these sizes depend on."""
        axes = (axis for size in sizes for axis in dims.axes_in(size)) if self.of else ()
        return [self.of[axis].source for axis in axes if axis in self.of]

    def canonical(self, size: Dim) -> Dim:
        """The same size, with one name for the axes that share a count and a bound."""

        def rename(atom: Atom) -> Dim:
            if count := self.of.get(atom):
                return dims.of_atom(self._first[count.value, count.bound])
            if not self.sources(atom.operands):
                return dims.of_atom(atom)
            return functools.reduce(_FUNCTIONS[atom.kind], map(self.canonical, atom.operands))

        if not self.sources([size]):
            return size
        return sum(n * dims.product(map(rename, atoms)) for atoms, n in dims.terms(size).items())

    def bound(self, size: Dim) -> Dim:
        """The length of an axis of this size, with its padding."""
        return self._extreme(self.canonical(size), most=True)

    def _extreme(self, size: Dim, most: bool) -> Dim:
        if not self.sources([size]):
            return size
        total: Dim = 0
        for atoms, n in dims.terms(size).items():
            if len(atoms) > 1 and not all(atom.natural for atom in atoms):
                raise NeedsExact(self.sources([size]))
            total += n * dims.product(self._of_atom(atom, most == (n > 0)) for atom in atoms)
        return total

    def _of_atom(self, atom: Atom, most: bool) -> Dim:
        if atom in self.of:
            return self.of[atom].bound if most else 0
        if not self.sources(atom.operands):
            return dims.of_atom(atom)
        if atom.kind == "floordiv" and (sources := self.sources(atom.operands[1:])):
            raise NeedsExact(sources)
        operands = [*dict.fromkeys(self._extreme(operand, most) for operand in atom.operands)]
        if atom.kind != "broadcast":
            last = operands[1:] or operands
            return functools.reduce(_FUNCTIONS[atom.kind], last, operands[0])
        if not most or len(operands) == 1:
            return operands[0] if most else 0
        unless_empty = functools.reduce(dims.minimum, [1, *operands])
        return functools.reduce(dims.maximum, operands) * unless_empty
