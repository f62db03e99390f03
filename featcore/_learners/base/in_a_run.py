"""How a run drives an estimator. These functions are all that the pipeline knows of any learner."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from featcore._base import InputError
from featcore._coding import Coder
from featcore._engine import CheckpointStore, Engine, Rows, Sample, Watch, WithValidation
from featcore._learners.base.estimator import Estimator, LearnerTraits
from featcore._learners.base.footprint import Footprint
from featcore._learners.base.registry import LEARNERS
from featcore._model import Model, ModelFile
from featcore._torch import NATIVE


@dataclass(frozen=True)
class TrainingSummary:
    """Says how a fit went."""

    history: dict[str, list[float]]
    n_replaced: int  # atoms that were started afresh


def check_for_run(estimator: Estimator) -> None:
    """Refuse arguments that suit no data, or that need all rows in memory."""
    if estimator._device != NATIVE:
        raise InputError("device goes at the top of the run file, above the first [section]")
    estimator.check_arguments()
    estimator._check_out_of_core()


def can_warm_start(estimator: Estimator) -> bool:
    return type(estimator).continue_from is not Estimator.continue_from


def learns_with_gaps(estimator: Estimator) -> bool:
    """Say whether a built-in estimator takes rows with missing values."""
    return estimator._takes_mask(fitting=True)


def model_files(estimator: Estimator) -> dict[str, str | os.PathLike[str]]:
    """Return the arguments that name a model file."""
    return estimator._model_files()


def recorded_arguments(estimator: Estimator) -> dict[str, Any]:
    """Return the arguments as a model's ``settings`` record them."""
    return estimator._recorded_arguments()


def training_arguments(estimator: Estimator) -> dict[str, Any]:
    """Return all that an estimator's result depends on but the rows. A model file counts by its contents."""
    found = {"kind": type(estimator).__name__, **estimator._counted_arguments()}
    coders = {name: (type(c).__name__, c._recorded_arguments()) for name, c in found.items() if isinstance(c, Coder)}
    return found | coders | {name: ModelFile.read(path).id for name, path in estimator._model_files().items()}


def with_validation(estimator: Estimator, rows: Rows, validation: Rows | None) -> Rows:
    """Append the validation rows to the training rows, if the estimator scores held-out rows as it learns."""
    if validation is None or not estimator._uses_validation:
        return rows
    return WithValidation(rows, validation, min(validation.shape[0], rows.shape[0]))


def advice_beforehand(estimator: Estimator, rows: Rows) -> str | None:
    return estimator._advice_beforehand(rows)


def footprint_of(estimator: Estimator, learner: Any, rows: Rows) -> Footprint:
    return estimator._footprint(learner, rows)


def fit_in_run(estimator: Estimator, engine: Engine, watch: Watch, store: CheckpointStore) -> TrainingSummary:
    """Fit an estimator on an engine's rows. ``watch`` hears the progress, and ``store`` keeps each step's state."""
    estimator._in_run = True
    estimator._fit_on(engine, watch, store)
    return TrainingSummary(
        {name: each.tolist() for name, each in estimator._history().items()}, estimator._n_replaced()
    )


def held_out_sample(estimator: Estimator, rows: Rows) -> Sample | None:
    """Return the sample whose held-out rows a seeded fit on these rows never sees, if there are any."""
    return estimator._held_out(rows)


def traits_of(model: Model) -> LearnerTraits:
    """Say what may be expected of a model. Nothing special is expected if its learner is not known here."""
    method = model.settings.get("learner", {}).get("method", "")
    with suppress(InputError):
        return LEARNERS.load(method)._traits(model)
    return LearnerTraits()


def takes_signals(estimator: Estimator) -> bool:
    """Say whether it learns from whole signals or images, and not from rows or patches."""
    return estimator._takes_signals
