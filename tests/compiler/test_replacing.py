"""Which shapes keep their recordings, once an engine has as many as it may."""

import ctypes

import numpy as np
import pytest
from support import probes, whole_models

import tftrt_ops

PLACES, BEFORE_RECORDING, BEFORE_REPLACING = 8, 8, 16
FILLING = [size for size in range(PLACES) for _ in range(BEFORE_RECORDING + 1)]


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    function = probes.compiled("replays_probe", tmp_path_factory.mktemp("probe")).serve
    function.restype = ctypes.c_char_p

    def after_filling(sizes, replaces=True):
        every = FILLING + list(sizes)
        calls = function((ctypes.c_int * len(every))(*every), len(every), replaces).decode()
        assert calls.startswith(("." * BEFORE_RECORDING + "R") * PLACES)
        return calls[len(FILLING) :]

    return after_filling


def test_a_new_shape_takes_the_place_of_the_least_recently_used(serve):
    calls = serve([0, *[100] * (BEFORE_REPLACING + 2), *range(PLACES)])
    assert calls == "r" + "." * BEFORE_REPLACING + "Rr" + "r.rrrrrr"


def test_replacing_gives_back_its_share_of_the_budget(serve):
    """Each takes 1 MiB of 2048, which the process's other models share."""
    calls = serve(size for size in range(100, 2200) for _ in range(BEFORE_REPLACING + 2))
    assert calls == ("." * BEFORE_REPLACING + "Rr") * 2100


def test_tftrt_replaces_nothing(serve):
    assert serve([100] * 99, replaces=False) == "." * 99


@pytest.mark.parametrize(
    "sizes",
    [list(range(20)) * 100, range(100, 2000), np.random.default_rng(0).integers(0, 200, 20_000)],
    ids=["in turn", "never again", "at random"],
)
def test_shapes_that_are_no_commoner_replace_nothing(serve, sizes):
    assert "R" not in serve(sizes)


@pytest.mark.gpu
@pytest.mark.parametrize("loader", ["load", "session"])
def test_a_reused_context_answers_for_its_new_shape(tmp_path, loader):
    inputs = [{"x": whole_models.rows(count)} for count in (1, 64)]
    report = whole_models.convert(whole_models.save_network(tmp_path / "a"), tmp_path / "b", inputs)
    function = whole_models.LOADERS[loader](tmp_path / "b")
    counts = [64, 1, *range(3, 60, 3), 64, 1]
    for count in counts:
        for _ in range(BEFORE_REPLACING + 3):
            whole_models.assert_engine_answers(function, count=count)
    for count in counts[-PLACES:]:
        whole_models.assert_engine_answers(function, count=count)
    found = [r for r in tftrt_ops.recordings() if r.engine == report.engines[0].name]
    assert [(r.shapes[0][0], r.replays, r.refusal) for r in found] == [
        (count, 4, None) for count in sorted(counts[-PLACES:])
    ]
