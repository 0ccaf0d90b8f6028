"""The peer that NVIDIA recommends: tf2onnx, and then TensorRT's parser. It needs tf2onnx."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorrt as trt

from benchmarks import bare


def build(
    model: Path, plan: Path, small: Mapping[str, Any], large: Mapping[str, Any], level: int | None
) -> None:
    """Writes an FP16 engine for the shapes between the samples, tuned for the large one."""
    written = plan.with_suffix(".onnx")
    plan.parent.mkdir(parents=True, exist_ok=True)
    command = ["-m", "tf2onnx.convert", f"--saved-model={model}", f"--output={written}"]
    command += ["--opset=17", "--signature_def=serving_default"]
    subprocess.run([sys.executable, *command], check=True)

    network = bare.new_network()
    parser = trt.OnnxParser(network, bare.LOGGER)
    if not parser.parse_from_file(str(written)):
        raise RuntimeError(f"TensorRT cannot parse {written}: {parser.get_error(0)}")
    profile = bare.builder().create_optimization_profile()
    for port in map(network.get_input, range(network.num_inputs)):
        low, high = small[port.name].shape, large[port.name].shape
        port.shape = [a if a == b else -1 for a, b in zip(low, high, strict=True)]
        profile.set_shape(port.name, low, high, high)
    config = bare.builder().create_builder_config()
    config.add_optimization_profile(profile)
    config.set_flag(trt.BuilderFlag.FP16)
    if level is not None:
        config.builder_optimization_level = level
    if not (built := bare.builder().build_serialized_network(network, config)):
        raise RuntimeError(f"TensorRT cannot build {written}")
    plan.write_bytes(built)
