"""PNG, JPEG, WebP and BMP, which are held whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from featpipe._commands.images.writers.base import OutputImage, Sink, Writer
from featpipe._data import Photo, colour_profile


@dataclass(frozen=True, eq=False)
class PhotoWriter(Writer):
    name: str
    suffixes: tuple[str, ...]
    options: dict[str, Any]  # for Pillow

    def check(self, target: str, image: OutputImage) -> None:
        shape, axis = image.shape, image.channel_axis
        channels, is_flat = 1 if axis is None else shape[axis], len(shape) == 2 + (axis is not None)
        fits = is_flat and axis in (None, 2) and channels in ((1, 2, 3, 4) if self.name in ("PNG", "WebP") else (1, 3))
        if not (fits and image.dtype.name in ("uint8", "uint16")[: 1 + (self.name == "PNG")]):
            self.refuse(target, image)

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        yield (pixels := np.empty(image.shape, image.dtype))
        if pixels.dtype == np.uint16:  # which Pillow writes only in grey
            Path(path).write_bytes(imagecodecs.png_encode(pixels))
            return
        profile = colour_profile(image.source) if isinstance(image.source, Photo) else None
        picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        picture.save(path, self.name.upper(), **self.options, **{"icc_profile": profile} if profile else {})
