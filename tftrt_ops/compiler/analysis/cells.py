"""Recognizes a loop as an LSTM, a GRU or a simple recurrent layer, however it spells its gates."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

import tensorflow as tf

from tftrt_ops.compiler.analysis import slicing
from tftrt_ops.compiler.analysis.graph import Counter, Inside, Node, Tensor
from tftrt_ops.compiler.analysis.refusal import Refusal
from tftrt_ops.compiler.analysis.shapes import axes_of
from tftrt_ops.compiler.analysis.summaries import alike
from tftrt_ops.compiler.analysis.trips import origin

_ACTIVATIONS = {"Tanh": "tanh", "Relu": "relu", "Sigmoid": "sigmoid"}
_SUMS = ("Add", "AddV2", "BiasAdd")
_SPREADS = ("ExpandDims", "Tile")


def _expect(condition: object) -> None:
    if not condition:
        raise Refusal("it is no recurrent layer of a known kind")


@dataclasses.dataclass(frozen=True)
class Columns:
    """As many columns of a constant as there are units."""

    constant: Tensor
    start: int


@dataclasses.dataclass
class Sum:
    """A tensor of the body, taken apart."""

    products: list[tuple[Tensor, Columns]] = dataclasses.field(default_factory=list)
    biases: list[Columns] = dataclasses.field(default_factory=list)
    others: list[Tensor] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Gate:
    kernel: Columns
    recurrent_kernel: Columns
    biases: Sequence[Columns]
    recurrent_biases: Sequence[Columns]  # A GRU's reset gate scales these too.


@dataclasses.dataclass(frozen=True)
class Layer:
    """Its tensors lie outside the loop. The rest is as the op TftrtRecurrent has it."""

    cell: str
    activation: str
    units: int
    gates: Sequence[Gate]
    inputs: Tensor  # [steps, rows, features]
    mask: Tensor | None  # [steps, rows, 1] or [steps, rows]
    h: Tensor
    c: Tensor
    repeat_output: bool
    outputs: dict[int, str]  # For the loop's outputs, the names of the op's.


class _Matcher:
    """For one guess at which state is h."""

    def __init__(self, node: Node, inside: Inside, position: int) -> None:
        self._node, self._inside, self._body = node, inside, inside.graphs[1]
        self._h = self._body.feeds[position]
        _expect(self._h.dtype.is_floating and self._h.rank == 2)
        units = self._h.shape[1]
        _expect(isinstance(units, int))
        self._units = units if isinstance(units, int) else 0
        self._roles = {position: "final_h"}
        self._steps: set[Tensor] = set()  # What the gates multiply by their kernels.
        self._mask, self._new_h = self._unmasked(position)

    def _outer(self, tensor: Tensor) -> Tensor:
        """For a state that never changes, the loop's input."""
        tensor = origin(tensor)
        fixed = {self._body.feeds[i]: self._node.inputs[i] for i in self._inside.fixed}
        return origin(fixed.get(tensor, tensor))

    def _is_all(self, tensor: Tensor, number: int) -> bool:
        tensor = self._outer(tensor)
        if tensor.node.op == "Fill":
            return self._is_all(tensor.node.inputs[1], number)
        if tensor.constant:
            return bool((tensor.constant.read() == number).all())
        return tensor.node.op == ("ZerosLike", "OnesLike")[number]

    def _plain(self, tensor: Tensor) -> Tensor:
        """Keras 2 multiplies by ones where its dropout is inactive."""
        for a, b in self._operands(tensor, "Mul"):
            if self._is_all(b, 1) and alike(a.dims, tensor.dims):
                return self._plain(a)
        return origin(tensor)

    @staticmethod
    def _operands(tensor: Tensor, *ops: str) -> list[Sequence[Tensor]]:
        """In both orders."""
        node = origin(tensor).node
        operands = [*map(origin, node.inputs)]
        return [operands, operands[::-1]] if node.op in ops else []

    def _list_read(self, tensor: Tensor) -> Tensor:
        """The items of the list from which each step reads `tensor`, in order."""
        node = origin(tensor).node
        _expect(node.op == "TensorListGetItem")
        counters = {self._body.feeds[i]: counter for i, counter in self._inside.counters.items()}
        given = {self._body.feeds[i]: self._node.inputs[i].held for i in self._inside.fixed}
        handle, index = map(origin, node.inputs[:2])
        _expect(handle in given and counters.get(index) == Counter(0, 1))
        return given[handle]

    def _selected(self, tensor: Tensor) -> tuple[Tensor | None, Tensor, Tensor | None]:
        """The mask, what a step gives where it is on, and what it gives elsewhere."""
        node = origin(tensor).node
        if node.op not in ("Select", "SelectV2"):
            return None, origin(tensor), None
        which, new, old = map(origin, node.inputs)
        _expect(which.rank == 2 and which.shape[1] in (1, self._units))
        while which.node.op in _SPREADS:
            source = origin(which.node.inputs[0])
            _expect(source.shape[:1] == which.shape[:1])
            which = source
        _expect(which.shape[1:] in ((), (1,)))
        return self._list_read(which), new, old

    def _unmasked(self, position: int) -> tuple[Tensor | None, Tensor]:
        mask, new, old = self._selected(self._body.fetches[position])
        _expect(old is None or old is self._body.feeds[position])
        return mask, new

    def _add_terms(self, tensor: Tensor, start: int, found: Sum) -> Sum:
        """Adds the terms of the tensor's columns from `start` on."""
        tensor = origin(tensor)
        node, width = tensor.node, tensor.shape[-1]
        _expect(isinstance(width, int) and start + self._units <= width)
        if tensor.constant:
            _expect(tensor.shape[:-1] in ((), (1,)))
            found.biases.append(Columns(tensor, start))
            return found
        _expect(tensor.rank == 2)
        if node.op in _SUMS:
            for operand in node.inputs:
                _expect(operand.shape[-1:] == (width,))
                self._add_terms(operand, start, found)
        elif node.op == "MatMul":
            transposes = node.attrs["transpose_a"] or node.attrs["transpose_b"]
            _expect(node.inputs[1].constant and not transposes)
            found.products.append((self._plain(node.inputs[0]), Columns(node.inputs[1], start)))
        elif node.op in ("Split", "SplitV", "StridedSlice"):
            source, offset = self._cut_from(tensor)
            self._add_terms(source, start + offset, found)
        else:
            _expect(width == self._units)
            found.others.append(tensor)
        return found

    @staticmethod
    def _cut_from(part: Tensor) -> tuple[Tensor, int]:
        """The matrix of which it is some columns, and the first of them."""
        node = part.node
        if node.op == "StridedSlice":
            source, cuts = node.inputs[0], slicing.strided_slice(node)[0]
            _expect(source.rank == 2 and cuts[0].size == cuts[0].length == part.shape[0])
            _expect(cuts[0].step == cuts[1].step == 1 and cuts[1].size == part.shape[1])
            offset = slicing.from_start(cuts[1].start or 0, cuts[1].length)
        else:
            source, axis = node.inputs[::-1] if node.op == "Split" else node.inputs[::2]
            _expect(axes_of(axis, 2) == [1])
            offset = sum(before.shape[1] for before in node.outputs[: part.index])
        _expect(isinstance(offset, int) and offset >= 0)
        return source, offset if isinstance(offset, int) else 0

    def _terms(self, tensor: Tensor) -> Sum:
        _expect(tensor.shape[-1:] == (self._units,))
        return self._add_terms(tensor, 0, Sum())

    def _gate(self, terms: Sum, reset: Sum | None = None) -> Gate:
        """`reset` has the terms that a reset gate scales, which must hold the product of h."""
        products = terms.products + (reset.products if reset else [])
        own = [columns for source, columns in (reset or terms).products if source is self._h]
        given = [(source, columns) for source, columns in terms.products if source is not self._h]
        _expect(len(products) == 2 and len(own) == len(given) == 1)
        _expect(not (reset or terms).others)
        self._steps.add(given[0][0])
        return Gate(given[0][1], own[0], terms.biases, reset.biases if reset else [])

    @staticmethod
    def _activated(tensor: Tensor) -> tuple[str, Tensor]:
        node = origin(tensor).node
        if node.op in _ACTIVATIONS:
            return _ACTIVATIONS[node.op], origin(node.inputs[0])
        return "linear", origin(tensor)

    def _gated(self, tensor: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each way to read it as sigmoid(a) * b."""
        for a, b in self._operands(tensor, "Mul"):
            if a.node.op == "Sigmoid":
                yield a.node.inputs[0], b

    def _lstm(self) -> Iterator[tuple[str, list[Gate]]]:
        for output, shown in self._gated(self._new_h):
            activation, new_c = self._activated(shown)
            for kept, added in self._operands(new_c, *_SUMS):
                for forget, c in self._gated(kept):
                    for admit, candidate in self._gated(added) if c in self._body.feeds else ():
                        position, (kind, raw) = (
                            self._body.feeds.index(c),
                            self._activated(candidate),
                        )
                        _expect(kind == activation and c.shape[1:] == (self._units,))
                        _expect(self._unmasked(position) == (self._mask, new_c))
                        self._roles[position] = "final_c"
                        parts = (admit, forget, raw, output)
                        yield activation, [self._gate(self._terms(part)) for part in parts]

    def _gru(self) -> Iterator[tuple[str, list[Gate]]]:
        for kept, added in self._operands(self._new_h, *_SUMS):
            for update in (a for a, b in self._gated(kept) if self._plain(b) is self._h):
                for rest, candidate in self._operands(added, "Mul"):
                    if rest.node.op != "Sub" or not self._is_all(rest.node.inputs[0], 1):
                        continue
                    _expect(self._activated(rest.node.inputs[1]) == ("sigmoid", origin(update)))
                    activation, raw = self._activated(candidate)
                    terms = self._terms(raw)
                    _expect(len(terms.others) == 1)
                    for reset, scaled in self._gated(terms.others[0]):
                        gates = [self._gate(self._terms(part)) for part in (update, reset)]
                        yield activation, [*gates, self._gate(terms, self._terms(scaled))]

    def _simple(self) -> Iterator[tuple[str, list[Gate]]]:
        activation, raw = self._activated(self._new_h)
        yield activation, [self._gate(self._terms(raw))]

    def _repeats(self, output: Tensor) -> bool:
        """Whether a masked step gives the output before it. If not, it gives zeros."""
        mask, new, old = self._selected(output)
        _expect(mask is self._mask and new is self._new_h)
        if old is None or self._is_all(old, 0):
            return False
        _expect(old in self._body.feeds)
        position = self._body.feeds.index(old)
        _expect(self._unmasked(position) == (mask, new))
        _expect(self._is_all(self._node.inputs[position], 0))
        return True

    def _outputs(self) -> tuple[dict[int, str], bool]:
        roles, repeats, inside = dict(self._roles), set(), self._inside
        for i, output in enumerate(self._node.outputs):
            if not output.used or i in (*roles, *inside.fixed, *inside.counters):
                continue
            result, given = origin(self._body.fetches[i]), self._node.inputs[i]
            if given.stacked is None:
                _expect(self._is_all(given, 0))
            else:
                _expect(result.node.op == "TensorListSetItem")
                is_last = output.held.shape[0] == 1 and origin(given).node.op == "TensorListReserve"
                _expect(inside.scans.get(i) == 1 or is_last)
                result = result.node.inputs[-1]
            roles[i] = "sequence" if i in inside.scans else "last"
            repeats.add(self._repeats(result))
        _expect(len(repeats) <= 1)
        return roles, any(repeats)

    def layer(self) -> Layer:
        for cell, match in (("lstm", self._lstm), ("gru", self._gru), ("simple", self._simple)):
            if found := next(match(), None):
                return self._layer(cell, *found)
        raise AssertionError("a simple cell matches or refuses")

    def _layer(self, cell: str, activation: str, gates: Sequence[Gate]) -> Layer:
        _expect(len(self._steps) == 1)
        inputs = self._list_read(*self._steps)
        _expect(inputs.shape[0] == self._inside.trips and inputs.dtype in (tf.float32, tf.float16))
        initial = {role: self._node.inputs[i] for i, role in self._roles.items()}
        h, (outputs, repeats) = initial["final_h"], self._outputs()
        c = initial.get("final_c", h)
        return Layer(
            cell, activation, self._units, gates, inputs, self._mask, h, c, repeats, outputs
        )


def recognize(node: Node) -> Layer:
    inside = node.inside
    for position in range(len(node.inputs)) if inside and inside.trips is not None else ():
        if inside and position not in inside.fixed:
            with contextlib.suppress(Refusal):
                return _Matcher(node, inside, position).layer()
    raise Refusal("it is no recurrent layer of a known kind")
