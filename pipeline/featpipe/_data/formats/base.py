"""The interface of a file format: a `Reader` parses a header, and the `StoredArray` that it gives reads values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from featcore._base import DamagedFileError, Hint, InputError
from featcore._images import Box, Geometry, full_scale
from featpipe._base import as_damage, shape_text
from featpipe._config import ReadOptions

Family = Literal["photos", "sound", "arrays", "tables"]

CHANNEL_NAMES = ("c", "ch", "channel", "channels", "band", "bands", "wavelength", "rgb")
"""Axes that a file gives one of these names hold the channels."""

_IN_THE_EXTRA = ("edfio", "mrcfile", "netCDF4", "nibabel", "pydicom", "wfdb")


@dataclass(frozen=True)
class StoredArray(ABC):
    """A handle to an array in a file, which is built from the header and reads parts of the array on demand.

    A `Reader` returns instances of a frozen subclass. They are sent to workers and stored in checkpoints, so the fields
    must be a few plain values, such as an offset, and never an open file or the data. A subclass must implement
    ``read``, and may override ``chunks``, ``axes`` and ``white``. The other members are for the built-in readers, and
    may change.

    Attributes
    ----------
    path : str
        A local path or a URL.
    shape : tuple of int
        The shape of the array.
    dtype : dtype
        The dtype of the values that ``read`` returns.
    """

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def __post_init__(self) -> None:
        # As plain values, which a checkpoint can hold, though a reader may give NumPy's integers or a type's name.
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))

    @abstractmethod
    def read(self, box: Box) -> np.ndarray:
        """Return the values in ``box``, a tuple with one ``slice(start, stop)`` per axis.

        Exceptions are treated like those of a `Reader`.
        """

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of the smallest block that can be decoded at once.

        By default it is the whole array, so the file is read once and copied.
        """
        return self.shape

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the axes in lower case, such as ``("y", "x", "c")``, if the file gives any."""
        return ()

    @property
    def stored_dtype(self) -> np.dtype:
        """The type that its values were rounded to, which `read` may have widened or scaled."""
        return self.dtype

    @property
    def white(self) -> float:
        """The value that is scaled to 1 in patches: by default the full scale of 8- and 16-bit integers, else 1."""
        return full_scale(self.dtype)

    # What follows suits any array, and the built-in readers refine it.

    kind: ClassVar[Literal["photo", "sound", "array"]] = "array"
    """A photo's channels are read whole, and may be followed by alpha."""

    @property
    def name(self) -> str:
        """The name in messages and origins, which tells several arrays of one file apart."""
        return self.path

    @property
    def inner_name(self) -> str:
        """The array's name within its file, if it has one."""
        return ""

    @property
    def dataset_notes(self) -> dict[str, Any]:
        """The notes that featcore left on it, if it is one of featcore's own datasets."""
        return {}

    @property
    def sample_rate(self) -> float | None:
        return None

    @property
    def channel_names(self) -> tuple[str, ...]:
        """The names of a recording's channels, each with its unit."""
        return ()

    @property
    def patch_axes(self) -> tuple[int, ...]:
        """The axes that patches span, if the format sets some apart from time or from unrelated images."""
        return ()

    @property
    def copy_suffixes(self) -> tuple[str, ...]:
        """The suffixes of the format that `write_copy` writes, if it does."""
        return ()

    @property
    def is_planar(self) -> bool:
        """Whether its channels are stored as slices would be."""
        return False

    @property
    def is_shallow(self) -> bool:
        """Whether 8 bits hold all that it shows, though its values have another full scale."""
        return False

    @property
    def opens_quickly(self) -> bool:
        """Whether it is worth opening for a few chunks."""
        return True

    @property
    def decodes_slowly(self) -> bool:
        """Whether it is worth unpacking to a disk, for work that reads each chunk many times."""
        return False

    @property
    def chunk_bytes(self) -> int:
        return math.prod(map(min, self.chunks, self.shape)) * self.dtype.itemsize

    @property
    def whole(self) -> Box:
        return tuple(slice(0, length) for length in self.shape)

    def lacks_chunks(self) -> bool:
        return False

    def allowing_missing_chunks(self) -> Self:
        return self

    def in_channel_order(self, names: Sequence[str], whose: str) -> Self:
        """Put a recording's channels in this order, or refuse others. ``whose`` says where the names are from."""
        return self

    def geometry(self) -> Geometry:
        """Read what the file says of where its values lie."""
        return Geometry()

    def write_copy(self, path: str, values: Any) -> None:
        """Write the file again with other values, which are sliced as an array is. Its companions go beside it."""
        raise NotImplementedError


@dataclass(frozen=True)
class Reader:
    """A reader for one file format.

    Register it in the entry-point group `featcore.readers`, once for each file suffix.

    Attributes
    ----------
    name
        The format's name, for messages.
    read_headers
        A function ``read_headers(path, options)`` that returns a list of `StoredArray` objects, usually one, without
        reading their values. ``path`` is a local path or a URL, either of which ``fsspec.open`` accepts, and
        ``options`` is a `ReadOptions`. Raise an `InputError` to reject the file. Any other exception is reported as a
        damaged file, unless an outage or denied access caused it.
    family
        The kind of data. ``"arrays"`` are used as rows or cut into patches. The other families are for the built-in
        readers.
    """

    name: str
    read_headers: Callable[[str, ReadOptions], Sequence[Any]]
    family: Family = "arrays"

    # What follows serves the built-in readers, and may change.

    gives_way: ClassVar[bool] = False
    """Whether a folder's files of this format are passed over if it also holds data in another format."""

    def grouped(self, paths: Sequence[str]) -> list[tuple["Reader", tuple[str, ...]]]:
        """Group a folder's files into the sets that are read together. Files left out are taken to hold no data."""
        return [(self, (path,)) for path in paths]

    def recognized(self, paths: Sequence[str]) -> list[str]:
        """Return those of ``paths``, a folder's files with no known suffix, that are in this format."""
        return []


@contextmanager
def needing_the_extra(path: str) -> Iterator[None]:
    """Name the extra if a format's library is absent. That is no damage, so the file is never skipped for it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := str(error.name).partition(".")[0]) not in _IN_THE_EXTRA:
            raise
        raise InputError(f"{path} needs {library}, of the formats extra: pip install '.[formats]'", path=path) from None


def read_box(stored: StoredArray, box: Box, where: str = "") -> np.ndarray:
    """Read a box of an array, and check that all of it came."""
    try:
        with needing_the_extra(stored.path):
            values = np.asarray(stored.read(box))
    except Exception as error:
        hint = Hint(
            "allow_missing_chunks", "if it was left out for holding only the fill value, set allow_missing_chunks"
        )
        raise as_damage(error, stored.path, where, None if stored.dataset_notes else hint) from None
    for part, length in zip(
        box[:-1] if stored.kind == "photo" and stored.axes[-1] == "c" else box, values.shape, strict=False
    ):
        if length != part.stop - part.start:
            asked = shape_text(tuple(each.stop - each.start for each in box))
            found = f"{type(stored).__name__}.read gave {shape_text(values.shape)} values for a box of {asked}"
            raise DamagedFileError(stored.path, f"is cut short, or it changed while it was being read ({found})")
    return values
