"""A matrix with a row for each pixel, as the image that it was made from."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from featcore._base import InputError
from featcore._images import Box
from featpipe._base import shape_text
from featpipe._data import StoredArray, read_box


@dataclass(frozen=True)
class FoldedMatrix(StoredArray):
    """Reads (pixels, bands), or its transpose, as an image with its bands last."""

    matrix: StoredArray
    is_transposed: bool
    order: Literal["C", "F"]

    @classmethod
    def of(cls, matrix: StoredArray, extent: tuple[int, ...], n_bands: int, order: Literal["C", "F"] | None) -> Self:
        """Fold a matrix. By default its pixels go row by row, and in a MATLAB file column by column, as there."""
        wanted = math.prod(extent), n_bands
        if matrix.shape not in (wanted, wanted[::-1]):
            raise InputError(
                f"for the shape {shape_text(extent)}, {matrix.path} must have {wanted[0]:,} pixels of the model's "
                f"{n_bands:,} features, and it is {shape_text(matrix.shape)}"
            )
        order = order or ("F" if matrix.path.lower().endswith(".mat") else "C")
        return cls(matrix.path, (*extent, n_bands), matrix.dtype, matrix, matrix.shape != wanted, order)

    @property
    def white(self) -> float:
        return self.matrix.white

    @property
    def chunks(self) -> tuple[int, ...]:
        is_one_chunk = self.matrix.chunks == self.matrix.shape
        return self.shape if is_one_chunk else (*[1] * (len(self.shape) - 1), self.shape[-1])

    def read(self, box: Box) -> np.ndarray:
        places = np.ix_(*(np.arange(part.start, part.stop) for part in box[:-1]))
        numbers = np.ravel_multi_index(places, self.shape[:-1], order=self.order)
        if numbers.ndim == 1 or self.chunks == self.shape:
            return self._pixels(numbers, box[-1])
        slowest = -1 if self.order == "F" else 0  # a step along it passes over pixels that the box does not need
        lines = [self._pixels(line, box[-1]) for line in np.moveaxis(numbers, slowest, 0)]
        return np.stack(lines, slowest % numbers.ndim)

    def _pixels(self, numbers: np.ndarray, bands: slice) -> np.ndarray:
        span = slice(int(numbers.min()), int(numbers.max()) + 1)
        rows = read_box(self.matrix, (bands, span)).T if self.is_transposed else read_box(self.matrix, (span, bands))
        return rows[numbers - span.start]
