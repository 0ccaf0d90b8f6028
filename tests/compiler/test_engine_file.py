"""The file that holds an engine's recipe and plan."""

import ctypes
import dataclasses
import itertools

import numpy as np
import onnx
import pytest
from support import golden, probes
from support.engine_programs import MIXED

from tftrt_ops.compiler.engines import recipe
from tftrt_ops.compiler.engines.recipe import Built, Host, Port, Recipe, WeightRef
from tftrt_ops.model.report import Range

# What tests/golden/v1/engine.bin holds. No field has its default.
STORED = Recipe(
    "golden",
    b"stands for an ONNX model",
    inputs=(Port("x", "float16"), Port("size", "int64"), Port("flag", "bool")),
    outputs=(Port("y", "float32"), Port("count", "int32")),
    weights=(WeightRef("w", 1, (2, 3, 4), (2, 0, 1), (4, 6)),),
    precision="INT8",
    level=5,
    workspace=2**33,
    ranges=(
        Range("float16", [0, 4], [9, 4]),
        Range("int64", [2], [2], [-1, 1], [-1, 7]),
        Range("bool", [], []),
    ),
    calibration=b"stands for scales",
    replayable=False,
)
BUILT = Built(b"stands for a plan", Host("NVIDIA H200", 90, 8600, True, False), STORED.calibration)

# What tests/golden/v2/engine.bin holds. One of its specialized engines is built.
EXACT = [
    dataclasses.replace(STORED, name=name, ranges=(Range("float16", s, s), *STORED.ranges[1:]))
    for name, s in [("built", [2, 4]), ("portable", [9, 4])]
]
STORED_2 = dataclasses.replace(STORED, specialized=tuple(EXACT))
BUILT_2 = dataclasses.replace(BUILT, specialized={"built": dataclasses.replace(BUILT, plan=b"own")})


def test_version_1_is_still_read_and_written():
    stored = (golden.FOLDER / "engine.bin").read_bytes()
    assert recipe.decode(stored) == (STORED, BUILT)
    assert recipe.encode(STORED, BUILT) == stored


def test_version_2_is_still_read_and_written():
    stored = (golden.FOLDER.with_name("v2") / "engine.bin").read_bytes()
    assert recipe.decode(stored) == (STORED_2, BUILT_2)
    assert recipe.encode(STORED_2, BUILT_2) == stored


def test_a_specialized_engine_has_none_of_its_own():
    with pytest.raises(ValueError, match="not an engine"):
        recipe.decode(recipe.encode(dataclasses.replace(STORED, specialized=(STORED_2,))))


def test_a_recipe_needs_no_plan_and_no_ranges(tmp_path):
    portable = dataclasses.replace(MIXED.recipe, ranges=None)
    recipe.write(tmp_path / "engine", portable)
    assert recipe.read(tmp_path / "engine") == (portable, None)


def test_values_past_int32_are_saturated():
    wide = Range("int64", [2], [2], [-(2**40), 0], [0, 2**40])
    stored, _ = recipe.decode(
        recipe.encode(dataclasses.replace(STORED, inputs=STORED.inputs[1:2], ranges=(wide,)))
    )
    assert stored.ranges == (Range("int64", [2], [2], [-(2**31), 0], [0, 2**31 - 1]),)


@pytest.mark.parametrize("contents", [(STORED, BUILT), (STORED_2, BUILT_2)], ids=["1", "2"])
def test_any_changed_missing_or_extra_byte_is_noticed(contents):
    sound = recipe.encode(*contents)
    flipped = (sound[:i] + bytes([sound[i] ^ 16]) + sound[i + 1 :] for i in range(len(sound)))
    short = (sound[:i] for i in range(len(sound)))
    for damaged in itertools.chain(flipped, short, [sound + b"\0"]):
        with pytest.raises(ValueError, match=r"checksum|cut short|not an engine|version|follow"):
            recipe.decode(damaged)


def test_a_later_version_is_refused_with_a_remedy(monkeypatch):
    monkeypatch.setattr(recipe, "FORMAT_VERSION", 3)
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        recipe.decode(recipe.encode(STORED_2))


def ranged(*bounds):
    return {"inputs": (Port("x", "int32"),), "ranges": (Range("int32", *bounds),)}


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"precision": "FP8"}, "precision"),
        ({"level": 6}, "level"),
        ({"outputs": ()}, "output.0.name"),
        ({"outputs": (Port("x", "float32"),)}, "output.0.name"),
        ({"outputs": (Port("y", "float64"),)}, "output.0.type"),
        ({"ranges": None}, "host.gpu"),
        (ranged([3], [2]), "input.0.max"),
        (ranged([1] * 9, [1] * 9), "input.0.max"),
        (ranged([2], [2], [1], [1]), "input.0.max_values"),
        ({"weights": (WeightRef("w", 0, (2, 3), (0, 2), (6,)),)}, "weight.0.permutation"),
        ({"weights": (WeightRef("w", 0, (2, 3), (0, 1), (7,)),)}, "weight.0.shape"),
    ],
)
def test_a_field_that_makes_no_sense_is_named(changes, field, tmp_path):
    with pytest.raises(ValueError, match=f"its field '{field}'"):
        recipe.write(tmp_path / "engine", dataclasses.replace(STORED, **changes), BUILT)


def test_weights_become_initializers(tmp_path):
    function = probes.compiled("weights_probe", tmp_path).with_weights
    function.restype = ctypes.c_long

    def model_with(weights, elements):
        data = recipe.encode(dataclasses.replace(MIXED.recipe, weights=weights))
        result = ctypes.c_void_p()
        size = function(data, ctypes.c_size_t(len(data)), elements, ctypes.byref(result))
        return ctypes.string_at(result, abs(size))

    orders = list(itertools.permutations(range(4)))
    weights = [WeightRef(f"w{i}", 0, (2, 3, 4, 50), p, (6, 200)) for i, p in enumerate(orders)]
    graph = onnx.ModelProto.FromString(model_with(weights, 1200)).graph
    assert graph.node == onnx.ModelProto.FromString(MIXED.recipe.onnx).graph.node
    for tensor, weight in zip(graph.initializer, weights, strict=True):
        wanted = (
            np.arange(1200, dtype=np.float32).reshape(weight.view).transpose(weight.permutation)
        )
        assert tensor.name == weight.name
        np.testing.assert_array_equal(onnx.numpy_helper.to_array(tensor), wanted.reshape(6, 200))
    assert b"cannot be made from a variable of 4796 bytes" in model_with(weights, 1199)
