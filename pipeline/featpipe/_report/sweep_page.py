"""A sweep's page, and the words in which a terminal gives the same."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from featpipe._report import charts
from featpipe._report.charts import Chart, Line
from featpipe._report.templates import filled_in

Trials = Sequence[Mapping[str, Any]]
"""As ``sweep.json`` holds them."""

_STYLES = ("main", "second", "third", "fourth", "fifth", "sixth")

_ACROSS = {"mean_nonzeros": "non-zeros", "atoms": "atoms"}


def value_text(value: Any) -> str:
    """Write a value as a run file would."""
    return json.dumps(value, default=str, ensure_ascii=False)


def settings_text(changes: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {value_text(value)}" for key, value in changes.items())


def sweep_table(trials: Trials) -> list[list[str]]:
    """Word a heading, and a line for each trial."""
    rows = [[*trials[0]["settings"], "atoms", "non-zeros", "error", "hidden error", "seconds", ""]]
    for each in trials:
        error = _unexplained(each)
        scores = f"{each['atoms']:,}", f"{each['mean_nonzeros']:,.1f}", "-" if np.isnan(error) else f"{error:.2%}"
        verdict = "recommended" if each["recommended"] else "about the best" * each["about_best"]
        values = map(value_text, each["settings"].values())
        rows.append([*values, *scores, f"{each['hidden_error']:.2%}", f"{each['seconds']:,.1f}", verdict])
    return rows


def recommendation(trials: Trials) -> str:
    """Say which model to take, and where the grid may have been too small to tell; or why there is none."""
    if not (chosen := next((each for each in trials if each["recommended"]), None)):
        return (
            "No model is recommended: none predicts hidden entries clearly better than each feature's mean does. "
            "Either the codes fit noise, so try fewer non-zeros, fewer components or longer training; or a row's "
            "entries say little about each other, as in rows that were whitened beforehand. Then sweep the raw rows, "
            "or choose by the plain error and the non-zeros that you can afford."
        )
    text = f"Recommended: {settings_text(chosen['settings'])}."
    text += " It is the smallest model whose error on hidden entries is about the best."
    if most := [name for measure, name in _ACROSS.items() if _is_at_the_top(trials, chosen, measure)]:
        text += f" No model with more {' or '.join(most)} was tried, and one may do better still."
    return text


def render_sweep_page(title: str, trials: Trials) -> bytes:
    hidden = (
        "The error on entries that were hidden from the coder, as a share of their variance. "
        "It stops falling where a model begins to fit noise."
    )
    plain = "The share of the held-out rows' variance that is left. It always favours the largest model."
    varied = [measure for measure in _ACROSS if _key_behind(trials, measure)] or ["mean_nonzeros"]
    drawn = [
        _chart(trials, "Error on hidden entries", hidden, measure, lambda each: each["hidden_error"])
        for measure in varied
    ]
    drawn += [_chart(trials, "Error", plain, measure, _unexplained) for measure in varied]
    heading, *rows = sweep_table(trials)
    return filled_in(
        "sweep.html",
        title=title,
        n_rows=trials[0]["rows"],
        advice=recommendation(trials),
        has_choice=any(each["recommended"] for each in trials),
        charts=drawn,
        heading=heading,
        rows=[(cells, each, os.path.basename(each["file"])) for cells, each in zip(rows, trials, strict=True)],
        warnings=[f"With {settings_text(each['settings'])}: {text}" for each in trials for text in each["warnings"]],
    )


def _unexplained(trial: Mapping[str, Any]) -> float:
    return np.nan if trial["explained_variance"] is None else 1 - trial["explained_variance"]


def _series(trials: Trials, key: str | None) -> dict[str, list[Mapping[str, Any]]]:
    """Group the trials that differ only in this key, or in their seed."""
    groups = defaultdict(list)
    for each in trials:
        others = {
            name.rpartition(".")[2]: value for name, value in each["settings"].items() if name not in (key, "seed")
        }
        groups[settings_text(others)].append(each)
    return groups


def _key_behind(trials: Trials, measure: str) -> str | None:
    """Find the key of the grid that moves a measure the most, if any moves it by a tenth."""

    def spread(key: str) -> float:
        groups = _series(trials, key).values()
        return float(np.mean([np.ptp(np.log([each[measure] + 0.01 for each in group])) for group in groups]))

    key = max((name for name in trials[0]["settings"] if name != "seed"), key=spread, default=None)
    return key if key and spread(key) > 0.1 else None


def _is_at_the_top(trials: Trials, chosen: Mapping[str, Any], measure: str) -> bool:
    if (key := _key_behind(trials, measure)) is None:
        return False
    group = next(group for group in _series(trials, key).values() if chosen in group)
    return max(group, key=lambda each: each[measure])["settings"][key] == chosen["settings"][key]


def _chart(
    trials: Trials, title: str, caption: str, measure: str, error: Callable[[Mapping[str, Any]], float]
) -> Chart | None:
    """Draw a line for each combination of the other keys. Seeds are averaged."""
    key, lines = _key_behind(trials, measure), []
    for number, (name, group) in enumerate(_series(trials, key).items()):
        by_value = defaultdict(list)
        for each in group:
            by_value[value_text(each["settings"].get(key))].append((each[measure], error(each)))
        points = np.array(sorted(tuple(np.mean(pairs, axis=0)) for pairs in by_value.values()))
        lines.append(Line(name or "trials", points[:, 0], points[:, 1], _STYLES[number % len(_STYLES)]))
    if chosen := [each for each in trials if each["recommended"]]:
        lines.append(Line("recommended", [each[measure] for each in chosen], list(map(error, chosen)), "ring"))
    errors = np.nan_to_num(list(map(error, trials)))
    log = "x" * all(each[measure] > 0 for each in trials) + "y" * bool(0 < 10 * errors.min() < errors.max())
    return charts.lines(f"{title}, by {_ACROSS[measure]}", caption, _ACROSS[measure], lines, log, percent=True)
