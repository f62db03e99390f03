"""The picture of atoms that have no looks of their own, such as those of activations and embeddings."""

import io
import warnings
from collections import Counter

import numpy as np

from featcore._model import Model, recorded_patch_shape
from featpipe._report.forms import RowForm
from featpipe._report.pictures import draw_atoms, shown_atoms
from featpipe._report.templates import visible
from featpipe._scoring import CodingTotals, TopActivations

_MOST_ATOMS, _MOST_LETTERS = 24, 64

_FEWEST_FEATURES = 128
"""A shorter curve can still be read value by value."""

_UNRELATED = 0.2
"""The correlation between neighbouring features, up to which their order is taken to mean nothing."""


def has_no_looks(model: Model) -> bool:
    """Say whether the atoms would look like noise: their features are many, unnamed, and in no order."""
    form = RowForm.of(model)
    is_guessed = form.kind in ("row", "image") and not recorded_patch_shape(model) and not form.columns
    if not is_guessed or model.n_features < _FEWEST_FEATURES:
        return False
    atoms = shown_atoms(model, slice(256))
    atoms -= atoms.mean(axis=1, keepdims=True)
    # Each atom by itself, since those of a signal may cancel: slow waves correlate, and fast ones anticorrelate.
    neighbours, energies = np.abs((atoms[:, 1:] * atoms[:, :-1]).sum(axis=1)), np.square(atoms).sum(axis=1)
    return bool(np.mean(neighbours < _UNRELATED * energies) > 0.9)


def picture_of(model: Model, totals: CodingTotals) -> bytes:
    """Draw ``atoms.png``: the atoms themselves, or else how much the first are used, and by rows of which labels."""
    if not has_no_looks(model):
        return draw_atoms(model)
    from matplotlib.figure import Figure  # slow to import, and patches do without it
    from matplotlib.ticker import PercentFormatter

    shares = totals.uses[:_MOST_ATOMS] / max(totals.n_coded, 1)
    numbers, picture = range(len(shares)), io.BytesIO()
    figure = Figure(figsize=(8 if totals.top_activations else 4, 1 + 0.22 * len(shares)), layout="constrained")
    if totals.top_activations:
        bars, texts = figure.subplots(1, 2, sharey=True, width_ratios=(1, 3))
        texts.set_axis_off()
        texts.set_title("the labels of the rows that use it most", fontsize=10, loc="left")
        for atom in numbers:
            text = _label_text(totals.top_activations[0], atom)
            texts.text(0, atom, text, fontsize=9, verticalalignment="center", parse_math=False, clip_on=True)
    else:
        bars = figure.subplots()
    bars.barh(numbers, shares)
    bars.set(yticks=numbers, ylim=(len(shares) - 0.5, -0.5), ylabel="atom", frame_on=False)
    bars.set_title("rows that use it", fontsize=10, loc="left")
    bars.xaxis.set_major_formatter(PercentFormatter(1))
    bars.locator_params(axis="x", nbins=3)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a label's letters may not be in the font
        figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()


def _label_text(top: TopActivations, atom: int) -> str:
    counts = Counter(label for label, value in zip(top.labels[atom], top.values[atom], strict=True) if value)
    text = "    ".join(visible(label) + f" ×{count}" * (count > 1) for label, count in counts.most_common())
    return text[:_MOST_LETTERS] + "…" * (len(text) > _MOST_LETTERS)
