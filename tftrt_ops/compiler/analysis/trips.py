"""Finds a loop's counters, how many steps they allow, and the lists that each step adds to."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence

from tftrt_ops.compiler.analysis import dims, lists
from tftrt_ops.compiler.analysis.dims import Dim
from tftrt_ops.compiler.analysis.graph import Counter, Graph, Node, Tensor
from tftrt_ops.compiler.analysis.summaries import is_outside

# For `a OP b`: which way `a` must move to end the loop, and whether it may equal `b`.
_COMPARISONS = {"Less": (1, 0), "LessEqual": (1, 1), "Greater": (-1, 0), "GreaterEqual": (-1, 1)}


def origin(tensor: Tensor) -> Tensor:
    """The tensor of which this one is a plain copy, or itself."""
    while tensor.node.op in ("Identity", "IdentityN"):
        tensor = tensor.node.inputs[tensor.index]
    return tensor


def _scalar(tensor: Tensor) -> Dim | None:
    known = tensor.sizes is not None and tensor.dims == () and tensor.dtype.is_integer
    return tensor.sizes.item() if known and tensor.sizes is not None else None


def _step(argument: Tensor, result: Node) -> int:
    """The constant that a step adds to the argument, or 0."""
    if result.op not in ("Add", "AddV2", "Sub"):
        return 0
    a, b = map(origin, result.inputs)
    if b is argument and result.op != "Sub":
        a, b = b, a
    amount = _scalar(b)
    if a is not argument or argument.dims != () or not isinstance(amount, int):
        return 0
    return -amount if result.op == "Sub" else amount


def counters(initial: Sequence[Tensor], body: Graph) -> dict[int, Counter]:
    found = {}
    for position, (argument, result) in enumerate(zip(body.feeds, body.fetches, strict=True)):
        first = _scalar(initial[position])
        if first is not None and (step := _step(argument, origin(result).node)):
            found[position] = Counter(first, step)
    return found


def _terms(condition: Tensor) -> Iterator[Tensor]:
    """All of these must hold."""
    condition = origin(condition)
    if condition.node.op == "LogicalAnd":
        for operand in condition.node.inputs:
            yield from _terms(operand)
    elif condition.value is None or not condition.value.all():
        yield condition


def _limit(term: Node, counting: Mapping[Tensor, Counter]) -> tuple[Counter, Tensor, int] | None:
    """The counter that the term ends, its limit, and 1 if it may equal that."""
    if term.op in _COMPARISONS:
        direction, inclusive = _COMPARISONS[term.op]
        a, b = map(origin, term.inputs)
        for counter, limit, sign in ((a, b, direction), (b, a, -direction)):
            if counter in counting and counting[counter].step * sign > 0:
                return counting[counter], limit, inclusive
    return None


def count(
    condition: Graph, counting: Mapping[int, Counter], fixed: Collection[int]
) -> tuple[Dim | None, bool]:
    """The number of steps if it follows from shapes, and whether a counter ends the loop."""
    by_argument = {condition.feeds[position]: counter for position, counter in counting.items()}
    steady = {condition.feeds[position] for position in fixed}
    terms, counts, ends = list(_terms(condition.fetches[0])), list[Dim](), False
    for term in terms:
        if found := _limit(term.node, by_argument):
            counter, limit, inclusive = found
            size = _scalar(limit)
            ends = ends or size is not None or limit in steady
            if size is not None and is_outside(size, condition.nodes):
                span = (size - counter.first) * (1 if counter.step > 0 else -1) + inclusive
                counts.append(dims.ceildiv(dims.maximum(span, 0), abs(counter.step)))
    exact = bool(counts) and len(counts) == len(terms)
    return functools.reduce(dims.minimum, counts) if exact else None, ends


def scans(
    initial: Sequence[Tensor], body: Graph, counting: Mapping[int, Counter], trips: Dim
) -> dict[int, int]:
    """The lists that end with just one item from each step: 1 if in order, and -1 if reversed."""
    by_argument = {body.feeds[position]: counter for position, counter in counting.items()}
    found = {}
    for position, (argument, result) in enumerate(zip(body.feeds, body.fetches, strict=True)):
        writer, items = origin(result).node, initial[position].stacked
        if items is None or writer.op not in lists.WRITERS or argument.readers != [writer]:
            continue
        is_read = any(reader.op != "Identity" for reader in writer.output.readers)
        if is_read or argument.fetched or writer.inputs[-1].dims is None:
            continue
        length, index = items.shape[0], by_argument.get(origin(writer.inputs[1]))
        if writer.op == "TensorListPushBack":
            found.update({position: 1} if length == 0 else {})
        elif index == Counter(0, 1) and (
            length == trips or (length == 0 and lists.may_grow(writer))
        ):
            found[position] = 1
        elif index == Counter(length - 1, -1) and length == trips:
            found[position] = -1
    return found
