"""Joins an existing TensorFlow op to an existing TensorRT plugin."""

import ctypes
import dataclasses
import difflib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from tensorflow.python.framework import op_def_registry

from tftrt_ops.errors import InputError, LoadError, SetupError
from tftrt_ops.native import interface, serialization, tensorrt
from tftrt_ops.native.library import build_info
from tftrt_ops.ops import hosting

# The kinds of node attribute that each type of plugin field takes.
_INTEGERS = ("int", "bool", "list(int)", "list(bool)")
_NUMBERS = ("float", "list(float)", *_INTEGERS)
_TAKES = {
    "char": ("string", "type"),
    **dict.fromkeys(("int8", "int16", "int32"), _INTEGERS),
    **dict.fromkeys(("float16", "float32", "float64"), _NUMBERS),
    "unknown": ("string", "type", *_NUMBERS),  # Declared by name alone: the value decides.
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

    def __post_init__(self) -> None:
        """A manifest may hold anything."""
        names = [self.op, self.plugin, self.version, self.namespace, self.library or ""]
        names += [*self.attributes.values(), *self.omitted]
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"The names of ops, plugins and attributes are strings, got {names}.")
        for field, value in self.constants.items():
            if not isinstance(value, str):
                _constant(field, value)

    def serialized(self) -> bytes:
        """As cc/tensorrt/mapped.h describes it."""
        values: dict[str, serialization.Value] = {
            "plugin": self.plugin,
            "version": self.version,
            "namespace": self.namespace,
            **{f"attr:{field}": name for field, name in self.attributes.items()},
            **{f"const:{field}": value for field, value in self.constants.items()},
        }
        return serialization.serialize(self.op, values)


_mappings: dict[str, PluginMapping] = {}


def registered() -> Mapping[str, PluginMapping]:
    return _mappings


def load_plugin_library(path: str | os.PathLike[str]) -> None:
    """Loads a library whose plugins register themselves, as REGISTER_TENSORRT_PLUGIN does."""
    # Global, so that the library finds TensorRT's getPluginRegistry whether or not it links to it.
    ctypes.CDLL(tensorrt.require().path, os.RTLD_GLOBAL)
    # The loader looks for a bare name on its own search path, and not in the working directory.
    name = os.path.abspath(path) if os.path.isfile(path) else os.fspath(path)
    try:
        ctypes.CDLL(name, os.RTLD_NOW | os.RTLD_NODELETE)
    except OSError as error:
        raise SetupError(f"The plugin library did not load: {error}") from None


def _declared_fields(plugin: str, version: str, namespace: str) -> dict[str, str]:
    tensorrt.require()
    names = (text.encode() for text in (plugin, version, namespace))
    answer = interface.describe_plugin(*names)
    if "error" in answer:
        raise SetupError(answer["error"])
    if "fields" in answer:
        fields: dict[str, str] = answer["fields"]
        return fields
    wanted = f"{namespace}{'::' if namespace else ''}{plugin} v{version}"
    close = difflib.get_close_matches(wanted, answer["registered"], n=1, cutoff=0.7)
    hint = f"Did you mean {close[0]}? " if close else ""
    raise InputError(
        f"TensorRT has no plugin {wanted}. {hint}If a library has it, pass that as library=. "
        f"These are registered: {', '.join(sorted(answer['registered']))}"
    )


def _constant(field: str, value: Any) -> serialization.Value:
    """`value` as plain data, which a manifest can hold."""
    try:
        if isinstance(value, bytes):
            return value.decode()
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            plain: serialization.Value = (array.ravel() if array.ndim else array).tolist()
            return plain
    except ValueError:
        pass
    raise TypeError(
        f"The field {field} takes an attribute's name, numbers, UTF-8 bytes or None, got {value!r}."
    )


def _kind_of(constant: Any) -> str:
    if isinstance(constant, str):
        return "string"
    array = np.asarray(constant)
    return "int" if array.dtype.kind in "biu" or not array.size else "float"


def _check_range(field: str, declared: str, constant: Any) -> None:
    if _kind_of(constant) == "int" and (declared.startswith("int") or declared == "unknown"):
        limits = np.iinfo("int32" if declared == "unknown" else declared)
        if outside := [n for n in np.ravel(constant).tolist() if not limits.min <= n <= limits.max]:
            raise InputError(
                f"The field {field} is {limits.dtype}, which cannot hold {outside[0]}."
            )


def _check(mapping: PluginMapping) -> None:
    op_def = op_def_registry.get(mapping.op)
    if op_def is None:
        raise InputError(f"TensorFlow has no op {mapping.op}. Load its library first.")
    if mapping.op in interface.ops():
        raise InputError(f"{mapping.op} has a definition, so it is its own plugin already.")
    attrs = {attr.name: attr.type for attr in op_def.attr}
    declared = _declared_fields(mapping.plugin, mapping.version, mapping.namespace)
    available = (
        f"{mapping.plugin} has the fields {declared or 'none'}, and {mapping.op} has the "
        f"attributes {attrs or 'none'}."
    )
    given = {*mapping.attributes, *mapping.constants, *mapping.omitted}
    if unknown := sorted(given - declared.keys()):
        raise InputError(f"No field is named {', '.join(unknown)}. {available}")
    if missing := sorted(declared.keys() - given):
        raise InputError(
            f"Nothing sets the field {', '.join(missing)}. Name an attribute, a constant or None "
            f"for it in fields=. {available}"
        )
    if unknown := sorted(set(mapping.attributes.values()) - attrs.keys()):
        raise InputError(f"No attribute is named {', '.join(unknown)}. {available}")
    kinds = {field: attrs[name] for field, name in mapping.attributes.items()}
    kinds.update({field: _kind_of(value) for field, value in mapping.constants.items()})
    for field, kind in kinds.items():
        if kind not in _TAKES.get(declared[field], ()):
            raise TypeError(f"The field {field} is {declared[field]}, not {kind}. {available}")
    for field, value in mapping.constants.items():
        _check_range(field, declared[field], value)


def _tell_tftrt(serialized: bytes) -> None:
    if build_info()["tftrt"] and (error := interface.map_plugin(serialized)):
        raise InputError(error)


def install(mapping: PluginMapping) -> None:
    _check(mapping)
    _tell_tftrt(mapping.serialized())
    _mappings[mapping.op] = mapping


def restore(recorded: PluginMapping) -> None:
    """Installs the mapping that a model recorded. Raises LoadError with what is missing."""
    present = _mappings.get(recorded.op)
    if present is not None:
        if dataclasses.replace(present, library=recorded.library) != recorded:
            raise LoadError(
                f"it converts {recorded.op} to {_describe(recorded)}, but this process converts it "
                f"to {_describe(present)}. Call unregister_plugin({recorded.op!r}) first."
            )
        return
    try:
        _declared_fields(recorded.plugin, recorded.version, recorded.namespace)
    except ValueError:
        raise LoadError(
            f"it needs the plugin {recorded.plugin} v{recorded.version} from "
            f"{recorded.library or 'a library'}, which is not loaded. Pass the library's path in "
            "libraries=, or with --import a module that calls register_plugin."
        ) from None
    try:
        install(recorded)
    except (ValueError, TypeError) as error:
        raise LoadError(f"its record of {recorded.plugin} does not fit here. {error}") from None


def _describe(mapping: PluginMapping) -> str:
    fields = {**mapping.attributes, **mapping.constants, **dict.fromkeys(mapping.omitted)}
    return f"{mapping.plugin} v{mapping.version} with the fields {fields}"


def register_plugin(
    op: str,
    plugin: str,
    version: str = "1",
    library: str | os.PathLike[str] | None = None,
    fields: Mapping[str, Any] | None = None,
    namespace: str = "",
) -> None:
    """Makes conversion turn every node of type `op` into the TensorRT plugin `plugin`.

    Each plugin field takes the node attribute of the same name. `fields` says otherwise, by field:
    a string names another attribute, a number, a list or bytes is a constant, and None leaves the
    field unset. `library` is loaded first; TensorRT's own plugins need none.
    """
    if library is not None:
        load_plugin_library(library)
    op_def = op_def_registry.get(op)
    declared = _declared_fields(plugin, str(version), namespace)
    sources = {a.name: a.name for a in (op_def.attr if op_def else ()) if a.name in declared}
    sources.update(fields or {})
    omitted = sorted(field for field, source in sources.items() if source is None)
    attributes = {field: source for field, source in sources.items() if isinstance(source, str)}
    constants = {
        field: _constant(field, source)
        for field, source in sources.items()
        if field not in attributes and field not in omitted
    }
    file = None if library is None else os.path.basename(library)
    install(
        PluginMapping(op, plugin, str(version), namespace, file, attributes, constants, omitted)
    )


def unregister_plugin(op: str) -> None:
    """Undoes `register_plugin` and `host_op`: `op` converts as it did before."""
    hosting.forget(op)
    if _mappings.pop(op, None):
        _tell_tftrt(serialization.serialize(op, {}))
