"""Filling in a page's template, and the parts that several pages show."""

import re
from typing import Any

import jinja2
import numpy as np

from featcore._convolution import ConvolutionalModel
from featcore._model import Model, searches_atoms
from featpipe._base import shape_text
from featpipe._report import charts
from featpipe._report.forms import RowForm
from featpipe._report.pictures import inline, side_by_side, stretched

_LABEL_LENGTH, _CURVE_POINTS = 60, 256

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("featpipe", "_report/html"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["count"] = "{:,}".format


def model_text(model: Model | ConvolutionalModel) -> str:
    """Describe a model by what its user chose: a coder that searches, or else the learner that comes with its own."""
    if isinstance(model, ConvolutionalModel):
        channels = f" in {model.n_channels:,} channels" * (model.n_channels > 1)
        atoms = f"{len(model.atoms):,} convolutional atom{'s' * (len(model.atoms) > 1)}"
        return f"{atoms} of {shape_text(model.size)} samples{channels}, with alpha = {model.alpha:.3g}"
    size = f"{len(model.atoms):,} atoms of {model.n_features:,} features"
    if searches_atoms(model.coder):
        return f"{size}, coded by {model.coder}"
    method = model.settings.get("learner", {}).get("method")
    return f'{size}, from the learner "{method}"' if method else size


_TEMPLATES.filters["described"] = model_text


def filled_in(template: str, **values: Any) -> bytes:
    return _TEMPLATES.get_template(template).render(**values).encode(errors="backslashreplace")  # as of a file's name


def draw_pair(form: RowForm, first: np.ndarray, second: np.ndarray, is_scaled: bool = False) -> dict[str, Any]:
    """Draw two raw rows on one scale: as pictures, as traces with axes, or as plain curves in a box of 100 × 50.

    Rows that have been scaled, as atoms are, have lost their unit.
    """
    both = np.array([first, second], np.float64)
    if form.kind == "image":
        return {"picture": inline(side_by_side(stretched(both), form.area, form.channels))}
    if form.kind != "row":
        names = [re.sub(r" \([^()]*\)$", "", name) if is_scaled else name for name in form.trace_names]
        return {"traces": charts.traces(form.x, form.x_name, form.traces(both), names)}
    curves = []
    for each in stretched(both):
        kept = charts.outline(each, _CURVE_POINTS)
        curves.append(" ".join(f"{100 * at / max(len(each) - 1, 1):.1f},{48 - 46 * each[at]:.1f}" for at in kept))
    return {"curves": curves}


def visible(label: str) -> str:
    """Make a label's white space visible. Tokens are often white space, or differ only by it."""
    text = re.sub("^ | $", "␣", label if label.isprintable() else repr(label)[1:-1]) or "(empty)"
    return text[:_LABEL_LENGTH] + "…" * (len(text) > _LABEL_LENGTH)
