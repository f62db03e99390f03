"""Recommending a model: the smallest one whose error on hidden entries is about the best."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from featpipe._run.sweeping.grid import Trial
from featpipe._run.sweeping.scoring import TrialScores
from featpipe._storage import digest

_STANDARD_ERRORS, _OF_THE_BEST, _OF_THE_VARIANCE = 2.0, 0.02, 0.002
"""An error is about the best if it is above it by no more than the sum of these three."""


def judge_trials(trials: Sequence[Trial], scores: Sequence[TrialScores]) -> list[dict[str, Any]]:
    """Give each trial its ``hidden_error``, and say whether it is ``about_best`` and ``recommended``.

    Trials that differ only in their seed are judged by their mean. If each feature's mean predicts about as well as
    the best of them, the error tells them apart by nothing of worth, and none is recommended.
    """
    found = [
        {"hidden_error": _share(each.hidden[0], each), "about_best": False, "recommended": False} for each in scores
    ]
    settings = _with_other_seeds(trials)
    errors = [np.mean([scores[at].hidden[0] for at in seeds], axis=0) for seeds in settings]
    best = min(errors, key=np.sum)
    if _is_about_best(scores[0].hidden[1], best, scores[0]):
        return found
    near = [seeds for seeds, each in zip(settings, errors, strict=True) if _is_about_best(each, best, scores[0])]
    for at in (at for seeds in near for at in seeds):
        found[at]["about_best"] = True

    def size(seeds: list[int]) -> tuple[float, ...]:
        atoms, nonzeros = np.mean([[scores[at].summary[key] for key in ("atoms", "mean_nonzeros")] for at in seeds], 0)
        return atoms, round(nonzeros, 1), sum(found[at]["hidden_error"] for at in seeds)

    found[min(min(near, key=size), key=lambda at: found[at]["hidden_error"])]["recommended"] = True
    return found


def _with_other_seeds(trials: Sequence[Trial]) -> list[list[int]]:
    """Group the trials that differ only in their seed."""
    groups = defaultdict(list)
    for at, trial in enumerate(trials):
        groups[digest([value for key, value in trial.changes.items() if key != "seed"])].append(at)
    return list(groups.values())


def _share(errors: np.ndarray, scores: TrialScores) -> float:
    return float(errors.sum() / (scores.hidden[1].sum() or 1))


def _is_about_best(errors: np.ndarray, best: np.ndarray, scores: TrialScores) -> bool:
    """Compare row by row, since both were scored on the same entries."""
    excess = errors - best
    chance = _STANDARD_ERRORS * excess.std() * math.sqrt(len(excess))
    return bool(excess.sum() <= chance + _OF_THE_BEST * best.sum() + _OF_THE_VARIANCE * scores.hidden[1].sum())
