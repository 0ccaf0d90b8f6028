"""Writes a whole signature as an ONNX file."""

from pathlib import Path

import onnx

from tftrt_ops.compiler.planning.whole import lower_whole
from tftrt_ops.compiler.saved import plain
from tftrt_ops.compiler.saved.read import Reader
from tftrt_ops.errors import InputError
from tftrt_ops.model import files, signatures, stored
from tftrt_ops.model.settings import Settings

_LARGEST_FILE = 2**31 - 1  # Protobuf's limit.


def _lowered(model: stored.StoredModel, signature: str | None, plugins: bool) -> onnx.ModelProto:
    if model.backend:
        raise InputError(
            f"{model.path} is converted already. Give the model that it was made from."
        )
    model.require_ops()
    reader = Reader(model)
    key = signatures.default_key(reader.keys) if signature is None else signature
    signatures.require_keys([key], reader.keys)
    read = reader.signature(key)
    outputs = {name: read.flat.fetches[index] for name, index in read.outputs.items()}
    return lower_whole(read.flat, read.inputs, outputs, Settings(), plugins)


def export_onnx(
    model_dir: files.PathLike,
    path: files.PathLike,
    signature: str | None = None,
    plugins: bool = True,
) -> None:
    """Writes one signature, by default the default one, as ONNX with its weights and its names.

    Without `plugins` the file holds standard ops only. If a node cannot be written as ONNX,
    ConversionError names it and `path` stays as it was.
    """
    target = Path(path)
    files.check_output_file(target, "model.onnx")
    model = _lowered(plain.without_tftrt(stored.read(model_dir)), signature, plugins)
    if sum(tensor.ByteSize() for tensor in model.graph.initializer) > _LARGEST_FILE:
        raise InputError(f"The weights of {model_dir} pass the 2 GB that an ONNX file can hold.")
    files.replace(target, model.SerializeToString())
