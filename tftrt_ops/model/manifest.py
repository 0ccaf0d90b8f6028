"""What a converted model records about itself, in assets.extra/tftrt_ops.json."""

import dataclasses
import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from tftrt_ops.errors import LoadError
from tftrt_ops.model import checksums
from tftrt_ops.model.report import Report
from tftrt_ops.native import host, serialization, tensorrt
from tftrt_ops.ops import mappings
from tftrt_ops.ops.mappings import PluginMapping

FORMAT_VERSION = 1
PATH = Path("assets.extra", "tftrt_ops.json")


@dataclasses.dataclass
class Manifest:
    built_for: dict[str, Any]
    mappings: list[PluginMapping]
    report: Report | None
    tags: list[str] | None
    checksums: dict[str, str]


def this_host() -> dict[str, Any]:
    """Engines that were built where this was equal can be trusted here."""
    found = tensorrt.find()
    return {
        "gpu": host.gpu_name(),
        "tensorrt": found and found.version,
        "plugin_format": serialization.FORMAT_VERSION,
    }


def write(
    model: Path, report: Report | None, tags: Collection[str], plugins: Collection[str] = ()
) -> None:
    """For a model that is otherwise finished. With no report, give the ops that are `plugins`."""
    used = {node.op for node in report.plugins} if report else plugins
    data = {
        "format_version": FORMAT_VERSION,
        "built_for": this_host(),
        "mappings": [
            dataclasses.asdict(m) for op, m in mappings.registered().items() if op in used
        ],
        "report": report and report.to_dict(),
        "tags": sorted(tags),
        "sha256": checksums.compute(model),
    }
    _store(model, data)


def replace_report(model: Path, report: Report) -> None:
    """Keeps the checksums, which take long for large weights."""
    _store(model, {**json.loads((model / PATH).read_bytes()), "report": report.to_dict()})


def _store(model: Path, data: dict[str, Any]) -> None:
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
            [PluginMapping(**mapping) for mapping in data["mappings"]],
            data["report"] and Report.from_dict(data["report"]),
            list(map(str, data["tags"])) if "tags" in data else None,
            dict(data.get("sha256", {})),
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise LoadError(f"{path} is damaged ({error!r}). Convert the model again.") from None
