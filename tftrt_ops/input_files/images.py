"""Reads images, and fits each to the one input of a signature."""

import dataclasses
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tftrt_ops.errors import InputError
from tftrt_ops.input_files.rules import Arrays

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # By the number of channels.
# The axes of an input that is an image, by its rank. The first that suits it is taken.
_LAYOUTS = {4: ("NHWC", "NCHW"), 3: ("HWC", "CHW", "NHW")}


def check_range(pixel_range: Sequence[float] | None) -> None:
    if pixel_range is not None and (
        len(pixel_range) != 2 or not 0 < abs(pixel_range[1] - pixel_range[0]) < math.inf
    ):
        raise InputError(f"A pixel range is two numbers that differ, got {list(pixel_range)}.")


def _decoded(data: bytes) -> Any:
    """Upright, and with 8 bits for each channel. None if it is no image."""
    import PIL.Image
    import PIL.ImageOps

    try:
        image = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(data), formats=_FORMATS))
    except PIL.UnidentifiedImageError:
        return None
    except (OSError, ValueError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(f"the image is damaged or too large ({error})") from None
    if image.mode.startswith("I;16"):  # Pillow's own conversion would clip it.
        return PIL.Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its pixels have no fixed range, so save them as an array")
    return image


def _layout(shape: Sequence[int | None]) -> dict[str, int | None] | None:
    """The sizes by the axes' letters. Channels that are declared decide before free ones."""
    layouts = [dict(zip(axes, shape, strict=True)) for axes in _LAYOUTS.get(len(shape), ())]
    declared = [axes for axes in layouts if axes.get("C") in _MODES]
    gray = [axes for axes in layouts if "C" not in axes and axes["H"] and axes["W"]]
    return next(iter(declared or gray or [a for a in layouts if a.get("C", 1) is None]), None)


@dataclasses.dataclass(frozen=True)
class Image:
    """A sample that takes its size, layout and type from the signature that it is given to."""

    data: bytes = dataclasses.field(repr=False)
    pixel_range: Sequence[float] | None = None

    def for_inputs(self, specs: Mapping[str, Any]) -> Arrays:
        if len(specs) != 1:
            raise InputError(f"an image suits only a lone input, and it has {', '.join(specs)}")
        [(name, spec)] = specs.items()
        shape = None if spec.shape.rank is None else spec.shape.as_list()
        if spec.dtype.name == "string":  # The model decodes it.
            whole = [1] if shape is None else [size or 1 for size in shape]
            return {name: np.broadcast_to(np.array(self.data, object), whole)}
        if (axes := _layout([None] * 4 if shape is None else shape)) is None:
            raise InputError(f"its input {name} has the shape {spec.shape}, which is no image's")
        pixels = self._pixels(axes)
        if self.pixel_range is None and not spec.dtype.is_floating:
            return {name: pixels}
        black, white = self.pixel_range or (0, 1)
        scaled = black + pixels.astype(np.float32) * (white - black) / 255
        return {name: scaled if spec.dtype.is_floating else scaled.round()}

    def _pixels(self, axes: Mapping[str, int | None]) -> NDArray[np.uint8]:
        image = _decoded(self.data).convert(_MODES[axes.get("C", 1) or 3])
        image = image.resize((axes["W"] or image.width, axes["H"] or image.height))
        batch = np.repeat(np.atleast_3d(image)[None], axes.get("N") or 1, axis=0)
        # An axis that this drops has one item.
        return np.asarray(np.einsum(f"NHWC->{''.join(axes)}", batch))


def read(data: bytes, pixel_range: Sequence[float] | None) -> Image | None:
    return None if _decoded(data) is None else Image(data, pixel_range)
