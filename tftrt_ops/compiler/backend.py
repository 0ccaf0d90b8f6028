"""The direct backend's steps, as `model.backend.Backend` describes them."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from tftrt_ops.compiler import building, ranks, regions, rehearsal, reporting, sizes, splice
from tftrt_ops.compiler.analysis.flat import FlatGraph
from tftrt_ops.compiler.building import Made, Result
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.compiler.engines.build import builder_held
from tftrt_ops.compiler.loading import open_model
from tftrt_ops.compiler.precision import retries
from tftrt_ops.compiler.probing import engine_errors
from tftrt_ops.compiler.regions import Detours, Region
from tftrt_ops.compiler.reporting import describe, saved_layers
from tftrt_ops.compiler.saved.read import Reader, SignatureGraph
from tftrt_ops.compiler.saved.write import Rewritten, write_model
from tftrt_ops.errors import ConversionError, InputError, LoadError, SetupError
from tftrt_ops.model.backend import Job, Outcome
from tftrt_ops.model.settings import Settings
from tftrt_ops.native import host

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


@_explained()
def preview(job: Job) -> Outcome:
    reports, wirings = {}, {}
    for same in _distinct(job):
        job.progress(f"Converting {same[0].key}")
        flat = same[0].flat
        root = regions.plan_all(flat, job.settings, ranks.likely(flat), Detours())
        prefix = engine_files.fresh_prefix()
        engines = [reporting.of_site(f"{prefix}_{i}", site) for i, site in enumerate(root.sites())]
        reports.update({signature.key: reporting.of_signature(root, engines) for signature in same})
        for signature in same if engines else ():
            wirings[signature.key] = functools.partial(
                reporting.wiring_of, signature, root, engines, job.settings
            )
    return Outcome(reports, wirings=wirings)


def _make_engines(
    job: Job, signature: SignatureGraph, flat: FlatGraph, assumed: Mapping[str, int]
) -> Result:
    def planner(settings: Settings, detours: Detours) -> Region:
        return regions.plan_all(flat, settings, assumed, detours)

    prefix = engine_files.fresh_prefix()
    if host.gpu_name() is None:
        return rehearsal.rehearse(job, signature, planner, prefix)
    job.progress(f"Building the engines of {signature.key}")
    return building.Builder(job, signature, planner, prefix).run()


def _engine_notes(key: str, engines: Sequence[Made]) -> Iterator[str]:
    for engine in engines:
        yield from (plugin.note for plugin in engine.site.group.plugins.values() if plugin.note)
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
    flat, assumed = sizes.measured(job, signature), ranks.from_samples(job, signature)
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


def _write_engines(
    job: Job, folder: Path, results: Results, attempts: Sequence[retries.Attempt]
) -> Outcome:
    reports, saved = {}, job.settings.save_engines
    for keys, result in results.items():
        for made in result.engines:
            engine_files.write(folder, made.recipe, made.built, saved)
        engines = [reporting.of_made(made, saved) for made in result.engines]
        reports.update({key: reporting.of_signature(result.root, engines) for key in keys})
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
    is_half = job.settings.precision == "FP16"
    if is_half:
        results = {keys: retries.with_precautions(job, result) for keys, result in results.items()}
    attempts = retries.ATTEMPTS if is_half and host.gpu_name() else ()
    # The outcome outlives this call, and must not keep the original model loaded.
    return _write_engines(dataclasses.replace(job, loaded=None), folder, results, attempts)
