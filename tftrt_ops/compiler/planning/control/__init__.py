"""The rules for branches, loops and calls, which apply the other rules to their bodies."""

from tftrt_ops.compiler.planning.control import branches, loops

__all__ = ["branches", "loops"]
