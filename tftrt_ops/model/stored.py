"""Reads a SavedModel's graph and manifest, and hands the model to TensorFlow."""

import atexit
import dataclasses
import functools
import glob
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops.op_selector import UnliftableError
from tensorflow.python.saved_model import loader_impl

from tftrt_ops.errors import InputError, LoadError
from tftrt_ops.model import files, graphs, manifest
from tftrt_ops.model.manifest import Manifest
from tftrt_ops.model.report import Report


@dataclasses.dataclass(frozen=True)
class StoredModel:
    path: Path
    proto: Any  # The SavedModel.
    meta_graph: Any  # The one in `proto` that the tags chose.
    manifest: Manifest | None

    @functools.cached_property
    def literal_path(self) -> Path:
        """The folder, for TensorFlow, which takes a checkpoint's path for a pattern."""
        if not glob.has_magic(str(self.path)):
            return self.path
        holder = tempfile.mkdtemp(prefix="tftrt-ops-")
        atexit.register(shutil.rmtree, holder, ignore_errors=True)  # Assets are read at any time.
        Path(holder, "model").symlink_to(self.path.resolve())
        return Path(holder, "model")

    @property
    def graph(self) -> graphs.GraphDef:
        return self.meta_graph.graph_def

    @property
    def tags(self) -> list[str]:
        return list(self.meta_graph.meta_info_def.tags)

    @property
    def report(self) -> Report | None:
        return self.manifest.report if self.manifest else None

    @property
    def backend(self) -> str | None:
        """The backend whose engines the graph holds."""
        found = (graphs.ENGINE_OPS.get(node.op) for node in graphs.all_nodes(self.graph))
        return next(filter(None, found), None)

    def require_ops(self) -> None:
        functions = {function.signature.name for function in self.graph.library.function}
        used = {node.op for node in graphs.all_nodes(self.graph)} - functions
        if missing := sorted(op for op in used if op_def_registry.get(op) is None):
            raise LoadError(
                f"{self.path} uses ops that are not loaded: {', '.join(missing)}. Import the "
                "package that defines them first; the command takes --import MODULE."
            )

    def load(self, view: Path | None = None, options: Any = None) -> Any:
        """`tf.saved_model.load`, of the model or of a folder that stands for it."""
        try:
            return tf.saved_model.load(str(view or self.literal_path), self.tags, options)
        except (tf.errors.OpError, OSError, LookupError, UnliftableError) as error:
            raise LoadError(f"TensorFlow cannot load {self.path}: {error}") from error


def _choose(path: Path, meta_graphs: Any, tags: Collection[str] | None) -> Any:
    if tags is None and len(meta_graphs) == 1:
        return meta_graphs[0]
    wanted = {tf.saved_model.SERVING} if tags is None else set(tags)
    for meta_graph in meta_graphs:
        if set(meta_graph.meta_info_def.tags) == wanted:
            return meta_graph
    present = " and ".join(str(sorted(graph.meta_info_def.tags)) for graph in meta_graphs)
    raise InputError(f"{path} has no graph with the tags {sorted(wanted)}. It has {present}.")


def read(where: files.PathLike, tags: Collection[str] | None = None) -> StoredModel:
    """With no `tags`, it takes the only graph, the converted one, or the one to serve."""
    path = files.find_model(where)
    try:
        proto = loader_impl.parse_saved_model(str(path))
    except OSError as error:
        raise InputError(f"{path} is not a readable SavedModel: {error}") from None
    if not proto.meta_graphs:
        raise InputError(f"{path} is not a readable SavedModel: its graph file is empty.")
    recorded = manifest.read(path)
    if tags is None and recorded:
        tags = recorded.tags
    return StoredModel(path, proto, _choose(path, proto.meta_graphs, tags), recorded)
