"""Lowers an engine's nodes again, for inputs of exact shapes."""

import dataclasses
from collections.abc import Iterator, Sequence

import onnx

from tftrt_ops.compiler import standalone
from tftrt_ops.compiler.emitting.builder import held_as
from tftrt_ops.compiler.emitting.network import onnx_type
from tftrt_ops.compiler.observe import Call
from tftrt_ops.compiler.planning import plan
from tftrt_ops.compiler.planning.plan import Edge
from tftrt_ops.compiler.regions import Site
from tftrt_ops.model.backend import Job
from tftrt_ops.model.settings import Settings

Shapes = tuple[tuple[int, ...], ...]  # One for each of a group's inputs.


@dataclasses.dataclass(frozen=True)
class Special:
    """What one specialized engine is made from."""

    suffix: str  # It follows the general engine's name.
    calls: list[Call]
    # The best first. The last is the general engine's own, whose sizes TensorRT then folds itself.
    sites: list[Site]


def _shapes(call: Call) -> Shapes:
    return tuple(x.shape for x in call.inputs)


def _with_input(model: onnx.ModelProto, edge: Edge, shape: Sequence[int]) -> Edge:
    """Adds one that nothing reads, as only its shape was of use."""
    name = f"unread_{edge.name}"
    dtype = onnx_type(held_as(edge.dtype))
    model.graph.input.append(onnx.helper.make_tensor_value_info(name, dtype, shape))
    return dataclasses.replace(edge, name=name)


def static_site(site: Site, shapes: Shapes, settings: Settings) -> Site | None:
    """A group with the same inputs, variables and outputs, if the static graph gives one.

    It knows nothing but the shapes of the group's own inputs, since they alone select it.
    """
    general, flat = site.group, standalone.graph_of(site, shapes)
    groups = plan.plan(flat, dataclasses.replace(settings, minimum_segment_size=1)).groups
    if len(groups) != 1:
        return None
    [group] = groups
    inputs, outputs = ({e.tensor: e for e in edges} for edges in (group.inputs, group.outputs))
    if not inputs.keys() <= set(flat.feeds) or outputs.keys() != set(flat.fetches):
        return None
    variables = list(flat.weights)
    group = dataclasses.replace(
        group,
        inputs=[
            dataclasses.replace(inputs[feed], tensor=edge.tensor)
            if feed in inputs
            else _with_input(group.model, edge, shape)
            for feed, edge, shape in zip(flat.feeds, general.inputs, shapes, strict=True)
        ],
        outputs=[outputs[tensor] for tensor in flat.fetches],
        variables=general.variables,
        weights=[
            dataclasses.replace(ref, variable=variables.index(group.variables[ref.variable]))
            for ref in group.weights
        ],
    )
    return Site(site.region, group)


def specials(job: Job, key: str, site: Site, calls: Sequence[Call]) -> Iterator[Special]:
    """One for each sample to specialize for, if its calls of the site all have the same shapes."""
    if all(edge.shape.is_fully_defined() for edge in site.group.inputs):
        return
    seen = ({_shapes(c) for c in calls if c.sample is s} for s in job.specialized.get(key, ()))
    for number, shapes in enumerate(dict.fromkeys(each.pop() for each in seen if len(each) == 1)):
        # INT8's scales belong to the tensors of the general model.
        static = job.settings.precision != "INT8" and static_site(site, shapes, job.settings)
        alike = [call for call in calls if _shapes(call) == shapes]
        yield Special(f"_exact_{number}", alike, [static, site] if static else [site])
