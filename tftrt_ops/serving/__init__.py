"""Serves a loaded model through NVIDIA Triton. Importing this does not import TensorFlow."""

from tftrt_ops.serving.server import Server, serve
from tftrt_ops.serving.settings import Settings
from tftrt_ops.serving.triton_setup import require_triton

__all__ = ["Server", "Settings", "require_triton", "serve"]
