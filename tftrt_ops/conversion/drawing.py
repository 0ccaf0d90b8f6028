"""Draws a model's overview as SVG, with Graphviz."""

import collections
import html
import importlib.util
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tftrt_ops.conversion.overview import Box, Port, Stretch
from tftrt_ops.errors import InputError, SetupError
from tftrt_ops.model import files
from tftrt_ops.model.report import Engine, Node, count

_COLUMNS, _NODES_SHOWN = 64, 6
_FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": 11}
_ENGINE, _OUTSIDE, _UNEXPLAINED = "#d5ecc2", "#ffe3c2", "#eeeeee"


def check_output(path: Path) -> None:
    files.check_output_file(path, "model.svg")
    if path.suffix.lower() != ".svg":
        raise InputError(f"The drawing is SVG, so its name must end in .svg, got {path}.")
    if not importlib.util.find_spec("pygraphviz"):
        raise SetupError("Drawing needs Graphviz. Run: pip install 'pygraphviz>=2'")


def _label(title: str, *lines: str) -> str:
    """In Graphviz's HTML, where nothing that a model names may act as markup."""

    def escaped(text: str) -> str:
        printable = "".join(c if c.isprintable() else "?" for c in text)
        return html.escape(printable.replace("\\", "\\\\")) or " "

    rows = [f"<b>{escaped(title)}</b>", *map(escaped, lines)]
    cells = "".join(f'<tr><td align="left">{row}</td></tr>' for row in rows)
    return f'<<table border="0" cellspacing="0" cellpadding="1">{cells}</table>>'


def _listed(nodes: Sequence[Node]) -> Iterator[str]:
    yield from (f"{node.op}: {node.name}" for node in nodes[:_NODES_SHOWN])
    if rest := collections.Counter(node.op for node in nodes[_NODES_SHOWN:]):
        ops = ", ".join(f"{n} {op}" for op, n in rest.most_common())
        yield from textwrap.wrap(f"and {ops}", _COLUMNS)


def _looks(content: Port | Engine | Stretch) -> dict[str, str]:
    if isinstance(content, Port):
        return {"label": _label(content.name), "style": "filled,rounded", "fillcolor": "white"}
    if isinstance(content, Engine):
        covered = f"covers {', '.join(map(str, content.shapes))}" if content.shapes else ""
        lines = textwrap.wrap(covered, _COLUMNS, max_lines=3)
        lines += ["Plugins:", *_listed(content.plugins)] if content.plugins else []
        title = f"TensorRT, {count(content.nodes, 'node')}"
        return {"label": _label(title, content.name, *lines), "fillcolor": _ENGINE}
    title = f"TensorFlow, {count(len(content.nodes), 'node')}"
    reason = textwrap.wrap(f"Why: {content.reason}", _COLUMNS) if content.reason else []
    return {
        "label": _label(title, *_listed(content.nodes), *reason),
        "fillcolor": _OUTSIDE if content.reason else _UNEXPLAINED,
    }


def _add(whole: Any, parent: Any, name: str, title: str, boxes: Sequence[Box]) -> None:
    """As a frame inside `parent`. Its boxes are named `name` and then their place."""
    frame = parent.add_subgraph(name=f"cluster_{name}", label=_label(title), labeljust="l")
    for place, box in enumerate(boxes):
        frame.add_node(f"{name}_{place}", **_looks(box.content))
    for place, box in enumerate(boxes):
        here = f"{name}_{place}"
        frame.add_edges_from((f"{name}_{source}", here) for source in sorted(box.sources))
        for role, body in box.content.bodies.items() if isinstance(box.content, Stretch) else ():
            inner = f"{here}_{role}"
            _add(whole, frame, inner, role, body)
            whole.add_edge(here, f"{inner}_0", lhead=f"cluster_{inner}", style="dashed", minlen=2)


def svg(signatures: Mapping[str, Sequence[Box]]) -> bytes:
    """Identical signatures are drawn once."""
    import pygraphviz

    whole = pygraphviz.AGraph(name="model", directed=True, compound=True, color="gray", **_FONT)
    whole.node_attr.update(shape="box", style="filled", height=0.3, **_FONT)
    alike = collections.defaultdict(list)
    for key, boxes in signatures.items():
        alike[repr(boxes)].append(key)
    for number, keys in enumerate(alike.values()):
        _add(whole, whole, f"box_{number}", ", ".join(keys), signatures[keys[0]])
    return bytes(whole.draw(format="svg", prog="dot"))
