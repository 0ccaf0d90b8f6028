"""Describes engines for the report: planned ones, made ones and stored ones."""

import dataclasses
from collections.abc import Iterable, Sequence

from tftrt_ops.compiler import splice
from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.building import Made, Result, recipe_of
from tftrt_ops.compiler.engines import engine_files
from tftrt_ops.compiler.engines.recipe import Built, Recipe
from tftrt_ops.compiler.loading import engine_nodes
from tftrt_ops.compiler.planning.prepare import is_work
from tftrt_ops.compiler.regions import Region, Site
from tftrt_ops.compiler.saved.read import SignatureGraph
from tftrt_ops.model.graphs import GraphDef, NodeDef, Wiring
from tftrt_ops.model.report import Engine, Node, SignatureReport
from tftrt_ops.model.settings import Settings
from tftrt_ops.model.stored import StoredModel
from tftrt_ops.ops import registry

_BODIES = ". TensorFlow runs it, and the work in it may have engines of its own"


def _work(nodes: Iterable[NodeDef]) -> list[NodeDef]:
    return [node for node in nodes if is_work(node) and node.op != "ReadVariableOp"]


def of_site(name: str, site: Site) -> Engine:
    work, path = _work(site.group.nodes), site.region.path
    plugins = dict.fromkeys((path + p.node, p.op) for p in site.group.plugins.values())
    return Engine(name, len(work), [Node(*plugin) for plugin in plugins])


def of_signature(root: Region, engines: list[Engine]) -> SignatureReport:
    report = SignatureReport(engines)

    def add(region: Region, changed: bool) -> None:
        def placed(nodes: Iterable[Node]) -> list[Node]:
            return [dataclasses.replace(node, name=region.path + node.name) for node in nodes]

        report.outside += placed(
            dataclasses.replace(node, reason=node.reason + _BODIES)
            if node.name in region.inner
            else node
            for node in region.plan.outside
        )
        report.rewritten += placed(region.plan.rewritten if changed else ())
        report.assertions += placed(region.plan.dropped if changed else ())
        for bodies in region.inner.values():
            for body in bodies:
                add(body, any(each.sites() for each in bodies))

    add(root, bool(engines))  # What has no engine stays as it was.
    return report


def wiring_of(
    signature: SignatureGraph, root: Region, engines: Sequence[Engine], settings: Settings
) -> Wiring:
    """Of planned engines."""
    made = [
        Made(site, recipe_of(engine.name, site.group, (), settings))
        for site, engine in zip(root.sites(), engines, strict=True)
    ]
    change = splice.with_engines(Result(root, made, []), [signature], settings)
    graph = GraphDef(node=change.body.nodes, library=root.plan.flat.graph.library)
    graph.library.function.extend(change.functions)
    outputs = {name: change.body.results[index] for name, index in signature.outputs.items()}
    return Wiring(graph, signature.inputs, outputs)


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


def of_made(made: Made, saved: bool) -> Engine:
    path, nodes = made.site.region.path, _work(made.site.group.nodes)
    float32 = [Node(path + node.name, node.op) for node in nodes if node.name in made.float32]
    engine = dataclasses.replace(of_site(made.recipe.name, made.site), float32=float32)
    return _with_recipe(engine, made.recipe, made.built, saved)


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
