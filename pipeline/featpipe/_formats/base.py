"""What every format's reader gives and takes, and how its failures are told."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from featcore._checks import InputError
from featcore._images import Box, full_scale
from featcore._storage import as_network_fault
from featpipe._stores import MissingChunk

CHANNEL_NAMES = ("c", "ch", "channel", "channels", "band", "bands", "wavelength", "rgb")
"""Axes that a file gives one of these names hold the channels."""


class Unreadable(InputError):
    """The file itself is at fault, so a run file may say to skip it."""


class Unclear(InputError):
    """The file can be read in several ways. With ``keys`` in the run file, it would be read in a likely one."""

    def __init__(self, message: str, keys: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.keys = keys or {}


@contextmanager
def reading(path: object, where: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise explained(error, path, where) from None


def explained(error: Exception, path: object, where: str = "", missing_hint: str = "") -> Exception:
    """Whatever a reader raised for a bad file, as one message that names the file."""
    if isinstance(error := as_network_fault(error, path), InputError | MemoryError | ConnectionError | TimeoutError):
        return error
    if isinstance(error, MissingChunk):
        return Unreadable(f"{path} lacks its chunk {error}{where}{missing_hint}")
    return Unreadable(f"{path} is damaged or unreadable{where}: {' '.join(str(error).split()) or type(error).__name__}")


@dataclass(frozen=True)
class Options:
    """The keys of a run file that say how files are read."""

    array: str | None = None
    mask_nan: bool = False
    allow_missing_chunks: bool = False
    skip_unreadable: bool = False
    columns: list[str | int] | None = None
    ignore: list[str | int] | None = None
    labels: str | int | None = None
    transpose: bool = False
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0


@dataclass(frozen=True)
class Stored:
    """An array in a file, known from its header. It is small, so it can go to the worker that reads the values."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype  # of the values that `read` gives

    kind: ClassVar[Literal["photo", "sound", "array"]] = "array"

    def read(self, box: Box) -> np.ndarray:
        """The values in a box. A photo's channels come whole, and may be followed by alpha."""
        raise NotImplementedError

    @property
    def name(self) -> str:
        return self.path

    @property
    def chunks(self) -> tuple[int, ...]:
        """The least that is decoded at once."""
        return self.shape

    @property
    def chunk_bytes(self) -> int:
        return math.prod(map(min, self.chunks, self.shape)) * self.dtype.itemsize

    @property
    def opens_quickly(self) -> bool:
        """Whether it is worth opening for a few chunks."""
        return True

    @property
    def axes(self) -> tuple[str, ...]:
        """In lower case, where the file names them."""
        return ()

    @property
    def white(self) -> float:
        """The value that stands for 1 in a patch. Wider integers are counts, and have no full scale."""
        return full_scale(self.dtype)

    @property
    def whole(self) -> Box:
        return tuple(slice(0, length) for length in self.shape)


def read_box(stored: Stored, box: Box, where: str = "") -> np.ndarray:
    """`Stored.read`, checked."""
    try:
        values = stored.read(box)
    except Exception as error:
        hint = "; if it was left out for holding only the fill value, set allow_missing_chunks"
        raise explained(error, stored.path, where, "" if getattr(stored, "notes", None) else hint) from None
    for part, length in zip(
        box[:-1] if stored.kind == "photo" and stored.axes[-1] == "c" else box, values.shape, strict=False
    ):
        if length != part.stop - part.start:
            raise Unreadable(f"{stored.path} is cut short, or it changed while it was being read")
    return values


def choose_array(path: str, shapes: Mapping[str, tuple[int, ...]], options: Options) -> str:
    """Among a file's arrays of numbers: the one that the run file names, or the only one that can be the data."""
    if options.array is not None:
        if (name := options.array.strip("/")) not in shapes:
            raise InputError(f"{path} has no array of numbers named {options.array!r}; it has {listed(shapes)}")
        return name
    shapes = {name: shape for name, shape in shapes.items() if name != options.labels}
    # Vectors and single numbers beside a matrix describe it: coordinates, labels, a sample rate.
    ranks = {name: (min(sum(n != 1 for n in shape), 2), len(shape) > 1) for name, shape in shapes.items()}
    best = {name: shape for name, shape in shapes.items() if ranks[name] == max(ranks.values())}
    if not best:
        raise Unreadable(f"{path} holds no array of real numbers")
    largest = max(best, key=lambda name: math.prod(best[name]))
    if len(best) > 1:
        advice = f"name one in the run file, such as array = {largest!r}"
        raise Unclear(f"{path} holds several arrays: {listed(best)}; {advice}", {"array": largest})
    return largest


def listed(shapes: Mapping[str, tuple[int, ...]]) -> str:
    return some([f"{name} ({by(shape) or 'one value'})" for name, shape in shapes.items()], 8) or "none"


def some(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def by(shape: tuple[object, ...]) -> str:
    return "×".join(map(str, shape))
