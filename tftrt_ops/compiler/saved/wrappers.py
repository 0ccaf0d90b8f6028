"""Finds the saved functions of a TensorFlow 2 model that compute just what a signature does."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import FunctionDef, Library


@dataclasses.dataclass(frozen=True)
class Entry:
    """A function through which a signature's graph is called."""

    function: str
    arguments: list[str]  # The graph's tensor for each.
    results: list[int]  # Which of the graph's results each is.


def _inner(entry: Entry, library: Library) -> Entry | None:
    body = functions.body_of(library[entry.function], library)
    if (found := functions.only_call(body, functions.CALLS)) is None:
        return None
    call, arguments, ports = found
    if set(ports) != set(range(len(call.attr["Tout"].list.type))):
        return None
    tensors = dict(zip(body.arguments, entry.arguments, strict=True))
    results = dict(zip(ports, entry.results, strict=True))
    return Entry(
        call.attr["f"].func.name,
        [tensors[argument] for argument in arguments],
        [results[port] for port in sorted(results)],
    )


def captures(entry: Entry, objects: Any) -> dict[str, int]:
    """The object that Python binds to each of a saved function's last arguments."""
    saved = objects.concrete_functions
    bound = saved[entry.function].bound_inputs if entry.function in saved else []
    return dict(zip(reversed(entry.arguments), reversed(bound), strict=False))


def _takes_the_same(
    entry: Entry,
    function: FunctionDef,
    objects: Any,
    own: Mapping[str, int],
    feeds: Mapping[str, Any],
) -> bool:
    """The graph is compiled for the signature's shapes and variables, and suits no others."""
    bound = objects.concrete_functions[entry.function].bound_inputs
    given: Collection[str] = entry.arguments[: len(entry.arguments) - len(bound)]
    return (
        captures(entry, objects).items() <= own.items()
        and len(set(entry.arguments)) == len(entry.arguments)
        and all(
            tensor in feeds and functions.argument_shape(function, i).is_subtype_of(feeds[tensor])
            for i, tensor in enumerate(given)
        )
    )


def wrapped_by(
    signature: Entry, feeds: Mapping[str, Any], objects: Any, library: Library
) -> Iterator[Entry]:
    """Functions such as Keras's `serve`. `feeds` has the shape of each tensor that is fed."""
    own, seen = captures(signature, objects), {signature.function}
    entry = _inner(signature, library)
    while entry is not None and entry.function not in seen:
        seen.add(entry.function)
        saved = entry.function in objects.concrete_functions
        if saved and _takes_the_same(entry, library[entry.function], objects, own, feeds):
            yield entry
        entry = _inner(entry, library)
