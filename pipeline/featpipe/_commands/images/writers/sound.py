"""WAV and FLAC, at the source's rate, and in its kind of sample if the format has it."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import numpy as np
import soundfile

from featcore._base import InputError
from featcore._images import tiles
from featpipe._commands.images.writers.base import OutputImage, Sink, Writer
from featpipe._commands.images.writers.mapped import MappedValues

_FLAC_CHANNELS, _FLAC_RATE = 8, 655_350

_FLOATS = ("FLOAT", "DOUBLE")

_WAV_BYTES = 2**32 - 2**12
"""More take RF64."""


class SoundWriter(Writer):
    def __init__(self, name: str) -> None:
        self.name, self.suffixes = name, (f".{name.lower()}",)

    def check(self, target: str, image: OutputImage) -> None:
        source = image.source
        if not isinstance(source.sample_rate, int):
            raise InputError(f"{target} needs a sample rate in whole hertz, which {source.path} lacks; name a .npy")
        # FLAC holds only −1 to 1, and codes, errors and a recording's physical units go beyond that.
        is_too_much = image.shape[-1] > _FLAC_CHANNELS or source.sample_rate > _FLAC_RATE or source.channel_names
        if len(image.shape) != 2 or (self.name == "FLAC" and (is_too_much or image.is_map)):
            self.refuse(target, image, "a .wav or a .npy")

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        subtype = image.geometry.header
        # A lossy codec would also pad the length to whole blocks.
        if not (subtype and subtype.startswith(("PCM", *_FLOATS)) and soundfile.check_format(self.name, subtype)):
            subtype = "FLOAT" if self.name == "WAV" else "PCM_24"
        if image.keeps_floats and self.name == "WAV":
            subtype = "DOUBLE" if image.dtype == np.float64 else "FLOAT"
        with MappedValues.temporary(os.path.dirname(path), image.shape, image.dtype) as values:
            yield values
            form = "RF64" if self.name == "WAV" and os.path.getsize(values.path) > _WAV_BYTES else self.name
            with soundfile.SoundFile(path, "w", image.source.sample_rate, image.shape[1], subtype, format=form) as file:
                for box in tiles(image.shape, (2**18, image.shape[1])):
                    file.write(values[box] if subtype in _FLOATS else _rounded(values[box], subtype))

    def kept(self, image: OutputImage) -> Collection[str]:
        return ("sample rate",)


def _rounded(samples: np.ndarray, subtype: str) -> np.ndarray:
    """Round to a PCM's steps, as the upper bits of 32. libsndfile would round some kinds down."""
    top = 2 ** (int(subtype.lstrip("PCM_SU")) - 1)
    steps = np.rint(np.nan_to_num(samples.astype(np.float64)) * top)
    return (np.clip(steps, -top, top - 1) * (2**31 // top)).astype(np.int32)
