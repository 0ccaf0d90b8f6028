"""Exports converted signatures anew, and refuses a model of which that would lose a part."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model import fingerprinting_utils, loader_impl

from tftrt_ops.compiler.saved.variables import REFERENCES
from tftrt_ops.errors import ConversionError
from tftrt_ops.model import graphs
from tftrt_ops.model.backend import Job
from tftrt_ops.model.stored import StoredModel
from tftrt_ops.tftrt import freezing

_REMEDY = "The default backend, backend='direct', keeps the whole model."


def _refusal(lost: str) -> ConversionError:
    return ConversionError(f"The TF-TRT backend would lose {lost}. {_REMEDY}")


def _losses(job: Job) -> Iterator[str]:
    source = job.source
    if len(source.proto.meta_graphs) > 1 and job.settings.tags is None:
        yield "this model's other graphs, which it drops only if tags= chooses one"
    if source.meta_graph.HasField("object_graph_def"):
        return
    if any("HashTable" in node.op for node in source.graph.node):
        yield "the contents of this TensorFlow 1 model's lookup tables"
    for key, signature in source.meta_graph.signature_def.items():
        for name, info in (*signature.inputs.items(), *signature.outputs.items()):
            if not info.HasField("name"):
                yield f"the form of {name} in {key}, a sparse or ragged tensor of TensorFlow 1"


def require_whole(job: Job) -> list[str]:
    """Returns a note on what the user chose to go without."""
    if lost := next(_losses(job), None):
        raise _refusal(lost)
    if len(job.source.proto.meta_graphs) > 1:
        return [f"Only the graph with the tags {sorted(job.source.tags)} is kept. {_REMEDY}"]
    return []


def _copy_files(source: Path, target: Path) -> None:
    for folder in ("assets", "assets.extra"):
        for file in (path for path in (source / folder).rglob("*") if path.is_file()):
            kept = target / file.relative_to(source)
            if not kept.exists():
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, kept)


def _restore_names(source: StoredModel, target: Path) -> None:
    """An export has the tag `serve`, and only the method `predict`."""
    saved = loader_impl.parse_saved_model(str(target))
    [graph] = saved.meta_graphs
    graph.meta_info_def.tags[:] = source.tags
    for key in graph.signature_def.keys() & source.meta_graph.signature_def.keys():
        graph.signature_def[key].method_name = source.meta_graph.signature_def[key].method_name
    (target / "saved_model.pb").write_bytes(saved.SerializeToString(deterministic=True))
    fingerprinting_utils.write_fingerprint(str(target))


def save(job: Job, functions: Mapping[str, Any], engines: Mapping[str, Any], target: Path) -> None:
    for key, function in functions.items():
        if any(node.op in REFERENCES for node in graphs.all_nodes(function.graph.as_graph_def())):
            raise _refusal(f"the TensorFlow 1 variables of {key}, which it does not convert")
    root = freezing.root_for(job.loaded, functions.values())
    root.trt_engine_resources = dict(engines)
    tf.saved_model.save(root, str(target), dict(functions))
    _copy_files(job.source.path, target)
    _restore_names(job.source, target)
