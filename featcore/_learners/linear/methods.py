"""Choosing the method by which PCA finds its components, and the memory that each takes."""

from typing import NamedTuple

from featcore._base import MAX_SQUARE, InputError, check_own_memory
from featcore._engine import GivenRows, Learner, Rows
from featcore._learners.base import block_height, covariance_bytes, moments_bytes, rows_bytes, sums_bytes
from featcore._learners.linear.covariance import CovarianceLearner
from featcore._learners.linear.leading import MOST_BLOCKS, BlockLanczos, FewRows, SparseLanczos
from featcore._learners.linear.missing import MissingValuePhases
from featcore._model import DENSE_WIDTH

_WIDE = 4_096
"""A covariance of more features takes long to decompose."""

_GATHERED_VALUES = 2**28
"""More are not gathered in one place, if passes can do instead."""

_NARROW, _ROWS_A_FEATURE = 256, 10
"""With missing values, the whole covariance is estimated if the rows are so narrow, and so many."""

_MOST_FACTORS, _MOST_FACTOR_VALUES = 128, 2**27
"""Otherwise it is estimated if there are more components than this, or their normal equations are larger."""

_SLAB_BYTES = 2**27


class MethodMemory(NamedTuple):
    shared: int
    per_thread: int


def choose(rows: Rows, n_components: float | None, center: bool, ddof: int) -> Learner:
    """Return the learner that suits such rows, or refuse them."""
    (n_rows, width), count = rows.shape, int(n_components or 0)  # a share is no count
    by_feature = CovarianceLearner(rows.shape, center, ddof, diagonal=True)
    if not rows.has_missing:
        matrix = rows.as_sparse() if isinstance(rows, GivenRows) and width > DENSE_WIDTH else None
        if matrix is not None and 0 < count < min(rows.shape) // 2:
            return SparseLanczos(by_feature, count, matrix)
        return _for_dense_rows(by_feature, n_components)
    is_well_known = width <= _NARROW and n_rows >= _ROWS_A_FEATURE * width
    has_few = 0 < count < min(width, n_rows - 1, _MOST_FACTORS + 1) and width * (count + 1) ** 2 <= _MOST_FACTOR_VALUES
    if has_few and not is_well_known:
        return MissingValuePhases(by_feature, _for_dense_rows(by_feature, count), count)
    if width > MAX_SQUARE:
        most = min(int((_MOST_FACTOR_VALUES / width) ** 0.5) - 1, n_rows - 2)
        raise InputError(f"with missing values among {width:,} features, n_components must be a count of up to {most}")
    return MissingValuePhases(CovarianceLearner(rows.shape, center, ddof))


def _for_dense_rows(by_feature: CovarianceLearner, n_components: float | None) -> Learner:
    (n_rows, width), count = by_feature.shape, int(n_components or 0)
    passes = BlockLanczos(by_feature, count)
    can_pass = width > MAX_SQUARE and 0 < count <= passes.width
    is_small = n_rows <= _WIDE and n_rows * width <= _GATHERED_VALUES
    if (
        width > _WIDE
        and n_rows <= min(width if width > MAX_SQUARE else width // 2, MAX_SQUARE)
        and (is_small or not can_pass)
    ):
        what = f"the components of {n_rows:,} rows of {width:,} features"
        check_own_memory(8 * (3 * (count or n_rows) * width + 3 * n_rows**2), what)
        return FewRows(by_feature, n_components)
    if can_pass:
        check_own_memory(8 * 5 * MOST_BLOCKS * passes.width * width, f"{count:,} components of {width:,} features")
        return passes
    return CovarianceLearner(by_feature.shape, by_feature.center, by_feature.ddof)


def memory_of(learner: Learner, rows: Rows) -> MethodMemory:
    """Estimate a worker's bytes for any learner of this folder."""
    n_rows, width = rows.shape
    if isinstance(learner, FewRows):
        count = int(learner.n_components or 0) or n_rows
        return MethodMemory(2 * rows_bytes(n_rows, rows) + 8 * (4 * count * width + 4 * n_rows**2), _SLAB_BYTES // 8)
    if isinstance(learner, BlockLanczos):
        block = 8 * learner.width * width
        return MethodMemory(sums_bytes(block, rows), max(4 * block, moments_bytes(rows, diagonal=True)))
    if isinstance(learner, CovarianceLearner):
        return MethodMemory(0 if learner.diagonal else covariance_bytes(rows), moments_bytes(rows, learner.diagonal))
    copies = 3 * 8 * block_height(rows) * width
    if not isinstance(learner, MissingValuePhases):
        return MethodMemory(0, copies)
    sums = 8 * width * ((learner.n_components + 1) ** 2 if learner.leading else width)
    first = memory_of(learner.leading, rows) if learner.leading else MethodMemory(0, 0)
    return MethodMemory(
        max(sums_bytes(sums, rows), first.shared), max(copies + 3 * sums + _SLAB_BYTES, first.per_thread)
    )
