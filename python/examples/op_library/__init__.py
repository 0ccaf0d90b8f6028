"""A TensorFlow op library in the classic style, with a CUDA kernel of its own, for `host_op`."""

import subprocess
from pathlib import Path

import tensorflow as tf


def build(folder: Path) -> Path:
    """Compiles it with nvcc and g++, and gives the file for `tf.load_op_library`."""
    source, library = Path(__file__).parent / "nearest_points", folder / "nearest_points.so"
    flags = [*tf.sysconfig.get_compile_flags(), "-DNDEBUG", "-fPIC", "-w"]
    subprocess.run(["g++", "-c", f"{source}.cc", *flags, "-o", folder / "op.o"], check=True)
    link = [f"-Xlinker={flag}" for flag in tf.sysconfig.get_link_flags()]
    cuda = ["-shared", "-std=c++17", "-arch=sm_75", "-Xcompiler=-fPIC", f"{source}.cu"]
    subprocess.run(["nvcc", *cuda, folder / "op.o", *link, "-o", library], check=True)
    return library
