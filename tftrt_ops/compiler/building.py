"""Plans a signature and builds its engines. What TensorRT cannot build is left to TensorFlow."""

import bisect
import dataclasses
from collections.abc import Callable, Sequence

from tftrt_ops.compiler import observe, specializing
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.engines import build
from tftrt_ops.compiler.engines.recipe import Built, Recipe
from tftrt_ops.compiler.lowering.plugins_gathers import with_plugin_gathers
from tftrt_ops.compiler.observe import Call
from tftrt_ops.compiler.planning.plan import Group
from tftrt_ops.compiler.planning.prepare import is_work
from tftrt_ops.compiler.planning.ties import with_tied_axes
from tftrt_ops.compiler.regions import Detours, Region, Site
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.model import samples
from tftrt_ops.model.backend import Job
from tftrt_ops.model.settings import Settings

# After this many failures, a group that fails is left out whole: the fault is not in one node.
_MOST_FAULTS = 8

Planner = Callable[[Settings, Detours], Region]
_FUSED = "ForeignNode"  # An error about many fused layers names the first and the last of them.


@dataclasses.dataclass(frozen=True)
class Made:
    """One engine."""

    site: Site
    recipe: Recipe
    built: Built | None = None
    calls: Sequence[Call] = ()
    float32: frozenset[str] = frozenset()  # The nodes that its recipe keeps out of float16.


@dataclasses.dataclass(frozen=True)
class Result:
    root: Region
    engines: list[Made]
    notes: list[str]


class _Failed(Exception):
    def __init__(self, site: Site, error: build.BuildError) -> None:
        super().__init__(error.reason)
        self.site, self.error = site, error


def recipe_of(name: str, group: Group, calls: Sequence[Call], settings: Settings) -> Recipe:
    seen = map(samples.range_of, zip(*(call.inputs for call in calls), strict=True))
    tied = with_tied_axes(group, [[x.shape for x in call.inputs] for call in calls])
    made = Recipe(
        name,
        tied.for_parser,
        tuple(edge.port for edge in group.inputs),
        tuple(edge.port for edge in group.outputs),
        tuple(group.weights),
        settings.precision,
        workspace=settings.workspace_bytes,
        ranges=tuple(seen) if calls else None,
        replayable=group.replayable,
    )
    level = settings.optimization_level
    return made if level is None else dataclasses.replace(made, level=level)


def weights_of(site: Site) -> list[Callable[[], Array]]:
    return [site.region.plan.flat.weights[name].read for name in site.group.variables]


def _members(site: Site) -> list[str]:
    return [site.region.path + name for name in site.group.rules]


class Builder:
    def __init__(self, job: Job, signature: SignatureGraph, planner: Planner, prefix: str) -> None:
        self._job, self._signature, self._plan, self._prefix = job, signature, planner, prefix
        self._done: dict[str, Built] = {}  # Planning again mostly gives the same groups.

    def run(self) -> Result:
        detours, notes = Detours(), list[str]()
        while True:
            root = self._plan(self._job.settings, detours)
            try:
                engines = self._build(root, root.sites())
                break
            except _Failed as failure:
                detours, note = self._way_around(failure, detours, len(notes) < _MOST_FAULTS)
                notes.append(note)
        return Result(root, [self._with_specialized(made, notes) for made in engines], notes)

    def _with_specialized(self, made: Made, notes: list[str]) -> Made:
        job, recipes, plans = self._job, [], {}
        if made.built is None:
            return made
        for special in specializing.specials(job, self._signature.key, made.site, made.calls):
            name = made.recipe.name + special.suffix
            job.progress(f"Building {name}")
            for site in special.sites:
                recipe = recipe_of(name, site.group, special.calls, job.settings)
                recipe = dataclasses.replace(recipe, calibration=made.built.calibration)
                try:
                    plans[name] = build.build(recipe, weights_of(site), ())
                except build.BuildError as error:
                    failure = (
                        f"TensorRT could not build {name}, so the general engine serves: {error}"
                    )
                else:
                    recipes.append(recipe)
                    break
            else:
                notes.append(failure)
        return dataclasses.replace(
            made,
            recipe=dataclasses.replace(made.recipe, specialized=tuple(recipes)),
            built=dataclasses.replace(made.built, specialized=plans),
        )

    def _way_around(self, failure: _Failed, detours: Detours, search: bool) -> tuple[Detours, str]:
        site, members, key = failure.site, _members(failure.site), self._signature.key
        gathers = with_plugin_gathers(site.region.plan.flat, site.group.rules)
        if gathers and not detours.plugin_gathers.issuperset(members):
            retry = dataclasses.replace(detours, plugin_gathers=detours.plugin_gathers | {*members})
            return retry, f"TensorRT could not fuse part of {key}, so its gathers are plugins."
        if search:
            members = [self._at_fault(failure, detours)]
        what = members[0] if len(members) == 1 else f"a group of {len(members)} nodes"
        reason = failure.error.reason
        return (
            detours.leaving_out(members, f"TensorRT could not build it: {reason}"),
            f"TensorRT could not build {what} of {key}, which stays in TensorFlow: {reason}",
        )

    def _build(self, root: Region, sites: Sequence[Site]) -> list[Made]:
        """A group that no sample reaches has no shapes to be built for."""
        engines, seen = [], observe.calls(self._job, self._signature, root, sites)
        for number, (site, calls) in enumerate(zip(sites, seen, strict=True)):
            recipe = recipe_of(f"{self._prefix}_{number}", site.group, calls, self._job.settings)
            if calls:
                self._job.progress(f"Building {recipe.name}, engine {number + 1} of {len(sites)}")
            built = self._built(site, recipe, calls) if calls else None
            engines.append(Made(site, recipe, built, calls))
        return engines

    def _built(self, site: Site, recipe: Recipe, calls: Sequence[Call]) -> Built:
        job, group = self._job, site.group
        inputs = [edge.tensor for edge in group.inputs]
        key = repr((site.region.path, group.digest, group.variables, inputs))
        if key not in self._done:
            chosen = set(map(id, (job.calibration or job.samples)[self._signature.key]))
            batches = [call.inputs for call in calls if call.whole and id(call.sample) in chosen]
            try:
                self._done[key] = build.build(recipe, weights_of(site), batches)
            except build.BuildError as error:
                raise _Failed(site, error) from None
        return self._done[key]

    def _at_fault(self, failure: _Failed, detours: Detours) -> str:
        """The node that the error names, or else the first with which the group fails."""
        site, members = failure.site, _members(failure.site)
        named = failure.error.node and site.group.node_of(failure.error.node)
        if named and named in site.group.rules and _FUSED not in failure.error.reason:
            return site.region.path + named
        self._job.progress(f"Finding the node of {self._signature.key} that TensorRT cannot build")
        settings = dataclasses.replace(self._job.settings, minimum_segment_size=1)

        working = [
            node for node in site.group.nodes if is_work(node) and node.name in site.group.rules
        ]
        # The ops on a TensorList go wherever its loop goes.
        suspects = [node for node in working if "TensorList" not in node.op] or working
        work: list[str] = [site.region.path + node.name for node in suspects]

        def fails_up_to(last: int) -> bool:
            root = self._plan(settings, detours.leaving_out(work[last + 1 :], "untried"))
            try:
                self._build(root, [s for s in root.sites() if set(_members(s)) & set(members)])
            except _Failed:
                return True
            return False

        return work[bisect.bisect_left(range(len(work) - 1), True, key=fails_up_to)]
