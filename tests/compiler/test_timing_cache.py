"""The builder's timings, which are kept on disk."""

import ctypes
import os
import subprocess
import sys

import pytest
from support import probes
from support.engine_programs import CONVOLVED, Module, assert_answers, floats

from tftrt_ops.compiler.engines import build
from tftrt_ops.runtime import evidence

VARIABLE = "TFTRT_OPS_TIMING_CACHE"
GPU, NAME = b"Some GPU/2", "Some_GPU_2-sm90-trt8601-level3.timings"


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    made = probes.compiled("timing_probe", tmp_path_factory.mktemp("probe"))
    made.timings.restype = ctypes.c_char_p
    return made


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


def test_each_gpu_and_level_has_its_own(probe, folder):
    for gpu, level, text in [(GPU, 3, b"a"), (GPU, 1, b"b"), (b"Other", 3, b"c"), (GPU, 3, b"d")]:
        probe.add(gpu, level, text)
    found = [probe.timings(*key) for key in [(GPU, 3), (GPU, 1), (b"Other", 3), (b"Other", 1)]]
    assert found == [b"ad", b"b", b"c", b""]
    assert (folder / NAME).exists()


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "home/.cache/tftrt_ops"),
        ({"XDG_CACHE_HOME": "{}/all"}, "all/tftrt_ops"),
        ({"XDG_CACHE_HOME": "relative"}, "home/.cache/tftrt_ops"),
        ({VARIABLE: "off"}, None),
        ({"HOME": ""}, None),
    ],
)
def test_where_it_is(probe, tmp_path, monkeypatch, variables, place):
    monkeypatch.chdir(tmp_path)
    for name, value in {VARIABLE: "", "XDG_CACHE_HOME": "", "HOME": "{}/home", **variables}.items():
        monkeypatch.setenv(name, value.format(tmp_path))
    probe.add(GPU, 3, b"a")
    assert list(tmp_path.rglob("*.timings")) == ([tmp_path / place / NAME] if place else [])


def test_a_damaged_file_is_passed_over_and_replaced(probe, folder):
    probe.add(GPU, 3, b"timings")
    sound = (folder / NAME).read_bytes()
    flipped = [sound[:i] + bytes([sound[i] ^ 4]) + sound[i + 1 :] for i in range(len(sound))]
    for damaged in [*flipped, *(sound[:i] for i in range(len(sound))), sound + b"!"]:
        (folder / NAME).write_bytes(damaged)
        assert probe.timings(GPU, 3) == b""
    probe.add(GPU, 3, b"new")
    assert probe.timings(GPU, 3) == b"new"


@pytest.mark.parametrize("blocked", ["", NAME, f"{NAME}.lock", f"{NAME}.new"])
def test_a_place_that_cannot_be_written_does_no_harm(probe, folder, blocked):
    (folder / blocked if blocked else folder.parent).mkdir(parents=True)
    if not blocked:
        folder.touch()
    probe.add(GPU, 3, b"a")
    assert probe.timings(GPU, 3) == b""


def test_processes_lose_nothing_and_readers_see_whole_files(probe, folder):
    code = "import ctypes, sys\nfor _ in range(40): ctypes.CDLL(sys.argv[1]).add(%r, 3, %r)"
    letters = [b"a", b"b", b"c", b"d"]
    probe.add(GPU, 3, b"." * 100_000)
    writers = [
        subprocess.Popen([sys.executable, "-c", code % (GPU, each), probe._name])
        for each in letters
    ]
    while any(writer.poll() is None for writer in writers):
        assert len(probe.timings(GPU, 3)) >= 100_000
    assert [probe.timings(GPU, 3).count(each) for each in letters] == [40] * 4
    assert sorted(os.listdir(folder)) == [NAME, f"{NAME}.lock"]


@pytest.mark.gpu
@pytest.mark.tensorrt
def test_builds_add_to_the_file_and_replace_a_damaged_one(folder, tmp_path):
    def build_and_run(precision):
        program = CONVOLVED.changed(level=1, precision=precision)
        built = build.build(program.recipe, [lambda v=v: v for v in program.variables])
        module = Module(program, tmp_path / precision, built)
        with evidence.engines_must_run({module.engine: module.engine}):
            assert_answers(program, module.call, [floats(3, 32, 12, 12)])
        [file] = folder.glob("*-level1.timings")
        return file, file.read_bytes()

    _, first = build_and_run("FP32")
    file, second = build_and_run("FP16")
    assert len(second) > len(first) > 100
    file.write_bytes(second[:40] + bytes(len(second) - 40))
    assert len(build_and_run("FP32")[1].rstrip(b"\0")) > len(first)
