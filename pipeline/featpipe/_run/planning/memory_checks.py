"""Refusing a fit that would not go into the workers' memory, or whose model could not then code the rows."""

from featcore._coding import limiting_gram
from featcore._engine import Rows
from featcore._learners import Estimator, footprint_of, moments_bytes
from featpipe._cluster import MemoryNeed, Workers
from featpipe._config import in_section
from featpipe._scoring import coding_memory


def check_fit_memory(workers: Workers, section: str, estimator: Estimator, raw: Rows, prepared: Rows) -> None:
    """Check an estimator that learns from ``prepared`` rows, which are the ``raw`` ones after preprocessing."""
    with in_section(section), limiting_gram(workers.gram_limit):
        learner = estimator.make_learner(prepared)
        per_thread, n_atoms, n_nonzero, coder = footprint_of(estimator, learner, prepared)
        need = MemoryNeed.of_pass(prepared, estimator.memory_needed(learner, prepared), per_thread)
        workers.check_memory(need, f"with {prepared.shape[1]:,} features, it")
        if n_atoms:
            need = coding_memory(raw, prepared, n_atoms, n_nonzero, coder)
            workers.check_memory(need, f"coding {raw.shape[1]:,} features with {n_atoms:,} atoms")


def check_survey_memory(workers: Workers, rows: Rows) -> None:
    """Check the passes that measure the rows' norms or contrast, on a float64 copy of each block."""
    need = MemoryNeed.of_pass(rows, 0, (1 + rows.has_missing) * moments_bytes(rows, diagonal=True))
    workers.check_memory(need, f"a pass over rows of {rows.shape[1]:,} features")
