"""What looks wrong with a run, and what to change. Each rule gives a sentence or two, or nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from featcore._coding.threshold import SoftThreshold
from featcore._model import Model
from featpipe._coding import Tally
from featpipe._report.findings import Findings

DUPLICATE = 0.98
"""The cosine from which two atoms count as near-duplicates."""


@dataclass(frozen=True)
class Evidence:
    model: Model
    metrics: dict[str, Any]
    tally: Tally
    findings: Findings

    @property
    def method(self) -> str:
        return self.model.settings.get("learner", {}).get("method", "")

    @property
    def is_white(self) -> bool:
        return self.model._affine is not None and self.model._affine.forward.ndim > 0

    @property
    def is_telling(self) -> bool:
        """Whether enough rows were scored to compare two errors."""
        return len(self.findings.row_errors) >= 25

    def error(self, rows: str) -> float:
        return self.findings.errors[rows][self.findings.usual]


def _few_rows_hold_the_variance(run: Evidence) -> str | None:
    norms = run.tally.norms[0]
    (count, share), total = norms.fewest_holding(0.5), int(norms.counts.sum())
    if not 0 < count <= 0.02 * total or "outliers" in run.metrics["source"]:
        return None
    count, share = next(pair for goal in (0.99, 0.9, 0.5) if (pair := norms.fewest_holding(goal))[0] <= 0.02 * total)
    fix = "[patches] normalize_contrast = true" if run.model._patch_shape() else "[rows] norm_ratio = 5"
    return (
        f"A few rows hold most of the variance: {count:,} of {total:,} have {share:.0%} of it. The model is fitted "
        f"mostly to them, and the scores say little of the rest. Look at the largest rows, or set {fix}."
    )


def _the_mean_takes_the_atoms(run: Evidence) -> str | None:
    if run.findings.mean_share < 0.8 or run.model._affine is not None or run.method not in ("dictionary", "rica"):
        return None
    if run.model.settings.get("learner", {}).get("positive_atoms") or run.model._contrast:
        return None
    fix = "[patches] remove_mean = true" if run.model._patch_shape() else '[whitening] method = "scale"'
    return (
        f"The mean row is {run.findings.mean_share:.0%} of the rows' energy, and the atoms are spent on it. Set {fix}."
    )


def _one_feature_rules(run: Evidence) -> str | None:
    variances = run.findings.variances
    if run.is_white or run.method == "ica" or len(variances) < 4 or variances.max() <= 0.9 * variances.sum():
        return None
    column, names = int(variances.argmax()), run.metrics["source"].get("columns")
    return (
        f"Column {names[column] if names else column} holds {variances.max() / variances.sum():.0%} of the variance. "
        'If it is in other units, set [whitening] method = "zca"; if it is no feature, name it in [rows] ignore.'
    )


def _unused_atoms(run: Evidence) -> str | None:
    uses = run.tally.uses
    if (unused := int((uses == 0).sum())) <= 0.1 * len(uses) or uses.sum() < 20 * len(uses):
        return None
    return f"No row uses {unused:,} of the {len(uses):,} atoms. Lower n_components, or train for longer."


def _duplicates(run: Evidence) -> str | None:
    cosines = run.findings.cosines
    if (count := int((cosines > DUPLICATE).sum())) <= 0.1 * len(cosines):
        return None
    return f"{count:,} of the {len(cosines):,} atoms nearly equal another. Lower n_components, or whiten the rows."


def _empty_codes(run: Evidence) -> str | None:
    if (share := run.tally.n_empty / max(run.tally.n_coded, 1)) <= 0.5:
        return None
    return f"{share:.0%} of the codes are all zeros. Unless those rows are blank, lower alpha, tol or penalty."


def _explains_little(run: Evidence) -> str | None:
    if (explained := run.metrics["held_out"]["explained_variance"]) is None or explained >= 0.25:
        return None
    if run.method == "dictionary" and isinstance(run.model.coder, SoftThreshold):
        return None  # whose codes are features, and are not meant to reconstruct
    share = f"only {explained:.0%}" if explained > 0 else "none"
    change = ", or raise [whitening] epsilon, so that faint directions count for less" if run.is_white else ""
    return f"The model explains {share} of the scored rows' variance. Allow it more non-zeros or components{change}."


def _no_better_than_untrained(run: Evidence) -> str | None:
    is_sparse = run.method == "dictionary" or run.model.settings.get("learner", {}).get("penalty") == "topk"
    if not (is_sparse and run.is_telling) or run.error("scored") <= max(0.9 * run.error("untrained"), 1e-6):
        return None
    return (
        "Rows picked at random serve about as well as the learned atoms. Raise max_epochs, "
        "or else the data has little sparse structure at this number of atoms."
    )


def _learned_by_heart(run: Evidence) -> str | None:
    held, trained = run.error("scored"), run.error("training")
    if not (run.metrics["held_out"]["kept_out_of_training"] and run.is_telling) or held <= 1.5 * trained + 0.01:
        return None
    return (
        f"The atoms miss {held:.0%} of the held-out rows' energy, and only {trained:.0%} of the training rows'. "
        "Give more rows, or lower n_components, unless the two are meant to differ."
    )


def _still_improving(run: Evidence) -> str | None:
    history = run.metrics.get("history", {})
    rows, values = (np.array(history.get(key, [])) for key in ("held_out_rows", "held_out_objective"))
    if len(rows) < 3 or (before := np.interp(0.75 * rows[-1], rows, values)) <= 1.02 * values[-1] + 1e-3 * values[0]:
        return None
    return f"The held-out objective still fell by {1 - values[-1] / before:.0%} in the last quarter. Raise max_epochs."


_RULES: list[Callable[[Evidence], str | None]] = [
    _few_rows_hold_the_variance,
    _one_feature_rules,
    _the_mean_takes_the_atoms,
    _empty_codes,
    _explains_little,
    _no_better_than_untrained,
    _learned_by_heart,
    _still_improving,
    _unused_atoms,
    _duplicates,
]


def advice(run: Evidence) -> list[str]:
    return [text for rule in _RULES if (text := rule(run))]
