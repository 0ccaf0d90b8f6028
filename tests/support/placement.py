"""Shows where the nodes of a graph end up."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

import tftrt_ops
from tftrt_ops.model import graphs

GPU, CPU = (f"/job:localhost/replica:0/task:0/device:{kind}:0" for kind in ("GPU", "CPU"))


def partitions_of(call):
    """The ops on each device of the last function or eager op that `call` runs."""
    context.context().clear_kernel_cache()  # A graph is collected only when its kernel is made.
    context.enable_graph_collection()
    try:
        call()
        last = context.export_run_metadata().function_graphs[-1]
    finally:
        context.disable_graph_collection()
    return [[node.op for node in graph.node] for graph in last.partition_graphs]


@functools.cache
def _probe():
    if not (shutil.which("g++") and tftrt_ops.build_info()["cuda"]):
        pytest.skip("needs g++ and a build with CUDA")
    source = Path(__file__).with_name("placed_graph_probe.cc")
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags()]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/libprobe.so"
        subprocess.run(
            ["g++", "-w", "-DNDEBUG", "-shared", "-fPIC", source, "-o", path, *flags], check=True
        )
        function = ctypes.CDLL(path).rewrite
    function.restype = ctypes.c_long
    return function


def rewrite(graph):
    """The nodes, by name, after the passes that follow placement. This needs no GPU."""
    data, result = graph.SerializeToString(), ctypes.c_void_p()
    size = _probe()(data, ctypes.c_size_t(len(data)), ctypes.byref(result))
    assert size > 0, ctypes.string_at(result, -size)
    return {n.name: n for n in graphs.GraphDef.FromString(ctypes.string_at(result, size)).node}
