"""The built-in ops, users' ops, and the registry of what has a plugin."""

from tftrt_ops.ops import gradients  # noqa: F401
from tftrt_ops.ops.builtin import (
    dynamic_strided_slice,
    increment,
    nonzero,
    pool2d,
    scatter_elements,
    unique,
)
from tftrt_ops.ops.cuda import meaning  # noqa: F401 (it registers a gradient)

__all__ = ["dynamic_strided_slice", "increment", "nonzero", "pool2d", "scatter_elements", "unique"]
