"""Coding rows against fixed atoms: tiles, the choice of path, and a second opinion in float64."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from featcore._checks import InputError, warn_of
from featcore._coding import pieces
from featcore._coding.atoms import gram_of, holes_of, no_holes, norms_of, reciprocal, stretch_to_unit, writable_view
from featcore._coding.coder import Coder, check_coder, typical_norm
from featcore._coding.working_set import code_without_gram
from featcore._kernels.parts import CUT_SHORT, DOUBTFUL, Problems, Solutions
from featcore._kernels.simd import aligned, padded
from featcore._rows import ArrayRows, Rows, as_matrix, checked
from featcore._threads import serial_blas, thread_count, threaded_map

GRAM_LIMIT = 512 * 2**20
"""The most bytes that a Gram matrix may take. Larger dictionaries are coded without one."""

TILE_ROWS = 4_096
"""The most rows whose correlations are made by one matrix product. With fewer, Python's share of the time shows."""

_CACHED_ATOMS = 4 * 2**20
"""With holes, each chosen atom costs a pass over all atoms, which is quick while they fit in this many bytes."""

_TASK_ROWS = TILE_ROWS
_SAMPLE_ROWS = 1_024


class Encoder:
    """Atoms and a coder, ready to code rows of one type. Threads may share it.

    What is derived from the atoms is made on first use and is never pickled, so an encoder travels
    to a worker at the size of its atoms.
    """

    def __init__(
        self, atoms: np.ndarray, coder: Coder, dtype: np.dtype, source: np.dtype | None = None, lean: bool = False
    ) -> None:
        """A ``lean`` one is for a few rows, which are not worth a large Gram matrix."""
        self._lean = lean
        self.atoms, self.coder, self.dtype = writable_view(atoms), coder, dtype
        self._source = dtype if source is None else source  # what the rows came as
        self._made: dict[str, Any] = {}
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Encoder, (self.atoms, self.coder, self.dtype, self._source, self._lean)

    def code(self, rows: np.ndarray, holes: bool = False) -> Solutions:
        """Code rows that have been checked. With ``holes``, a NaN is a missing value."""
        n_atoms, size = len(self.atoms), self.dtype.itemsize
        too_large = n_atoms * padded(n_atoms, self.dtype) * size > GRAM_LIMIT // (16 if self._lean else 1)
        tile = min(TILE_ROWS if n_atoms <= 256 else TILE_ROWS // 4, max(32, 2**23 // n_atoms))
        tiles = [rows[start : start + tile] for start in range(0, max(len(rows), 1), tile)]
        with serial_blas():
            if self.coder._uses_gram and (too_large or (holes and self.atoms.size * size > _CACHED_ATOMS)):
                unit, resolution = self._once("_unit")[0], float(np.finfo(self._source).eps)
                found = pieces.joined([code_without_gram(t, self.atoms, unit, self.coder, resolution) for t in tiles])
            else:
                found = pieces.joined([self._code_tile(part, holes) for part in tiles])
            return self._settle_doubts(rows, holes, found) if self.dtype == np.float32 else found

    def _once(self, maker: str) -> Any:
        with self._lock:
            if maker not in self._made:
                self._made[maker] = getattr(self, maker)()
            return self._made[maker]

    def _unit(self) -> tuple[np.ndarray, np.ndarray]:
        """The atoms at unit norm and the factors that took them there, padded to whole vectors."""
        n_atoms, n_features = self.atoms.shape
        factors = reciprocal(norms_of(self.atoms)) if self.coder._uses_gram else np.ones(n_atoms)
        unit = np.zeros((padded(n_atoms, self.dtype), n_features), self.dtype)
        np.multiply(self.atoms, factors[:, None], out=unit[:n_atoms], casting="same_kind")
        scales = aligned((1, len(unit)), self.dtype, np.zeros)
        scales[0, :n_atoms] = factors
        return unit, scales

    def _gram(self) -> np.ndarray:
        unit, scales = self._once("_unit")
        return gram_of(unit[None, : len(self.atoms) if self.coder._uses_gram else 0], scales, self.coder)

    def _precise(self) -> "Encoder":
        lean = self._lean or len(self.atoms) ** 2 * 8 >= GRAM_LIMIT // 2
        return Encoder(self.atoms, self.coder, np.dtype(np.float64), self.dtype, lean)

    def _columns(self) -> np.ndarray:
        unit = self._once("_unit")[0]
        columns = aligned(unit.shape[::-1], self.dtype)
        columns[:] = unit.T
        return columns

    def _code_tile(self, rows: np.ndarray, masked: bool) -> Solutions:
        unit, scales = self._once("_unit")
        if masked:
            observed = ~np.isnan(rows)
            rows = np.where(observed, rows, 0)
        correlations = np.matmul(rows, unit.T, out=aligned((len(rows), len(unit)), self.dtype))
        if masked and self.coder._uses_gram:
            stretch = stretch_to_unit(unit, observed)
            correlations *= stretch
            gram, scales = aligned((1, len(self.atoms), len(unit)), self.dtype), scales * stretch
            holes = holes_of(observed, self._once("_columns"), stretch, self.coder._ridge())
        else:
            gram, holes = self._once("_gram"), no_holes(self.dtype)
        rounding, resolution = (float(np.finfo(kind).eps) for kind in (self.dtype, self._source))
        budget = self.coder._budget(*self.atoms.shape)
        problems = Problems(gram, scales, correlations, norms_of(rows), rounding, resolution, budget, holes)
        return pieces.trimmed(self.coder._solve(problems, rows.shape[1]))

    def _settle_doubts(self, rows: np.ndarray, holes: bool, found: Solutions) -> Solutions:
        """Code again, in float64, the rows whose answer float32 could not vouch for."""
        doubtful = np.flatnonzero(found.status >= DOUBTFUL)
        if len(doubtful) == 0:
            return found
        again = self._once("_precise").code(rows[doubtful].astype(np.float64), holes)
        order = np.arange(len(rows))
        order[doubtful] = len(rows) + np.arange(len(doubtful))
        return pieces.taken(pieces.joined([found, again._replace(data=again.data.astype(self.dtype))]), order)


def encode(
    X: ArrayLike, atoms: ArrayLike, coder: Coder, *, mask: ArrayLike | None = None, n_jobs: int | None = None
) -> sparse.csr_array:
    """Find a sparse code for each row, so that ``X ≈ codes @ atoms``.

    Parameters
    ----------
    X : (n_samples, n_features)
        Computed in float32 where that holds its type exactly, and otherwise in float64.
    atoms : (n_components, n_features)
        They need not have unit norm, nor be independent.
    coder
        `OMP`, `Lasso`, `MP`, `Lp` or `SoftThreshold`.
    mask : (n_samples, n_features) or (n_features,)
        True where a value was observed. A row is coded as if its other columns did not exist.
    n_jobs
        Threads; all cores by default. The codes do not depend on it.

    Returns
    -------
    codes : scipy.sparse.csr_array, (n_samples, n_components)
    """
    rows, dictionary = ArrayRows.of(X, mask), as_matrix(atoms, "atoms")
    check_coder(coder)
    if len(dictionary) == 0 or dictionary.shape[1] != rows.shape[1]:
        raise InputError(
            f"atoms must have the shape (n_components, {rows.shape[1]}), one atom a row as wide as X, "
            f"not {dictionary.shape}"
        )
    return encode_rows(rows, checked(dictionary, rows.dtype, "atoms", 0), coder, n_jobs)


def encode_rows(rows: Rows, atoms: np.ndarray, coder: Coder, n_jobs: int | None) -> sparse.csr_array:
    settled = coder._with_defaults(np.empty((0, rows.shape[1])))
    if settled != coder:  # some default is open, and may depend on the values
        settled = coder._with_defaults(spread_sample(rows), typical_norm(atoms))
    encoder = Encoder(atoms, settled, rows.dtype)
    found = code_in_parts(partial(encoder.code, holes=rows.holes), rows, n_jobs)
    messages = [unfinished_message(settled, int((found.status == CUT_SHORT).sum()))]
    if nearly_empty(np.count_nonzero(np.diff(found.indptr)), rows.shape[0]):
        messages.append(empty_message(encoder, spread_sample(rows), rows.holes))
    warn_of(messages)
    return pieces.as_csr(found, len(atoms))


def code_in_parts(code: Callable[[np.ndarray], Solutions], rows: Rows, n_jobs: int | None) -> Solutions:
    starts = range(0, max(rows.shape[0], 1), _TASK_ROWS)
    parts = threaded_map(lambda start: code(rows.read(start, start + _TASK_ROWS)), starts, thread_count(n_jobs))
    return pieces.collected(parts, rows.shape[0])


def spread_sample(rows: Rows) -> np.ndarray:
    """Short runs of rows from all over the data."""
    starts = range(0, max(rows.shape[0], 1), max(8, rows.shape[0] * 8 // _SAMPLE_ROWS))
    return np.concatenate([rows.read(start, start + 8) for start in starts])


def nearly_empty(n_coded: int | np.integer, n_rows: int) -> bool:
    """A few rows may be empty by design, so it takes twenty to say that the setting is at fault."""
    return n_rows >= 20 and int(n_coded) <= 0.05 * n_rows


def empty_message(encoder: Encoder, sample: np.ndarray, holes: bool) -> str | None:
    """A warning if nearly all codes of the sample's rows are zero, not counting blank rows."""
    sample = sample[np.nan_to_num(sample).any(axis=1)][:_SAMPLE_ROWS]
    n_coded = np.count_nonzero(np.diff(encoder.code(sample, holes).indptr))
    if not nearly_empty(n_coded, len(sample)):
        return None
    found = np.nan_to_num(sample) @ (encoder.atoms * reciprocal(norms_of(encoder.atoms))[:, None]).T
    positive = getattr(encoder.coder, "positive", False)
    strongest = float(np.median((found if positive else np.abs(found)).max(axis=1)))
    if strongest > 0:
        advice = encoder.coder._advice_when_empty(sample, strongest, typical_norm(encoder.atoms))
    else:
        advice = f"A typical row has no {'positive ' * positive}correlation with any atom."
    return f"With {encoder.coder}, {1 - n_coded / len(sample):.0%} of the codes are all zeros. {advice}"


def unfinished_message(coder: object, n_rows: int) -> str | None:
    if n_rows == 0:
        return None
    change = "Raise tol, or set n_nonzero" if hasattr(coder, "tol") else "Raise alpha"
    return f"{coder} did not converge on {n_rows:,} rows, which keep the best code that it found. {change}."
