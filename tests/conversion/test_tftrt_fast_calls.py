"""Which engines are marked for fast calls, and what the mark does to a placed graph."""

import pytest
import tensorflow as tf
from support import models
from support.placement import CPU, GPU, rewrite

import tftrt_ops
from tftrt_ops import benchmark
from tftrt_ops.model import stored
from tftrt_ops.tftrt import fast_calls
from tftrt_ops.tftrt.nodes import engine_nodes

pytestmark = pytest.mark.backends("tftrt")


def marks(graph):
    return [fast_calls.ATTRIBUTE in node.attr for node in engine_nodes(graph).values()]


def stored_marks(model):
    return set(marks(stored.read(model).graph))


def loaded_marks(model, **options):
    signature = tftrt_ops.load(model, **options).signatures[models.KEY]
    return set(marks(signature.graph.as_graph_def()))


def test_the_mark_is_saved_and_load_can_override_it(tmp_path):
    original = models.save_sandwich(tmp_path / "a")
    tftrt_ops.convert(original, tmp_path / "on")
    tftrt_ops.convert(original, tmp_path / "off", fast_calls=False)
    benchmark.convert_without_plugins(original, tmp_path / "stock", None, "FP32")
    assert stored_marks(tmp_path / "on") == loaded_marks(tmp_path / "on") == {True}
    assert stored_marks(tmp_path / "off") == stored_marks(tmp_path / "stock") == {False}
    assert loaded_marks(tmp_path / "on", fast_calls=False) == {False}
    assert loaded_marks(tmp_path / "off", fast_calls=True) == {True}


@pytest.mark.tensorrt
def test_an_engine_with_an_existing_plugin_is_not_marked(tmp_path):
    original = models.save(tmp_path / "a", lambda x: tf.nn.relu6(x * 2) + 1, x=[None, 4])
    tftrt_ops.register_plugin("Relu6", "Clip_TRT", fields={"clipMin": 0.0, "clipMax": 6.0})
    try:
        tftrt_ops.convert(original, tmp_path / "b", use_dynamic_shape=False)
        assert (
            stored_marks(tmp_path / "b") == loaded_marks(tmp_path / "b", fast_calls=True) == {False}
        )
    finally:
        tftrt_ops.unregister_plugin("Relu6")


def placed_graph(device=GPU, **attrs):
    """Constants and Identity keep int32 on the host, and our ops on the device."""
    from tensorflow.compiler.tf2tensorrt.ops import gen_trt_ops

    with tf.Graph().as_default() as graph, tf.device(GPU):
        with tf.device(CPU):
            from_cpu = tf.constant([1], name="from_cpu")
        ints, floats = tf.constant([2], name="ints"), tf.constant([3.0], name="floats")
        resident = tftrt_ops.increment(ints, 1)
        with tf.device(device):
            y, first, second = gen_trt_ops.trt_engine_op(
                [from_cpu, floats, ints, resident, ints],
                "",
                [tf.float32, tf.int32, tf.int32],
                0,
                "FP32",
                name="engine",
            )
        for name, value in {
            fast_calls.ATTRIBUTE: True,
            "_use_implicit_batch": False,
            **attrs,
        }.items():
            y.op._set_attr(name, tf.compat.v1.AttrValue(b=value))
        tf.identity(y, "y")
        tf.identity(first, "host_reader")
        tftrt_ops.increment(first, 1)
        with tf.device(CPU):
            tf.identity(second, "cpu_reader")
    return graph.as_graph_def()


def test_only_ints_on_the_host_are_routed():
    nodes = rewrite(placed_graph())
    (into,), (out,) = (
        [node for node in nodes.values() if node.op == op]
        for op in ("_TftrtToDevice", "_TftrtToHost")
    )

    def source(name):
        node, _, port = name.partition(":")
        return (nodes[node].op, nodes[node].input[int(port or 0)]) if "_Tftrt" in node else name

    assert nodes["engine"].attr["_kernel"].s == b"tftrt_ops"
    assert len(into.input) == len(out.input) == 2
    assert [source(name) for name in nodes["engine"].input] == [
        (into.op, "from_cpu"),
        "floats",
        (into.op, "ints"),
        "TftrtIncrement",
        (into.op, "ints"),
    ]
    readers = ("y", "host_reader", "TftrtIncrement_1", "cpu_reader")
    assert [source(nodes[name].input[0]) for name in readers] == [
        "engine",
        (out.op, "engine:1"),
        "engine:1",
        (out.op, "engine:2"),
    ]


@pytest.mark.parametrize("attr", ["_use_implicit_batch", "_profile_generation_mode"])
def test_every_mode_gets_the_kernel_that_counts_calls(attr):
    assert "_kernel" in rewrite(placed_graph(**{attr: True}))["engine"].attr


@pytest.mark.parametrize("options", [{"device": CPU}, {fast_calls.ATTRIBUTE: False}])
def test_other_engines_get_no_transfers(options):
    graph = placed_graph(**options)
    nodes = rewrite(graph)
    assert {n.name: list(n.input) for n in graph.node} == {
        k: list(n.input) for k, n in nodes.items()
    }
    assert ("_kernel" in nodes["engine"].attr) == ("device" not in options)


def test_an_int_argument_moves_to_the_engine_that_alone_reads_it():
    for shared, device in ((False, GPU), (True, CPU)):
        graph = placed_graph()
        argument = next(node for node in graph.node if node.name == "from_cpu")
        argument.op = "_Arg"
        argument.ClearField("attr")
        argument.attr["T"].type, argument.attr["index"].i = tf.int32.as_datatype_enum, 0
        if shared:
            next(node for node in graph.node if node.name == "cpu_reader").input[0] = "from_cpu"
        assert rewrite(graph)["from_cpu"].device == device


@pytest.mark.parametrize(("changed", "device"), [(False, GPU), (True, CPU)])
def test_an_argument_takes_its_way_round_a_loop_along(changed, device):
    """Unless the CPU changes it on the way."""
    graph, ints = placed_graph(), {"T": {"type": tf.int32.as_datatype_enum}}
    flag = graph.node.add(name="on", op="Placeholder", device=GPU)
    flag.attr["dtype"].type = tf.bool.as_datatype_enum
    way = {
        "given": ("_Arg", [], {"index": {"i": 0}}),
        "enter": ("Enter", ["given"], {"frame_name": {"s": b"loop"}}),
        "merge": ("Merge", ["enter", "next"], {"N": {"i": 2}}),
        "switch": ("Switch", ["merge", "on"], {}),
        "exit": ("Exit", ["switch"], {}),
        "inside": ("Identity", ["switch:1"], {}),
        "next": ("NextIteration", ["from_cpu" if changed else "inside"], {}),
    }
    for name, (op, inputs, attrs) in way.items():
        protos = {key: tf.compat.v1.AttrValue(**value) for key, value in (ints | attrs).items()}
        graph.node.add(name=name, op=op, input=inputs, attr=protos, device=CPU)
    next(node for node in graph.node if node.name == "engine").input[0] = "inside"
    nodes = rewrite(graph)
    assert {nodes[name].device for name in way} == {device}
