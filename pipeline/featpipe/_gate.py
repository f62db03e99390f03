"""The gate: the new model and the current one, scored now on the same rows."""

from typing import Any

import numpy as np

from featcore._checks import InputError
from featcore._model import Model
from featcore._rows import Rows
from featcore._sampling import Sample
from featpipe import _split
from featpipe._coding import code_all
from featpipe._earlier import Earlier
from featpipe._sections import Gate
from featpipe._workers import Workers

_ROUNDING = 1e-9
"""An error below this share of the rows' variance is none, so that two exact models compare as equal."""


def both_unseen(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    """Which rows stayed out of two trainings, given what each one set aside."""
    if "share" in first and "share" in second:
        return {"share": min(first["share"], second["share"])}
    return first if first == second else {}


def judge(
    workers: Workers,
    gate: Gate,
    new: Model,
    old: Earlier | None,
    rows: Rows,
    unseen: dict[str, Any],
    columns: list[str],
) -> dict[str, Any]:
    """What the metrics hold under ``gate``. ``unseen`` says which ``rows`` the new model's lineage never trained on."""
    shared = both_unseen(unseen, old.version.unseen) if old else unseen
    if "share" in shared:
        fewer = _split.subsets(workers, rows, [_split.Rule(np.empty(0, np.int64), lots=(0.0, shared["share"]))])[0]
        rows, shared = (fewer, shared) if fewer.shape[0] else (rows, {})
    scores, variance = _scores(workers, new, rows)
    found: dict[str, Any] = {"rows": rows.shape[0], "unseen": bool(shared), "new": scores, "old": None}
    error, nonzeros = scores.values()
    limits = [("error", error, gate.max_error, "max_error"), ("non-zeros", nonzeros, gate.max_nonzeros, "max_nonzeros")]
    reasons = [
        f"its {what} of {value:.4g} is above {key} = {most:g}"
        for what, value, most, key in limits
        if most and not value <= most
    ]
    if old and (difference := _difference(new, old, rows, columns)):
        reasons.append(f"it cannot stand in for version {old.version.version}: {difference}")
    elif old:
        theirs = _scores(workers, old.model, rows)[0]
        found["old"] = {"version": old.version.version, **theirs}
        for what, value, before, key in [
            ("error", error, max(theirs["squared_error"], _ROUNDING * variance), "max_error_ratio"),
            ("non-zeros", nonzeros, theirs["mean_nonzeros"], "max_nonzeros_ratio"),
        ]:
            if not value <= (ratio := getattr(gate, key)) * before:
                reasons.append(
                    f"its {what} of {value:.4g} is above {key} = {ratio:g} times "
                    f"version {old.version.version}'s {before:.4g}"
                )
    return {"passed": not reasons, "reasons": reasons, **found}


def _scores(workers: Workers, model: Model, rows: Rows) -> tuple[dict[str, float], float]:
    tally = code_all(workers, model, rows, None, Sample.to_score(rows.shape, 0))
    scores = {name: tally.scores()[name] for name in ("squared_error", "mean_nonzeros")}
    return scores, float(tally.moments.scatter.sum()) / tally.moments.count


def _difference(new: Model, old: Earlier, rows: Rows, columns: list[str]) -> str | None:
    try:
        old.model._prepared(rows)
    except InputError as error:
        return str(error)
    return old.other_input(new.settings.get("patches"), columns)
