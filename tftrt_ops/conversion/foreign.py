"""Joins an existing TensorFlow op to an existing TensorRT plugin."""

import ctypes
import dataclasses
import difflib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorflow.python.framework import op_def_registry

from tftrt_ops import _library, _native, tensorrt_setup
from tftrt_ops.errors import SetupError

# The kinds of node attribute that each type of plugin field takes.
_INTEGERS = ("int", "bool", "list(int)", "list(bool)")
_TAKES = {
    "char": ("string", "type"),
    **dict.fromkeys(("int8", "int16", "int32"), _INTEGERS),
    **dict.fromkeys(("float16", "float32", "float64"), ("float", "list(float)", *_INTEGERS)),
}


@dataclasses.dataclass(frozen=True)
class PluginMapping:
    op: str
    plugin: str
    version: str
    namespace: str
    library: str | None  # Only ever shown to the user: a model cannot make us load it.
    attributes: dict[str, str]  # Plugin field to node attribute.
    constants: dict[str, Any]
    omitted: list[str]


_mappings: dict[str, PluginMapping] = {}


def mappings() -> Mapping[str, PluginMapping]:
    return _mappings


def load_plugin_library(path: str | os.PathLike[str]) -> None:
    tensorrt_setup.require()
    # Global, and ahead of TensorFlow's stubs, so that the library registers with TensorRT itself.
    ctypes.CDLL(tensorrt_setup.require().path, os.RTLD_GLOBAL)
    try:
        ctypes.CDLL(os.fspath(path), os.RTLD_NOW | os.RTLD_NODELETE)
    except OSError as error:
        raise SetupError(f"The plugin library did not load: {error}") from None


def _declared_fields(plugin: str, version: str, namespace: str) -> dict[str, str]:
    tensorrt_setup.require()
    creators = _native.ask("tftrt_plugin_creators")
    for creator in creators:
        if (creator["name"], creator["version"], creator["namespace"]) == (
            plugin,
            version,
            namespace,
        ):
            fields: dict[str, str] = creator["fields"]
            return fields
    labels = sorted(
        f"{c['namespace'] + '::' if c['namespace'] else ''}{c['name']} v{c['version']}"
        for c in creators
    )
    close = difflib.get_close_matches(f"{plugin} v{version}", labels, n=1)
    raise ValueError(
        f"TensorRT has no plugin {plugin} v{version}. {f'Did you mean {close[0]}? ' if close else ''}"
        f"Pass library= to load one. These are registered: {', '.join(labels)}"
    )


def _kind_of(constant: Any) -> str:
    if isinstance(constant, str):
        return "string"
    kind = np.asarray(constant).dtype.kind
    return "int" if kind in "biu" else "float" if kind == "f" else type(constant).__name__


def _check(mapping: PluginMapping) -> None:
    op_def = op_def_registry.get(mapping.op)
    if op_def is None:
        raise ValueError(f"TensorFlow has no op {mapping.op}. Load its library first.")
    attrs = {attr.name: attr.type for attr in op_def.attr}
    declared = _declared_fields(mapping.plugin, mapping.version, mapping.namespace)
    available = (
        f"{mapping.plugin} has the fields {declared or 'none'}, and {mapping.op} has the "
        f"attributes {attrs or 'none'}."
    )
    given = {*mapping.attributes, *mapping.constants, *mapping.omitted}
    if unknown := sorted(given - declared.keys()):
        raise ValueError(f"No field is named {', '.join(unknown)}. {available}")
    if missing := sorted(declared.keys() - given):
        raise ValueError(
            f"Nothing sets the field {', '.join(missing)}. Name an attribute, a constant or None "
            f"for it in fields=. {available}"
        )
    if unknown := sorted(set(mapping.attributes.values()) - attrs.keys()):
        raise ValueError(f"No attribute is named {', '.join(unknown)}. {available}")
    kinds = {field: attrs[name] for field, name in mapping.attributes.items()}
    kinds.update({field: _kind_of(value) for field, value in mapping.constants.items()})
    for field, kind in kinds.items():
        if kind not in _TAKES.get(declared[field], ()):
            raise TypeError(f"The field {field} is {declared[field]}, not {kind}. {available}")


def _send(op: str, values: Mapping[str, _native.Value]) -> None:
    message = _native.sized(_native.serialize(op, values))
    if error := _native.ask("tftrt_map_plugin", *message, library=_library.converter_library()):
        raise ValueError(error)


def install(mapping: PluginMapping) -> None:
    _check(mapping)
    values: dict[str, _native.Value] = {
        "plugin": mapping.plugin,
        "version": mapping.version,
        "namespace": mapping.namespace,
        **{f"attr:{field}": name for field, name in mapping.attributes.items()},
        **{f"const:{field}": value for field, value in mapping.constants.items()},
    }
    _send(mapping.op, values)
    _mappings[mapping.op] = mapping


def register_plugin(
    op: str,
    plugin: str,
    version: str = "1",
    library: str | os.PathLike[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    namespace: str = "",
) -> None:
    """Makes TF-TRT convert every node of type `op` to the TensorRT plugin `plugin`.

    Each plugin field takes the node attribute of the same name. `fields` says otherwise, by field:
    a string names another attribute, a number, a list or bytes is a constant, and None leaves the
    field unset. `library` is loaded first; TensorRT's own plugins need none.
    """
    _library.converter_library()
    if library is not None:
        load_plugin_library(library)
    op_def = op_def_registry.get(op)
    declared = _declared_fields(plugin, str(version), namespace)
    sources = {a.name: a.name for a in (op_def.attr if op_def else ()) if a.name in declared}
    sources.update(fields or {})

    def constant(value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode()
        array = np.asarray(value)
        return array.ravel().tolist() if array.ndim else array.tolist()

    install(
        PluginMapping(
            op,
            plugin,
            str(version),
            namespace,
            None if library is None else os.path.basename(library),
            {f: s for f, s in sources.items() if isinstance(s, str)},
            {
                f: constant(s)
                for f, s in sources.items()
                if s is not None and not isinstance(s, str)
            },
            [f for f, s in sources.items() if s is None],
        )
    )


def unregister_plugin(op: str) -> None:
    """Undoes `register_plugin`: `op` converts as it did before."""
    if _mappings.pop(op, None):
        _send(op, {})
