"""Loads converted models safely.

TensorFlow crashes on a saved engine that it cannot deserialize, and keys engine caches by names
that may clash. So it is given a view of the model, made of links, in which the engines have fresh
names and only the files that suit this host are left.
"""

import contextlib
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_def_registry
from tensorflow.python.saved_model import loader_impl

from tftrt_ops import _library, _native, tensorrt_setup
from tftrt_ops.conversion import engines, files, foreign, graphs, manifest
from tftrt_ops.conversion.fast_calls import mark as mark_fast_calls
from tftrt_ops.conversion.model import Model, Signature, default_key
from tftrt_ops.conversion.report import Report
from tftrt_ops.errors import FallbackError, FallbackWarning, LoadError

__all__ = ["Model", "Signature", "check_ops", "default_key", "load", "load_plain", "read_graph"]


def read_graph(model: Path) -> Any:
    """The SavedModel proto. Raises ValueError if it is damaged."""
    try:
        saved = loader_impl.parse_saved_model(str(model))
    except OSError as error:
        raise ValueError(f"{model} is not a readable SavedModel: {error}") from None
    if not saved.meta_graphs:
        raise ValueError(f"{model} is not a readable SavedModel: its graph file is empty.")
    return saved


def check_ops(model: Path, saved: Any) -> None:
    for meta_graph in saved.meta_graphs:
        functions = {function.signature.name for function in meta_graph.graph_def.library.function}
        used = {node.op for node in graphs.all_nodes(meta_graph.graph_def)} - functions
        if graphs.ENGINE_OP in used:
            _library.require_engine_support()
        if missing := sorted(op for op in used if op_def_registry.get(op) is None):
            raise LoadError(
                f"{model} uses ops that are not loaded: {', '.join(missing)}. Import the package "
                "that defines them first; the command takes --import MODULE."
            )


def _restore_mappings(model: Path, recorded: manifest.Manifest) -> None:
    """With no GPU the native segments run, so a missing plugin is only a warning."""
    if not recorded.mappings or tensorrt_setup.find() is None:
        return
    for mapping in recorded.mappings:
        try:
            foreign.restore(mapping)
        except LoadError as error:
            message = f"The engines of {model} cannot run: {error}"
            if _library.gpu_name():
                raise LoadError(message) from None
            warnings.warn(message, FallbackWarning, stacklevel=3)


def _misfit(path: Path, trusted: bool) -> str | None:
    try:
        for plan in engines.read_plans(path):
            if not trusted:
                engines.list_layers(plan)
    except ValueError as error:
        return str(error)
    return None


def _misfits(model: Path, saved: Any, recorded: manifest.Manifest | None) -> dict[str, str]:
    if _library.gpu_name() is None:
        return {}  # The files will not be read.
    trusted = recorded is not None and recorded.built_for == manifest.this_host()
    stored = {
        node.attr["resource_name"].s.decode()
        for meta_graph in saved.meta_graphs
        for node in graphs.all_nodes(meta_graph.graph_def)
        if node.op == "CreateTRTResourceHandle"
    }
    return {n: why for n in sorted(stored) if (why := _misfit(engines.file_of(model, n), trusted))}


def _make_view(model: Path, saved: Any, emptied: Iterable[str], view: Path) -> None:
    (view / "saved_model.pb").write_bytes(saved.SerializeToString())
    (view / "assets").mkdir()
    for name in emptied:
        engines.file_of(view, name).touch()
    for source in [*model.glob("variables"), *model.glob("assets/*")]:
        link = view / source.relative_to(model)
        if not link.exists():
            link.symlink_to(source.resolve())


def _builds_at_run_time(engine: graphs.NodeDef) -> bool:
    return "_allow_build_at_runtime" not in engine.attr or engine.attr["_allow_build_at_runtime"].b


def _build_missing(
    model: Path,
    graph: graphs.GraphDef,
    names: Mapping[str, str],
    report: Report | None,
    misfits: Mapping[str, str],
    held: contextlib.ExitStack,
) -> None:
    """Builds, for their recorded shapes, the engines that were not saved or were set aside."""
    nodes = graphs.engine_nodes(graph)
    ranges = {engine.name: engine.shapes for engine in report.engines} if report else {}
    for name, fresh in names.items():
        file, node = engines.file_of(model, name), nodes[fresh]
        if name not in misfits and file.exists() and file.stat().st_size:
            continue
        cause = f"The saved engine {name} cannot be used: {misfits.get(name)}."
        try:
            if graphs.segment_of(graph, node) is None:
                raise ValueError("it was saved without its native segment")
            if ranges.get(name):
                held.enter_context(engines.builder_held())
                engines.rebuild(graph, node, ranges[name])
            elif name in misfits and not _builds_at_run_time(node):
                raise ValueError("it was saved with allow_build_at_runtime=False")
        except ValueError as error:
            raise LoadError(
                f"{cause if name in misfits else name} It could not be built: {error}"
            ) from None
        if name in misfits:
            outcome = (
                "It was rebuilt"
                if ranges.get(name)
                else "The first call will rebuild it, for that shape only"
            )
            warnings.warn(f"{cause} {outcome}.", FallbackWarning, stacklevel=3)


def load(
    saved_model_dir: files.PathLike,
    *,
    libraries: Iterable[files.PathLike] = (),
    rebuild: bool = True,
    strict: bool = False,
    fast_calls: bool | None = None,
) -> Model:
    """Loads a SavedModel, after checking that its saved engines suit this GPU and TensorRT.

    An engine that does not is rebuilt, or with `rebuild=False` raises LoadError. `libraries` are
    plugin libraries to load first. With `strict`, a host with no GPU, or a call whose shapes the
    engines do not cover, raises FallbackError. `fast_calls` overrides the choice made at
    conversion.
    """
    model = files.find_model(saved_model_dir)
    saved, recorded = read_graph(model), manifest.read(model)
    check_ops(model, saved)
    for library in libraries:
        foreign.load_plugin_library(library)
    graph = saved.meta_graphs[0].graph_def
    names = graphs.fresh_names(graph)
    report = recorded.report if recorded else None
    if not names:
        return Model(load_plain(model), report, {}, strict)
    if strict and _library.gpu_name() is None:
        raise FallbackError("TensorFlow sees no GPU, so the engines' native segments would run.")

    if recorded:
        _restore_mappings(model, recorded)
    misfits = _misfits(model, saved, recorded)
    if misfits and not rebuild:
        raise LoadError(
            " ".join(f"The saved engine {n} cannot be used: {why}." for n, why in misfits.items())
        )

    for meta_graph in saved.meta_graphs:
        graphs.rename_engines(meta_graph.graph_def, names)
        if fast_calls is not None:
            mark_fast_calls(meta_graph.graph_def, fast_calls, foreign.mappings())
    view = Path(tempfile.mkdtemp(prefix="tftrt-ops-"))
    try:
        _make_view(model, saved, misfits, view)
        loaded = _load_without_leak(view, shown_as=model)
    except BaseException:
        shutil.rmtree(view)
        raise
    weakref.finalize(loaded, shutil.rmtree, view, ignore_errors=True)
    if _library.gpu_name():
        weakref.finalize(loaded, engines.release, list(names.values())).atexit = False
        with contextlib.ExitStack() as held:
            _build_missing(model, graph, names, report, misfits, held)
    _native.take_messages()
    return Model(loaded, report, misfits, strict)


def _load_without_leak(model: Path, shown_as: Path) -> Any:
    """TensorFlow pins every function with an engine, weights and all, in the default graph."""
    pinned = tf.compat.v1.get_default_graph()
    before = set(pinned._functions)
    loaded = load_plain(model, shown_as)

    def unpin(names: set[str]) -> None:
        for name in names & pinned._functions.keys():
            pinned._remove_function(name)

    if tf.executing_eagerly():
        weakref.finalize(loaded, unpin, pinned._functions.keys() - before).atexit = False
    return loaded


def load_plain(model: Path, shown_as: Path | None = None) -> Any:
    try:
        return tf.saved_model.load(str(model))
    except (tf.errors.OpError, OSError, IndexError) as error:
        raise LoadError(f"TensorFlow cannot load {shown_as or model}: {error}") from error
