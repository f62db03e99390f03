"""What every coder's kernel shares: its input and output, the search for the best atom, and precision."""

from typing import Any, NamedTuple

import numpy as np

from featcore._kernels.jit import kernel, part
from featcore._kernels.simd import lanes, load, load_float64, rolled, store, total, zeros

DONE = 0
DOUBTFUL = 1
"""Rounding may have decided the answer, so a float32 row is worth coding again in float64."""
CUT_SHORT = 2
"""The budget of steps ran out."""

FAINT = 1e-4
"""Float32 cannot rank correlations that are below this share of the row's norm."""
WEAK_PIVOT = 1e-3
"""Nor fit an atom whose squared distance from the span of the chosen ones is below this."""
CANCELLATION = 30.0
"""Nor trust coefficients whose sizes add up to this many times the row's norm."""

UNSEEN = 1e-12
"""An atom with less than this share of its energy on a row's observed entries is out of that row's sight."""


class MissingValues(NamedTuple):
    """Holds the working memory for rows with missing values, each of which has a Gram matrix of its own.

    Only the few rows of it that belong to chosen atoms are needed, so `need_gram_row` makes them on demand.
    """

    observed: np.ndarray  # (n_rows, n_features); it has no rows when the Gram matrices are given
    columns: np.ndarray  # (n_features, padded): the unit atoms, transposed
    stretch: np.ndarray  # (n_rows, padded): takes them to unit norm over the observed entries
    ridge: float
    made_for: np.ndarray  # (n_atoms,): the row that each Gram row was last made for
    picks: np.ndarray  # (n_features,), scratch
    weights: np.ndarray  # (n_features,), scratch


class CodingProblems(NamedTuple):
    """Holds rows to code, as a kernel sees them: through correlations with atoms scaled to unit norm.

    ``gram`` and ``scales`` have one entry that all rows share, or one for each row. The atom axis
    is padded with zeros to whole vectors.
    """

    gram: np.ndarray  # (1 or n_rows, n_atoms, padded or more)
    scales: np.ndarray  # (1 or n_rows, padded): one over each atom's norm
    correlations: np.ndarray  # (n_rows, padded); a kernel may overwrite them
    norms: np.ndarray  # (n_rows,), float64
    rounding: float  # the relative error of one correlation
    resolution: float  # the same, for the type that the user's rows came in
    budget: int  # the most steps for one row
    missing: MissingValues


class CodeBatch(NamedTuple):
    """Codes in CSR form, and how each row ended."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    status: np.ndarray


@kernel
def row_norms(rows: np.ndarray, out: np.ndarray) -> None:
    """Compute each row's norm, summed in float64, where no float32 value overflows or vanishes when squared."""
    whole = rows.shape[1] - rows.shape[1] % lanes(out)
    for i in range(len(rows)):
        row, squares = rows[i], zeros(out)
        for at in range(0, whole, lanes(out)):
            rolled()
            values = load_float64(row, at)
            squares = squares + values * values
        energy = total(squares)
        for at in range(whole, len(row)):
            energy += np.float64(row[at]) ** 2
        out[i] = np.sqrt(energy)


@part
def own(shared: np.ndarray, row: int) -> Any:
    """Say which entry of ``gram`` or ``scales`` is this row's."""
    return min(np.int64(row), len(shared) - 1)


@part
def less_rows(start: Any, table: np.ndarray, picks: Any, weights: np.ndarray, count: int, at: int) -> Any:
    """Compute ``start − Σ weights[i] · table[picks[i]]``, for the vector of columns that begins at ``at``."""
    for i in range(count):
        rolled()
        start = start - load(table[np.uint32(picks[i])], at) * weights[i]
    return start


@part
def need_gram_row(problems: CodingProblems, row: int, j: int) -> None:
    """Call this before reading atom j's Gram row."""
    missing = problems.missing
    if len(missing.observed) == 0 or missing.made_for[j] == row:
        return
    missing.made_for[j] = row
    out, stretch, count = problems.gram[0, j], missing.stretch[row], 0
    for f in range(len(missing.picks)):
        missing.picks[count], missing.weights[count] = f, -missing.columns[f, j] * stretch[j]
        count += missing.observed[row, f]
    for at in range(0, len(stretch), lanes(out)):
        store(
            out,
            at,
            less_rows(zeros(out), missing.columns, missing.picks, missing.weights, count, at) * load(stretch, at),
        )
    out[j] += missing.ridge * np.float64(problems.scales[row, j]) ** 2


@part
def sum_of_sizes(values: np.ndarray, count: int) -> float:
    size = 0.0
    for i in range(count):
        rolled()
        size += abs(values[i])
    return size


@part
def in_span(pivot: float, fit: np.ndarray, count: int) -> bool:
    """Say whether an atom's squared distance from its ``fit`` by the chosen ones could be rounding, theirs included.

    Atoms often start life in float32, whatever their type now, and fitting their rounding gives huge codes.
    """
    return pivot < WEAK_PIVOT and pivot < 1e-12 * (1 + sum_of_sizes(fit, count)) ** 2


@part
def place_of(j: int, support: np.ndarray, count: int) -> int:
    """Return where atom j is among the chosen ones, or ``count``."""
    place = count
    for i in range(count):
        rolled()
        place = i if support[i] == np.int32(j) else place
    return place


@part
def usable_tol(tol: float, rounding: float, norm: float) -> float:
    """Return the tol that the kernel can test.

    A tol that subtraction from the row's energy cannot resolve is met by fitting all that there is.
    """
    return -np.inf if near_tol(0.0, tol, rounding, norm) else tol


@part
def near_tol(left: float, tol: float, rounding: float, norm: float) -> bool:
    """Say whether a residual energy that was found by subtraction is too close to ``tol`` to call."""
    return abs(left - tol) < 16 * rounding * norm * norm


@part
def write_row(out: CodeBatch, row: int, support: np.ndarray, z: Any, count: int, scales: np.ndarray) -> None:
    """Append one row's code, for the atoms as the user gave them, in the order of their numbers."""
    start = out.indptr[row]
    for i in range(count):
        atom = np.uint32(support[i])
        place = start  # counting smaller numbers sorts without a branch to mispredict
        for other in range(count):
            place += support[other] < support[i]
        out.indices[np.uint64(place)] = atom
        out.data[np.uint64(place)] = z[i] * scales[atom]
    out.indptr[row + 1] = start + count


@kernel
def soft_threshold(correlations: np.ndarray, alpha: float, out: CodeBatch) -> None:
    cut = correlations.dtype.type(alpha)
    place = np.uint64(0)
    for row in range(len(correlations)):
        c = correlations[row]
        for j in range(len(c)):
            # Always write, and keep the entry by moving on: a branch here would be a coin toss.
            out.indices[place] = j
            out.data[place] = c[j] - np.copysign(cut, c[j])
            place += np.uint64(abs(c[j]) > cut)
        out.indptr[row + 1] = place
