"""TensorFlow custom ops that stay inside TensorRT engines.

Importing the package loads the ops and registers their TF-TRT converters and TensorRT plugins.
"""

import importlib
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

from tftrt_ops import tensorrt_setup as tensorrt_setup
from tftrt_ops.errors import (
    ConversionError,
    FallbackError,
    FallbackWarning,
    InputError,
    LoadError,
    SetupError,
)
from tftrt_ops.native.counters import plugin_runs
from tftrt_ops.native.library import build_info, plugin_library_path

if TYPE_CHECKING:
    from tftrt_ops.compiler.export import export_onnx
    from tftrt_ops.conversion.converter import TrtGraphConverterV2
    from tftrt_ops.conversion.pipeline import convert, inspect, verify
    from tftrt_ops.model.report import Report
    from tftrt_ops.native.op_library import library_path
    from tftrt_ops.ops import (
        dynamic_strided_slice,
        increment,
        nonzero,
        pool2d,
        scatter_elements,
        unique,
    )
    from tftrt_ops.ops.calling import load_ops, trim
    from tftrt_ops.ops.cuda.definition import cuda_op
    from tftrt_ops.ops.hosting import host_op
    from tftrt_ops.ops.mappings import register_plugin, unregister_plugin
    from tftrt_ops.runtime.evidence import recordings
    from tftrt_ops.runtime.loading import load

__version__ = "0.1.0"

__all__ = [
    "ConversionError",
    "FallbackError",
    "FallbackWarning",
    "InputError",
    "LoadError",
    "Report",
    "SetupError",
    "TrtGraphConverterV2",
    "build_info",
    "convert",
    "cuda_op",
    "dynamic_strided_slice",
    "export_onnx",
    "host_op",
    "increment",
    "inspect",
    "library_path",
    "load",
    "load_ops",
    "nonzero",
    "plugin_library_path",
    "plugin_runs",
    "pool2d",
    "recordings",
    "register_plugin",
    "scatter_elements",
    "trim",
    "unique",
    "unregister_plugin",
    "verify",
]

# Where the names that need TensorFlow live. The rest of __all__ is in `ops`.
_HOMES = {
    "library_path": "native.op_library",
    "load_ops": "ops.calling",
    "trim": "ops.calling",
    "cuda_op": "ops.cuda.definition",
    "TrtGraphConverterV2": "conversion.converter",
    "recordings": "runtime.evidence",
    "host_op": "ops.hosting",
    "register_plugin": "ops.mappings",
    "unregister_plugin": "ops.mappings",
    "load": "runtime.loading",
    "export_onnx": "compiler.export",
    "convert": "conversion.pipeline",
    "inspect": "conversion.pipeline",
    "verify": "conversion.pipeline",
    "Report": "model.report",
    "testing": None,
}


def activate() -> None:
    """Loads the ops into TensorFlow. An ordinary import has done this already."""
    importlib.import_module("tftrt_ops.native.op_library").raw_ops()
    importlib.import_module("tftrt_ops.ops")


def __getattr__(name: str) -> Any:
    if name not in __all__ and name not in _HOMES:
        raise AttributeError(f"module 'tftrt_ops' has no attribute {name!r}")
    activate()
    home = _HOMES.get(name, "ops")
    module = importlib.import_module(f"tftrt_ops.{home or name}")
    globals()[name] = getattr(module, name) if home else module
    return globals()[name]


def _started_as_command() -> bool:
    """The command must silence TensorFlow before loading it. `doctor` must run without it, and
    the server's network process has no use for it."""
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)] in ("tftrt_ops", "tftrt_ops.serving.network")
    return bool(sys.argv) and os.path.basename(sys.argv[0]) == "tftrt-ops"


# Without TensorFlow, the plugin library is still of use.
if not _started_as_command() and importlib.util.find_spec("tensorflow"):
    activate()
