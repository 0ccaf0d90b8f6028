"""What the TF-TRT backend leaves in TensorFlow or drops, and what the report says of it."""

import numpy as np
import pytest
import tensorflow as tf
from support import models, tftrt_models
from support.tftrt_models import convert, reasons

import tftrt_ops
from tftrt_ops.model import stored
from tftrt_ops.tftrt import bodies, building, engines, gathers, loading, nodes, segmenting

pytestmark = pytest.mark.skipif(models.ON_GPU, reason="with a GPU, these would build many engines")

SAMPLES, SPECS = [models.batch(1), models.batch(8)], {"x": [None, 4]}
X = tf.constant(models.batch(5, seed=1)["x"])


def assert_answers(loaded, function):
    actual = loaded(x=X)
    for name, expected in function(X).items():
        np.testing.assert_allclose(actual[name], expected, 1e-5, 1e-6, err_msg=name)


def inspect(folder, function, specs=SPECS, **options):
    return tftrt_ops.inspect(models.save(folder, function, **specs), backend="tftrt", **options)


@pytest.mark.parametrize("pattern", ["Softplus", "middle", "mid*"])
def test_exclude_takes_op_types_and_names(tmp_path, pattern):
    report = inspect(tmp_path, tftrt_models.chain, exclude=[pattern])
    assert reasons(report) == {"Softplus": f"exclude={pattern!r} leaves it out"}
    assert len(report.engines) == 2


def test_exclude_reaches_bodies_and_stops_rewriting(tmp_path):
    def function(x):
        summed = tf.math.unsorted_segment_sum(x, tf.argmax(x, 1), 4)
        return tftrt_models.branches_and_a_loop(summed, tf.shape(x)[0])

    excluded = ["UnsortedSegmentSum", "TftrtIncrement", "Const"]
    report, loaded = convert(tmp_path, function, SAMPLES, SPECS, exclude=excluded)
    assert [node.op for node in report.plugins] == ["TftrtScatterElements"]
    assert all("exclude=" in reasons(report)[op] for op in excluded[:2])
    assert_answers(loaded, function)


def test_outputs_that_an_engine_cannot_give(tmp_path):
    def function(x):
        y = tf.tanh(tf.nn.relu(x @ np.eye(4, dtype=np.float32)))
        best = tf.argmax(y, 1, tf.int32)
        return {
            "shape": tf.shape(y, tf.int64),
            "looked_up": tf.gather(np.int64([7, 8, 9, 2**20]), best),
            "filled": tf.fill(tf.shape(y), np.int64(3)),
            "top": tf.math.top_k(y, 2, index_type=tf.int64).indices,
            "batched": tf.gather(y, best, batch_dims=1),
        }

    report, loaded = convert(tmp_path, function, SAMPLES, SPECS)
    assert report.engines and "it gives int64" in reasons(report)["Shape"]
    assert sum(node.op == "GatherV2" for node in report.outside) == 2
    assert_answers(loaded, function)


def test_combined_nms_stays_outside(tmp_path):
    specs = {"boxes": [None, 40, 1, 4], "logits": [None, 40, 3]}
    report = inspect(tmp_path, tftrt_models.suppress, specs)
    assert "EfficientNMS_TFTRT_TRT" in reasons(report)["CombinedNonMaxSuppression"]


def test_no_negative_index_reaches_a_gather_in_an_engine(tmp_path):
    """TensorRT's gather gives zeros only past the end. This reads what each gather is given."""
    converter = tftrt_ops.TrtGraphConverterV2(
        models.save(tmp_path, tftrt_models.gathers, x=[None, 4], **tftrt_models.INDICES),
        rewrite_stock_ops=True,
    )
    converter.convert()
    assert [node.op for node in converter.segmented.outside] == ["TftrtCast"]
    whole = converter.segmented.graph
    [engine] = nodes.engine_nodes(whole).values()
    graph, ends = bodies.opened(nodes.segment_of(whole, engine), {}, whole.versions)
    given = np.int32([0, 3, -1, -10, -(2**31), 2**31 - 1])
    wanted = np.where(given < 0, 2**31 - 1, given).tolist()
    checked = 0
    with tf.Graph().as_default() as imported, tf.compat.v1.Session() as session:
        tf.import_graph_def(graph, name="")
        ports = [t for t in map(imported.get_tensor_by_name, ends.arguments) if t.dtype == tf.int32]
        inner = {op for op in imported.get_operations() if op.type == "GatherV2"}
        for op in (op for op in inner if tf.get_static_value(op.inputs[1]) is None):
            sources = [
                *ports,
                *(other.outputs[0] for other in inner if other.outputs[0].dtype == tf.int32),
            ]
            feed = {port: given if port.shape.rank else given[2] for port in sources}
            assert session.run(op.inputs[1], feed).tolist() in (wanted, wanted[2]), op.name
            checked += 1
    assert checked == 8


def test_a_negative_constant_index_is_put_past_the_end():
    traced = tf.function(lambda x: tf.gather(x, [1, -1])).get_concrete_function(X)
    versions = traced.graph.as_graph_def().versions
    edited = gathers.with_zeros_out_of_range(traced.function_def, versions)
    values = [tf.make_ndarray(n.attr["value"].tensor) for n in edited.node_def if n.op == "Const"]
    assert sorted((v.tolist() for v in values), key=str) == [0, [1, 2**31 - 1]]


def failing_on(monkeypatch, is_at_fault):
    """Stands in for TensorRT, which then builds no engine with such a node."""

    def build(key, converter, names, given):
        graph = converter.segmented.graph
        return {
            name: "no tactic"
            for name, engine in nodes.engine_nodes(graph).items()
            if any(map(is_at_fault, nodes.work_of(graph, engine)))
        }

    monkeypatch.setattr(building, "_build", build)


def test_only_the_node_that_does_not_build_goes_back(tmp_path, monkeypatch):
    failing_on(monkeypatch, lambda node: node.op == "Softplus")
    report, loaded = convert(tmp_path, tftrt_models.chain, SAMPLES, SPECS)
    assert reasons(report) == {
        "Softplus": "TensorRT did not build or run an engine with it: no tactic"
    }
    assert len(report.engines) == 2 and any("did not build part" in n for n in report.notes)
    assert_answers(loaded, tftrt_models.chain)


@pytest.mark.parametrize(
    ("reasons", "cause"),
    [
        (["a warning", "a hint; [a.cpp] Error Code 3: Misuse (of\nx); Reason: y"], "Misuse (of x)"),
        (["Engine creation failed. Reason: ABORTED: on request"], "ABORTED: on request"),
        (["only a warning"], "it gave no reason"),
    ],
)
def test_the_cause_of_a_failure_is_its_first_error(reasons, cause):
    assert building.cause_of(reasons) == cause


def test_if_nothing_builds_the_model_is_still_published(tmp_path, monkeypatch):
    failing_on(monkeypatch, lambda node: True)
    report, loaded = convert(tmp_path, tftrt_models.chain, SAMPLES, SPECS)
    assert not report.engines and "no tactic" in reasons(report)["Sigmoid"]
    assert_answers(loaded, tftrt_models.chain)


@pytest.mark.parametrize(("choice", "plugins"), [(None, ["TftrtGather"]), (False, [])])
def test_gathers_become_plugins_if_that_makes_an_engine_build(
    tmp_path, monkeypatch, choice, plugins
):
    def function(x):
        return {"y": tf.tanh(tf.gather(x * 2 + 1, [3, 0], axis=1) * 3 - 1)}

    failing_on(monkeypatch, lambda node: node.op == "GatherV2")
    report, loaded = convert(tmp_path, function, SAMPLES, SPECS, gathers_as_plugins=choice)
    assert [node.op for node in report.plugins] == plugins
    assert any("its gathers are plugins" in note for note in report.notes) == bool(plugins)
    assert list(reasons(report)) == ([] if plugins else ["GatherV2"])
    assert_answers(loaded, function)


def test_an_engine_that_load_cannot_build(tmp_path, monkeypatch):
    def fail(*_):
        raise ValueError("no tactic")

    convert(tmp_path, tftrt_models.chain, SAMPLES, SPECS)
    model = stored.read(tmp_path / "converted")
    monkeypatch.setattr(loading, "host", type("Host", (), {"gpu_name": lambda: "a GPU"}))
    monkeypatch.setattr(engines, "rebuild", fail)
    monkeypatch.setattr(engines, "release", lambda names: None)
    with pytest.warns(tftrt_ops.FallbackWarning, match="no tactic. TensorFlow does its work"):
        assert_answers(tftrt_ops.load(model.path), tftrt_models.chain)
    with pytest.raises(tftrt_ops.LoadError, match="could not be built: no tactic"):
        loading.open_model(model, rebuild=True, fast_calls=None, strict=True)


def test_a_rebuild_is_said_to_be_unchecked(tmp_path, monkeypatch):
    report, _ = convert(tmp_path, tftrt_models.chain, SAMPLES, SPECS)
    [name] = [engine.name for engine in report.engines]
    monkeypatch.setattr(loading, "host", type("Host", (), {"gpu_name": lambda: "a GPU"}))
    monkeypatch.setattr(loading, "_misfits", lambda *_: {name: "it is for a T4"})
    monkeypatch.setattr(engines, "rebuild", lambda *_: None)
    monkeypatch.setattr(engines, "release", lambda names: None)
    cause = f"{name} cannot be used: it is for a T4."
    with pytest.warns(tftrt_ops.FallbackWarning, match=f"{cause} It was rebuilt.*is unchecked"):
        tftrt_ops.load(tmp_path / "converted")
    with pytest.raises(tftrt_ops.LoadError, match=f"{cause}$"):
        tftrt_ops.load(tmp_path / "converted", rebuild=False)


def test_a_signature_that_tftrt_raises_on_stays_as_it_was(tmp_path, monkeypatch):
    def fail(*_):
        raise ValueError("Value for attr 'OutT' is wrong; NodeDef: {{node a}}; Op<" + "x" * 999)

    monkeypatch.setattr(segmenting, "segment", fail)
    report, loaded = convert(tmp_path, models.sandwich, SAMPLES, SPECS)
    [note] = [note for note in report.notes if "left as it was" in note]
    assert "(Value for attr 'OutT' is wrong). The default backend" in note and not report.engines
    assert sorted(reasons(report)) == ["TftrtIncrement", "TftrtScatterElements"]
    assert_answers(loaded, models.sandwich)
    with pytest.raises(tftrt_ops.ConversionError, match="default backend"):
        tftrt_ops.TrtGraphConverterV2(tmp_path / "original").convert()


@pytest.mark.parametrize(("limit", "count"), [(None, 20), ("22", 22), ("0", 22)])
def test_the_limit_on_engines(tmp_path, monkeypatch, limit, count):
    def function(x):
        for _ in range(22):
            x = tf.cumsum(tf.tanh(x * 2 + 1), 1)
        return {"y": x}

    if limit:
        monkeypatch.setenv(segmenting.LIMIT_VARIABLE, limit)
    report = inspect(tmp_path, function)
    past = [node for node in report.outside if node.reason == segmenting.PAST_THE_LIMIT]
    assert (len(report.engines), len(past)) == (count, 3 * (22 - count))
    assert any(f"{segmenting.LIMIT_VARIABLE}=0" in note for note in report.notes) == bool(past)


def test_a_limit_that_is_not_a_number(tmp_path, monkeypatch):
    monkeypatch.setenv(segmenting.LIMIT_VARIABLE, "many")
    with pytest.raises(ValueError, match="must be a whole number, got 'many'"):
        inspect(tmp_path, models.sandwich)


@pytest.mark.parametrize("keep", [False, True])
def test_assertions_are_listed_or_kept(tmp_path, keep):
    def function(x):
        tf.debugging.assert_less(x, 5.0, "too large")
        y = tf.debugging.check_numerics(tf.math.log(x * 2 + 1), "not a number")
        return {"y": tf.tanh(y * 3)}

    report, loaded = convert(tmp_path, function, SAMPLES, SPECS, keep_assertions=keep)
    dropped = sorted(node.op for node in report.signatures[models.KEY].assertions)
    assert dropped == ([] if keep else ["Assert", "CheckNumerics"])
    assert report.engines and bool(report.outside) == keep
    for value, message in ((9.0, "too large"), (-9.0, "not a number")):
        if keep:
            with pytest.raises(tf.errors.InvalidArgumentError, match=message):
                loaded(x=np.full((1, 4), value))
        else:
            assert loaded(x=np.full((1, 4), value))["y"].shape == (1, 4)


def test_optimization_level_is_noted(tmp_path):
    notes = inspect(tmp_path, models.sandwich, optimization_level=0).notes
    assert any("optimization_level has no effect" in note for note in notes)
