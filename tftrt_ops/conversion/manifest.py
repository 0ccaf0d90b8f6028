"""What a converted model records about itself, in assets.extra/tftrt_ops.json."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tftrt_ops import _library, _native, tensorrt_setup
from tftrt_ops.conversion import foreign, graphs
from tftrt_ops.conversion.report import Report
from tftrt_ops.errors import LoadError

FORMAT_VERSION = 1
PATH = Path("assets.extra", "tftrt_ops.json")


@dataclasses.dataclass
class Manifest:
    built_for: dict[str, Any]
    mappings: list[foreign.PluginMapping]
    report: Report | None


def this_host() -> dict[str, Any]:
    """Engines that were built where this was equal can be trusted here."""
    tensorrt = tensorrt_setup.find()
    return {
        "gpu": _library.gpu_name(),
        "tensorrt": tensorrt and tensorrt.version,
        "plugin_format": _native.FORMAT_VERSION,
    }


def write(model: Path, converted: Iterable[graphs.GraphDef], report: Report | None = None) -> None:
    used = {
        node.op
        for graph in converted
        for engine in graphs.engine_nodes(graph).values()
        for node in graphs.segment_nodes(graph, engine)
    }
    data = {
        "format_version": FORMAT_VERSION,
        "built_for": this_host(),
        "mappings": [dataclasses.asdict(m) for op, m in foreign.mappings().items() if op in used],
        "report": report and report.to_dict(),
    }
    (model / PATH).parent.mkdir(exist_ok=True)
    (model / PATH).write_text(json.dumps(data, indent=1) + "\n")


def read(model: Path) -> Manifest | None:
    """None for a model that this package did not convert."""
    path = model / PATH
    if not path.exists():
        return None
    try:
        data = json.loads(path.read_bytes())
        if data["format_version"] != FORMAT_VERSION:
            raise LoadError(
                f"{path} has format version {data['format_version']}, and this tftrt-ops reads "
                f"version {FORMAT_VERSION}. Upgrade tftrt-ops."
            )
        return Manifest(
            dict(data["built_for"]),
            [foreign.PluginMapping(**mapping) for mapping in data["mappings"]],
            data["report"] and Report.from_dict(data["report"]),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise LoadError(f"{path} is damaged ({error!r}). Convert the model again.") from None
