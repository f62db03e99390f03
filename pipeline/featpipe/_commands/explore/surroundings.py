"""Drawing each example where it lies: a patch in its photo, a window in its recording, or a row by itself."""

from collections import defaultdict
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
from featpipe._data import RowInput, ShardRows, StoredTable, find_source, headers_of, shards_of
from featpipe._report import RowForm
from featpipe._run import training_source
from featpipe._storage import FileCounts

_MARGIN = 12
"""The least number of pixels on each side of a patch."""

_MOST_ROW_VALUES = 2**20
"""Of all atoms. The rows of a larger model, such as one of activations, show nothing to the eye."""

_TASK_EXAMPLES = 2_048

_MOST_SCANNED_BYTES = 2**30
"""Of a file such as a CSV, which one task has to read from its start."""

_Drawn = tuple[dict[int, Drawing], list[str]]
"""Each row's drawing, and the files that have moved or changed."""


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
        sizes = list(map(len, groups))
    elif not (survey.snippets and _has_no_looks(survey.form)) and (source := _unchanged_source(coded)):
        calls, sizes = _row_tasks(source, survey, groups)
    else:
        return {}
    context.progress.begin(sum(sizes), "examples")
    drawings, lost = dict[int, Drawing](), dict[str, None]()
    for drawn, files in context.each("pictures", calls, sizes):
        drawings |= drawn
        lost |= dict.fromkeys(files)
    if lost:
        warn_of([f"Examples from {abbreviate(list(lost))} lack their surroundings: the files have moved or changed."])
    return drawings


def _cutting_of(coded: CodedModel) -> _Cutting:
    model, own = coded.trained.model, coded.trained.reading
    settings = {name: keys for name, keys in model.settings.items() if name in ("patches", "units", "learner")}
    small = Model(np.ones((1, model.n_features), model.atoms.dtype), PROJECTION, settings=settings)
    return _Cutting(coded.codes, small, coded.trained.patches, read_settings(own).options if own else ReadOptions())


def _has_no_looks(form: RowForm) -> bool:
    """Say whether rows are such as activations, of which a label says more than a curve."""
    return form.kind == "row" and not form.columns


def _unchanged_source(coded: CodedModel) -> RowInput | None:
    """Open the run's source, if it is as the run found it."""
    trained = coded.trained
    if not (coded.is_the_runs and trained.reading and trained.version) or trained.model.atoms.size > _MOST_ROW_VALUES:
        return None
    with suppress(InputError):
        reading = read_settings(trained.reading)
        source = shards_of(training_source(trained.reading)[0], reading.options)
        if source.state().fingerprint == trained.version.data.get("fingerprint"):
            given = RowInput.open(source, reading, None, at_once=True)
            return given.in_column_order(trained.model.columns or (), "the model")
    return None


def _row_tasks(
    source: RowInput, survey: AtomSurvey, groups: list[list[tuple[int, RowInContext]]]
) -> tuple[list[partial[_Drawn]], list[int]]:
    """Plan the drawing of rows: where they lie if they have places, and else in one pass over each small file."""
    with suppress(InputError):
        if (rows := source.rows_at_hand()) and rows.shape[0] == survey.coded.codes.shape[0]:
            calls = [partial(_draw_rows, rows, survey.form, [row for row, _ in group]) for group in groups]
            return calls, list(map(len, groups))
    wanted = defaultdict[str, dict[int, int]](dict)
    for row, place in survey.rows.items():
        wanted[place.file][place.position[0]] = row
    tables = [
        table
        for table in source.tables
        if table.path in wanted and not table.origin_width and sum(n for _, n in table.parts()) <= _MOST_SCANNED_BYTES
    ]
    calls = [partial(_draw_in_passing, table, survey.form, wanted[table.path]) for table in tables]
    return calls, [len(wanted[table.path]) for table in tables]


def _draw_in_passing(table: StoredTable, form: RowForm, wanted: dict[int, int]) -> _Drawn:
    """Draw some rows of a file that is read in order. ``wanted`` maps their numbers in it to those in the codes."""
    drawings, first, numbers = {}, 0, np.array(sorted(wanted))
    for batch in (batch for part, _ in table.parts() for batch in table.batches(part)):
        for number in numbers[(first <= numbers) & (numbers < first + len(batch.values))].tolist():
            drawings[wanted[number]] = row_drawing(form, np.asarray(batch.values[number - first], np.float64))
        if (first := first + len(batch.values)) > numbers[-1]:
            break
    return drawings, []


def _read_some(rows: Rows, numbers: list[int]) -> Iterator[np.ndarray]:
    """Yield these rows, which are rising, with one read for each block."""
    for _, group in groupby(numbers, lambda number: number // block_rows(rows.shape[1])):
        some = np.array(list(group))
        yield from rows.read(int(some[0]), int(some[-1]) + 1)[some - some[0]]


def _draw_rows(rows: Rows, form: RowForm, numbers: list[int]) -> _Drawn:
    return {number: row_drawing(form, row) for number, row in zip(numbers, _read_some(rows, numbers), strict=True)}, []


def _draw_patches(cutting: _Cutting, form: RowForm, examples: list[tuple[int, RowInContext]]) -> _Drawn:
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
    # At an edge the crop moves inwards, so that all are of one size and are shown at one scale.
    lengths = [min(side + 2 * more, n) for side, more, n in zip(size, margins, extent, strict=True)]
    starts = np.clip(np.subtract(corner, margins), 0, np.subtract(extent, lengths)).tolist()
    box = tuple(slice(start, start + length) for start, length in zip(starts, lengths, strict=True))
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
