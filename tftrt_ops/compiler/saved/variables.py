"""Finds which variables a graph may write, and where the checkpoint keeps each variable."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context

from tftrt_ops.compiler.analysis import functions
from tftrt_ops.compiler.analysis.functions import BRANCHES, LOOPS, Body, Library, node_of, port_of
from tftrt_ops.errors import InputError
from tftrt_ops.model.graphs import NodeDef

HANDLE = "VarHandleOp"
REFERENCES = ("Variable", "VariableV2")
READERS = {
    "DisableCopyOnRead",
    "ReadVariableOp",
    "ResourceGather",
    "ResourceGatherNd",
    "TftrtEngine",
    "VarIsInitializedOp",
    "VariableShape",
}

_FORWARDERS = {"Identity", "Enter", "Switch"}


def identity_of(variable: NodeDef) -> str:
    """Nodes with the same shared name are the same variable."""
    shared = variable.attr["shared_name"].s.decode() if "shared_name" in variable.attr else ""
    return shared or variable.name


def handle_of(node: NodeDef) -> tf.Tensor:
    """The handle that a loaded graph's node gives, for a variable that Python has no object for."""
    with tf.device(node.device):
        return tf.raw_ops.VarHandleOp(
            dtype=node.attr["dtype"].type,
            shape=tf.TensorShape(node.attr["shape"].shape),
            container=node.attr["container"].s,
            shared_name=node.attr["shared_name"].s,
        )


class _Handles:
    """Follows variable handles through one body, and into the functions that it passes them to."""

    def __init__(self, body: Body, library: Library, known: dict[str, "_Handles | None"]) -> None:
        self._body, self._library, self._known = body, library, known
        self.readers: dict[str, list[tuple[NodeDef, int]]] = collections.defaultdict(list)
        for node in body.nodes:
            for index, tensor in enumerate(functions.data_inputs(node)):
                self.readers[tensor].append((node, index))

    def is_only_read(self, handle: str, may_return_at: int | None = None) -> bool:
        pending, seen, returned_at = [handle], set(), set()
        while pending:
            tensor = pending.pop()
            if tensor in seen:
                continue
            seen.add(tensor)
            returned_at |= {i for i, result in enumerate(self._body.results) if result == tensor}
            for node, index in self.readers[tensor]:
                if node.op in _FORWARDERS:
                    pending += [f"{node.name}:0", f"{node.name}:1"]
                elif node.op in LOOPS or node.op == "IdentityN":
                    pending.append(f"{node.name}:{index}")
                if not self._only_reads(node, index):
                    return False
        return returned_at <= {may_return_at}

    def _only_reads(self, node: NodeDef, index: int) -> bool:
        if node.op in READERS or node.op in _FORWARDERS or node.op == "IdentityN":
            return True
        used = [name for name in functions.functions_named_by(node) if name in self._library]
        if node.op in BRANCHES:
            return all(self._function_only_reads(name, index - 1) for name in used)
        if node.op in LOOPS:
            return all(self._function_only_reads(name, index, index) for name in used)
        callee = functions.callee_of(node, self._library)
        return callee is not None and self._function_only_reads(callee.signature.name, index)

    def _function_only_reads(self, name: str, index: int, returned: int | None = None) -> bool:
        if name not in self._known:
            body = functions.body_of(self._library[name], self._library)
            self._known[name] = _Handles(body, self._library, self._known)
        inner = self._known[name]
        if inner is None:  # It calls itself.
            return False
        self._known[name] = None
        only_read = inner.is_only_read(inner._body.arguments[index], returned)
        self._known[name] = inner
        return only_read


def written_by(body: Body, library: Library) -> Iterator[str]:
    """The identities of the variables that the body writes, or hands to anything unknown."""
    handles = _Handles(body, library, {})
    for node in body.nodes:
        tensor = f"{node.name}:0"
        if node.op == HANDLE and not handles.is_only_read(tensor):
            yield identity_of(node)
        if node.op in REFERENCES and any(
            functions.takes_references(reader, library)[index]
            for reader, index in handles.readers[tensor]
        ):
            yield identity_of(node)
    for name in functions.used_by(body.nodes, library):
        yield from (identity_of(node) for node in library[name].node_def if node.op == HANDLE)


@dataclasses.dataclass(frozen=True)
class Stored:
    """A tensor in a model's checkpoint."""

    model: Path
    key: bytes
    part: bytes  # Which slice, for a partitioned variable.
    dtype: tf.DType

    def read(self) -> Any:
        prefix = self.model / "variables" / "variables"
        try:
            with context.eager_mode(), tf.device("CPU"):
                [value] = tf.raw_ops.RestoreV2(
                    prefix=str(prefix),
                    tensor_names=[self.key],
                    shape_and_slices=[self.part],
                    dtypes=[self.dtype],
                )
        except tf.errors.OpError:
            raise InputError(
                f"The checkpoint in {prefix.parent} is damaged: {self.key.decode()} cannot be read."
            ) from None
        return value._numpy()  # Unlike `numpy`, it makes no copy.


def restored_by(restoring: Iterable[NodeDef], model: Path) -> dict[str, Stored]:
    """What the nodes of a restore op put in each variable, by the name of the variable's node."""
    nodes = {node.name: node for node in restoring}

    def origin(tensor: str) -> tuple[NodeDef, int]:
        while nodes[node_of(tensor)].op == "Identity":
            tensor = nodes[node_of(tensor)].input[0]
        return nodes[node_of(tensor)], port_of(tensor)

    stored, strings = {}, {}
    for node in (n for n in nodes.values() if n.op in ("AssignVariableOp", "Assign")):
        (variable, _), (restore, port) = map(origin, node.input[:2])
        if restore.op != "RestoreV2":
            continue
        if restore.name not in strings:
            lists = [origin(tensor)[0] for tensor in restore.input[1:3]]
            strings[restore.name] = [
                tf.make_ndarray(n.attr["value"].tensor) for n in lists if n.op == "Const"
            ]
        if len(strings[restore.name]) == 2:
            keys, parts = strings[restore.name]
            dtype = tf.as_dtype(restore.attr["dtypes"].list.type[port])
            stored[variable.name] = Stored(model, keys[port], parts[port], dtype)
    return stored
