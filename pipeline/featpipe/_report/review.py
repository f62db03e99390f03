"""Reviewing a scored model: diagnostics on a sample of rows, and the advice that follows from them."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from featcore._base import warn_of
from featcore._coding import nearest_atoms
from featcore._engine import Rows, Sample
from featcore._model import prepared_coder, preprocessed
from featpipe._cluster import DaskEngine, StageContext, reporting_cluster_faults
from featpipe._report.advice import ReviewedRun, ScoredModel, advise
from featpipe._report.diagnostics import Diagnostics, examine
from featpipe._report.places import Place, RowPlaces
from featpipe._report.sample import ReportSample, review_memory
from featpipe._report.shifts import ShiftedCopies
from featpipe._resume import is_transient


@dataclass(frozen=True)
class Review:
    """Holds what a review found. Without ``diagnostics`` it failed, and a warning has said why."""

    diagnostics: Diagnostics | None = None
    advice: list[str] = field(default_factory=list)
    against_untrained: dict[str, float] | None = None
    places: list[Place] = field(default_factory=list)  # of the diagnostics' examples

    def metrics(self) -> dict[str, Any]:
        """Return its part of the metrics."""
        found = {"untrained": self.against_untrained, "shifted_copies": self.shifted and self.shifted.groups}
        return {"advice": self.advice, **{key: value for key, value in found.items() if value}}

    @property
    def shifted(self) -> ShiftedCopies | None:
        return self.diagnostics.shifted if self.diagnostics else None


def review_model(
    context: StageContext,
    scored: ScoredModel,
    training: Rows,
    held_out: Sample | None,
    validation: Rows | None,
    places: RowPlaces,
    seed: int,
) -> Review:
    """Examine a model on a worker, and advise on it.

    ``held_out`` is of the ``training`` rows. ``places`` is for the ``validation`` rows, or else for the training rows.
    """
    model, nonzeros = scored.model, scored.held_out["mean_nonzeros"]
    try:
        need = review_memory(training, prepared := preprocessed(model, training), len(model.atoms))
        context.workers.check_memory(need, "the review")
        sample = ReportSample.of(model, training.shape, held_out, validation is None, seed)
        coder = prepared_coder(model, training).coder
        job = partial(examine, model, coder, sample, validation, prepared.has_missing, nonzeros, seed)
        with reporting_cluster_faults():
            found = (rows := DaskEngine(context, training)._gathered(sample)).run(job)
            nearest, cosines = nearest_atoms(model.atoms, found.is_signed, rows.map)
            found_at = places.of([example.row for example in found.examples], context.workers)
        found = replace(found, nearest=nearest, cosines=cosines)
        advice = advise(run := ReviewedRun(**vars(scored), diagnostics=found))
    except Exception as error:  # even a dead worker is no reason to lose a finished model
        if is_transient(error):
            raise
        warn_of([f"The report lacks some of its charts and checks: {type(error).__name__}: {error}"])
        return Review()
    if not (found.is_comparable and run.error("untrained") > 1e-9):
        return Review(found, advice, None, found_at)
    share = run.error("scored") / run.error("untrained")
    return Review(found, advice, {"nonzeros": found.sparsities[found.usual], "error_share": share}, found_at)
