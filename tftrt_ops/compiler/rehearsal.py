"""With no GPU: records the shapes for each engine, and tries its ONNX under ONNX Runtime."""

import contextlib
import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tftrt_ops.compiler import guiding, observe, specializing
from tftrt_ops.compiler.analysis import choices
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.functions import BRANCHES, LOOPS
from tftrt_ops.compiler.building import Made, Planner, Result, recipe_of
from tftrt_ops.compiler.observe import Call
from tftrt_ops.compiler.planning import reference
from tftrt_ops.compiler.regions import Detours, Region, Site
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.errors import ConversionError
from tftrt_ops.model import compare
from tftrt_ops.model.backend import Job

_REMEDY = "this is a fault in tftrt-ops: please report it, and exclude= the nodes until then."
_UNFIT = "on a sample, its other branches fail or its shapes change, which an engine cannot take"


class _Unfit(Exception):
    """A group with these branches and loops does not run on a sample."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(_UNFIT)
        self.names = names


def _worst(site: Site, call: Call, found: Sequence[Array], limit: float) -> tuple[float, str]:
    """The largest error and its tensor. The group may have chosen otherwise between near ties."""

    def against(answers: Sequence[Array]) -> tuple[float, str]:
        return max(
            (compare.difference(expected, actual)[1], site.region.path + edge.tensor)
            for edge, expected, actual in zip(site.group.outputs, answers, found, strict=True)
        )

    worst = against(call.outputs)
    if worst[0] > limit and any(map(choices.reorders, site.group.nodes)):
        with contextlib.suppress(tf.errors.OpError):  # Wrong outputs may not even fit the ops.
            return against(guiding.answers(site.group, site.region.plan.flat, call.inputs, found))
    return worst


def _error(job: Job, key: str, site: Site, calls: Sequence[Call]) -> float | None:
    """The largest in the group's outputs. None if ONNX Runtime cannot answer any call."""
    lowered = reference.Reference(site.group, site.region.plan.flat.weights)
    answered: list[tuple[Call, list[Array]]] = []
    try:
        for call in (call for call in calls if call.whole):
            with contextlib.suppress(reference.FallsBack):  # Then the original ops answer.
                answered.append((call, lowered(call.inputs)))
    except ConversionError:
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no other base.
        if type(error).__name__ == "NotImplemented":
            return None
        members = (node for node in site.group.nodes if node.name in site.group.rules)
        if names := [site.region.path + n.name for n in members if n.op in (*BRANCHES, *LOOPS)]:
            raise _Unfit(names) from error
        raise ConversionError(f"The lowered {key} does not run ({error}): {_REMEDY}") from error
    for index, edge in enumerate(site.group.outputs):
        for call, found in answered if observe.trimmed(site, edge) else ():
            exact = call.outputs[index]  # A trim takes the start of the memory, not a corner.
            found[index] = found[index].ravel()[: exact.size].reshape(exact.shape)
    errors = [_worst(site, call, found, job.settings.error_limit) for call, found in answered]
    worst, tensor = max(errors, default=(None, ""))
    if worst is not None and worst > job.settings.error_limit:
        raise ConversionError(
            f"Under ONNX Runtime, {tensor} of the lowered {key} has an error of {worst:.3g}, and "
            f"the tolerance is {job.settings.error_limit:g}. If the model itself magnifies "
            f"rounding errors, raise tolerance=. If not, {_REMEDY}"
        )
    return worst


def _check(job: Job, key: str, reached: Sequence[tuple[Site, Sequence[Call]]]) -> str:
    """Says which check ran."""
    if not reference.available():
        return f"The lowered {key} was not run. To try it on a CPU, install tftrt-ops[check]."
    job.progress(f"Running the lowered {key} under ONNX Runtime")
    errors = [_error(job, key, site, calls) for site, calls in reached]
    known = [error for error in errors if error is not None]
    if lacking := len(errors) - len(known):
        return (
            f"ONNX Runtime lacks a kernel for {lacking} of the {len(errors)} engines of {key}, or "
            "they fall back on every sample."
        )
    return f"The lowered {key} ran under ONNX Runtime, with an error of at most {max(known):.3g}."


def rehearse(job: Job, signature: SignatureGraph, planner: Planner, prefix: str) -> Result:
    detours = Detours()
    while True:
        try:
            return _rehearse(job, signature, planner(job.settings, detours), prefix)
        except _Unfit as unfit:
            detours = detours.leaving_out(unfit.names, _UNFIT)


def _rehearse(job: Job, signature: SignatureGraph, root: Region, prefix: str) -> Result:
    sites = root.sites()
    calls = observe.calls(job, signature, root, sites, with_outputs=reference.available())
    engines, reached = [], list[tuple[Site, Sequence[Call]]]()
    for number, (site, made) in enumerate(zip(sites, calls, strict=True)):
        general = recipe_of(f"{prefix}_{number}", site.group, made, job.settings)
        specials = list(specializing.specials(job, signature.key, site, made))
        recipes = tuple(
            recipe_of(general.name + each.suffix, each.sites[0].group, each.calls, job.settings)
            for each in specials
        )
        engines.append(Made(site, dataclasses.replace(general, specialized=recipes), calls=made))
        reached += [(site, made)] if made else []
        reached += [(each.sites[0], each.calls) for each in specials]
    return Result(root, engines, [_check(job, signature.key, reached)] if reached else [])
