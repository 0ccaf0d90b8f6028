"""Finds the values that tensors inside a signature take on the samples."""

import collections
import copy
import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

from tftrt_ops.compiler import regions
from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.flat import Array
from tftrt_ops.compiler.analysis.functions import Body, FunctionDef, with_port
from tftrt_ops.compiler.planning.plan import Edge
from tftrt_ops.compiler.regions import Region, Site
from tftrt_ops.compiler.saved import assets, copies, frozen, write
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.errors import ConversionError
from tftrt_ops.model import compare, files
from tftrt_ops.model.backend import Job
from tftrt_ops.model.samples import Sample

# In a loop, a sample's later calls give only their shapes and their small values.
_WHOLE_CALLS_A_SAMPLE = 8
_SMALL = 64


@dataclasses.dataclass(frozen=True)
class Call:
    """One time that a sample reached a group."""

    sample: Sample
    inputs: list[Array]
    outputs: list[Array]  # If they were asked for. Bounded ones are trimmed.
    whole: bool = True  # If not, large arrays are zeros.


def _run(
    job: Job, signature: SignatureGraph, body: Body, added: Sequence[FunctionDef]
) -> Iterator[list[Array]]:
    """The body's results on each sample, from a session that has the model's own state."""
    model, proto = job.source, copy.deepcopy(job.source.proto)
    meta_graph = copies.same_graph(model, proto)
    meta_graph.graph_def.library.function.extend(added)
    rename = write.attach(
        meta_graph, frozen.as_constants(body, signature.constants), signature.origins
    )
    assets.add_init_op(meta_graph, rename("observed/init"))  # As the converted model will have.
    fetches = [rename(t) for t in body.results], [rename(e).lstrip("^") for e in body.effects]
    with files.scratch() as view:
        copies.write_view(model.path, proto, view)
        session = tf.compat.v1.Session(graph=tf.Graph())
        try:
            loader_impl.SavedModelLoader(str(view)).load(session, model.tags)
            for sample in job.samples[signature.key]:
                feeds = {rename(signature.inputs[name]): x.numpy() for name, x in sample.items()}
                yield session.run(fetches, feeds)[0]
        except tf.errors.OpError as error:
            raise ConversionError(
                f"A session cannot run {signature.key} of {model.path} to find its shapes: "
                f"{compare.cause_of(error)}"
            ) from error
        finally:
            session.close()


def _fed(signature: SignatureGraph, sample: Sample, tensors: Collection[str]) -> list[Array]:
    feeds = {signature.inputs[name]: value for name, value in sample.items()}
    return [np.asarray(feeds[tensor]) for tensor in tensors]


def values(
    job: Job, signature: SignatureGraph, tensors: Sequence[str]
) -> Iterator[dict[str, Array]]:
    """Of tensors of the signature's flat graph, on each sample."""
    body = Body(functions.needed(signature.flat.graph.node, tensors), [], list(tensors))
    for arrays in _run(job, signature, body, ()):
        yield dict(zip(tensors, arrays, strict=True))


def shapes(
    job: Job, signature: SignatureGraph, tensors: Sequence[str]
) -> dict[str, list[tuple[int, ...]]]:
    runs = [{t: np.shape(x) for t, x in run.items()} for run in values(job, signature, tensors)]
    return {tensor: [run[tensor] for run in runs] for tensor in tensors}


def trimmed(site: Site, output: Edge) -> Edge | None:
    """If the output is bounded, so that only its start has a meaning: the tensor that is that."""
    nodes, tensor = site.region.plan.flat.graph.node, output.tensor
    for node in (node for node in nodes if node.input and with_port(node.input[0]) == tensor):
        if node.op == "TftrtTrim":
            dtype = tf.as_dtype(node.attr["T"].type)
            return dataclasses.replace(output, tensor=f"{node.name}:0", dtype=dtype)
        if node.op in ("Identity", "Cast", "TftrtCast"):
            later = dataclasses.replace(output, tensor=f"{node.name}:0")
            if found := trimmed(site, later):
                return found
    return None


def _outline(array: Array) -> Array:
    return array if array.size <= _SMALL else np.broadcast_to(array.dtype.type(0), array.shape)


class _Recorder:
    """Gives each group a node that hands its tensors to Python, which works in a loop too."""

    def __init__(self, sites: Sequence[Site], with_outputs: bool) -> None:
        self._sites, self._with_outputs = sites, with_outputs
        self._graph = tf.Graph()  # It keeps the Python functions registered.
        self._seen: dict[Site, list[list[Array]]] = collections.defaultdict(list)

    def _edges(self, site: Site) -> list[Edge]:
        outputs = site.group.outputs if self._with_outputs else ()
        return [*site.group.inputs, *(trimmed(site, edge) or edge for edge in outputs)]

    def _record(self, site: Site, *arrays: Array) -> None:
        whole = len(self._seen[site]) < _WHOLE_CALLS_A_SAMPLE
        self._seen[site].append([x if whole else _outline(x) for x in map(np.array, arrays)])

    def watched(self, region: Region) -> Body:
        body = regions.as_body(region)
        names = functions.Names(node.name for node in body.nodes)
        for index, node in enumerate(body.nodes):
            if node.name in region.inner:  # So that its functions may use the CPU and the GPU.
                body.nodes[index] = functions.copy_of(node, node.input)
                body.nodes[index].attr["_lower_using_switch_merge"].b = True
        for site in (site for site in self._sites if site.region is region):
            with self._graph.as_default():
                inputs = [tf.compat.v1.placeholder(edge.dtype) for edge in self._edges(site)]
                op = tf.numpy_function(functools.partial(self._record, site), inputs, [])
            tensors = [edge.tensor for edge in self._edges(site)]
            body.nodes.append(functions.copy_of(op.node_def, tensors, names.fresh("record")))
            body.effects.append(f"^{body.nodes[-1].name}")
        return body

    def take(self, site: Site, sample: Sample) -> Iterator[Call]:
        inputs = len(site.group.inputs)
        for number, arrays in enumerate(self._seen.pop(site, [])):
            yield Call(sample, arrays[:inputs], arrays[inputs:], number < _WHOLE_CALLS_A_SAMPLE)


def calls(
    job: Job,
    signature: SignatureGraph,
    root: Region,
    sites: Sequence[Site],
    with_outputs: bool = False,
) -> list[list[Call]]:
    """For each site, the calls that the samples make. If they show it themselves, nothing runs."""
    samples = job.samples[signature.key]
    inputs = [[edge.tensor for edge in site.group.inputs] for site in sites]
    given = all(site.region is root for site in sites) and not with_outputs
    if not samples or not sites or (given and set().union(*inputs) <= set(signature.flat.feeds)):
        return [[Call(s, _fed(signature, s, tensors), []) for s in samples] for tensors in inputs]

    recorder, found = _Recorder(sites, with_outputs), [list[Call]() for _ in sites]
    body, added = regions.rebuild(root, recorder.watched, "watched")
    runs = _run(job, signature, dataclasses.replace(body, results=[]), added)
    for sample, _ in zip(samples, runs, strict=True):
        for site, made in zip(sites, found, strict=True):
            made += recorder.take(site, sample)
    return found
