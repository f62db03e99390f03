"""What looks wrong with a run, and what to change. Each rule gives a sentence or two, or nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from featcore._base import MAX_SQUARE
from featcore._learners import LearnerTraits, traits_of
from featcore._model import Model, recorded_patch_shape
from featpipe._report.diagnostics import Diagnostics
from featpipe._scoring import CodingTotals

DUPLICATE = 0.98
"""The cosine from which two atoms count as near-duplicates."""


@dataclass(frozen=True)
class ScoredModel:
    """Holds a model and what its coding pass found. The three dicts are as the metrics hold them."""

    model: Model
    totals: CodingTotals
    source: Mapping[str, Any]
    held_out: Mapping[str, Any]
    history: Mapping[str, list[float]]
    is_warm: bool = False  # whether the next run goes on from this model, and so keeps its size and preprocessing


@dataclass(frozen=True)
class ReviewedRun(ScoredModel):
    """Holds all that the rules go by."""

    diagnostics: Diagnostics = field(kw_only=True)

    @cached_property
    def traits(self) -> LearnerTraits:
        return traits_of(self.model)

    @property
    def is_white(self) -> bool:
        return self.model.preprocessing.mixes_features

    @property
    def can_whiten(self) -> bool:
        return not self.is_white and self.model.n_features <= MAX_SQUARE

    @property
    def learner(self) -> Mapping[str, Any]:
        """The learner's arguments."""
        return self.model.settings.get("learner", {})

    @property
    def anew(self) -> str:
        """The sentence that follows advice to change the model's size or preprocessing."""
        return " With [warm_start], a new size or preprocessing takes one run with --fresh." * self.is_warm

    @property
    def is_telling(self) -> bool:
        """Whether enough rows were scored to compare two errors."""
        return len(self.diagnostics.row_errors) >= 25

    def error(self, rows: str) -> float:
        return self.diagnostics.errors[rows][self.diagnostics.usual]


def _few_rows_hold_the_variance(run: ReviewedRun) -> str | None:
    norms = run.totals.norms[0]
    (count, share), total = norms.fewest_holding(0.5), int(norms.counts.sum())
    if not 0 < count <= 0.02 * total or "outliers" in run.source:
        return None
    count, share = next(pair for goal in (0.99, 0.9, 0.5) if (pair := norms.fewest_holding(goal))[0] <= 0.02 * total)
    contrast, fix = run.model.preprocessing.contrast, "[rows] norm_ratio = 5."
    if recorded_patch_shape(run.model) and (contrast is None or contrast.epsilon is None):
        fix = f"[patches] normalize_contrast = true.{run.anew}"
    return (
        f"A few rows hold most of the variance: {count:,} of {total:,} have {share:.0%} of it. The model is fitted "
        f"mostly to them, and the scores say little of the rest. Look at the largest rows, or set {fix}"
    )


def _the_mean_takes_the_atoms(run: ReviewedRun) -> str | None:
    if run.diagnostics.mean_share < 0.8 or not run.traits.spends_atoms_on_mean:
        return None
    if run.model.preprocessing.affine or run.model.preprocessing.contrast:
        return None
    if recorded_patch_shape(run.model):
        fix = f"Set [patches] remove_mean = true.{run.anew}"
    else:
        fix = f'Set [whitening] method = "scale".{run.anew}'
    share = run.diagnostics.mean_share
    return f"The mean row is {share:.0%} of the rows' energy, and the atoms are spent on it. {fix}"


def _one_feature_rules(run: ReviewedRun) -> str | None:
    variances = run.diagnostics.variances
    if run.is_white or run.traits.ignores_units or len(variances) < 4 or variances.max() <= 0.9 * variances.sum():
        return None
    column, names = int(variances.argmax()), run.source.get("columns")
    fix = "rescale it in the files"
    if run.can_whiten:  # whose default epsilon follows the largest column, and may outweigh the others
        is_far_off = bool(np.median(variances) < 1e-4 * variances.mean())
        fix = 'set [whitening] method = "zca"' + " and epsilon = 0" * is_far_off
    if not recorded_patch_shape(run.model):
        fix += "; if it is no feature, name it in [rows] ignore"
    return (
        f"Column {names[column] if names else column} holds {variances.max() / variances.sum():.0%} of the variance. "
        f"If it is in other units, {fix}.{run.anew}"
    )


def _unused_atoms(run: ReviewedRun) -> str | None:
    uses = run.totals.uses
    if (unused := int((uses == 0).sum())) <= 0.1 * len(uses) or uses.sum() < 20 * len(uses):
        return None
    return f"No row uses {unused:,} of the {len(uses):,} atoms. Lower n_components, or train for longer.{run.anew}"


def _duplicates(run: ReviewedRun) -> str | None:
    cosines = run.diagnostics.cosines
    if (count := int((cosines > DUPLICATE).sum())) <= 0.1 * len(cosines):
        return None
    variances = run.diagnostics.variances
    if not run.model.preprocessing.affine and variances.max() > 1e3 * np.median(variances) > 0:
        return None  # every atom points along the features in the largest units, however well the others differ
    fix = "Lower n_components" + ", or whiten the rows" * run.can_whiten
    return f"{count:,} of the {len(cosines):,} atoms nearly equal another. {fix}.{run.anew}"


def _shifted_copies(run: ReviewedRun) -> str | None:
    shifted, known = run.diagnostics.shifted, recorded_patch_shape(run.model)
    # An image's edges at several offsets are what patches should give.
    if not (shifted and known and len(known[0]) == 1) or shifted.count <= 0.5 * len(shifted.partners):
        return None
    shapes = f"{len(shifted.groups):,} shape" + "s" * (len(shifted.groups) > 1)
    return (
        f"{shifted.count:,} of {len(shifted.partners):,} atoms are shifted copies of {shapes}, since windows start "
        "anywhere. Read each group in the report as one waveform, or cut the windows at known events."
    )


def _lost_material(run: ReviewedRun) -> str | None:
    if not (lost := run.diagnostics.lost) or "positive_atoms" not in run.learner:
        return None
    return (
        f"A material may be lost: {lost.share:.1%} of the rows are like each other, and {lost.angle:.0f}° from any "
        f"mixture of the atoms, where the others are {lost.usual_angle:.0f}° from one. Start from the most extreme "
        'rows, with [learner] init = "extremes" and no n_init. If that is set, raise n_components or lower alpha.'
        f"{run.anew}"
    )


def _empty_codes(run: ReviewedRun) -> str | None:
    if (share := run.totals.n_empty / max(run.totals.n_coded, 1)) <= 0.5:
        return None
    keys = [f"[coder] {name}" for name in ("alpha", "tol", "penalty") if getattr(run.model.coder, name, None)]
    keys += ["[learner] alpha"] * (run.learner.get("penalty") == "l1" or "alpha" in run.learner)
    fix = f"Unless those rows are blank, lower {' or '.join(keys)}." if keys else "Are those rows blank?"
    return f"{share:.0%} of the codes are all zeros. {fix}"


def _explains_little(run: ReviewedRun) -> str | None:
    if (explained := run.held_out["explained_variance"]) is None or explained >= 0.25:
        return None
    if not run.traits.reconstructs:
        return None
    share = f"only {explained:.0%}" if explained > 0 else "none"
    change = ", or raise [whitening] epsilon, so that faint directions count for less" if run.is_white else ""
    fix = f"Allow it more non-zeros or components{change}.{run.anew}"
    return f"The model explains {share} of the scored rows' variance. {fix}"


def _no_better_than_untrained(run: ReviewedRun) -> str | None:
    is_sparse = run.traits.seeks_sparse_atoms and run.diagnostics.is_comparable
    if not (is_sparse and run.is_telling) or run.error("scored") <= max(0.9 * run.error("untrained"), 1e-6):
        return None
    length = "max_iter" if "max_iter" in run.learner or run.learner.get("solver") == "lbfgs" else "max_epochs"
    return (
        f"Rows picked at random serve about as well as the learned atoms. Raise {length}, "
        "or else the data has little sparse structure at this number of atoms."
    )


def _learned_by_heart(run: ReviewedRun) -> str | None:
    held, trained = run.error("scored"), run.error("training")
    if not (run.held_out["kept_out_of_training"] and run.is_telling) or held <= 1.5 * trained + 0.01:
        return None
    return (
        f"The atoms miss {held:.0%} of the held-out rows' energy, and only {trained:.0%} of the training rows'. "
        f"Give more rows, or lower n_components, unless the two are meant to differ.{run.anew}"
    )


def _still_improving(run: ReviewedRun) -> str | None:
    history = run.history
    rows, values = (np.array(history.get(key, [])) for key in ("held_out_rows", "held_out_objective"))
    if len(rows) < 3 or (before := np.interp(0.75 * rows[-1], rows, values)) <= 1.02 * values[-1] + 1e-3 * values[0]:
        return None
    return f"The held-out objective still fell by {1 - values[-1] / before:.0%} in the last quarter. Raise max_epochs."


_RULES: list[Callable[[ReviewedRun], str | None]] = [
    _few_rows_hold_the_variance,
    _one_feature_rules,
    _the_mean_takes_the_atoms,
    _empty_codes,
    _lost_material,
    _explains_little,
    _no_better_than_untrained,
    _learned_by_heart,
    _still_improving,
    _unused_atoms,
    _duplicates,
    _shifted_copies,
]


def advise(run: ReviewedRun) -> list[str]:
    return [text for rule in _RULES if (text := rule(run))]
