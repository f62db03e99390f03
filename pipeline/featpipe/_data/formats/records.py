"""What Parquet and Arrow files have in common: records with an Arrow schema, read in batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

HEAD_RECORDS = 16


class RecordSlicer(Protocol):
    """Reads any records of an open file, without decoding others."""

    @property
    def counts(self) -> list[int]:
        """The records in each of the file's batches."""

    def __call__(self, batch: int, start: int, stop: int, columns: Sequence[str]) -> Any: ...


@dataclass(frozen=True)
class Records(ABC):
    """Describes a file of records. Like any header, it holds only plain values."""

    path: str
    count: int | None  # None if that takes reading the whole file

    @abstractmethod
    def parts(self) -> Sequence[tuple[Any, float]]:
        """List what one task can read by itself, with its share of the records."""

    @abstractmethod
    def batches(self, part: Any, columns: Sequence[str], size: int) -> Iterator[tuple[int, Any]]:
        """Read a part in batches of up to ``size`` records. Yields the number of each one's first record too."""

    @abstractmethod
    def values_in(self, column: str) -> int:
        """Estimate how many single values a column holds."""

    @abstractmethod
    def rival_columns(self, names: Sequence[str], width: int, beside_reals: bool) -> list[str]:
        """Return those of these columns that may be the data, in place of a list of ``width`` numbers."""

    @property
    def is_mapped(self) -> bool:
        """Whether `slicing` works."""
        return False

    def slicing(self) -> AbstractContextManager[RecordSlicer]:
        raise NotImplementedError(f"{self.path} can only be read in order")

    def heads(self, columns: Sequence[str]) -> Iterator[Any]:
        """Yield small batches from the file's start, for as long as they are asked for."""
        return (batch for part, _ in self.parts() for _, batch in self.batches(part, columns, HEAD_RECORDS))


def plain(column: Any) -> Any:
    """Take a column of an extension type, such as Arrow's tensors, as it is stored."""
    return column.storage if isinstance(column, pa.ExtensionArray) else column


def plain_type(kind: Any) -> Any:
    return getattr(kind, "storage_type", kind)


def numbers(column: Any) -> np.ndarray:
    """Convert a column to NumPy. A null becomes NaN."""
    column = plain(column)
    if column.null_count or not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64(), safe=False)
    return column.to_numpy(zero_copy_only=False)


def is_number(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return any(
        test(kind) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    )


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_vector(kind: Any) -> bool:
    return is_list(kind) and is_number(kind.value_type)


def dtype_of(kinds: Sequence[Any]) -> np.dtype:
    are_plain = all(pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in kinds)
    return np.result_type(*{kind.to_pandas_dtype() for kind in kinds}) if are_plain else np.dtype(np.float64)


def lengths_of(lists: Any) -> np.ndarray:
    """Return the length of each list. A null is empty."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()
