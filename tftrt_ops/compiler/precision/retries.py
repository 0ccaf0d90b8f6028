"""Gives an FP16 engine more nodes in float32, and builds it again."""

import dataclasses

import tensorflow as tf

from tftrt_ops.compiler import standalone
from tftrt_ops.compiler.analysis import choices
from tftrt_ops.compiler.analysis.flat import FlatGraph
from tftrt_ops.compiler.building import Made, Result, weights_of
from tftrt_ops.compiler.engines import build
from tftrt_ops.compiler.engines.recipe import Recipe
from tftrt_ops.compiler.precision import faults, marks
from tftrt_ops.compiler.precision.emulation import Emulation
from tftrt_ops.errors import ConversionError
from tftrt_ops.model import compare
from tftrt_ops.model.backend import Job
from tftrt_ops.model.graphs import following, node_of

_PRODUCTS = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")


@dataclasses.dataclass(frozen=True)
class Attempt:
    share: float  # Of the tolerance, which the emulated errors must keep within.
    products_only: bool  # Whether all other layers are float32, with no evidence against them.
    unproven: bool = False  # Whether no check has failed, so that the emulation has to miss first.


# The emulation cannot see into a layer. So where it was not enough, float16 is left only to the
# layers that gain most from it.
ATTEMPTS = (Attempt(1 / 4, products_only=False), Attempt(1 / 16, products_only=True))
_PRECAUTION = dataclasses.replace(ATTEMPTS[0], unproven=True)


def _before_choices(flat: FlatGraph) -> FlatGraph:
    """Without the results that a near tie may tip. Their witnesses stand for them."""
    nodes, fetched = flat.graph.node, set(flat.fetches)
    choosing = [n.name for n in nodes if choices.chooses(n) and not fetched.isdisjoint(n.input)]
    tipped = following(nodes, choosing)
    return dataclasses.replace(flat, fetches=[t for t in flat.fetches if node_of(t) not in tipped])


def nodes_at_fault(made: Made, tolerance: float, attempt: Attempt) -> frozenset[str]:
    """They include those that the engine has in float32 already."""
    group, known = made.site.group, set(made.float32)
    nodes = group.model.graph.node
    layers = {node.name for node in group.nodes}.intersection(map(marks.origin, nodes))
    if attempt.products_only:
        known |= layers - {marks.origin(node) for node in nodes if node.op_type in _PRODUCTS}
    flat = standalone.graph_of(made.site, [None] * len(group.inputs))
    emulation = Emulation(_before_choices(flat) if attempt.unproven else flat, layers)
    calls = [call.inputs for call in made.calls if call.whole]
    with emulation.opened():
        try:
            if attempt.unproven and not any(
                faults.misses(emulation, x, known, tolerance) for x in calls
            ):
                return made.float32
            return faults.at_fault(emulation, calls, tolerance * attempt.share, known)
        except tf.errors.InvalidArgumentError:  # Rounding gave an op a value that it rejects.
            return emulation.rounding


def _all_in_float32(recipe: Recipe) -> Recipe:
    specialized = tuple(map(_all_in_float32, recipe.specialized))
    return dataclasses.replace(recipe, precision="FP32", specialized=specialized)


def _built(made: Made, recipe: Recipe, float32: frozenset[str]) -> Made:
    made = dataclasses.replace(made, recipe=recipe, float32=float32)
    if made.built is None:  # There is no GPU.
        return made
    weights = weights_of(made.site)
    plans = {each.name: build.build(each, weights, ()) for each in recipe.specialized}
    built = dataclasses.replace(build.build(recipe, weights, ()), specialized=plans)
    return dataclasses.replace(made, built=built)


def _rebuilt(job: Job, made: Made, attempt: Attempt) -> Made:
    name = made.recipe.name
    job.progress(f"Looking for nodes of {name} that float16 gets wrong")
    float32 = nodes_at_fault(made, job.settings.error_limit, attempt)
    if float32 <= made.float32:
        return made
    job.progress(f"Making {name} again, with those in float32")
    try:
        return _built(made, marks.marked(made.recipe, float32), float32)
    except build.BuildError:  # TensorRT's graph compiler fails on some mixes of precisions.
        job.progress(f"Building {name} again, all in float32")
        nodes = frozenset(node.name for node in made.site.group.nodes)
        return _built(made, _all_in_float32(made.recipe), nodes)


def more_exact(job: Job, result: Result, attempt: Attempt) -> Result | None:
    """None if the attempt finds no further node. It builds only the engines in which it does."""
    try:
        engines = [_rebuilt(job, made, attempt) if made.calls else made for made in result.engines]
    except build.BuildError as error:
        raise ConversionError(
            f"With the nodes at fault in float32, the build fails: {error}. Convert in FP32."
        ) from None
    if [made.float32 for made in engines] == [made.float32 for made in result.engines]:
        return None
    return dataclasses.replace(result, engines=engines)


def with_precautions(job: Job, result: Result) -> Result:
    """Timings decide which layers round, so a check speaks for one build only. This makes the
    engines fit for a build that rounds them all."""
    try:
        return more_exact(job, result, _PRECAUTION) or result
    except tf.errors.OpError as error:  # As when memory runs out.
        note = (
            "TensorFlow could not emulate float16's rounding, so run `verify` wherever an engine "
            f"is built again: {compare.cause_of(error)}"
        )
        return dataclasses.replace(result, notes=[*result.notes, note])
