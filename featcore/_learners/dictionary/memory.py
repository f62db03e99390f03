"""The bytes that the dictionary learner takes on a worker."""

from featcore._engine import Rows
from featcore._learners.base import Footprint, block_height, rows_bytes, sample_bytes, sums_bytes, window_bytes
from featcore._learners.dictionary.learner import DictionaryLearner
from featcore._learners.dictionary.rules import review_rows


def shared_bytes(learner: DictionaryLearner, rows: Rows) -> int:
    """Estimate the sample, with the largest of the jobs on it or the sums over blocks."""
    plan, sample, width = learner.schedule, learner.sample, rows.shape[1]
    state = 10 * _statistics_bytes(learner, rows) * (not plan.is_wide) + 4 * 8 * plan.n_atoms * width
    job = 2 * rows_bytes(min(sample.size, 4_096), rows)  # the first atoms, and advice on the last
    if learner.rules.replace_atoms:
        n_rows, n_nonzero = min(review_rows(plan.n_atoms), sample.size), _n_nonzero(learner)
        split = round(n_rows * min(3 * n_nonzero / plan.n_atoms, 1))  # the rows of an atom that is much used
        residuals = 8 * width * (n_rows + 2 * split) + 4 * 8 * min(split, width) ** 2
        job = max(job, rows_bytes(n_rows, rows) + residuals + 64 * n_rows * n_nonzero)
    prepared = learner.rules.coder._working_bytes(plan.n_atoms, rows, 0).prepared
    if sample.is_whole and not plan.is_wide:
        return sample_bytes(sample, rows, prepared + state + job)
    blocks = state + window_bytes(rows) if plan.windowed else sums_bytes(_statistics_bytes(learner, rows), rows)
    return sample_bytes(sample, rows, prepared + max(state + job, blocks))


def footprint(learner: DictionaryLearner, rows: Rows) -> Footprint:
    n_atoms, n_nonzero, height = learner.schedule.n_atoms, _n_nonzero(learner), block_height(rows)
    codes = 3 * height * n_nonzero * (4 + rows.dtype.itemsize)
    coder = learner.rules.coder
    per_thread = coder._working_bytes(n_atoms, rows, height).per_thread + codes + _statistics_bytes(learner, rows)
    return Footprint(per_thread, n_atoms, n_nonzero, coder)


def _statistics_bytes(learner: DictionaryLearner, rows: Rows) -> int:
    n_atoms, width = learner.schedule.n_atoms, rows.shape[1]
    return n_atoms * width * rows.dtype.itemsize if learner.rules.diagonal else 8 * n_atoms * (n_atoms + width)


def _n_nonzero(learner: DictionaryLearner) -> int:
    rules = learner.rules
    return rules.coder._with_defaults(rules.n_features)._usual_nonzeros(len(rules.bounds), rules.n_features)
