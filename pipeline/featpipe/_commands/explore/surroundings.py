"""Drawing each example where it lies: a patch in its photo, a window in its recording, or a row by itself."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np

from featcore._base import InputError, warn_of
from featcore._engine import Rows, block_rows
from featcore._images import InputImage
from featcore._model import PROJECTION, Model
from featpipe._base import abbreviate
from featpipe._cluster import StageContext
from featpipe._commands.explore.coded_model import CodedModel, StoredCodes
from featpipe._commands.explore.drawings import Drawing, crop_drawing, curves, row_drawing
from featpipe._commands.explore.examples import RowInContext
from featpipe._commands.explore.survey import AtomSurvey
from featpipe._commands.images import CutImage, suited_to
from featpipe._config import Patches, ReadOptions, read_settings
from featpipe._data import RowInput, ShardRows, find_source, headers_of, shards_of
from featpipe._report import RowForm
from featpipe._run import training_source
from featpipe._storage import FileCounts

_MARGIN = 12
"""The least number of pixels on each side of a patch."""

_MOST_ROW_VALUES = 2**20
"""Of all atoms. The rows of a larger model, such as one of activations, show nothing to the eye."""

_TASK_EXAMPLES = 2_048


@dataclass(frozen=True)
class _Cutting:
    """Holds what a worker needs to find patches in their files again."""

    codes: StoredCodes
    model: Model  # of one atom, since only its settings count
    patches: Patches | None
    options: ReadOptions


def draw_examples(context: StageContext, survey: AtomSurvey) -> dict[int, Drawing]:
    """Draw the survey's rows, if they are worth a picture and can still be read."""
    coded, rows = survey.coded, list(survey.rows.items())
    size = min(max(len(rows) // context.workers.n_tasks, 1), _TASK_EXAMPLES)
    groups = [rows[at : at + size] for at in range(0, len(rows), size)]
    if coded.codes.are_patches:
        calls = [partial(_draw_patches, _cutting_of(coded), survey.form, group) for group in groups]
    elif not survey.snippets and (source := _rows_in_place(coded)):
        calls = [partial(_draw_rows, source, survey.form, [row for row, _ in group]) for group in groups]
    else:
        return {}
    context.progress.begin(len(rows), "examples")
    drawings, lost = dict[int, Drawing](), dict[str, None]()
    for drawn, files in context.each("pictures", calls, list(map(len, groups))):
        drawings |= drawn
        lost |= dict.fromkeys(files)
    if lost:
        warn_of([f"Examples from {abbreviate(list(lost))} lack their surroundings: the files have moved or changed."])
    return drawings


def _cutting_of(coded: CodedModel) -> _Cutting:
    model, own = coded.trained.model, coded.trained.reading
    settings = {name: keys for name, keys in model.settings.items() if name in ("patches", "units")}
    small = Model(np.ones((1, model.n_features), model.atoms.dtype), PROJECTION, settings=settings)
    return _Cutting(coded.codes, small, coded.trained.patches, read_settings(own).options if own else ReadOptions())


def _rows_in_place(coded: CodedModel) -> Rows | None:
    """Open the run's source, if it needs no copy and is as the run found it."""
    trained = coded.trained
    if not (coded.is_the_runs and trained.reading and trained.version) or trained.model.atoms.size > _MOST_ROW_VALUES:
        return None
    with suppress(InputError):
        reading = read_settings(trained.reading)
        source = shards_of(training_source(trained.reading)[0], reading.options)
        if source.state().fingerprint == trained.version.data.get("fingerprint"):
            given = RowInput.open(source, reading, None, at_once=True)
            rows = given.in_column_order(trained.model.columns or (), "the model").rows_at_hand()
            return rows if rows and rows.shape[0] == coded.codes.shape[0] else None
    return None


def _read_some(rows: Rows, numbers: list[int]) -> Iterator[np.ndarray]:
    """Yield these rows, which are rising, with one read for each block."""
    for _, group in groupby(numbers, lambda number: number // block_rows(rows.shape[1])):
        some = np.array(list(group))
        yield from rows.read(int(some[0]), int(some[-1]) + 1)[some - some[0]]


def _draw_rows(rows: Rows, form: RowForm, numbers: list[int]) -> tuple[dict[int, Drawing], list[str]]:
    return {number: row_drawing(form, row) for number, row in zip(numbers, _read_some(rows, numbers), strict=True)}, []


def _draw_patches(
    cutting: _Cutting, form: RowForm, examples: list[tuple[int, RowInContext]]
) -> tuple[dict[int, Drawing], list[str]]:
    """Draw each patch in its file, if the file still holds it, and else by itself. Also lists the other files."""
    stored, drawings, lost = _stored_patches(cutting.codes, [row for row, _ in examples]), {}, []
    for name, group in groupby(examples, lambda pair: pair[1].file):
        with ExitStack() as stack:
            found, image = list(group), None
            with suppress(InputError):
                cut = _find_again(cutting, name)
                image = stack.enter_context(cut.opened())[1]
            for row, place in found:
                drawing = None
                with suppress(InputError):
                    drawing = image and _in_its_file(cut, image, form, place.position, stored.get(row))
                if not drawing:
                    lost.append(name)
                if drawing := drawing or (row_drawing(form, stored[row]) if row in stored else None):
                    drawings[row] = drawing
    return drawings, lost


def _stored_patches(codes: StoredCodes, numbers: list[int]) -> dict[int, np.ndarray]:
    found, first = dict[int, np.ndarray](), 0
    for path, count in zip(codes.datasets.names, codes.datasets.counts, strict=True):
        if own := [number - first for number in numbers if first <= number < first + count]:
            rows = _read_some(ShardRows.of_dataset(path, has_missing=True), own)
            found |= {first + number: row for number, row in zip(own, rows, strict=True)}
        first += count
    return found


def _find_again(cutting: _Cutting, name: str) -> CutImage:
    [path] = FileCounts([name], [0]).paths
    headers = headers_of(find_source([path], True, "").files, cutting.options, False)[0]
    if not (stored := next((each for each in headers if each.name == name), None)):
        raise InputError(f"{path} no longer holds {name}")
    stored = suited_to(cutting.model, stored)
    if cutting.patches:
        return CutImage.as_in_the_run(stored, cutting.model, cutting.patches)
    return CutImage.by_shape(stored, cutting.model, "auto", None)


def _in_its_file(
    cut: CutImage, image: InputImage, form: RowForm, position: tuple[int, ...], stored: np.ndarray | None
) -> Drawing | None:
    """Draw a patch with what lies around it. A volume's is drawn in its middle slice."""
    corner, size, extent = position[-len(cut.size) :], cut.size, image.extent
    if len(corner) < len(size) or any(at + side > n for at, side, n in zip(corner, size, extent, strict=True)):
        return None
    spanned = [axis for axis, side in enumerate(size) if side > 1][-2:]
    margins = [max(side * len(spanned) // 2, _MARGIN) * (axis in spanned) for axis, side in enumerate(size)]
    box = tuple(
        slice(max(at - more, 0), min(at + side + more, n))
        for at, side, more, n in zip(corner, size, margins, extent, strict=True)
    )
    values = image.read(box, cut.channels, True, np.dtype(np.float64))
    inner = [at - part.start for at, part in zip(corner, box, strict=True)]
    patch = values[tuple(slice(at, at + side) for at, side in zip(inner, size, strict=True))].ravel()
    if stored is not None and not np.allclose(patch, stored, 1e-4, 1e-6 * np.fmax.reduce(np.abs(stored)), True):
        return None
    shown = values[tuple(slice(None) if axis in spanned else side // 2 for axis, side in enumerate(size))]
    if form.kind == "image" and len(spanned) == 2:
        return crop_drawing(shown, tuple(inner[axis] for axis in spanned), tuple(size[axis] for axis in spanned))
    if form.kind != "signal":
        return row_drawing(form, patch)
    [axis], rate = spanned, form.sample_rate or 1
    ends = box[axis].start, box[axis].stop - 1, corner[axis], corner[axis] + size[axis] - 1
    return curves(shown.T) | {"x": [end / rate for end in ends[:2]], "window": [end / rate for end in ends[2:]]}
