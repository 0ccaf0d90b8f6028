"""Every op through the registry of the real TensorRT library."""

import numpy as np
import pytest
from support import golden, registry

from tftrt_ops.native import interface, serialization

pytestmark = pytest.mark.tensorrt

SCHEMAS = interface.ops()
SCHEMAS.pop("TftrtHostOp", None)  # Its field is binary, so test_host_op.py has its tests.
# The ops that are not public have defaults for all but these.
FIELDS = {**{op: {} for op in SCHEMAS}, **golden.FIELDS, "TftrtPool2DGrad": {"ksize": [2]}}

every_op = pytest.mark.parametrize("op", FIELDS)
both_flavours = pytest.mark.parametrize("flavour", registry.FLAVOURS)


def refusal(make, op, *arguments):
    """The one message that comes with a plugin that was not made."""
    with interface.messages() as logged:
        assert make(op, *arguments) is None
    [message] = logged
    assert message.startswith(f"{op}: ")
    return message


def serialized(op, flavour=registry.DYNAMIC):
    return bytes(registry.create(op, FIELDS[op], flavour).serialize())


@every_op
def test_the_creator_lists_every_attribute(op):
    listed = {field.name for field in registry.creator(op).field_names}
    assert listed >= {"_implicit_batch", *(item["name"] for item in SCHEMAS[op]["attributes"])}


@both_flavours
@every_op
def test_create_serialize_deserialize_and_clone(op, flavour):
    plugin = registry.create(op, FIELDS[op], flavour)
    data = bytes(plugin.serialize())
    assert plugin.serialization_size == len(data)
    assert plugin.num_outputs == (2 if op == "TftrtCudaOp" else len(SCHEMAS[op]["outputs"]))

    restored = registry.deserialize(op, data)
    restored.plugin_namespace = "elsewhere"
    clone = restored.clone()
    del restored
    assert clone.plugin_namespace == "elsewhere"
    assert bytes(clone.serialize()) == data
    for each in (plugin, clone):
        registry.assert_is(each, op, FIELDS[op], flavour)


@pytest.mark.parametrize(
    ("inc", "kept"),
    [
        (np.int8(-3), -3),
        (np.int16(300), 300),
        (np.int32(2**24 + 1), 2**24 + 1),
        (np.float16(0.5), 0.5),
        (np.float64(0.1), 0.1),
        (str(2**53 + 1), 2**53 + 1),
    ],
)
def test_a_field_may_have_any_type_that_holds_its_value(inc, kept):
    plugin = registry.create("TftrtIncrement", {"inc": inc})
    assert registry.parse(plugin.serialize())[1]["inc"] == kept


@pytest.mark.parametrize(
    ("op", "fields", "message"),
    [
        ("TftrtIncrement", {"step": 1}, "no attribute is named 'step'; there are: inc"),
        ("TftrtIncrement", {"inc": "one"}, "inc must be a number, got 'one'"),
        ("TftrtIncrement", {"inc": [1, 2]}, "inc must be a number, got [1, 2]"),
        ("TftrtIncrement", {"inc": 0.5, "T": "int32"}, "inc must be a whole number"),
        ("TftrtIncrement", {"T": "string"}, "T must be one of"),
        ("TftrtScatterElements", {"reduction": "sum"}, "reduction must be one of"),
        ("TftrtScatterElements", {"axis": 0.5}, "axis must be an integer"),
        ("TftrtScatterElements", {"validate_indices": True}, "validate_indices=True"),
        ("TftrtPool2D", {}, "ksize"),
        ("TftrtPool2D", {"ksize": 2, "paddings": 2}, "paddings"),
        ("TftrtDynamicStridedSlice", {"axes": "0"}, "axes must be a list of integers"),
        ("TftrtNonzero", {"size": -2}, "size must be at least -1"),
        ("TftrtUnique", {"sorted": 2}, "sorted must be at most 1"),
    ],
)
def test_bad_fields_are_refused(op, fields, message):
    assert message in refusal(registry.create, op, fields)


@both_flavours
@every_op
def test_damaged_bytes_are_refused(op, flavour):
    data = serialized(op, flavour)
    for size in range(1, len(data)):
        assert "cut short" in refusal(registry.deserialize, op, data[:size])
    assert "bytes follow" in refusal(registry.deserialize, op, data + b"\0\0")
    assert "not a serialized" in refusal(registry.deserialize, op, b"ONNX" + data[4:])
    assert "cut short" in refusal(registry.deserialize, op, data[:8] + b"\xff" * 4 + data[12:])


@every_op
def test_a_newer_format_is_refused_by_name(op):
    data = serialized(op)
    message = refusal(registry.deserialize, op, data[:4] + b"\2\0\0\0" + data[8:])
    assert "format version 2" in message
    assert "Upgrade tftrt-ops" in message


def test_the_bytes_of_another_op_are_refused():
    message = refusal(registry.deserialize, "TftrtUnique", serialized("TftrtNonzero"))
    assert "a serialized TftrtNonzero" in message


def test_stored_values_are_checked_like_fields():
    data = serialization.serialize("TftrtPool2D", {"ksize": [2], "strides": [0]})
    assert "strides" in refusal(registry.deserialize, "TftrtPool2D", data)
