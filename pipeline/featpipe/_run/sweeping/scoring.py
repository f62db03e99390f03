"""Scoring a trial's model on the held-out rows, and keeping it with its scores."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from featcore import _files
from featcore._base import DamagedFileError, InputError
from featcore._engine import Rows, Sample
from featcore._model import Model, ModelFile, hidden_errors, predicting_coder, prepared_coder
from featpipe._cluster import StageContext
from featpipe._resume import load_checkpoint, save_checkpoint
from featpipe._scoring import PreparedModel, atom_usage, code_all

SCORES_VERSION = 2
"""A kept trial counts only if it was scored in the same way."""

_HIDDEN_VALUES, _FEWEST_ROWS, _TASK_ROWS = 2**21, 1_024, 1_024
"""Rows with hidden entries are slow to code, so only so many of the held-out rows get them."""


@dataclass(frozen=True)
class TrialScores:
    summary: dict[str, Any]  # as ``sweep.json`` holds it
    hidden: np.ndarray  # for each row, the squared error on its hidden entries, and their variance

    def save(self, file: str) -> None:
        _files.make_folder(file.rpartition("/")[0])
        save_checkpoint(file, self)

    @classmethod
    def kept(cls, file: str, model_file: str) -> Self | None:
        """Load what an earlier sweep found, if that and its model are still whole."""
        with suppress(FileNotFoundError, DamagedFileError, InputError):
            found = load_checkpoint(file)
            return found if ModelFile.read(model_file).id == found.summary["model"] else None
        return None


def score_trial(context: StageContext, model: Model, rows: Rows) -> TrialScores:
    """Score a model on shuffled held-out rows: as they are, and with some entries hidden."""
    count = min(rows.shape[0], max(_HIDDEN_VALUES // rows.shape[1], _FEWEST_ROWS))
    context.progress.begin(rows.shape[0] + count, "rows")
    totals = code_all(context, model, rows, None, Sample.to_score(rows.shape, 0), name="scores")
    spans = [(start, min(start + _TASK_ROWS, count)) for start in range(0, count, _TASK_ROWS)]
    calls = [partial(_hidden_errors, rows, *span) for span in spans]
    given = PreparedModel(model, predicting_coder(model, prepared_coder(model, rows)))
    hidden = np.hstack(list(context.each("hidden", calls, [stop - start for start, stop in spans], given)))
    if not np.isfinite([totals.error, *hidden.sum(axis=1)]).all():
        raise InputError("the model's error is not a finite number; rescale the data")
    usage = {"atoms": len(model.atoms), "unused_atoms": atom_usage(totals.uses, totals.n_coded)["unused_atoms"]}
    return TrialScores({"model": model.id, **usage, **totals.scores()}, hidden)


def _hidden_errors(rows: Rows, start: int, stop: int, given: PreparedModel) -> np.ndarray:
    return hidden_errors(given.model, given.coder, rows.read(start, stop))
