"""Users' own ops: the scaffold, the guide's code, compile errors and check_op."""

import itertools
import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tftrt_ops
from tftrt_ops import scaffold
from tftrt_ops.native import host, library
from tftrt_ops.testing import check_op

GUIDE = (Path(__file__).parents[2] / "docs" / "new-op.md").read_text()
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", GUIDE, re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?://|#) (\S+/\S+)\n")  # Starts a block that is a file of the project.
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


class User:
    """A throwaway environment that sees this one's packages, and a folder to work in."""

    def __init__(self, folder):
        self.folder, self.python = folder, folder / "env" / "bin" / "python"
        venv.create(folder / "env", symlinks=True)
        packages = sysconfig.get_path("purelib", "posix_prefix", {"base": folder / "env"})
        paths = [
            str(library.package_dir().parent),
            *(p for p in sys.path if p.endswith("-packages")),
        ]
        Path(packages, "outer.pth").write_text("\n".join(paths))

    def run(self, *arguments, status=0):
        hidden = ("PYTHONPATH", "TFTRT_OPS_DIR", "VIRTUAL_ENV", "CONDA_PREFIX")
        environment = {name: value for name, value in os.environ.items() if name not in hidden}
        environment.setdefault("TFTRT_OPS_CUDA_ARCHS", library.build_info()["cuda_archs"] or "none")
        done = subprocess.run(
            [self.python, *arguments],
            cwd=self.folder,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    """Has followed the guide's commands, and has also installed its second op."""
    user = User(tmp_path_factory.mktemp("é user"))
    [commands] = [text for language, text in BLOCKS if language == "sh"]
    for program, *arguments in map(shlex.split, commands.splitlines()):
        user.run("-m", program.replace("-", "_"), *arguments)
    scaffold.write_project(user.folder / "up_to", "UpTo")
    for _, text in BLOCKS:
        if named := FILE_NAME.match(text):
            assert (user.folder / "up_to" / named[1]).exists()
            (user.folder / "up_to" / named[1]).write_text(text)
    user.run("-m", "pip", "install", "./up_to")
    return user


@pytest.fixture(scope="module")
def guide_output(user):
    code = [text for language, text in BLOCKS if language == "python" and not FILE_NAME.match(text)]
    (user.folder / "guide.py").write_text("\n".join(code))
    return user.run("guide.py")


@pytest.mark.slow
def test_the_guide_runs_with_two_libraries_side_by_side(guide_output):
    assert "cpu: ran" in guide_output and "in a TF-TRT segment: yes" in guide_output


@pytest.mark.slow
@pytest.mark.usefixtures("guide_output")
def test_the_command_converts_a_model_with_the_op(user):
    command = ["-m", "tftrt_ops", "convert", "model", "again", "--json"]
    assert "ops that are not loaded: MyOp" in user.run(*command, status=2)
    report, _ = json.JSONDecoder().raw_decode(user.run(*command, "--import", "my_op"))
    assert (report["engine_count"], report["outside"]) == (1, [])
    assert [node["op"] for node in report["plugins"]] == ["MyOp"]


@pytest.mark.slow
def test_the_library_links_to_neither_tensorflow_nor_tensorrt(user):
    [library] = (user.folder / "env").rglob("libmy_op_ops.so")
    dynamic = subprocess.check_output(["readelf", "-d", library], text=True)
    needed = re.findall(r"NEEDED.*\[(.*)\]", dynamic)
    assert "libtftrt_plugins.so" in needed
    assert not [name for name in needed if re.search("tensorflow|nvinfer|cudart", name)]


@pytest.mark.slow
def test_a_second_library_with_the_same_op_is_refused(user):
    code = "import my_op, shutil, tftrt_ops; tftrt_ops.load_ops(shutil.copy(my_op.LIBRARY, 'b.so'))"
    assert "another library already defines" in user.run("-c", code, status=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("Shapes& out) const", "Shapes& out)", "a definition needs: Status Infer"),
        ("kOutputs[]", "kResults[]", "a definition needs: static constexpr Port kInputs"),
        ("Status Run(Gpu&, const Args&) const;", "", r"a definition needs: Status Run\(Gpu"),
        ('{"MyOp", 1}', '{"my op", 1}', "an op's name is in CamelCase"),
        ("float limit = 1", "unsigned limit = 1", "an attribute is a bool, int64_t, float"),
        ("out = {", "if (in[0][0] == 3) return Ok();\nout = {", r"no ==\. Use Differ"),
        ("out = {", "if (0 < in[0][0]) return Ok();\nout = {", r"no <\. Use Exceeds"),
    ],
)
def test_a_mistake_in_a_definition_is_one_readable_error(tmp_path, right, wrong, message):
    scaffold.write_project(tmp_path, "MyOp")
    header = tmp_path / "cc" / "my_op.h"
    header.write_text(header.read_text().replace(right, wrong))
    source = tmp_path / "cc" / "my_op.cc"
    source.write_text(source.read_text().replace("{limit}", "{Wide<T>(limit)}"))
    include = f"-I{library.package_dir() / 'include'}"
    command = ["g++", "-std=c++17", "-fsyntax-only", "-DTFTRT_WITH_CUDA=1", include, source]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    [error] = [line for line in log.splitlines() if "error:" in line]
    assert re.search(message, error)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("my_op", "like MyOp"),
        ("My Op", "like MyOp"),
        ("Öp", "like MyOp"),
        ("Lambda", "Python already uses"),
        ("Random", "Python already uses"),
        ("Relu", "already has an op"),
        ("TftrtIncrement", "already has an op"),
    ],
)
def test_a_bad_name_writes_nothing(tmp_path, name, message):
    with pytest.raises(ValueError, match=message):
        scaffold.write_project(tmp_path / "new" / "project", name)
    assert not list(tmp_path.iterdir())


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(FileExistsError, match="not an empty folder"):
        scaffold.write_project(tmp_path, "MyOp")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_names_in_a_project(tmp_path):
    files = scaffold.write_project(tmp_path, "ROIAlign3D")
    assert "src/roi_align3d/__init__.py" in files
    assert not [f for f in files if re.search(r"@\w+@", (tmp_path / f).read_text())]


def test_check_op_accounts_for_every_stage():
    result = check_op(tftrt_ops.unique, np.int32([3, 1, 3]), sorted=True)
    assert result.in_segment
    assert [*result.ran, *result.skipped] == ["cpu", "gpu", "plugin", "reloaded"]
    assert set(result.skipped.values()) == (
        set() if host.gpu_name() else {"TensorFlow sees no GPU"}
    )


def test_check_op_says_why_an_op_stays_outside():
    result = check_op(tftrt_ops.increment, X.astype(np.float64), inc=2)
    assert not result.in_segment
    assert re.search("TftrtIncrement stays outside: .*(double|float64)", result.skipped["plugin"])
    assert result.skipped["reloaded"] in str(result)


def test_check_op_fails_on_a_difference():
    steps = itertools.count()
    with pytest.raises(AssertionError, match="cpu: output_0 differs from the CPU's by up to 1"):
        check_op(lambda x: tftrt_ops.increment(x, next(steps)), X)


def test_check_op_needs_a_custom_op():
    with pytest.raises(ValueError, match="calls no op"):
        check_op(tf.nn.relu, X)
