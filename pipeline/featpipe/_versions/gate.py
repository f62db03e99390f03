"""The gate: the new model and the current one, scored now on the same rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from featcore._base import InputError
from featcore._engine import Rows, Sample
from featcore._model import Model, check_rows
from featpipe._cluster import StageContext
from featpipe._config import Gate
from featpipe._data import RowFilter, filter_rows
from featpipe._scoring import code_all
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
    if "share" in first and "share" in second:
        return {"share": min(first["share"], second["share"])}
    return first if first == second else {}


def judge(
    context: StageContext,
    gate: Gate,
    new: Model,
    old: PreviousVersion | None,
    rows: Rows,
    unseen: dict[str, Any],
    columns: list[str],
) -> GateVerdict:
    """Score both models and apply the limits.

    ``unseen`` says which ``rows`` the new model's lineage never trained on.
    """
    shared = both_unseen(unseen, old.version.unseen) if old else unseen
    if "share" in shared:
        fewer = filter_rows(context, rows, [RowFilter(np.empty(0, np.int64), hashes=(0.0, shared["share"]))])[0]
        rows, shared = (fewer, shared) if fewer.shape[0] else (rows, {})
    scores, variance = _scores(context, new, rows)
    old_scores = None
    error, nonzeros = scores.values()
    limits = [("error", error, gate.max_error, "max_error"), ("non-zeros", nonzeros, gate.max_nonzeros, "max_nonzeros")]
    reasons = [
        f"its {what} of {value:.4g} is above {key} = {most:g}"
        for what, value, most, key in limits
        if most and not value <= most
    ]
    if old and (difference := cannot_take(old, rows, new.settings.get("patches"), columns)):
        reasons.append(f"it cannot stand in for version {old.version.version}: {difference}")
    elif old:
        theirs = _scores(context, old.model, rows)[0]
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
    return GateVerdict(not reasons, reasons, rows.shape[0], bool(shared), scores, old_scores)


def _scores(context: StageContext, model: Model, rows: Rows) -> tuple[dict[str, float], float]:
    totals = code_all(context, model, rows, None, Sample.to_score(rows.shape, 0))
    scores = {name: totals.scores()[name] for name in ("squared_error", "mean_nonzeros")}
    return scores, float(totals.moments.scatter.sum()) / totals.moments.count


def cannot_take(old: PreviousVersion, rows: Rows, patches: dict[str, Any] | None, columns: list[str]) -> str | None:
    """Say why a version's model is not for such rows, if it is not."""
    try:
        check_rows(old.model, rows)
    except InputError as error:
        return str(error)
    return old.input_mismatch(patches, columns)
