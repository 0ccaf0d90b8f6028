"""TftrtEngine on a GPU, with engines from hand-written ONNX. None of this needs the compiler."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import gc
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from support import engine_programs as programs
from support.engine_programs import (
    CONVOLVED,
    FOUND,
    JOINED,
    MIXED,
    SIZED,
    Module,
    assert_answers,
    floats,
    mixed_inputs,
)
from support.placement import partitions_of

from tftrt_ops.compiler.engines import build, recipe
from tftrt_ops.model.report import Range
from tftrt_ops.native import counters, interface
from tftrt_ops.runtime import evidence

pytestmark = [pytest.mark.gpu, pytest.mark.tensorrt]


def build_of(program, batches=()):
    return build.build(program.recipe, [lambda v=v: v for v in program.variables], batches)


@functools.cache
def built(name):
    return build_of(getattr(programs, name))


@pytest.fixture
def mixed(tmp_path):
    return Module(MIXED, tmp_path / "engine", built("MIXED"))


def in_engine(module):
    return evidence.engines_must_run({module.engine: module.engine})


@contextlib.contextmanager
def falling_back(module, reason, count=1):
    watch = evidence.Watch({module.engine: module.engine})
    yield
    calls = watch.calls()[module.engine]
    assert calls.ran == 0 and list(calls.fallbacks.values()) == [count], calls
    assert reason in calls.reasons


def prepare(module, **options):
    handles = [v.handle for v in module.weights]
    return build.prepare(module.path, handles, fallback=module.fallback, **options)


def recordings(module):
    return [r for r in evidence.recordings() if r.engine == module.engine]


def sized_inputs(n, end, rows, columns):
    return [floats(n), np.array([end], np.int32), np.array([rows, columns], np.int64)]


def sparse(n, seed):
    return [floats(n, seed=seed) * (floats(n, seed=seed + 1) > 0)]


def test_a_build_lists_its_layers_and_its_host():
    result = built("MIXED")
    assert result.plan and any("raised_node" in layer for layer in result.layers), result.layers
    assert result.host.tensorrt // 100 == 86 and result.host.capability >= 70


def test_every_type_of_port_passes_through(mixed):
    with in_engine(mixed) as watch:
        for n, m in [(1, 1), (40, 3), (7, 5000), (7, 1_500_000), (2, 2)]:
            assert_answers(MIXED, mixed.call, mixed_inputs(n, m))
    assert watch.plugin_runs() == {"TftrtIncrement": 5}


def test_an_input_may_be_misaligned(mixed):
    inputs = mixed_inputs(8)
    padded = tf.identity(np.concatenate([floats(4, 4), inputs[0]]))  # The slice shares its memory.
    with in_engine(mixed):
        assert_answers(MIXED, lambda **x: mixed.call(**x | {"x": padded[4:]}), inputs)


def test_a_saved_model_runs_after_a_move_in_python_and_in_a_session(mixed, tmp_path):
    folder = shutil.move(mixed.save(tmp_path / "saved"), tmp_path / "moved")
    mixed.path.unlink()
    with in_engine(mixed):
        loaded = tf.saved_model.load(str(folder))
        assert_answers(MIXED, loaded.signatures["serving_default"], mixed_inputs(3))
    with in_engine(mixed), programs.in_session(folder) as call:
        assert_answers(MIXED, call, mixed_inputs(4))


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_host_arguments_do_not_split_the_graph(tmp_path, in_a_loop):
    module = Module(CONVOLVED, tmp_path / "engine", built("CONVOLVED"), variables_on="CPU")
    x = tf.identity(floats(2, 32, 12, 12))

    @tf.function(autograph=False)
    def loop(x):
        def turn(x):
            return [x + 1e-9 * tf.reduce_max(tf.nest.flatten(module.call(x))[0])]

        return tf.while_loop(lambda _: True, turn, [x], maximum_iterations=3)

    with in_engine(module):
        [ops] = partitions_of(lambda: (loop if in_a_loop else module.call)(x))
    assert "TftrtEngine" in ops


@pytest.mark.parametrize("variables_on", [None, "CPU"])
def test_a_shape_outside_the_range_falls_back_and_is_logged_once(tmp_path, capfd, variables_on):
    module = Module(MIXED, tmp_path / "engine", built("MIXED"), variables_on)
    with falling_back(module, "input x is outside the shapes that it was built for, [1, 4] to", 3):
        for n in (41, 0, 99):
            assert_answers(MIXED, module.call, mixed_inputs(n))
    assert capfd.readouterr().err.count("running in TensorFlow") == 1
    with in_engine(module):
        assert_answers(MIXED, module.call, mixed_inputs(40))


def test_the_fallback_can_be_forbidden(mixed, monkeypatch):
    monkeypatch.setenv("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION", "0")
    assert_answers(MIXED, mixed.call, mixed_inputs(2))
    with pytest.raises(tf.errors.AbortedError, match="outside the shapes"):
        assert_answers(MIXED, mixed.call, mixed_inputs(41))


def test_sizes_that_tensorrt_refuses_give_tensorflows_answer(mixed):
    inputs = [*mixed_inputs(3)[:2], *mixed_inputs(4)[2:]]  # The model calls both sizes N.
    with falling_back(mixed, ""):
        assert_answers(MIXED, mixed.call, inputs)
    with in_engine(mixed):
        assert_answers(MIXED, mixed.call, mixed_inputs(3))


def test_values_may_decide_shapes(tmp_path):
    module = Module(SIZED, tmp_path / "engine", built("SIZED"))
    with in_engine(module):
        for case in [(8, 1, 1, 2), (8, 8, 4, 5), (8, 3, 2, 5), (12, 3, 2, 5), *[(9, 2, 3, 3)] * 9]:
            assert_answers(SIZED, module.call, sized_inputs(*case))
    assert [r.refusal for r in recordings(module)] == ["the values of an input decide a shape"]
    with falling_back(module, "input end decide a shape, and it was built for [1] to [8]"):
        assert_answers(SIZED, module.call, sized_inputs(12, 9, 1, 2))
    with falling_back(module, "input size decide a shape"):
        assert_answers(SIZED, module.call, sized_inputs(12, 2, 5, 2))


def test_an_outputs_size_may_depend_on_data(tmp_path):
    module = Module(FOUND, tmp_path / "engine", built("FOUND"))
    with in_engine(module):
        for seed in range(12):
            assert_answers(FOUND, module.call, sparse(64, seed))
        for n in (5, 64, 1, 7):
            assert_answers(FOUND, module.call, [np.ones(n, np.float32)])
    assert [r.replays for r in recordings(module)] == [0]


def test_data_may_leave_an_output_empty(tmp_path):
    module = Module(FOUND, tmp_path / "engine", built("FOUND"))
    with in_engine(module):
        for x in ([0, 0, 0], [0, 1, 2], [0, 0, 0], [0], [3, 0]):
            assert_answers(FOUND, module.call, [np.array(x, np.float32)])


def test_tensors_may_be_empty(tmp_path):
    module = Module(JOINED, tmp_path / "engine", built("JOINED"))
    with in_engine(module):
        for n, m, k in [(2, 2, 2), (0, 3, 1), (4, 0, 0), (0, 0, 0), (1, 1, 1)]:
            inputs = [floats(n, 2), np.arange(m, dtype=np.int32), floats(k, 2, seed=1)]
            assert_answers(JOINED, module.call, inputs)


@pytest.mark.parametrize("variables_on", [None, "CPU"])
def test_a_call_builds_for_the_recorded_shapes(tmp_path, variables_on):
    module = Module(MIXED, tmp_path / "engine", variables_on=variables_on)
    with in_engine(module):
        for n in (3, 40):
            assert_answers(MIXED, module.call, mixed_inputs(n))


def test_a_session_builds_from_its_own_variables(tmp_path):
    module = Module(MIXED, tmp_path / "engine")
    with in_engine(module), programs.in_session(module.save(tmp_path / "saved")) as call:
        assert_answers(MIXED, call, mixed_inputs(4))


def test_with_no_recorded_shapes_the_first_call_decides(tmp_path):
    module = Module(SIZED.changed(ranges=None), tmp_path / "engine")
    assert prepare(module).state == "deferred"
    with in_engine(module):
        assert_answers(SIZED, module.call, sized_inputs(9, 2, 3, 4))
    with falling_back(module, "[9] to [9]"):
        assert_answers(SIZED, module.call, sized_inputs(10, 2, 3, 4))


def test_building_can_be_turned_off(tmp_path):
    module = Module(MIXED, tmp_path / "engine", allow_build=False)
    with falling_back(module, "building is turned off"):
        assert_answers(MIXED, module.call, mixed_inputs(2))
    prepared = prepare(module, rebuild=False)
    assert (prepared.state, prepared.reason) == ("built", "")
    with in_engine(module):
        assert_answers(MIXED, module.call, mixed_inputs(2))


def test_a_prepared_engine_no_longer_needs_its_file(mixed):
    prepared = prepare(mixed)
    assert (prepared.state, prepared.reason, prepared.error) == ("loaded", "", "")
    mixed.path.unlink()
    with in_engine(mixed):
        assert_answers(MIXED, mixed.call, mixed_inputs(2))


def misfit(**host):
    return dataclasses.replace(
        built("MIXED"), host=dataclasses.replace(built("MIXED").host, **host)
    )


def with_plan(change):
    return dataclasses.replace(built("MIXED"), plan=change(built("MIXED").plan))


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: misfit(capability=61, gpu="Old"), "it was built for Old (sm_61)"),
        (lambda: misfit(tensorrt=8503), "it was built by TensorRT 8.5.3"),
        (lambda: with_plan(lambda plan: bytes(4096)), "TensorRT cannot load its plan"),
        (lambda: with_plan(lambda p: p.replace(b"TFTO\1", b"TFTO\2")), "format version 2"),
        (lambda: built("JOINED"), "the plan has no output"),
    ],
    ids=["gpu", "tensorrt", "zeros", "plugin", "ports"],
)
def test_a_plan_that_does_not_suit_is_rebuilt(tmp_path, make, reason):
    module = Module(MIXED, tmp_path / "engine", make())
    refused = prepare(module, rebuild=False)
    assert refused.state == "failed" and reason in refused.reason, refused
    rebuilt = prepare(module)
    assert (rebuilt.state, rebuilt.reason) == ("built", refused.reason), rebuilt
    with in_engine(module):
        assert_answers(MIXED, module.call, mixed_inputs(5))


def test_a_call_rebuilds_a_damaged_plan(mixed, capfd):
    mixed.path.write_bytes(mixed.path.read_bytes()[:-100])
    with in_engine(mixed):
        assert_answers(MIXED, mixed.call, mixed_inputs(5))
    assert "since its plan is cut short" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.unlink(), "its file cannot be read"),
        (lambda path: path.write_bytes(path.read_bytes()[:90]), "its recipe is cut short"),
        (lambda path: recipe.write(path, MIXED.recipe, built("MIXED")), "that of another engine"),
    ],
    ids=["missing", "short", "another"],
)
def test_a_file_of_no_use_leaves_the_fallback(mixed, damage, reason):
    damage(mixed.path)
    with falling_back(mixed, reason, 2):
        for n in (2, 3):
            assert_answers(MIXED, mixed.call, mixed_inputs(n))


def test_a_failed_build_names_the_node(tmp_path):
    program = programs.program(
        "bad (float[N] x) => (float[N] y) { fine = Relu(x)  y = Unheard(fine) }",
        [Range("float32", [1], [4])],
        ["float32"],
        lambda x: [x],
    )
    with pytest.raises(build.BuildError, match="could not parse") as caught:
        build_of(program)
    assert caught.value.node == "y_node", caught.value.reason
    module = Module(program, tmp_path / "engine")
    with falling_back(module, "could not parse", 2):
        for _ in range(2):
            assert_answers(program, module.call, [floats(2)])


def test_a_shapes_values_need_a_range():
    ranges = tuple(Range(r.dtype, r.min, r.max) for r in SIZED.recipe.ranges)
    with pytest.raises(build.BuildError, match="input end decide a shape"):
        build_of(SIZED.changed(ranges=ranges))


def test_turning_tf32_off_gives_full_precision(tmp_path):
    module = Module(CONVOLVED, tmp_path / "engine", built("CONVOLVED"))
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        prepared = prepare(module)
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)
    assert ("TF32" in prepared.reason) == (built("CONVOLVED").host.capability >= 80)
    with in_engine(module):
        assert_answers(CONVOLVED, module.call, [floats(8, 32, 12, 12)], 3e-5)


def test_fp16(tmp_path):
    program = CONVOLVED.changed(precision="FP16")
    module = Module(program, tmp_path / "engine", build_of(program))
    with in_engine(module):
        assert_answers(program, module.call, [floats(3, 32, 12, 12)])


def test_int8_is_calibrated_and_rebuilt_from_its_scales(tmp_path):
    program = CONVOLVED.changed(precision="INT8")
    batches = [[floats(n, 32, 12, 12, seed=i)] for i, n in enumerate([8, 2, 8, 8])]
    result = build_of(program, batches)
    assert result.batches_used == 3 and b"\nx: " in result.calibration, result.calibration
    portable = program.changed(calibration=result.calibration)
    for module in (Module(program, tmp_path / "a", result), Module(portable, tmp_path / "b")):
        with in_engine(module):
            assert_answers(program, module.call, [floats(5, 32, 12, 12, seed=9)], 0.5)


def test_int8_takes_every_type_of_port(tmp_path):
    program = MIXED.changed(precision="INT8")
    result = build_of(program, [mixed_inputs(40, seed=seed) for seed in range(4)])
    module = Module(program, tmp_path / "engine", result)
    with in_engine(module):
        assert_answers(program, module.call, mixed_inputs(6), 0.5)


def test_repeated_shapes_are_replayed(mixed):
    with in_engine(mixed) as watch:
        for seed in range(12):
            for n in (3, 9):
                assert_answers(MIXED, mixed.call, mixed_inputs(n, seed=seed))
            assert_answers(MIXED, mixed.call, mixed_inputs(20 + seed))
    found = [(r.shapes[0], r.replays, r.refusal) for r in recordings(mixed)]
    assert found == [([3, 4], 4, None), ([9, 4], 4, None)]
    assert watch.plugin_runs() == {"TftrtIncrement": 36}


def test_replay_has_switches(tmp_path, monkeypatch):
    def refusals(saved, override):
        module = Module(MIXED, tmp_path / "engine", built("MIXED"), fast_calls=saved)
        prepared = prepare(module, fast_calls=override)
        with in_engine(module):
            for _ in range(10):
                assert_answers(MIXED, module.call, mixed_inputs(2))
        assert prepared.state == "loaded"
        return [r.refusal for r in recordings(module)]

    assert refusals(False, None) == refusals(True, False) == []
    assert refusals(False, True) == [None]
    monkeypatch.setenv("TFTRT_OPS_REPLAY_MIB", "0")
    assert "Raise TFTRT_OPS_REPLAY_MIB" in refusals(True, None)[0]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("MIXED", lambda i: mixed_inputs(1 + i % 12, 1 + i % 3, seed=i)),
        ("SIZED", lambda i: sized_inputs(8 + i % 5, 1 + i % 8, 1 + i % 4, 2 + i % 3)),
        ("FOUND", lambda i: sparse(1 + i % 64, i)),
    ],
)
def test_threads_get_their_own_answers(tmp_path, name, make):
    program = getattr(programs, name)
    module = Module(program, tmp_path / "engine", built(name))
    with in_engine(module) as watch, concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: assert_answers(program, module.call, make(i)), range(800)))
    assert watch.calls()[module.engine].ran == 800


def test_unloading_frees_the_engine(mixed, tmp_path):
    folder = mixed.save(tmp_path / "saved")

    def cycle():
        loaded = tf.saved_model.load(str(folder))
        for _ in range(10):
            assert_answers(MIXED, loaded.signatures["serving_default"], mixed_inputs(2))
        assert [r.replays for r in recordings(mixed)] == [2]
        del loaded
        for _ in range(3):  # A function's library is let go by the collection that frees it.
            gc.collect()
        return interface.live_plugins(), tf.config.experimental.get_memory_info("GPU:0")["current"]

    with in_engine(mixed):
        assert cycle() == cycle() == cycle()
    assert not recordings(mixed)


def test_a_build_leaves_no_plugin_behind():
    gc.collect()
    before = interface.live_plugins()
    build_of(MIXED)
    assert interface.live_plugins() <= before


SECOND_GPU = """
import sys
import tensorflow as tf

halves = [tf.config.LogicalDeviceConfiguration(1024)] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], halves)

from support.engine_programs import MIXED, assert_answers, mixed_inputs
from tftrt_ops.native import op_library
from tftrt_ops.runtime import evidence

op_library.raw_ops()
loaded = tf.saved_model.load(sys.argv[1])

def on(device):
    def call(**inputs):
        with tf.device(device):
            answer = loaded.signatures["serving_default"](**inputs)
        assert answer["y"].backing_device.endswith(device), answer["y"].backing_device
        return answer
    return call

with evidence.engines_must_run():
    for seed in range(10):
        for device in ("GPU:1", "GPU:0"):
            assert_answers(MIXED, on(device), mixed_inputs(3, seed=seed))
assert [r.replays for r in evidence.recordings()] == [2, 2], evidence.recordings()
assert_answers(MIXED, on("GPU:1"), mixed_inputs(41))
"""


def test_each_logical_gpu_of_a_new_process_has_its_own_engine(mixed, tmp_path):
    command = [sys.executable, "-c", SECOND_GPU, mixed.save(tmp_path / "saved")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("TF_FORCE_GPU_ALLOW_GROWTH", None)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "building the engine" not in done.stderr


def test_calls_on_a_cpu_run_the_fallback(mixed):
    with falling_back(mixed, "it was placed on the CPU"), tf.device("CPU"):
        assert_answers(MIXED, mixed.call, mixed_inputs(2))
    assert counters.engine_calls()[mixed.engine].ran == 0
