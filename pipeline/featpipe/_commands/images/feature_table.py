"""Pooled features of image files, as a table."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np
from distributed import Client

from featcore import _files
from featcore._base import InputError, serial_blas, warn_of
from featcore._coding import package_of_coder
from featcore._images import (
    ALL_ZERO,
    ChannelAxis,
    FeatureExtractor,
    ImageTooSmallError,
    InputImage,
    Lengths,
    common_width,
)
from featcore._model import as_model
from featpipe._base import abbreviate, as_text
from featpipe._commands.images.image_array import ImageArray, channel_axis_for, channel_axis_in, is_picture, suited_to
from featpipe._commands.images.image_files import ClusterChoice, ImageFiles, ImageTasks, PathsOrUrls, image_tasks
from featpipe._commands.images.patch_axes import fitted_extractor
from featpipe._commands.images.writing import new_file
from featpipe._config import ReadOptions
from featpipe._data import StoredArray, skip_or_raise
from featpipe._storage import SourceState, check_new_file, unchanged_meanwhile

_GROUP_VALUES = 2**22


def features(
    model: Any,
    source: PathsOrUrls,
    output: str | os.PathLike[str],
    *,
    grid: Lengths = 3,
    pooling: Literal["max", "mean"] = "max",
    signs: Literal["split", "abs"] = "split",
    stride: Lengths = 1,
    patch_size: Lengths | None = None,
    channel_axis: ChannelAxis = "auto",
    replace: bool = False,
    array: str | None = None,
    skip_unreadable: bool = False,
    allow_missing_chunks: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> tuple[int, int]:
    """Extract features from image files with `featcore.features`, and write them as a table.

    Parameters
    ----------
    model, grid, pooling, signs, stride, patch_size, channel_axis
        As for `featcore.features`.
    output
        The ``.parquet`` or ``.npz`` file to write. For each image it holds ``file_name``, relative to the source, and
        ``features``.
    replace
        Overwrite ``output`` if it exists. Otherwise it must be new.
    array, skip_unreadable, allow_missing_chunks
        How files are read. See the run-file keys of the same names.
    source, client, workers, scheduler
        As for `denoise`.

    Returns
    -------
    The shape of the table, ``(n_images, n_features)``.
    """
    plan, target = FeatureExtractor(as_model(model), grid, pooling, signs, stride, patch_size), _files.absolute(output)
    if (suffix := os.path.splitext(target)[1].lower()) not in _WRITERS:
        raise InputError(f"{target} must end in {' or '.join(_WRITERS)}")
    check_new_file(target, replace)
    options = ReadOptions(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    images, count, any_used = ImageFiles.find(source, options, but=target), 0, False

    def groups(rows: Iterator[tuple[str, np.ndarray]]) -> Iterator[tuple[list[str], np.ndarray]]:
        nonlocal count, any_used
        while group := list(islice(rows, max(_GROUP_VALUES // width, 1))):
            values = np.array([row for _, row in group])
            count, any_used = count + len(values), any_used or bool(values.any())
            yield [as_text(images.name(name)) for name, _ in group], values
        if not count:
            raise InputError("none of the source's files can be read")

    state = SourceState.of([path for file in images.files for path in file.paths])
    with image_tasks(images, ClusterChoice(client, workers, scheduler), package_of_coder(plan.model.coder)) as tasks:
        found, width = _suited(tasks, options, plan, channel_axis)
        with new_file(target, replace) as draft, unchanged_meanwhile(state):
            jobs = [(stored, partial(_row, plan, channel_axis, stored)) for stored in found]
            _WRITERS[suffix](draft, groups(tasks.each("features", jobs)))
    warn_of([None if any_used else ALL_ZERO])
    return count, width


def _suited(
    tasks: ImageTasks, options: ReadOptions, plan: FeatureExtractor, channel_axis: ChannelAxis
) -> tuple[list[StoredArray], int]:
    """Find the images that give a row, and its width, from their headers."""
    found = []
    alike: dict[object, tuple[FeatureExtractor, InputImage]] = {}
    headers = [suited_to(plan.model, stored) for stored in tasks.headers()]
    first = next((stored for stored in headers if stored.channel_names), None)
    if first and plan.model.settings.get("patches", {}).get("channels") != 1:
        headers = [stored.in_channel_order(first.channel_names, first.path) for stored in headers]
    for stored in headers:
        try:
            given = channel_axis_for(stored, channel_axis, plan.model)
            if (key := (stored.shape, stored.kind, stored.axes, stored.patch_axes, given)) not in alike:
                axis, in_colour = channel_axis_in(stored, given), is_picture(stored, given)
                own = fitted_extractor(stored, axis, plan)
                own.shape(picture := InputImage(stored, axis, stored.white, in_colour, stored.name))
                alike[key] = own, picture
            found.append(stored)
        except ImageTooSmallError as error:
            skip_or_raise(stored.path, error, tasks.skipped if options.skip_unreadable else None)
    if not found:
        raise InputError(f"every image is too small: {abbreviate(list(tasks.skipped))}")
    return found, common_width(alike.values())


def _row(
    plan: FeatureExtractor, channel_axis: ChannelAxis, stored: StoredArray, threads: int
) -> tuple[str, np.ndarray]:
    channel_axis = channel_axis_for(stored, channel_axis, plan.model)
    with ImageArray(stored, channel_axis).unpacked() as image, serial_blas():
        picture = InputImage(image, image.axis, image.white, is_picture(stored, channel_axis), stored.name)
        return stored.name, fitted_extractor(stored, image.axis, plan).row(picture)


def _parquet(path: str, groups: Iterable[tuple[list[str], np.ndarray]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    writer = None
    for names, values in groups:
        table = pa.table(
            {"file_name": names, "features": pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])}
        )
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    assert writer is not None
    writer.close()


def _npz(path: str, groups: Iterable[tuple[list[str], np.ndarray]]) -> None:
    names, values = zip(*groups, strict=True)
    with open(path, "wb") as file:
        np.savez(file, file_name=np.concatenate(names), features=np.concatenate(values))


_WRITERS = {".parquet": _parquet, ".npz": _npz}
