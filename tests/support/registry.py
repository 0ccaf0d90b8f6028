"""Plugins through TensorRT's own registry and Python bindings. Nothing here needs a GPU."""

import sys
from unittest import mock

import numpy as np
import pytest

from tftrt_ops import tensorrt_setup

DYNAMIC, IMPLICIT_BATCH = FLAVOURS = ("dynamic", "implicit")


def bindings():
    if sys.version_info[:2] != (3, 10):
        pytest.skip("TensorRT's Python bindings are for Python 3.10")
    with mock.patch.object(sys, "path", [*sys.path, str(tensorrt_setup.install_dir())]):
        return pytest.importorskip("tensorrt", reason="needs TensorRT's Python bindings")


def creator(op):
    return bindings().get_plugin_registry().get_plugin_creator(op, "1")


def create(op, fields, flavour=DYNAMIC):
    """Python's ints become int32 fields and its floats float32. NumPy values keep their type."""
    trt = bindings()
    arrays, made = [], []  # A field does not own its data.
    for name, value in {**fields, "_implicit_batch": flavour == IMPLICIT_BATCH}.items():
        if isinstance(value, str):
            array, kind = np.frombuffer(value.encode(), np.int8), "CHAR"
        else:
            array = np.atleast_1d(value)
            if not isinstance(value, np.generic | np.ndarray):
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int32)
            kind = array.dtype.name.upper()
        arrays.append(array)
        made.append(trt.PluginField(name, array, getattr(trt.PluginFieldType, kind)))
    return creator(op).create_plugin("layer", trt.PluginFieldCollection(made))


def deserialize(op, data):
    return creator(op).deserialize_plugin("layer", data)


def parse(data):
    """The op's name and values, read as the format's documentation says and not by our code."""
    at = 0

    def take(size):
        nonlocal at
        at += size
        return bytes(data[at - size : at])

    def count():
        return int.from_bytes(take(4), "little")

    assert (take(4), count()) == (b"TFTO", 1)
    op, values = take(count()).decode(), {}
    for _ in range(count()):
        name, kind, payload = take(count()).decode(), count(), take(count())
        if kind == 2:
            values[name] = payload.decode()
        else:
            items = np.frombuffer(payload, "<f8" if kind in (1, 4) else "<i8").tolist()
            values[name] = items[0] if kind < 2 else items
    assert at == len(data)
    return op, values


def assert_is(plugin, op, fields, flavour):
    name, values = parse(plugin.serialize())
    assert (plugin.plugin_type, plugin.plugin_version, name) == (op, "1", op)
    assert {key: values[key] for key in fields} == fields
    # The top byte names the interface: 2 is IPluginV2IOExt and 3 is IPluginV2DynamicExt.
    assert plugin.tensorrt_version >> 24 == (3 if flavour == DYNAMIC else 2)
