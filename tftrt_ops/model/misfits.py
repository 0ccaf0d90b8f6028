"""What either backend says about a saved engine that does not suit this host."""

from collections.abc import Mapping

# TensorRT's timings decide which layers round, so the check at conversion held only for its build.
_UNCHECKED = "The new build is unchecked: convert again on this host for a checked one."
REBUILT = f"It was rebuilt. {_UNCHECKED}"
DEFERRED = f"The first call will rebuild it, for that shape only. {_UNCHECKED}"


def unusable(reasons: Mapping[str, str]) -> str:
    """`reasons` is by the engine's name."""
    return " ".join(f"The saved engine {n} cannot be used: {why}." for n, why in reasons.items())
