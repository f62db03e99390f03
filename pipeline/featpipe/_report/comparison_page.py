"""The page that shows which atoms of two models recur, which are gone, and which are new."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from featcore._coding import most_alike
from featcore._model import AtomMatching, Model, column_order_in, has_signed_codes
from featpipe._report import charts
from featpipe._report.forms import RowForm
from featpipe._report.pictures import shown_atoms
from featpipe._report.templates import draw_pair, filled_in, visible

_SHOWN, _LISTED = 24, 2_000
"""Of each kind: the atoms that are drawn, and those whose numbers are given."""

Labeller = Callable[[np.ndarray], list[list[tuple[str, int]]]]
"""Gives, for each of some atoms, the labels of its strongest examples and their counts."""


class ComparedModel(NamedTuple):
    name: str
    model: Model
    labeller: Labeller | None = None


def render_comparison_page(first: ComparedModel, second: ComparedModel, matching: AtomMatching) -> bytes:
    order, form = column_order_in(first.model, second.model), RowForm.of(first.model)
    atoms = shown_atoms(first.model, slice(None)), shown_atoms(second.model, slice(None))[:, order]
    signed = has_signed_codes(first.model) or has_signed_codes(second.model)
    recurring = matching.recurring[
        np.unique(np.linspace(0, len(matching.recurring), _SHOWN, endpoint=False).astype(int))[
            : len(matching.recurring)
        ]
    ]
    gone = _with_nearest(matching.gone, atoms[0], atoms[1], signed)
    new = _with_nearest(matching.new, atoms[1], atoms[0], signed)[:, ::-1]
    shown = np.concatenate([recurring, gone, new])
    labels = [_labels_of(each, numbers) for each, numbers in zip((first, second), shown.T, strict=True)]

    def cards(pairs: np.ndarray) -> list[dict[str, Any]]:
        found = []
        for i, j in pairs.tolist():
            one, other = atoms[0][i], atoms[1][j]
            cosine = float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) or 1))
            sign = -1 if signed and cosine < 0 else 1
            is_drawn = form.kind != "row" or not any(labels)
            drawing = draw_pair(form, one, sign * other, is_scaled=True) if is_drawn else None
            found.append(
                {
                    "i": i,
                    "j": j,
                    "cosine": sign * cosine,
                    "drawing": drawing,
                    "labels": [labels[0].get(i), labels[1].get(j)],
                }
            )
        return found

    counts, edges = np.histogram(np.clip(matching.cosines, 0, 1), 50, (0, 1))
    caption = (
        f"Of all {len(matching.pairs):,} pairs. From {matching.threshold:g} on, a pair counts as one atom that recurs."
    )
    return filled_in(
        "comparison.html",
        title=f"{first.name} and {second.name}",
        models=(first, second),
        form=form,
        matching=matching,
        cosines=charts.histogram("How alike the pairs are", caption, "cosine", edges, counts),
        recurring=cards(recurring),
        gone=cards(gone),
        new=cards(new),
        listed=_LISTED,
    )


def _with_nearest(numbers: np.ndarray, own: np.ndarray, others: np.ndarray, signed: bool) -> np.ndarray:
    """Pair some atoms with their nearest in the other model, and keep the pairs that are the least alike."""
    if not len(numbers):
        return np.empty((0, 2), int)
    nearest, cosines = (each[:, 0] for each in most_alike(own[numbers], others, 1, signed))
    return np.column_stack([numbers, nearest])[np.argsort(np.abs(cosines) if signed else cosines, stable=True)[:_SHOWN]]


def _labels_of(compared: ComparedModel, numbers: np.ndarray) -> dict[int, Sequence[tuple[str, int]]]:
    if not compared.labeller:
        return {}
    found = compared.labeller(numbers := np.unique(numbers))
    return {
        atom: [(visible(text), n) for text, n in each[:4]] for atom, each in zip(numbers.tolist(), found, strict=True)
    }
