"""The page itself: one file, with no script and nothing to fetch."""

from collections import Counter
from typing import Any

import numpy as np

from featcore._model import Model
from featpipe._base import abbreviate
from featpipe._report import charts
from featpipe._report.advice import DUPLICATE
from featpipe._report.charts import Chart, Line
from featpipe._report.diagnostics import Diagnostics
from featpipe._report.forms import RowForm
from featpipe._report.pictures import inline, shown_atoms
from featpipe._report.places import Place, common_folder, position_text
from featpipe._report.review import Review
from featpipe._report.shifts import ShiftedCopies, shift_text
from featpipe._report.summary import changes, figures, rejection, scored_rows
from featpipe._report.templates import draw_pair, filled_in, visible
from featpipe._report.usage_picture import has_no_looks
from featpipe._scoring import EDGES, CodingTotals, TopActivations
from featpipe._storage import FileCounts

_LISTED, _PAIRS = 20, 6

_GROUP_ATOMS = 24


def render_page(
    title: str,
    model: Model,
    metrics: dict[str, Any],
    totals: CodingTotals,
    review: Review,
    files: FileCounts,
    largest: list[Place],
    atoms: bytes,
) -> bytes:
    """Fill in the template. ``atoms`` is their picture, and ``files`` gave the rows of ``totals``."""
    found, form = review.diagnostics, RowForm.of(model)
    folder = common_folder([*files.names, *(place.file for place in review.places)])

    def named(place: Place) -> tuple[str, str]:
        return place.file.removeprefix(folder), position_text(place.position, place.is_patch, form.sample_rate)

    examples = [
        (draw_pair(form, each.raw, each.decoded), each, *named(place))
        for each, place in zip(found.examples if found else [], review.places, strict=True)
    ]
    return filled_in(
        "page.html",
        **common_parts(title, metrics, files, atoms, form),
        model=model,
        has_looks=not has_no_looks(model),
        labels=[_labels(totals.top_activations[0], atom) for atom in range(len(totals.top_activations[0].values))]
        if totals.top_activations
        else [],
        uses=totals.uses / max(totals.n_coded, 1),
        training=[history_chart(metrics.get("history", {})), found and _against_untrained(found, metrics)],
        data=[found and _spectrum(found), _norms(totals, model)],
        errors=found and _row_errors(found),
        usage=[_usage(totals), found and _likeness(found)],
        pairs=found and _closest_pairs(model, form, found),
        shifted=review.shifted,
        groups=review.shifted and _shifted_groups(model, form, review.shifted),
        examples=examples,
        largest=[(*pair, *named(place)) for pair, place in zip(totals.norms[0].largest, largest, strict=True)],
    )


def common_parts(title: str, metrics: dict[str, Any], files: FileCounts, atoms: bytes, form: RowForm) -> dict[str, Any]:
    """Return what ``report.html`` needs, which the report of every kind of model extends."""
    return {
        "title": title,
        "metrics": metrics,
        "figures": figures(metrics),
        "changes": changes(metrics),
        "scored": scored_rows(metrics),
        "advice": [*filter(None, [rejection(metrics)]), *metrics["warnings"], *metrics["advice"]],
        "atoms": inline(atoms),
        "form": form,
        "files": list(zip(files.names[:_LISTED], files.counts, strict=False)),
        "held_out_files": set(metrics["validation"].get("files", ())),
        "n_files": len(files.names),
        "listed": _LISTED,
    }


def _labels(top_activations: TopActivations, atom: int) -> list[tuple[str, bool, int]]:
    """List each label, whether its rows use the atom's negative, and how many they are."""
    pairs = zip(top_activations.labels[atom], top_activations.values[atom], strict=True)
    counts = Counter((label, value < 0) for label, value in pairs if value)
    return [(visible(text), sign, n) for (text, sign), n in counts.items()]


def history_chart(history: dict[str, list[float]], unit: str = "rows", per: str = "a row") -> Chart | None:
    if not history:
        return None
    rows, training, held = history["rows"], history["objective"], None
    if "held_out_objective" in history:
        held = Line(f"held-out {unit}", history["held_out_rows"], history["held_out_objective"])
    elif "training_objective" in history:
        training, held = history["training_objective"], Line(f"held-out {unit}", rows, history["objective"])
    drawn = [Line(f"training {unit}", rows, training, "second" if held else "main")]
    caption = f"What the learner lowers, for {per}. It should level off."
    if held:
        ends = [min(filter(None, rows), default=1), rows[-1]]
        drawn += [held, Line("untrained", ends, [held.y[0]] * 2, "level")]
    else:
        caption += " Its solver scores training rows only."
    return charts.lines("Objective during training", caption, f"{unit} seen", drawn, "x")


def _against_untrained(found: Diagnostics, metrics: dict[str, Any]) -> Chart | None:
    names = {"training": ("training rows", "second"), "scored": (scored_rows(metrics), "main")}
    if not metrics["held_out"]["kept_out_of_training"]:
        del names["training"]
    drawn = [Line(name, found.sparsities, found.errors[key], style) for key, (name, style) in names.items()]
    drawn.append(Line("untrained", found.sparsities, found.errors["untrained"], "level"))
    caption = "The energy that OMP leaves with the learned atoms, and with as many random rows as atoms, after "
    caption += "preprocessing."
    if "untrained" in metrics:
        caption += f" The figure at the top is their ratio at {found.sparsities[found.usual]}."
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


def _closest_pairs(model: Model, form: RowForm, found: Diagnostics) -> list[tuple[dict[str, Any], int, int, float]]:
    order = [at for at in np.argsort(-found.cosines, kind="stable")[: 2 * _PAIRS].tolist() if found.cosines[at] > 0.5]
    pairs = {tuple(sorted((at, int(found.nearest[at])))): found.cosines[at] for at in order}
    return [
        (_two_atoms(model, form, first, second), first, second, cosine)
        for (first, second), cosine in list(pairs.items())[:_PAIRS]
    ]


def _two_atoms(model: Model, form: RowForm, first: int, second: int) -> dict[str, Any]:
    one, other = shown_atoms(model, [first, second])
    return draw_pair(form, one, other * np.copysign(1, one @ other), is_scaled=True)


def _shifted_groups(model: Model, form: RowForm, shifted: ShiftedCopies) -> list[tuple[dict[str, Any], str, str]]:
    """Draw the best pair of each of the largest groups, and word that pair and the group."""
    shown = []
    for group in shifted.groups[:_PAIRS]:
        first = max(group, key=lambda atom: shifted.cosines[atom])
        second = int(shifted.partners[first])
        pair = f"{first} and {second}, {shift_text(shifted.shifts[first], form.sample_rate)} apart"
        one, other = shown_atoms(model, [first, second])
        drawn = draw_pair(form, one, other, is_scaled=True)
        shown.append((drawn, pair, abbreviate(list(map(str, group)), _GROUP_ATOMS)))
    return shown
