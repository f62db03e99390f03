"""The report of a convolutional model."""

from dataclasses import replace
from typing import Any

from featpipe._report.forms import RowForm, time_axis
from featpipe._report.page import common_parts, history_chart
from featpipe._report.places import common_folder, position_text
from featpipe._report.signal_review import Excerpt, SignalReview
from featpipe._report.templates import draw_pair, filled_in
from featpipe._storage import FileCounts


def render_signal_page(
    title: str, metrics: dict[str, Any], review: SignalReview, files: FileCounts, atoms: bytes
) -> bytes:
    """Fill in the template. ``atoms`` is their picture, and ``files`` counts tiles."""
    form = RowForm.of(review.model.as_patches())
    folder = common_folder([*files.names, *(place.file for _, place in review.excerpts)])
    excerpts = [
        (
            _drawn(form, each),
            each,
            place.file.removeprefix(folder),
            position_text(place.position, True, form.sample_rate),
        )
        for each, place in review.excerpts
    ]
    return filled_in(
        "signals.html",
        **common_parts(title, metrics, files, atoms, form),
        model=review.model,
        uses=review.uses,
        history=history_chart(metrics["history"], "tiles", "a window of an atom's size"),
        excerpts=excerpts,
    )


def _drawn(form: RowForm, excerpt: Excerpt) -> dict[str, Any]:
    area = excerpt.values.shape[:-1]
    x, name = time_axis(area[0], form.sample_rate)
    return draw_pair(replace(form, area=area, x=x, x_name=name), excerpt.values.ravel(), excerpt.decoded.ravel())
