"""Formats whose headers hold more than can be made up. Each is written as a copy of its source, with other values."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from featcore._base import InputError
from featpipe._commands.images.writers.base import OutputImage, Sink, Writer
from featpipe._commands.images.writers.mapped import MappedValues


@dataclass(frozen=True)
class CopyWriter(Writer):
    name: str
    suffixes: tuple[str, ...]

    def check(self, target: str, image: OutputImage) -> None:
        if image.source.copy_suffixes != self.suffixes:
            raise InputError(
                f"{target} can be written only from a source in {self.name}, which {image.source.path} is not; "
                f"name a {(*image.source.copy_suffixes, '.tif')[0]} or a .npy"
            )
        if image.shape != image.source.shape:
            self.refuse(target, image)

    @contextmanager
    def open(self, path: str, image: OutputImage) -> Iterator[Sink]:
        with MappedValues.temporary(os.path.dirname(path), image.shape, image.dtype) as values:
            yield values
            image.source.write_copy(path, values)

    def kept(self, image: OutputImage) -> Collection[str]:
        return image.geometry.parts
