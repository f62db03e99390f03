"""Summing up many codes: for each cell of an image, or for each atom."""

import numpy as np

from featcore._kernels.jit import kernel
from featcore._kernels.parts import CodeBatch


@kernel
def pool(codes: CodeBatch, cells: np.ndarray, by_max: bool, out: np.ndarray) -> None:
    """Add each code's sizes to its cell, or raise the cell to them. ``out`` is (cells, 1 or 2 signs, atoms)."""
    for row in range(len(cells)):
        cell = out[cells[row]]
        for entry in range(np.uint64(codes.indptr[row]), np.uint64(codes.indptr[row + 1])):
            value, atom = codes.data[entry], np.uint32(codes.indices[entry])
            part = cell[np.uint32((len(cell) - 1) * (value < 0))]
            part[atom] = max(part[atom], abs(value)) if by_max else part[atom] + abs(value)


@kernel
def largest_coefficients(codes: CodeBatch, values: np.ndarray, rows: np.ndarray) -> None:
    """Find each of the first atoms' largest coefficients and their rows, in falling order of size."""
    last = values.shape[1] - 1
    for row in range(len(codes.status)):
        for entry in range(codes.indptr[row], codes.indptr[row + 1]):
            value, atom, place = codes.data[entry], codes.indices[entry], last
            if atom < len(values) and abs(value) > abs(values[atom, last]):
                while place and abs(value) > abs(values[atom, place - 1]):
                    values[atom, place], rows[atom, place] = values[atom, place - 1], rows[atom, place - 1]
                    place -= 1
                values[atom, place], rows[atom, place] = value, row
