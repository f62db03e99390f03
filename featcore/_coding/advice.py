"""Warnings about codes that are nearly all zero, or that did not converge."""

import numpy as np

from featcore._coding.coder import Coder
from featcore._coding.gram_limit import LEAST_LIMIT, gram_bytes
from featcore._coding.prepared import PreparedCoder
from featcore._engine import Rows, given_below

_SAMPLE_ROWS = 1_024


def spread_sample(rows: Rows) -> np.ndarray:
    """Read short runs of rows from all over the data."""
    starts = range(0, max(rows.shape[0], 1), max(8, rows.shape[0] * 8 // _SAMPLE_ROWS))
    spans = [(start, min(start + 8, rows.shape[0])) for start in starts]
    if given := given_below(rows):
        given.expect(spans)
    return np.concatenate([rows.read(*span) for span in spans])


def nearly_empty(n_coded: int | np.integer, n_rows: int) -> bool:
    """Say whether nearly all codes are zero.

    A few rows may be empty by design, so it takes twenty to say that the setting is at fault.
    """
    return n_rows >= 20 and int(n_coded) <= 0.05 * n_rows


def empty_message(prepared: PreparedCoder, sample: np.ndarray, has_missing: bool) -> str | None:
    """Word a warning if nearly all codes of the sample's rows are zero, not counting blank rows."""
    sample = sample[np.nan_to_num(sample).any(axis=1)][:_SAMPLE_ROWS]
    n_coded = np.count_nonzero(np.diff(prepared.code(sample, has_missing).indptr))
    if not nearly_empty(n_coded, len(sample)):
        return None
    advice = prepared.coder._advice_when_empty(sample, prepared.atoms)
    return f"With {prepared.coder}, {1 - n_coded / len(sample):.0%} of the codes are all zeros. {advice}"


def slow_message(coder: Coder, n_atoms: int, rows: Rows) -> str | None:
    """Word a warning if so many atoms put the coder on a slow path, and there are enough rows for that to matter."""
    is_wide = gram_bytes(n_atoms, rows.dtype) > LEAST_LIMIT and rows.shape[0] >= _SAMPLE_ROWS
    return coder._advice_when_wide(n_atoms, rows.dtype) if is_wide else None


def unfinished_message(coder: Coder, n_rows: int) -> str | None:
    """Word a warning if any rows ran out of steps."""
    if n_rows == 0:
        return None
    change = coder._advice_when_unfinished()
    return f"{coder} did not converge on {n_rows:,} rows, which keep the best code that it found. {change}."
