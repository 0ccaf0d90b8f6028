"""Marks the engines whose repeated calls are replayed as CUDA graphs, and reports on the replays.

cc/tftrt/fast_calls.cc acts on the mark.
"""

import dataclasses
from collections.abc import Collection

from tftrt_ops import _library, _native
from tftrt_ops.conversion import graphs

ATTRIBUTE = "_tftrt_fast_calls"


@dataclasses.dataclass(frozen=True)
class Recording:
    """An engine's calls on one set of input shapes. Without a `refusal`, they are replayed."""

    engine: str
    shapes: list[list[int]]
    replays: int
    launches: int  # The kernels, copies and fills in one replay.
    refusal: str | None


def mark(graph: graphs.GraphDef, wanted: bool, foreign_ops: Collection[str]) -> None:
    """Other people's plugins may do work on the host that a replay would leave out."""
    for engine in (node for node in graphs.all_nodes(graph) if node.op == graphs.ENGINE_OP):
        if wanted and not any(n.op in foreign_ops for n in graphs.segment_nodes(graph, engine)):
            engine.attr[ATTRIBUTE].b = True
        elif ATTRIBUTE in engine.attr:
            del engine.attr[ATTRIBUTE]


def recordings() -> list[Recording]:
    """The calls that loaded engines replay as CUDA graphs, and those that they could not record."""
    found = _native.ask("tftrt_recordings", library=_library.converter_library())
    return [Recording(**entry) for entry in found]
