"""Serves a loaded model with the KServe v2 protocol. Importing this does not import TensorFlow."""

from tftrt_ops.serving.server import Server, require_extra, serve
from tftrt_ops.serving.settings import Settings

require_triton = require_extra  # Its earlier name.

__all__ = ["Server", "Settings", "require_extra", "require_triton", "serve"]
