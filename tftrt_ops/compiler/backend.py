"""The direct backend's steps, as `model.backend.Backend` describes them."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from tftrt_ops.compiler import building, ranks, regions, rehearsal, sizes, splice
from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.flat import FlatGraph
from tftrt_ops.compiler.building import Made, Result
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.compiler.engines.build import builder_held
from tftrt_ops.compiler.engines.recipe import Built, Recipe
from tftrt_ops.compiler.loading import engine_nodes, open_model
from tftrt_ops.compiler.planning.prepare import is_work
from tftrt_ops.compiler.precision import retries
from tftrt_ops.compiler.probing import engine_errors
from tftrt_ops.compiler.regions import Detours, Region, Site
from tftrt_ops.compiler.saved.read import Reader, SignatureGraph
from tftrt_ops.compiler.saved.write import Rewritten, write_model
from tftrt_ops.errors import ConversionError, InputError, LoadError, SetupError
from tftrt_ops.model.backend import Job, Outcome
from tftrt_ops.model.graphs import NodeDef
from tftrt_ops.model.report import Engine, Node, SignatureReport
from tftrt_ops.model.settings import Settings
from tftrt_ops.model.stored import StoredModel
from tftrt_ops.native import host
from tftrt_ops.ops import registry

__all__ = [
    "builder_held",
    "describe",
    "engine_errors",
    "open_model",
    "preview",
    "saved_layers",
    "write",
]

Results = Mapping[tuple[str, ...], Result]  # By the keys of identical signatures.

_CONTROL_FLOW = (
    "TensorFlow runs branches and loops, and the work in them may have engines of its own"
)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    """An exception that is neither the user's fault nor the host's becomes a sentence."""
    try:
        yield
    except (ConversionError, InputError, LoadError, SetupError, OSError, MemoryError):
        raise
    except Exception as error:
        raise ConversionError(
            f"The direct backend failed on this model ({type(error).__name__}: {error}). This is "
            "a fault in tftrt-ops: please report it. Until then, signatures= or exclude= may "
            "avoid it."
        ) from error


def _distinct(job: Job) -> list[list[SignatureGraph]]:
    """The job's signatures, with those that are identical together."""
    reader, same = Reader(job.source), dict[str, list[SignatureGraph]]()
    for signature in map(reader.signature, job.samples):
        same.setdefault(signature.digest, []).append(signature)
    return list(same.values())


def _work(nodes: Iterable[NodeDef]) -> list[NodeDef]:
    return [node for node in nodes if is_work(node) and node.op != "ReadVariableOp"]


def _engine_report(name: str, site: Site) -> Engine:
    work, path = _work(site.group.nodes), site.region.path
    plugins = dict.fromkeys((path + p.node, p.op) for p in site.group.plugins.values())
    return Engine(name, len(work), [Node(*plugin) for plugin in plugins])


def _report(root: Region, engines: list[Engine]) -> SignatureReport:
    report = SignatureReport(engines)

    def add(region: Region, changed: bool) -> None:
        def placed(nodes: Iterable[Node]) -> list[Node]:
            return [dataclasses.replace(node, name=region.path + node.name) for node in nodes]

        report.outside += placed(
            dataclasses.replace(node, reason=_CONTROL_FLOW) if node.name in region.inner else node
            for node in region.plan.outside
        )
        report.rewritten += placed(region.plan.rewritten if changed else ())
        report.assertions += placed(region.plan.dropped if changed else ())
        for bodies in region.inner.values():
            for body in bodies:
                add(body, any(each.sites() for each in bodies))

    add(root, bool(engines))  # What has no engine stays as it was.
    return report


@_explained()
def preview(job: Job) -> Outcome:
    reports = {}
    for same in _distinct(job):
        job.progress(f"Converting {same[0].key}")
        root = regions.plan_all(same[0].flat, job.settings, {}, Detours())
        prefix = engine_files.fresh_prefix()
        engines = [_engine_report(f"{prefix}_{i}", site) for i, site in enumerate(root.sites())]
        reports.update({signature.key: _report(root, engines) for signature in same})
    return Outcome(reports)


def _make_engines(
    job: Job, signature: SignatureGraph, flat: FlatGraph, assumed: Mapping[str, int]
) -> Result:
    def planner(settings: Settings, detours: Detours) -> Region:
        return regions.plan_all(flat, settings, assumed, detours)

    prefix = engine_files.fresh_prefix()
    if host.gpu_name() is None:
        return rehearsal.rehearse(job, signature, planner(job.settings, Detours()), prefix)
    job.progress(f"Building the engines of {signature.key}")
    return building.Builder(job, signature, planner, prefix).run()


def _engine_notes(key: str, engines: Sequence[Made]) -> Iterator[str]:
    for engine in engines:
        if engine.recipe.ranges is None:
            yield (
                f"{engine.recipe.name} of {key} has no recorded shapes, as no sample reached it. "
                "Its first call builds it, for that call's shapes."
            )
        elif engine.built and (used := engine.built.batches_used):
            yield f"{engine.recipe.name} of {key} was calibrated on {used} samples of one shape."


def _convert(job: Job, same: Sequence[SignatureGraph]) -> tuple[Result, Rewritten | None]:
    signature, key = same[0], same[0].key
    job.progress(f"Converting {key}")
    flat, assumed = sizes.with_largest_shapes(job, signature), ranks.from_samples(job, signature)
    built_in = bool(assumed) and ranks.are_built_in(flat, assumed, job.settings)
    flat = ranks.fetching(flat, assumed) if built_in else flat
    result = _make_engines(job, signature, flat, assumed)
    if job.specialized.get(key) and not any(made.recipe.specialized for made in result.engines):
        note = f"No engine of {key} was specialized. That takes one with an input of free size."
        result = dataclasses.replace(result, notes=[*result.notes, note])
    if not result.engines:
        return result, None
    change = splice.with_engines(result, same, job.settings)
    notes = [*result.notes, *_engine_notes(key, result.engines)]
    if built_in:
        change = dataclasses.replace(change, body=ranks.checked(change.body, flat, assumed))
        listed = ", ".join(f"{tensor} of rank {rank}" for tensor, rank in assumed.items())
        notes.append(f"{key} now takes only the ranks of its samples: {listed}.")
    return dataclasses.replace(result, notes=notes), change


def _with_recipe(engine: Engine, recipe: Recipe, built: Built | None, saved: bool) -> Engine:
    plans = built.specialized if built else {}
    return dataclasses.replace(
        engine,
        name=recipe.name,
        shapes=list(recipe.ranges or ()),
        layers=list(built.layers if built else ()),
        built=saved and built is not None,
        specialized=[_with_recipe(engine, r, plans.get(r.name), saved) for r in recipe.specialized],
    )


def _made_report(made: Made, saved: bool) -> Engine:
    path, nodes = made.site.region.path, _work(made.site.group.nodes)
    float32 = [Node(path + node.name, node.op) for node in nodes if node.name in made.float32]
    engine = dataclasses.replace(_engine_report(made.recipe.name, made.site), float32=float32)
    return _with_recipe(engine, made.recipe, made.built, saved)


def _write_engines(
    job: Job, folder: Path, results: Results, attempts: Sequence[retries.Attempt]
) -> Outcome:
    reports, saved = {}, job.settings.save_engines
    for keys, result in results.items():
        for made in result.engines:
            engine_files.write(folder, made.recipe, made.built, saved)
        engines = [_made_report(made, saved) for made in result.engines]
        reports.update({key: _report(result.root, engines) for key in keys})
    notes = [note for result in results.values() for note in result.notes]
    return Outcome(reports, notes, functools.partial(_more_exact, job, folder, results, attempts))


@_explained()
def _more_exact(
    job: Job,
    folder: Path,
    results: Results,
    attempts: Sequence[retries.Attempt],
    missed: Collection[str],
) -> Outcome | None:
    for used, attempt in enumerate(attempts, start=1):
        better = {
            keys: found
            for keys, result in results.items()
            if set(keys) & set(missed) and (found := retries.more_exact(job, result, attempt))
        }
        if better:
            return _write_engines(job, folder, {**results, **better}, attempts[used:])
    return None


@_explained()
def write(job: Job, folder: Path) -> Outcome:
    converted = {tuple(s.key for s in same): _convert(job, same) for same in _distinct(job)}
    job.progress("Saving")
    write_model(job.source, [change for _, change in converted.values() if change], folder)
    results = {keys: result for keys, (result, _) in converted.items()}
    attempts = retries.ATTEMPTS if job.settings.precision == "FP16" else ()
    return _write_engines(job, folder, results, attempts)


def describe(model: StoredModel) -> tuple[str, list[Engine]]:
    library, precision, engines = functions.library_of(model.graph), "FP32", []
    plugins = registry.ops_for_engines()
    for name, node in sorted(engine_nodes(model).items()):
        work = _work(library[node.attr["fallback"].func.name].node_def)
        engines.append(
            Engine(name, len(work), [Node(n.name, n.op) for n in work if n.op in plugins])
        )
        if found := engine_files.read(model.path, name):
            precision, engines[-1] = found[0].precision, _with_recipe(engines[-1], *found, True)
    return precision, engines


def saved_layers(model: StoredModel, engine: str) -> list[str] | None:
    """The report keeps the layers from when the engine was built."""
    found = engine_files.read(model.path, engine)
    return [] if found and found[1] else None
