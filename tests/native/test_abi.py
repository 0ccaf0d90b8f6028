"""Compares the TensorRT binding with the headers of the SDK that TENSORRT_INCLUDE_DIR names."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def facts(tmp_path_factory):
    sdk = os.environ.get("TENSORRT_INCLUDE_DIR")
    if not sdk:
        pytest.skip("needs TensorRT's headers: set TENSORRT_INCLUDE_DIR")
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    folder = tmp_path_factory.mktemp("abi")
    # The SDK takes only two handle types from CUDA.
    (folder / "cuda_runtime_api.h").write_text(
        "typedef struct CUstream_st* cudaStream_t;\ntypedef struct CUevent_st* cudaEvent_t;\n"
    )
    flags = ["-std=c++17", "-w", "-fno-access-control", f"-I{ROOT}", f"-I{sdk}", f"-I{folder}"]
    source = Path(__file__).with_name("abi_probe.cc")
    subprocess.run(["c++", *flags, source, "-o", folder / "probe"], check=True)
    lines = subprocess.check_output([folder / "probe"], text=True).splitlines()
    return {name: (int(ours), int(theirs)) for name, ours, theirs in map(str.split, lines)}


def declared():
    """The name of every enumerator, struct, virtual function and Method in the binding."""
    text = re.sub(r"//.*", "", (ROOT / "cc/tensorrt/abi.h").read_text())
    names = set(re.findall(r"constexpr Method<[^;]*>\s+(\w+)\{", text))
    for enum, body in re.findall(r"^enum class (\w+)[^{]*\{(.*?)\}", text, re.M | re.S):
        names |= {f"{enum}::{value}" for value in re.findall(r"\bk\w+", body)}
    interface = text.partition("namespace tftrt::trt")[0]
    for name, body in re.findall(
        r"^(?:class|struct) (\w+)[^;{]*\{(.*?)^\};", interface, re.M | re.S
    ):
        virtuals = re.findall(r"virtual [^(~]*?(\w+)\(", body)
        names |= {f"{name}::{function}" for function in virtuals} or {f"{name}:size"}
    return names


def test_binding_agrees_with_the_sdk(facts):
    assert {name: pair for name, pair in facts.items() if pair[0] != pair[1]} == {}


def test_probe_covers_the_whole_binding(facts):
    names = declared()
    assert {"AddPlugin", "DataType::kHALF", "IPluginV2::clone", "Dims32:size"} <= names
    assert names - facts.keys() == set()
