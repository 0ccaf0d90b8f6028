"""Loads models with TF-TRT engines safely.

TensorFlow crashes on a saved engine that it cannot deserialize, and keys engine caches by names
that may clash. So it is given a view of the model, made of links, in which the engines have fresh
names and only the files that suit this host are left.
"""

import contextlib
import copy
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tftrt_ops.errors import FallbackWarning, LoadError
from tftrt_ops.model import graphs, manifest
from tftrt_ops.model.backend import Opened
from tftrt_ops.model.misfits import DEFERRED, REBUILT, unusable
from tftrt_ops.model.report import Report
from tftrt_ops.model.stored import StoredModel
from tftrt_ops.native import host
from tftrt_ops.tftrt import engines, nodes
from tftrt_ops.tftrt.fast_calls import mark as mark_fast_calls


def _misfit(path: Path, trusted: bool) -> str | None:
    try:
        for plan in engines.read_plans(path):
            if not trusted:
                engines.list_layers(plan)
    except ValueError as error:
        return str(error)
    return None


def _misfits(model: Path, saved: Any, recorded: manifest.Manifest | None) -> dict[str, str]:
    if host.gpu_name() is None:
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
    strict: bool,
) -> None:
    """Builds, for their recorded shapes, the engines that were not saved or were set aside."""
    by_name = nodes.engine_nodes(graph)
    ranges = {engine.name: engine.shapes for engine in report.engines} if report else {}
    for name, fresh in names.items():
        file, node = engines.file_of(model, name), by_name[fresh]
        if name not in misfits and file.exists() and file.stat().st_size:
            continue
        cause = unusable({name: misfits.get(name, "")})
        try:
            if nodes.segment_of(graph, node) is None:
                raise ValueError("it was saved without its native segment")
            if ranges.get(name):
                held.enter_context(engines.builder_held())
                engines.rebuild(graph, node, ranges[name])
            elif name in misfits and not _builds_at_run_time(node):
                raise ValueError("it was saved with allow_build_at_runtime=False")
        except ValueError as error:
            start = f"{cause} It" if name in misfits else f"The engine {name}"
            failure = f"{start} could not be built: {error}."
            if strict or nodes.segment_of(graph, node) is None or not _builds_at_run_time(node):
                raise LoadError(failure) from None
            warnings.warn(
                f"{failure} TensorFlow does its work instead. Convert the model on this GPU to "
                "keep the rest of that work in TensorRT.",
                FallbackWarning,
                stacklevel=5,
            )
            continue
        if name in misfits:
            outcome = REBUILT if ranges.get(name) else DEFERRED
            warnings.warn(f"{cause} {outcome}", FallbackWarning, stacklevel=5)


def open_model(model: StoredModel, rebuild: bool, fast_calls: bool | None, strict: bool) -> Opened:
    names = nodes.fresh_names(model.graph)
    misfits = _misfits(model.path, model.proto, model.manifest)
    if misfits and not rebuild:
        raise LoadError(unusable(misfits))

    saved = copy.deepcopy(model.proto)
    for meta_graph in saved.meta_graphs:
        nodes.rename_engines(meta_graph.graph_def, names)
        if fast_calls is not None:
            mark_fast_calls(meta_graph.graph_def, fast_calls)
    graph = next(m.graph_def for m in saved.meta_graphs if m.meta_info_def.tags == model.tags)
    view = Path(tempfile.mkdtemp(prefix="tftrt-ops-"))
    try:
        _make_view(model.path, saved, misfits, view)
        loaded = _load_without_leak(model, view)
    except BaseException:
        shutil.rmtree(view)
        raise
    weakref.finalize(loaded, shutil.rmtree, view, ignore_errors=True)
    if host.gpu_name():
        weakref.finalize(loaded, engines.release, list(names.values())).atexit = False
        with contextlib.ExitStack() as held:
            _build_missing(model.path, graph, names, model.report, misfits, held, strict)
    return Opened(loaded, names, misfits)


def _load_without_leak(model: StoredModel, view: Path) -> Any:
    """TensorFlow pins every function with an engine, weights and all, in the default graph."""
    pinned = tf.compat.v1.get_default_graph()
    before = set(pinned._functions)
    loaded = model.load(view)

    def unpin(names: set[str]) -> None:
        for name in names & pinned._functions.keys():
            pinned._remove_function(name)

    if tf.executing_eagerly():
        weakref.finalize(loaded, unpin, pinned._functions.keys() - before).atexit = False
    return loaded
