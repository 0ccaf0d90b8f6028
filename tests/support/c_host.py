"""The example host in C."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

import tftrt_ops
from tftrt_ops import tensorrt_setup

SOURCES = Path(__file__).parents[2] / "python/examples/c_host"


def as_arguments(inputs):
    return [
        f"{name}:{'x'.join(map(str, array.shape))}={','.join(map(str, array.ravel()))}"
        for name, array in inputs.items()
    ]


def build(folder):
    """Gives a function that runs it."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    program, lib = folder / "host", tf.sysconfig.get_lib()
    command = ["cc", "-Wall", "-Wextra", "-Werror", *SOURCES.glob("*.c"), "-o", program]
    command += ["-isystem", tf.sysconfig.get_include(), f"-L{lib}", f"-Wl,-rpath,{lib}"]
    command += ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2", "-ldl"]
    subprocess.run(command, check=True)

    def run(model, arguments, signature="serving_default", **environment):
        if found := tensorrt_setup.find():  # Python may have found it through sys.path.
            environment["TFTRT_OPS_TENSORRT_DIR"] = str(Path(found.path).parent)
        return subprocess.run(
            [program, tftrt_ops.library_path(), model, signature, *arguments],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def answer(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
