"""The page itself: one file, with no script and nothing to fetch."""

import base64
import re
from collections import Counter
from typing import Any

import jinja2
import numpy as np

from featcore._model import Model
from featpipe._report import charts
from featpipe._report.advice import DUPLICATE
from featpipe._report.charts import Chart, Line
from featpipe._report.diagnostics import Diagnostics
from featpipe._report.pictures import form_of, side_by_side
from featpipe._report.summary import changes, figures, rejection, scored_rows
from featpipe._scoring import EDGES, CodingTotals, TopActivations
from featpipe._storage import FileCounts

_LISTED, _PAIRS, _LABEL_LENGTH, _CURVE_POINTS = 20, 6, 60, 256

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("featpipe", "_report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["count"] = "{:,}".format


def render_page(
    title: str,
    model: Model,
    metrics: dict[str, Any],
    totals: CodingTotals,
    found: Diagnostics | None,
    files: FileCounts,
    atoms: bytes,
) -> bytes:
    """Fill in the template. ``atoms`` is their picture, and ``files`` gave the rows of ``totals``."""
    edges, n_axes = np.cumsum(files.counts), len(form_of(model)[0])
    is_scored_too = metrics["validation"]["by"] in ("rows", "given") and "outliers" not in metrics["source"]

    def origin(row: int) -> str:
        return files.names[int(np.searchsorted(edges, row, "right"))]

    examples = [
        (_pair(model, each.raw, each.decoded), each, origin(each.row) if is_scored_too else None)
        for each in (found.examples if found else [])
    ]
    text = _TEMPLATES.get_template("page.html").render(
        title=title,
        model=model,
        metrics=metrics,
        figures=figures(metrics),
        changes=changes(metrics),
        scored=scored_rows(metrics),
        advice=[*filter(None, [rejection(metrics)]), *metrics["warnings"], *metrics["advice"]],
        atoms=_inline(atoms),
        as_tiles=n_axes > 1,
        labels=[_labels(totals.top_activations[0], atom) for atom in range(len(totals.top_activations[0].values))]
        if totals.top_activations
        else [],
        uses=totals.uses / max(totals.n_coded, 1),
        training=[_history(metrics.get("history", {})), found and _against_untrained(found, metrics)],
        data=[found and _spectrum(found), _norms(totals, model)],
        errors=found and _row_errors(found),
        usage=[_usage(totals), found and _likeness(found)],
        pairs=found and _closest_pairs(model, found),
        examples=examples,
        largest=[(row, norm, origin(row)) for norm, row in totals.norms[0].largest],
        files=list(zip(files.names[:_LISTED], files.counts, strict=False)),
        held_out_files=set(metrics["validation"].get("files", ())),
        in_slices=n_axes > 2,
        n_files=len(files.names),
        listed=_LISTED,
    )
    return text.encode(errors="backslashreplace")  # a file's name need not be UTF-8


def _inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _pair(model: Model, first: np.ndarray, second: np.ndarray) -> dict[str, Any]:
    """Draw two raw rows on one scale: as pictures, or as curves in a box of 100 × 50."""
    area, channels = form_of(model)
    both = np.array([first, second], np.float64)
    low, high = np.nanmin(both), np.nanmax(both)
    both = np.nan_to_num((both - low) / (high - low) if high > low else both * 0 + 0.5)
    if len(area) > 1:
        return {"picture": _inline(side_by_side(both, area, channels))}
    curves = both.reshape(2, area[0], channels).swapaxes(1, 2).reshape(2, -1)[:, :: -(-len(first) // _CURVE_POINTS)]
    across = np.linspace(0, 100, curves.shape[1])
    return {"curves": [" ".join(f"{x:.1f},{48 - 46 * y:.1f}" for x, y in zip(across, c, strict=True)) for c in curves]}


def _labels(top_activations: TopActivations, atom: int) -> list[tuple[str, bool, int]]:
    """List each label, whether its rows use the atom's negative, and how many they are."""
    pairs = zip(top_activations.labels[atom], top_activations.values[atom], strict=True)
    counts = Counter((label, value < 0) for label, value in pairs if value)
    return [(_visible(text), sign, n) for (text, sign), n in counts.items()]


def _visible(label: str) -> str:
    """Make a label's white space visible. Tokens are often white space, or differ only by it."""
    text = re.sub("^ | $", "␣", label if label.isprintable() else repr(label)[1:-1]) or "(empty)"
    return text[:_LABEL_LENGTH] + "…" * (len(text) > _LABEL_LENGTH)


def _history(history: dict[str, list[float]]) -> Chart | None:
    if not history:
        return None
    rows, training, held = history["rows"], history["objective"], None
    if "held_out_objective" in history:
        held = Line("held-out rows", history["held_out_rows"], history["held_out_objective"])
    elif "training_objective" in history:
        training, held = history["training_objective"], Line("held-out rows", rows, history["objective"])
    drawn = [Line("training rows", rows, training, "second" if held else "main")]
    caption = "What the learner lowers, for a row. It should level off."
    if held:
        ends = [min(filter(None, rows), default=1), rows[-1]]
        drawn += [held, Line("untrained", ends, [held.y[0]] * 2, "level")]
    else:
        caption += " Its solver scores training rows only."
    return charts.lines("Objective during training", caption, "rows seen", drawn, "x")


def _against_untrained(found: Diagnostics, metrics: dict[str, Any]) -> Chart | None:
    names = {"training": ("training rows", "second"), "scored": (scored_rows(metrics), "main")}
    if not metrics["held_out"]["kept_out_of_training"]:
        del names["training"]
    drawn = [Line(name, found.sparsities, found.errors[key], style) for key, (name, style) in names.items()]
    drawn.append(Line("untrained", found.sparsities, found.errors["untrained"], "level"))
    caption = (
        "The energy that OMP leaves with the learned atoms, and with as many random rows as atoms, after "
        f"preprocessing. The figure at the top is their ratio at {found.sparsities[found.usual]}."
    )
    return charts.lines("Error against untrained atoms", caption, "atoms for a row", drawn, "x0", percent=True)


def _spectrum(found: Diagnostics) -> Chart | None:
    values = found.spectrum[found.spectrum > 1e-10 * found.spectrum[0]]
    needed = int(np.searchsorted(np.cumsum(values), 0.95 * values.sum())) + 1
    caption = f"Of {found.n_rows:,} rows, before whitening. Directions for 95% of the variance: {needed:,}."
    line = Line("", np.arange(1, len(values) + 1), values)
    return charts.lines("Eigenvalue spectrum", caption, "direction", [line], "y")


def _norms(totals: CodingTotals, model: Model) -> Chart | None:
    norms = totals.norms[0]
    caption = (
        f"Of all {norms.counts.sum() + norms.n_blank:,} rows{', centred' * (model.preprocessing.affine is not None)}. "
    )
    caption += (
        f"About the largest {norms.fewest_holding(0.5)[0]:,} hold half of the energy, and {norms.n_blank:,} are zero."
    )
    return charts.histogram("Row norms", caption, "norm", EDGES, norms.counts, "xy")


def _row_errors(found: Diagnostics) -> Chart | None:
    if not len(errors := found.row_errors):
        return None
    counts, edges = np.histogram(np.minimum(errors, 2), 40, (0, min(max(errors.max(), 0.01), 2)))
    caption = f"Of {len(errors):,} scored rows, centred as the model does it. The median is {np.median(errors):.1%}."
    return charts.histogram("Errors", caption, "share of the row's energy", edges, counts, percent=True)


def _usage(totals: CodingTotals) -> Chart | None:
    shares = np.sort(totals.uses)[::-1] / max(totals.n_coded, 1)
    caption = f"The share of {totals.n_coded:,} rows that use each atom. {(shares == 0).sum():,} are never used."
    line = Line("", np.arange(1, len(shares) + 1), shares)
    return charts.lines("Atom usage", caption, "atoms, the most used first", [line], "0", percent=True)


def _likeness(found: Diagnostics) -> Chart | None:
    counts, edges = np.histogram(found.cosines, 50, (0, 1))
    caption = f"{(found.cosines > DUPLICATE).sum():,} atoms have a cosine above {DUPLICATE} with another."
    return charts.histogram("Near-duplicates", caption, "cosine with the nearest atom", edges, counts)


def _closest_pairs(model: Model, found: Diagnostics) -> list[tuple[dict[str, Any], int, int, float]]:
    order = [at for at in np.argsort(-found.cosines, kind="stable")[: 2 * _PAIRS].tolist() if found.cosines[at] > 0.5]
    pairs = {tuple(sorted((at, int(found.nearest[at])))): found.cosines[at] for at in order}
    shown = []
    for (first, second), cosine in list(pairs.items())[:_PAIRS]:
        one, other = (
            atom / (np.abs(atom).max() or 1) for atom in model.preprocessing.unwhiten(model.atoms[[first, second]])
        )
        shown.append((_pair(model, one, other * np.copysign(1, one @ other)), first, second, cosine))
    return shown
