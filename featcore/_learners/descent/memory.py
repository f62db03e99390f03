"""The bytes that the two solvers take on a worker."""

from featcore._engine import Rows, Sample
from featcore._learners.base import rows_bytes, sample_bytes, sums_bytes, window_bytes

_LBFGS_VECTORS, _ADAM_VECTORS, _IN_PLACE_VECTORS, _SHARED_STEP_VECTORS = 72, 20, 5, 5
"""As long as the parameters. A job holds the state that it was sent, the present one, and a copy that is under way.

The state of L-BFGS is ten steps, their ten changes of the gradient, and a few vectors more.
"""


def lbfgs_bytes(rows: Rows, sample: Sample, n_parameters: int, n_summed: int, starting: int = 0) -> int:
    """Estimate `FullBatchLbfgs`, for a problem that sums so many values, and takes ``starting`` bytes to start."""
    prepared = rows_bytes(sample.size, rows)
    working = prepared + starting + 8 * _LBFGS_VECTORS * n_parameters
    return sample_bytes(sample, rows, max(working, 0 if sample.is_whole else sums_bytes(8 * n_summed, rows)))


def adam_bytes(
    rows: Rows, sample: Sample, n_parameters: int, starting: int, in_place: bool = False, shares_steps: bool = True
) -> int:
    """Estimate `MiniBatchAdam`, for a problem that takes ``starting`` bytes to start or to revive units.

    One that steps ``in_place`` has small moments, and whole gradients only if it ever ``shares_steps``.
    """
    n_vectors = _IN_PLACE_VECTORS + _SHARED_STEP_VECTORS * shares_steps if in_place else _ADAM_VECTORS
    held = rows_bytes(sample.n_held or 4_096, rows)
    window = 0 if sample.is_whole else window_bytes(rows)
    working = max(held, window, window // 2 + starting) + rows.dtype.itemsize * n_vectors * n_parameters
    return sample_bytes(sample, rows, working)
