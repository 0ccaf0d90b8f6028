"""Facts about a loaded model's signatures."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from tftrt_ops.errors import InputError
from tftrt_ops.model import graphs

_WRITES = re.compile(
    r"Assign|IteratorGetNext|LookupTable(Import|Insert|Remove)|ResourceStridedSlice|Rng"
    r"|(Resource)?((Sparse)?Apply[A-Z]|CountUpTo|Scatter(Nd)?(Add|Div|Max|Min|Mul|Sub|Update))"
    r"|Stateful(?!PartitionedCall)"
)
_DRAWS = re.compile(
    r"Fractional|Multinomial|(Parameterized)?TruncatedNormal|Random|Rng|SampleDistorted"
    r"|Stateful(?!PartitionedCall)|\w+CandidateSampler"
)


def default_key(signatures: Collection[str]) -> str:
    if "serving_default" in signatures or len(signatures) == 1:
        return "serving_default" if "serving_default" in signatures else next(iter(signatures))
    raise InputError(
        f"The model has no default signature. It has: {', '.join(signatures) or 'none'}"
    )


def require_keys(wanted: Collection[str], signatures: Collection[str]) -> None:
    if missing := [key for key in wanted if key not in signatures]:
        raise InputError(
            f"The model has no signature {missing[0]}. It has: {', '.join(signatures)}"
        )


def _has(function: Any, ops: re.Pattern[str]) -> bool:
    return any(ops.match(node.op) for node in graphs.all_nodes(function.graph.as_graph_def()))


def is_random(function: Any) -> bool:
    return _has(function, _DRAWS)


def reorders(function: Any) -> bool:
    """Whether it has a non-maximum suppression or a TopK."""
    graph = function.graph.as_graph_def()
    named = ("non_max_suppression" in f.signature.name for f in graph.library.function)
    ops = {node.op for node in graphs.all_nodes(graph)}
    return any(named) or "TopKV2" in ops or any("NonMaxSuppression" in op for op in ops)


def stateful(signatures: Mapping[str, Any]) -> set[str]:
    """The signatures that write state, and those that share a variable or a table with them."""
    used = {key: {id(t) for t in function.captured_inputs} for key, function in signatures.items()}
    writers = {key for key, function in signatures.items() if _has(function, _WRITES)}
    written = {handle for key in writers for handle in used[key]}
    return writers | {key for key in signatures if used[key] & written}
