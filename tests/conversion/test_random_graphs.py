"""Random models answer as their originals do, on every way through their branches and loops."""

import pytest
from support import models, random_graphs

from tftrt_ops.runtime import evidence


@pytest.mark.backends("direct", "tftrt")
@pytest.mark.parametrize("seed", random_graphs.seeds(4 if models.ON_GPU else 25))
def test_a_random_graph(tmp_path, seed, record_property):
    check(random_graphs.RandomGraph(seed), tmp_path, record_property)


@pytest.mark.backends("direct")
@pytest.mark.parametrize("seed", random_graphs.seeds(4 if models.ON_GPU else 8))
def test_a_random_graph_with_sizes_from_data(tmp_path, seed, record_property):
    check(random_graphs.RandomGraph(seed, direct=True), tmp_path, record_property)


def check(graph, tmp_path, record_property):
    precision = "FP16" if graph.seed % 3 == 2 and not models.ON_GPU else "FP32"
    watch = evidence.Watch()
    report, calls = graph.check(tmp_path, precision=precision, optimization_level=0)
    assert not [note for note in report.notes if "left as it was" in note]
    if models.ON_GPU and (reached := [engine for engine in report.engines if engine.shapes]):
        assert all(engine.built for engine in reached), report
        assert any(calls.ran for calls in watch.calls().values()), report
    record_property("engines", len(report.engines))
    record_property("rewritten", len(report.signatures[models.KEY].rewritten))
    record_property("calls", calls)
