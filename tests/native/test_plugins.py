"""Builds plugins_test.cc against the installed plugin library, and runs each of its tests."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import tftrt_ops

ROOT = Path(__file__).parents[2]
SOURCE = Path(__file__).with_name("plugins_test.cc")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    path = tmp_path_factory.mktemp("native") / "plugins_test"
    library = Path(tftrt_ops.plugin_library_path())
    command = ["c++", "-std=c++17", f"-I{ROOT}", SOURCE, library, f"-Wl,-rpath,{library.parent}"]
    subprocess.run([*command, "-o", path], check=True)
    return path


@pytest.mark.parametrize("name", re.findall(r"^void (\w+)\(\) \{", SOURCE.read_text(), re.M))
def test_builder_methods(program, name):
    done = subprocess.run([program, name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
