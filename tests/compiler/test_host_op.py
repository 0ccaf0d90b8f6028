"""`host_op` with no GPU. The plugin is the real one, and it runs the ops' CPU kernels."""

import numpy as np
import pytest
import tensorflow as tf
from support import golden, hosted, models, registry
from support.hosted import dilate, dilated_shape, hosting, warp
from support.lowering import EVERYTHING, cases_of, check

import tftrt_ops
from tftrt_ops.compiler.emitting.examples import Example, bools, floats, ints
from tftrt_ops.compiler.planning.plan import plan
from tftrt_ops.native import serialization
from tftrt_ops.native.op_library import raw_ops

IMAGES, FREE_IMAGES = floats("n", 5, 6, 2), floats("n", "h", "w", 2)
STORED = golden.plugin_file("TftrtHostOp", "dynamic")  # Of `dilate`, for FREE_IMAGES.


def planned(function, *inputs):
    return plan(next(cases_of(Example(function, *inputs))).flat, EVERYTHING)


def the_plugin(found):
    [group] = found.groups
    [plugin] = group.plugins.values()
    assert not found.outside and not found.rewritten
    return plugin


def reason(function, *inputs):
    return " ".join(node.reason for node in planned(function, *inputs).outside)


@pytest.mark.parametrize(
    ("op", "rule", "function", "spec"),
    [
        ("Dilation2D", None, dilate, IMAGES),
        ("Dilation2D", dilated_shape, dilate, FREE_IMAGES),
        ("ImageProjectiveTransformV3", None, lambda x: warp(x, [4, 7]), FREE_IMAGES),
        (
            "ImageProjectiveTransformV3",
            lambda x, *_, output_shape: (x[0], *output_shape, x[3]),
            lambda x: warp(x, [4, 7]),
            FREE_IMAGES,
        ),
        ("L2Loss", lambda x: (), tf.nn.l2_loss, FREE_IMAGES),
    ],
)
def test_the_shapes_come_from_the_shape_function_or_a_rule(op, rule, function, spec):
    def network(x):
        y = function(x + 1)
        return y, tf.zeros(tf.shape(y)) + tf.reduce_sum(x)

    with hosting({op: rule}):
        plugin = the_plugin(check(network, spec))
    assert (plugin.op, plugin.note, plugin.replayable) == (op, "", False)


@pytest.mark.skipif(models.ON_GPU, reason="a GPU builds engines in place of this check")
def test_kernels_of_many_kinds_join_one_engine(tmp_path):
    source, inputs = hosted.save_variety(tmp_path / "m"), [hosted.images(1, 2), hosted.images(3, 7)]
    with hosting(hosted.VARIETY):
        report = tftrt_ops.convert(source, tmp_path / "c", inputs, require_full=True)
    assert models.ops_of(report.plugins) == sorted(hosted.VARIETY)
    notes = " ".join(report.notes)
    assert "ran under ONNX Runtime" in notes and notes.count("each call waits") == 2
    [file] = (tmp_path / "c" / "assets").glob("*.engine")
    assert file.read_bytes()[:8] == b"TFTE\1\0\0\0"


def test_only_a_kernel_that_needs_no_host_is_replayed():
    with hosting({"ImageProjectiveTransformV3": None}, replay=True):
        constant = the_plugin(check(lambda x: warp(x, [4, 7]), IMAGES))
        computed = the_plugin(check(lambda x: warp(x, [4, 7], tf.reduce_max(x)), IMAGES))
    assert constant.replayable and not constant.note
    assert not computed.replayable and "Max:0 on the host, so each call waits" in computed.note


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (None, "does not give axis 1 or axis 2 of"),
        (lambda x: x, "rule failed (TypeError"),
        (lambda x, element: [x, x], "gives 2 shapes, and the op has 1"),
        (lambda x, element: (x[0], x[1] / 2, x[2], 2), "known only when the op runs"),
        (lambda x, element: (*x[:3], 1.5), "A size is an integer"),
        (lambda x, element: (*x[:3], 3), "and its shape function (None, None, None, 2)"),
        (lambda x, element: x[:3], "and its shape function"),
        (lambda x, element: (x[0], -1, 1, 2), "would have the shape"),
        (lambda x, element, *, input: x, "a size cannot depend on data"),
    ],
)
def test_a_node_with_no_usable_shapes_stays_outside(rule, words):
    with hosting({"Dilation2D": rule}):
        assert words in reason(dilate, FREE_IMAGES)


def test_a_node_that_no_plugin_can_hold_stays_outside():
    ops = ["ImageProjectiveTransformV3", "Dilation2D", "Bitcast"]
    with hosting(dict.fromkeys(ops)):
        assert "depends on data" in reason(warp, IMAGES, ints(2, low=1))
        assert "no GPU kernel for these types" in reason(dilate, ints("n", 5, 6, 2))
        wide = reason(lambda x: tf.cast(tf.bitcast(x, tf.int64), tf.float32), ints("n", 2))
        assert "exchanges float32, float16 and int32" in wide


def test_a_kernel_in_a_branch_runs_only_if_that_is_taken(tmp_path):
    def network(x):
        return {"y": tf.cond(x[0, 0] > 0, lambda: tf.math.lgamma(x) * 2, lambda: x + 1)}

    with hosting({"Lgamma": None}):
        report = tftrt_ops.inspect(models.save(tmp_path, network, x=[None, 2]), backend="direct")
    assert models.ops_of(report.plugins) == ["Lgamma"]
    assert "StatelessIf" in models.ops_of(report.outside)


def test_a_kernel_never_sees_padding():
    def network(x):
        return tf.math.cumsum(tf.exp(tf.boolean_mask(x, x > 0))) * 2

    with hosting({"Exp": None}):
        found = check(network, floats(6))
    assert not found.outside
    assert [[p.op for p in group.plugins.values()] for group in found.groups][1:] == [["Exp"]]


def test_an_op_keeps_its_own_rules_for_what_cannot_be_hosted():
    with hosting({"ReverseV2": None}):
        assert the_plugin(check(lambda x: tf.reverse(x, [0]), floats("n"))).op == "ReverseV2"
        [group] = check(lambda x: tf.reverse(x, [0]), bools("n")).groups
    assert not group.plugins


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (["NoSuchOp"], ValueError, "tf.load_op_library"),
        (["RandomUniform"], ValueError, "has state"),
        (["StatelessIf"], ValueError, "calls a function"),
        (["StringLength"], ValueError, "no GPU kernel"),
        (["TftrtIncrement"], ValueError, "its own plugin"),
        (["Dilation2D", lambda *_, stride: ()], ValueError, "takes stride, .* strides, rates"),
        (["Dilation2D", (1, 2)], TypeError, "shapes is a function"),
        ([tf.nn.dilation2d], TypeError, "the op's type"),
    ],
)
def test_an_op_that_can_never_be_hosted_is_refused_at_once(arguments, error, words):
    with pytest.raises(error, match=words):
        tftrt_ops.host_op(*arguments)


def test_the_report_suggests_host_op_where_it_would_help():
    assert ". host_op('Dilation2D') would run" in reason(dilate, IMAGES)
    assert "With a shape rule, host_op('Dilation2D')" in reason(dilate, FREE_IMAGES)
    no_kernel = reason(dilate, ints("n", 5, 6, 2))
    assert "no rule for Dilation2D" in no_kernel and "host_op" not in no_kernel


def test_a_rule_that_the_kernel_contradicts_fails_the_conversion(tmp_path):
    source = models.save(tmp_path / "m", lambda x: {"y": dilate(x)}, x=[None, None, 8, 2])
    rounds_down = {"Dilation2D": lambda x, element: (x[0], x[1] // 2, 4, 2)}
    words = r"the shape \[1,3,4,2\], and its rule says \[1,2,4,2\]"
    with hosting(rounds_down), pytest.raises(tftrt_ops.ConversionError, match=words) as caught:
        tftrt_ops.convert(source, tmp_path / "c", [hosted.images(1, 5)], optimization_level=0)
    assert "fault in tftrt-ops" not in str(caught.value) and not (tmp_path / "c").exists()


def test_an_export_holds_no_hosted_kernel(tmp_path):
    source = models.save(tmp_path / "m", lambda x: {"y": dilate(x)}, x=[None, 4, 8, 2])
    with pytest.raises(tftrt_ops.ConversionError, match="no rule for Dilation2D") as caught:
        tftrt_ops.export_onnx(source, tmp_path / "m.onnx")
    assert "host_op" not in str(caught.value)
    with hosting({"Dilation2D": None}), pytest.raises(tftrt_ops.ConversionError, match="export"):
        tftrt_ops.export_onnx(source, tmp_path / "m.onnx")


def run(data, *inputs):
    return raw_ops().tftrt_rehearse_host_op([*map(tf.constant, inputs)], [tf.float32], data)[0]


def plugin_of(op, shapes="like 0", outputs=(0,), **attrs):
    given = {"T": {"type": "DT_FLOAT"}, **attrs}
    attr = {name: tf.compat.v1.AttrValue(**value) for name, value in given.items()}
    node = tf.compat.v1.NodeDef(name="node", op=op, attr=attr)
    fields = {"node": node.SerializeToString().decode(), "outputs": outputs, "shapes": shapes}
    return serialization.serialize("TftrtHostOp", fields)


@pytest.mark.parametrize("batch", [0, 3])
def test_a_stored_plugin_runs(batch):
    x = hosted.images(batch, 5)["x"]
    np.testing.assert_array_equal(run(STORED.read_bytes(), x), dilate(tf.constant(x)))


@pytest.mark.tensorrt
def test_tensorrt_opens_a_stored_plugin():
    plugin = registry.deserialize("TftrtHostOp", STORED.read_bytes())
    assert (plugin.plugin_type, plugin.num_outputs) == ("TftrtHostOp", 1)
    again = bytes(plugin.serialize())
    assert registry.deserialize("TftrtHostOp", again).serialize() == again


def test_a_kernel_never_overwrites_its_input():
    x = tf.constant([1.0, -2.0]) + 0
    np.testing.assert_array_equal(run(plugin_of("Neg"), x), [-1, 2])
    np.testing.assert_array_equal(x, [1, -2])


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (plugin_of("Softmax"), "kernel failed .*logits must have >= 1 dimension"),
        (plugin_of("Neg", "shape 1"), r"the shape \[\], and its rule says \[1\]"),
        (plugin_of("Neg", "like 0\nlike 0"), "2 shapes for 1 outputs"),
        (plugin_of("Neg", "shape 3.0"), "reads input 3"),
        (plugin_of("Neg", outputs=[1]), "has no output 1"),
        (plugin_of("Neg", outputs=[]), "needs an output"),
        (plugin_of("Neg", stray={"i": 1}, _kernel={"s": b"other"}), "could not be made"),
        (plugin_of("Neg", T={"type": "DT_DOUBLE"}), "not double"),
        (plugin_of("Mul", _tftrt_input_1={"tensor": {"dtype": "DT_INT32"}}), "is not float"),
        (plugin_of("NoSuchOp"), "NoSuchOp, whose library is not loaded"),
        (plugin_of("RandomShuffle"), "has state"),
        (serialization.serialize("TftrtHostOp", {"node": "\x7f"}), "no NodeDef"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_plugin_that_cannot_run_says_why(data, words):
    with pytest.raises(tf.errors.OpError, match=words):
        run(data, 1.0)
