"""The inner loops of a top-k autoencoder's step, which touch only the units that fired."""

from typing import NamedTuple

import numpy as np

from featcore._kernels.candidates import dot
from featcore._kernels.jit import kernel
from featcore._kernels.screening import RoundedAtoms, Rounding, round_atom
from featcore._kernels.sparse_products import fetch_ahead, take_away

LONGEST = 10.0
"""A unit that seldom fires takes long steps when it does, but no longer than so many usual ones."""


class SparseProduct(NamedTuple):
    """Stands for a CSR matrix times a table."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    table: np.ndarray


class UnitStep(NamedTuple):
    """Says how a matrix's rows move."""

    squares: np.ndarray  # for each unit, the running mean of its gradient's mean square
    columns: np.ndarray  # what each feature's gradient is multiplied by
    rate: float
    number: int  # of this step, from 1
    keeps_length: bool  # whether the rows have unit length


@kernel
def decode(units: np.ndarray, values: np.ndarray, atoms: np.ndarray, left: np.ndarray, slopes: np.ndarray) -> None:
    """Subtract each row's code from ``left``, and correlate the rest with the code's atoms while those are in cache."""
    for row in range(len(units)):
        take_away(left[row], atoms, units[row], values[row])
        for i in range(slopes.shape[1]):
            fetch_ahead(atoms[np.uint32(units[min(row + 1, len(units) - 1), i])])
            slopes[row, i] = dot(left[row], atoms[np.uint32(units[row, i])]) if values[row, i] else 0


@kernel
def move_units(
    downhill: SparseProduct,
    matrix: np.ndarray,
    first: int,
    last: int,
    rule: UnitStep,
    step: np.ndarray,
    work: Rounding | None,
    rounded: RoundedAtoms | None,
) -> None:
    """Move those of these rows that have a gradient, and bring their ``rounded`` copies up to date.

    ``downhill`` is minus the gradient, which is never whole: ``step`` is scratch for one row of it.
    """
    real, correction = step.dtype.type, 1 / (1 - 0.999**rule.number)
    for j in range(first, last):
        row, start, stop = matrix[j], downhill.indptr[j], downhill.indptr[j + 1]
        rule.squares[j] = 0.999 * rule.squares[j] + 1e-30  # never subnormal, which is very slow
        if start == stop:
            continue
        fetch_ahead(row)
        for f in range(len(step)):
            step[f] = 0
        take_away(step, downhill.table, downhill.indices[start:stop], downhill.data[start:stop])
        along = dot(step, row) if rule.keeps_length else real(0)
        for f in range(len(step)):
            step[f] = (step[f] - along * row[f]) * rule.columns[f]
        square = dot(step, step) / len(step)
        rule.squares[j] += 0.001 * square
        pace = real(rule.rate / (max(np.sqrt(rule.squares[j] * correction), np.sqrt(square) / LONGEST) + 1e-10))
        for f in range(len(step)):
            row[f] -= pace * step[f]
        if rule.keeps_length:
            scale = real(1 / max(np.sqrt(dot(row, row)), 1e-30))
            for f in range(len(step)):
                row[f] *= scale
        if rounded is not None:
            round_atom(row, 1.0, j, work, rounded)
