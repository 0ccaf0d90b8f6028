"""TensorFlow custom ops that stay inside TensorRT engines.

Importing the package loads the ops and registers their TF-TRT converters and TensorRT plugins.
"""

import importlib
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

from tftrt_ops._native import build_info, plugin_library_path, plugin_runs
from tftrt_ops.errors import ConversionError, FallbackError, FallbackWarning, LoadError, SetupError

if TYPE_CHECKING:
    from tftrt_ops._library import library_path
    from tftrt_ops.calling import load_ops, trim
    from tftrt_ops.conversion.converter import TrtGraphConverterV2
    from tftrt_ops.conversion.fast_calls import recordings
    from tftrt_ops.conversion.foreign import register_plugin, unregister_plugin
    from tftrt_ops.conversion.loading import load
    from tftrt_ops.conversion.pipeline import convert, inspect, verify
    from tftrt_ops.conversion.report import Report
    from tftrt_ops.ops import (
        dynamic_strided_slice,
        increment,
        nonzero,
        pool2d,
        scatter_elements,
        unique,
    )

__version__ = "0.1.0"

__all__ = [
    "ConversionError",
    "FallbackError",
    "FallbackWarning",
    "LoadError",
    "Report",
    "SetupError",
    "TrtGraphConverterV2",
    "build_info",
    "convert",
    "dynamic_strided_slice",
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
    "library_path": "_library",
    "load_ops": "calling",
    "trim": "calling",
    "TrtGraphConverterV2": "conversion.converter",
    "recordings": "conversion.fast_calls",
    "register_plugin": "conversion.foreign",
    "unregister_plugin": "conversion.foreign",
    "load": "conversion.loading",
    "convert": "conversion.pipeline",
    "inspect": "conversion.pipeline",
    "verify": "conversion.pipeline",
    "Report": "conversion.report",
    "testing": None,
}


def activate() -> None:
    """Loads the ops into TensorFlow. An ordinary import has done this already."""
    importlib.import_module("tftrt_ops._library").raw_ops()
    importlib.import_module("tftrt_ops.gradients")


def __getattr__(name: str) -> Any:
    if name not in __all__ and name not in _HOMES:
        raise AttributeError(f"module 'tftrt_ops' has no attribute {name!r}")
    activate()
    home = _HOMES.get(name, "ops")
    module = importlib.import_module(f"tftrt_ops.{home or name}")
    globals()[name] = getattr(module, name) if home else module
    return globals()[name]


def _started_as_command() -> bool:
    """The command must silence TensorFlow before loading it, and `doctor` must run without it."""
    if sys.argv[:1] == ["-m"]:
        return sys.orig_argv[-len(sys.argv)] == "tftrt_ops"
    return bool(sys.argv) and os.path.basename(sys.argv[0]) == "tftrt-ops"


# Without TensorFlow, the plugin library is still of use.
if not _started_as_command() and importlib.util.find_spec("tensorflow"):
    activate()
