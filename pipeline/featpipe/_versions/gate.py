"""The gate: the new model and the current one, scored now on the same rows."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from featcore._base import InputError
from featcore._convolution import ConvolutionalModel, Tiling, excess_over
from featcore._engine import Rows, Sample
from featcore._model import Model, check_rows
from featpipe._cluster import StageContext
from featpipe._config import Gate
from featpipe._data import RowFilter, filter_rows
from featpipe._scoring import code_all, score_tiles, tile_sample
from featpipe._versions.previous import PreviousVersion

_ROUNDING = 1e-9
"""An error below this share of the rows' variance is none, so that two exact models compare as equal."""


@dataclass(frozen=True)
class GateVerdict:
    """Says whether a model may be published. The metrics hold its fields under ``gate``."""

    passed: bool
    reasons: list[str]  # why not
    rows: int
    unseen: bool  # whether neither model trained on those rows
    new: dict[str, float]
    old: dict[str, float] | None

    def with_reasons(self, more: list[str]) -> Self:
        """Return the verdict with further reasons to fail, if there are any."""
        return replace(self, passed=self.passed and not more, reasons=self.reasons + more)


def both_unseen(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Say which rows stayed out of two trainings, given what each one set aside."""
    if "share" in first and "share" in second and first.get("tiles") == second.get("tiles"):
        return first | {"share": min(first["share"], second["share"])}
    return first if first == second else {}


def judge(
    context: StageContext,
    gate: Gate,
    new: Model | ConvolutionalModel,
    old: PreviousVersion | None,
    rows: Rows,
    unseen: dict[str, Any],
    columns: list[str],
    tiling: Tiling | None = None,
) -> GateVerdict:
    """Score both models and apply the limits.

    ``unseen`` says which ``rows`` the new model's lineage never trained on. With a ``tiling``, they are tiles.
    """
    shared = both_unseen(unseen, old.version.unseen) if old else unseen
    if "share" in shared:
        fewer = filter_rows(context, rows, [RowFilter(np.empty(0, np.int64), hashes=(0.0, shared["share"]))])[0]
        rows, shared = (fewer, shared) if fewer.shape[0] else (rows, {})
    scores, variance, count = _scores(context, new, rows, tiling)
    old_scores = None
    error, nonzeros = scores.values()
    limits = [("error", error, gate.max_error, "max_error"), ("non-zeros", nonzeros, gate.max_nonzeros, "max_nonzeros")]
    reasons = [
        f"its {what} of {value:.4g} is above {key} = {most:g}"
        for what, value, most, key in limits
        if most and not value <= most
    ]
    difference = old and cannot_take(old, rows, new.settings.get("patches"), columns, bool(tiling))
    if old and old.signal_model and not difference:
        difference = excess_over(old.signal_model.level, math.sqrt(variance))
    if old and difference:
        reasons.append(f"it cannot stand in for version {old.version.version}: {difference}")
    elif old:
        theirs = _scores(context, old.signal_model or old.model, rows, tiling)[0]
        old_scores = {"version": old.version.version, **theirs}
        for what, value, before, key in [
            ("error", error, max(theirs["squared_error"], _ROUNDING * variance), "max_error_ratio"),
            ("non-zeros", nonzeros, theirs["mean_nonzeros"], "max_nonzeros_ratio"),
        ]:
            if not value <= (ratio := getattr(gate, key)) * before:
                reasons.append(
                    f"its {what} of {value:.4g} is above {key} = {ratio:g} times "
                    f"version {old.version.version}'s {before:.4g}"
                )
    return GateVerdict(not reasons, reasons, count, bool(shared), scores, old_scores)


def _scores(
    context: StageContext, model: Model | ConvolutionalModel, rows: Rows, tiling: Tiling | None
) -> tuple[dict[str, float], float, int]:
    """Return the scores that the gate limits, the variance of a row, and the number of rows."""
    if isinstance(model, ConvolutionalModel):
        assert tiling
        totals = score_tiles(context, model, tiling, rows, tile_sample(rows, 0))
        found, variance, count = totals.scores(), totals.energy, totals.scores()["rows"]
    else:
        coded = code_all(context, model, rows, None, Sample.to_score(rows.shape, 0))
        found, variance, count = coded.scores(), float(coded.moments.scatter.sum()) / coded.moments.count, rows.shape[0]
    return {name: found[name] for name in ("squared_error", "mean_nonzeros")}, variance, count


def cannot_take(
    old: PreviousVersion, rows: Rows, patches: dict[str, Any] | None, columns: list[str], are_tiles: bool = False
) -> str | None:
    """Say why a version's model is not for such rows, if it is not."""
    if are_tiles != bool(old.signal_model):
        return "only one of the two is convolutional"
    try:
        if not are_tiles:
            check_rows(old.model, rows)
    except InputError as error:
        return str(error)
    return old.input_mismatch(patches, columns)
