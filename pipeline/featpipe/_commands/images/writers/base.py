"""The interface of a format that is written: a `Writer` opens a file for an `OutputImage`."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import NoReturn, Protocol

import numpy as np

from featcore._base import InputError
from featcore._images import Box, Geometry
from featpipe._base import reporting_damage, shape_text
from featpipe._data import StoredArray


@dataclass(frozen=True)
class OutputImage:
    """Describes an image that is to be written. It lies where its ``source`` does, and may have further axes."""

    source: StoredArray
    shape: tuple[int, ...]
    dtype: np.dtype  # in this machine's byte order
    axes: tuple[str, ...]  # their names, if it has any
    channel_axis: int | None
    white: float
    has_alpha: bool = False
    is_map: bool = False  # whether it holds another quantity than its source, such as codes
    keeps_floats: bool = False  # whether it stays in floats where the format has them, though its source was rounded

    @cached_property
    def geometry(self) -> Geometry:
        with reporting_damage(self.source.path):
            return self.source.geometry()

    def order_of(self, names: Sequence[str]) -> tuple[int, ...]:
        """Sort the axes as ``names`` are. They stay as they are unless each has one of those names."""
        if len(self.axes) != len(self.shape) or not set(self.axes) <= set(names):
            return tuple(range(len(self.shape)))
        return tuple(sorted(range(len(self.shape)), key=lambda axis: names.index(self.axes[axis])))


class Sink(Protocol):
    def __setitem__(self, box: Box, values: np.ndarray) -> None: ...


class Writer(ABC):
    """Writes one format."""

    name: str  # it keeps all of a `Geometry` that has this as its form
    suffixes: tuple[str, ...]
    library: str | None = None  # from the formats extra
    is_folder: bool = False

    def check(self, target: str, image: OutputImage) -> None:
        """Refuse an image that the format cannot hold. It comes before any work, and so must not read the geometry."""
        if self.library and not find_spec(self.library):
            raise InputError(f"{target} needs {self.library}, of the formats extra: pip install '.[formats]'")

    @abstractmethod
    def open(self, path: str, image: OutputImage) -> AbstractContextManager[Sink]:
        """Give what takes the values. At the block's end the file is whole, and any companions are beside it.

        The path is a local one in an empty folder. For a format that `is_folder`, it may be a URL.
        """

    def channels_go(self, image: OutputImage) -> int:
        """Say where a new axis of channels goes, among the axes of an image that has none."""
        return len(image.shape)

    def kept(self, image: OutputImage) -> Collection[str]:
        """Name the parts that it keeps of another format's geometry."""
        return ()

    def lost(self, image: OutputImage) -> list[str]:
        if image.geometry.form == self.name:
            return []
        return [part for part in image.geometry.parts if part not in self.kept(image)]

    def refuse(self, target: str, image: OutputImage, instead: str = "a .tif or a .npy") -> NoReturn:
        values = f"{shape_text(image.shape)} values of {image.dtype.name}"
        raise InputError(f"{target} cannot hold {values} as {self.name}; name {instead}")
