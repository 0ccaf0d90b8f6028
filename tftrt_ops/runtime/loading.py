"""Loads a model, once it is known to be whole and to suit this process."""

import warnings
from collections.abc import Iterable

from tftrt_ops.errors import FallbackError, FallbackWarning, LoadError
from tftrt_ops.model import checksums, files, stored
from tftrt_ops.model.backend import Opened
from tftrt_ops.model.stored import StoredModel
from tftrt_ops.native import host, op_library, tensorrt
from tftrt_ops.ops import mappings
from tftrt_ops.runtime import backends
from tftrt_ops.runtime.model import Model


def require_whole(model: StoredModel) -> None:
    """Raises LoadError, with the file's name, if a converted model is damaged."""
    if model.manifest is None:
        return
    if model.manifest.checksums:
        checksums.require(model.path, model.manifest.checksums)
    elif op_library.has_tftrt():
        checksums.require_fingerprint(model.path)


def _restore_mappings(model: StoredModel) -> None:
    """With no GPU the fallbacks run, so a missing plugin is only a warning."""
    if not model.manifest or not model.manifest.mappings or tensorrt.find() is None:
        return
    for mapping in model.manifest.mappings:
        try:
            mappings.restore(mapping)
        except LoadError as error:
            message = f"The engines of {model.path} cannot run: {error}"
            if host.gpu_name():
                raise LoadError(message) from None
            warnings.warn(message, FallbackWarning, stacklevel=4)


def load_stored(
    model: StoredModel,
    rebuild: bool = True,
    strict: bool = False,
    fast_calls: bool | None = None,
    just_written: bool = False,
) -> Model:
    """The checksums of a model that was `just_written` are not computed a second time."""
    name = model.backend
    backend = backends.get(name) if name else None
    model.require_ops()
    if not just_written:
        require_whole(model)
    if backend is None:
        return Model(Opened(model.load()), model.report, strict)
    if strict and host.gpu_name() is None:
        raise FallbackError("TensorFlow sees no GPU, so the engines' native segments would run.")
    _restore_mappings(model)
    return Model(backend.open_model(model, rebuild, fast_calls, strict), model.report, strict)


def load(
    saved_model_dir: files.PathLike,
    *,
    libraries: Iterable[files.PathLike] = (),
    rebuild: bool = True,
    strict: bool = False,
    fast_calls: bool | None = None,
) -> Model:
    """Loads a SavedModel, after checking that its saved engines suit this GPU and TensorRT.

    An engine that does not is rebuilt, or with `rebuild=False` raises LoadError. `libraries` are
    plugin libraries to load first. With `strict`, a host with no GPU, or a call whose shapes the
    engines do not cover, raises FallbackError. `fast_calls` overrides the choice made at
    conversion.
    """
    model = stored.read(saved_model_dir)
    for path in libraries:
        mappings.load_plugin_library(path)
    return load_stored(model, rebuild, strict, fast_calls)
