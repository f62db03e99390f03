"""From the tallies of a coding pass to the report's findings, and its part of the metrics."""

from functools import partial
from typing import Any

from featcore._checks import warn_of
from featcore._model import Model
from featcore._rows import Rows
from featcore._sampling import Sample
from featpipe._cluster import plain_faults
from featpipe._coding import Tally
from featpipe._engine import DaskEngine
from featpipe._report.advice import Evidence, advice
from featpipe._report.findings import Findings, examine
from featpipe._report.glimpse import Glimpse
from featpipe._retries import is_passing
from featpipe._workers import Workers


def look(
    workers: Workers,
    model: Model,
    metrics: dict[str, Any],
    tally: Tally,
    training: Rows,
    held_out: Sample | None,
    validation: Rows | None,
    seed: int,
) -> Findings | None:
    """It adds ``advice`` and ``untrained`` to the metrics. ``held_out`` is of the ``training`` rows."""
    metrics["advice"], nonzeros = [], metrics["held_out"]["mean_nonzeros"]
    try:
        glimpse = Glimpse.of(model, training.shape, held_out, validation is None, seed)
        job = partial(examine, model, glimpse, validation, training.holes, nonzeros, seed)
        with plain_faults():
            found = DaskEngine(workers, training).on_selection(glimpse, job)
        metrics["advice"] = advice(run := Evidence(model, metrics, tally, found))
    except Exception as error:  # even a dead worker is no reason to lose a finished model
        if is_passing(error):
            raise
        warn_of([f"The report lacks some of its charts and checks: {type(error).__name__}: {error}"])
        return None
    if run.error("untrained") > 1e-9:
        share = run.error("scored") / run.error("untrained")
        metrics["untrained"] = {"nonzeros": found.sparsities[found.usual], "error_share": share}
    return found
