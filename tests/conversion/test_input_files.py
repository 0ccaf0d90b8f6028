"""Sample files as people save them, and the paths of models as people give them."""

import io
import json
import os
import pickle
import re
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tftrt_ops
from tftrt_ops import input_files
from tftrt_ops.input_files import read_sample, read_samples
from tftrt_ops.model.samples import UNNAMED, fit

X = np.arange(6.0).reshape(2, 3) / 4
IDS = np.array([7, 9])
KSERVE_IDS = {"name": "ids", "datatype": "INT64", "shape": [2], "data": [7, 9]}


def written(save, *args, **arrays):
    buffer = io.BytesIO()
    save(buffer, *args, **arrays)
    return buffer.getvalue()


def npy(array):
    return written(np.save, array)


def header(shape, descr="<f4"):
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    return written(np.lib.format.write_array_header_1_0, fields)


def archive(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return buffer.getvalue()


def request(**fields):
    return json.dumps(fields).encode()


def kserve(*others, **fields):
    return request(id="7", inputs=[{"name": "x", "datatype": "FP32", **fields}, *others])


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "my sample").write_bytes(data)
        return read_sample(tmp_path / "my sample")

    return read


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)
        assert actual[name].flags.c_contiguous


LONE = {
    "npy": npy(X),
    "fortran": npy(np.asfortranarray(X)),
    "big-endian": npy(X.astype(">f8")),
    "version 2": written(np.lib.format.write_array, X, (2, 0)),
    "version 3": written(np.lib.format.write_array, X, (3, 0)),
    "arr_0": written(np.savez, X),
    "instances": request(instances=X.tolist()),
    "inputs": request(signature_name="serving_default", inputs=X.tolist()),
}
NAMED = {
    "npz": written(np.savez, x=X, ids=IDS),
    "compressed": written(np.savez_compressed, x=np.asfortranarray(X), ids=IDS.astype(">i8")),
    "zipped on a Mac": archive({"x.npy": npy(X), "ids.npy": npy(IDS), "__MACOSX/._x.npy": b"?"}),
    "rows": request(instances=[{"x": list(X[0]), "ids": 7}, {"ids": 9, "x": list(X[1])}]),
    "columns": request(inputs={"x": X.tolist(), "ids": [7, 9]}),
    "KServe": kserve(KSERVE_IDS, shape=[2, 3], data=X.ravel().tolist()),
    "KServe, nested": kserve(KSERVE_IDS, shape=[2, 3], data=X.tolist()),
}


@pytest.mark.parametrize("form", LONE)
def test_a_lone_array(read, form):
    assert_same(read(LONE[form]), {UNNAMED: X})


@pytest.mark.parametrize("form", NAMED)
def test_named_arrays(read, form):
    assert_same(read(NAMED[form]), {"x": X, "ids": IDS})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encodings_and_line_endings(read, encoding):
    text = json.dumps({"inputs": {"entrée": ["é"]}}, indent=1, ensure_ascii=False)
    data = f"\n{text}\n".replace("\n", "\r\n").encode(encoding)
    assert_same(read(data), {"entrée": np.array(["é".encode()], object)})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3", np.array(3)),
        ("[true, false]", np.array([True, False])),
        ("[1, 2.5, NaN, -Infinity]", np.array([1, 2.5, np.nan, -np.inf])),
        ("[9007199254740993]", np.array([2**53 + 1])),
        ("[18446744073709551615]", np.array([2**64 - 1], np.uint64)),
        ("[[], []]", np.zeros((2, 0))),
        ('[{"b64": "/wA="}, {"b64": "_wA"}, "a"]', np.array([b"\xff\0", b"\xff\0", b"a"], object)),
        ('{"b64": "YQ=="}', np.array(b"a", object)),
    ],
)
def test_json_values(read, text, expected):
    assert_same(read(f'{{"inputs": {text}}}'.encode()), {UNNAMED: expected})


def test_a_pipe():
    reader, writer = os.pipe()
    os.write(writer, NAMED["npz"])
    os.close(writer)
    assert_same(read_sample(f"/dev/fd/{reader}"), {"x": X, "ids": IDS})
    os.close(reader)


REFUSED = [
    (b"", "is empty"),
    (b"1,2,3\n4,5,6\n", "more follows the first JSON value"),
    (b"\x89PNG\r\n\x1a\n\xff\xff", "must be a .npy or .npz file"),
    (kserve(shape=[2**40, 4], data=[1]), r"in x, the shape is \[1099511627776, 4\]"),
    (kserve(shape=[3, 2], data=X.tolist()), r"the data has \[2, 3\] values"),
    (kserve(shape=[-1, 3], data=[1, 2, 3]), "with no -1"),
    (kserve(shape=[1], parameters={"binary_data_size": 4}), 'input 1 needs .* its "data"'),
    (request(inputs=[{"x": 1}]), 'go under "instances"'),
    (written(np.savez, X, X), "which input takes arr_0, arr_1"),
    (written(np.savez, X, ids=IDS), "which input takes arr_0"),
    (written(np.savez), "holds 0 arrays"),
    (npy(X)[:-1], "cut short"),
    (npy(X)[:20], "header is damaged"),
    (npy(X) * 2, "more than one array"),
    (npy(np.zeros(2, "i4,f4")), "no tensor has that"),
    (header((2**40, 2**20)), "cut short"),
    (header((-1, -1)) + b"1234", "damaged"),
    (header((0, 2**70)), "damaged"),
    (header((1,) * 33) + b"1234", "nests deeper"),
    (NAMED["npz"][:-30], "archive is damaged"),
    (NAMED["npz"].replace(X.tobytes(), (X + 1).tobytes()), "Bad CRC"),
    (archive({"x.npy": header((2**30,))}), "array x: it is cut short"),
    (archive({"config.json": b"{}"}), "config.json, which is not a .npy"),
    (archive({"x.npy": npy(X)}, zipfile.ZIP_BZIP2), "not compressed as"),
    (archive({f"x{i}.npy": b"" for i in range(1025)}), "1025 arrays"),
    (request(instances=[1], inputs=[1]), "both"),
    (request(examples=[{"x": 1}]), "not a predict request"),
    (b"[[1, 2]]", "not a predict request"),
    (request(instances=[]), "one item for each row"),
    (request(instances={"x": [1]}), "one item for each row"),
    (request(instances=[{"x": 1}, {"y": 1}]), r"instance 2 has \['y'\]"),
    (request(inputs={}), "holds 0 arrays"),
    (request(inputs={"x": [[1, 2], [3]]}), "in x, axis 1 has lists of 1 and 2 items"),
    (request(inputs=[1, "2"]), 'in inputs, .* got 1 and "2"'),
    (request(inputs=[1, None]), "got 1 and null"),
    (request(inputs=[1.5, True]), "got 1.5 and true"),
    (request(inputs=[1, [2]]), r"got 1 and \[2\]"),
    (request(inputs=[10**400]), "too large"),
    (request(inputs=[{"b64": "!!"}]), "not base64"),
    (b'{"inputs": {"x": 1, "x": 2}}', "'x' appears 2 times"),
    (b'{"inputs": [1,\n]}', "line 2 column 1"),
    (request(inputs=[1]) + b"\n" + request(inputs=[2]), "at line 2. A file is one sample"),
    (b'{"inputs": ' + b"[" * 33 + b"]" * 33 + b"}", "nests deeper"),
    (b'{"inputs": ' + b"[" * 10**6, "nests deeper"),
]


@pytest.mark.parametrize(("data", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_refusal_names_the_file_and_the_cause(read, data, cause):
    with pytest.raises(ValueError, match=f"my sample: .*{cause}"):
        read(data)


def test_the_request_that_the_page_on_serving_shows(read):
    page = (Path(__file__).parents[2] / "docs" / "serving.md").read_text(encoding="utf-8")
    sample = read(re.search(r"-d '(.*)'", page)[1].encode())
    assert_same(sample, {"x": np.array([[0, 1, 2, 3]])})


@pytest.mark.parametrize(
    ("sent", "declared", "fitted"), [([1], [], ()), ([1, 1], [None], (1,)), ([1], [None], (1,))]
)
def test_an_axis_that_triton_adds_is_dropped(read, sent, declared, fitted):
    sample = read(kserve(shape=sent, data=[5]))
    assert fit(sample, {"x": tf.TensorSpec(declared)})["x"].shape == fitted


def test_a_folder(tmp_path):
    (tmp_path / "b" / ".ipynb_checkpoints").mkdir(parents=True)
    for litter in (".DS_Store", "b/Thumbs.db", "b/.ipynb_checkpoints/x"):
        (tmp_path / litter).write_bytes(b"?")
    with pytest.raises(ValueError, match="holds no samples"):
        read_samples(tmp_path)
    for name, data in {"c": npy(X * 3), "b/x.json": request(inputs=[2]), "a": npy(X)}.items():
        (tmp_path / name).write_bytes(data)
    assert [sample[UNNAMED].max() for sample in read_samples(tmp_path)] == [1.25, 2, 3.75]
    with pytest.raises(ValueError, match="is a folder"):
        read_sample(tmp_path)
    (tmp_path / "labels.txt").write_text("cat")
    with pytest.raises(ValueError, match=r"labels\.txt: it must be"):
        read_samples(tmp_path)


def test_nothing_is_unpickled(read, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    objects = np.array([Marker()])
    for data in (pickle.dumps(Marker()), npy(objects), written(np.savez, x=objects)):
        with pytest.raises(ValueError, match="pickle"):
            read(data)
    assert not (tmp_path / "unpickled").exists()


def test_limits_apply_before_anything_is_unpacked(read, monkeypatch):
    monkeypatch.setattr(input_files, "MAX_ARRAY_BYTES", 20 << 20)
    monkeypatch.setattr(input_files, "MAX_JSON_BYTES", 1000)
    zeros = np.zeros(12 << 20, np.uint8)
    files = [written(np.savez_compressed, a=zeros, b=zeros), request(inputs=[0] * 1000)]
    tracemalloc.start()
    try:
        for data in files:
            with pytest.raises(ValueError, match="past the limit"):
                read(data)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_damage_never_gives_another_exception(read):
    random, refused = np.random.default_rng(0), 0
    for original in (*LONE.values(), *NAMED.values()):
        for _ in range(150):
            data = bytearray(original)
            data[random.integers(len(data))] = random.integers(256)
            try:
                read(bytes(data))
            except ValueError:
                refused += 1
    assert refused > 1000


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """Keras 3 exports. Version 10 takes three features, and version 9 takes five."""
    folder = tmp_path_factory.mktemp("files") / "mes modèles"
    for version, width in (("9", 5), ("10", 3)):
        x = keras.Input((width,), name="x")
        keras.Model(x, keras.layers.Dense(2, "relu")(x)).export(str(folder / version))
    return folder


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "tftrt_ops", *arguments], capture_output=True, text=True
    )


def test_the_command_takes_a_versioned_keras_export_and_every_format(versions, tmp_path):
    files = {
        "petit échantillon.json": json.dumps({"instances": [{"x": [1, 2, 3]}]}).encode("utf-16"),
        "b.npy": npy(np.asfortranarray(X).astype(">f8")),
        "c.npz": written(np.savez, np.ones((5, 3), np.int64)),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    output = tmp_path / "déjà converti"
    done = command(
        "convert", versions, output, "--json", "--inputs", *(tmp_path / f for f in files)
    )
    assert done.returncode == 0, done.stderr
    signature = json.loads(done.stdout)["signatures"]["serving_default"]
    shapes = signature["shapes"]["x"]
    assert (signature["samples"], shapes["min"], shapes["max"]) == (3, [1, 3], [5, 3])

    graph = "saved_model.pb"
    report = tftrt_ops.verify(
        versions / "10" / graph, output / graph, read_sample(tmp_path / "b.npy")
    )
    assert report.passed and report.signatures["serving_default"].samples == 1


def test_the_command_refuses_an_ambiguous_file_and_writes_nothing(versions, tmp_path):
    np.savez(tmp_path / "two.npz", X, X)
    graph = versions / "10" / "saved_model.pb"
    done = command("convert", graph, tmp_path / "out", "--inputs", tmp_path / "two.npz")
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "two.npz: it does not say which input takes arr_0, arr_1" in done.stderr
    assert not (tmp_path / "out").exists()
