"""Pooled features of image files, as a table."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np
from distributed import Client

from featcore import _storage
from featcore._checks import InputError, warn_of
from featcore._features import ALL_ZERO, Picture, Pooling, TooSmall, common_width
from featcore._images import ChannelAxis
from featcore._model import as_model
from featcore._patch_shape import Lengths
from featpipe._apply.images import Images, Locations, Pixels, channel_axis_in, is_picture
from featpipe._apply.sinks import new_file
from featpipe._formats.base import Options, Stored, some
from featpipe._output import check_new_file
from featpipe._survey import skip_or_raise

_GROUP_VALUES = 2**22


def features(
    model: Any,
    source: Locations,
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
    """`featcore.features` for each file of a source. Returns the numbers of rows and of features.

    ``output`` is a ``.parquet`` or an ``.npz`` file, with each image's ``file_name`` below the source, and
    its ``features``. It must be new, unless ``replace`` is set. The rest is as for `denoise`.
    """
    plan, target = Pooling(as_model(model), grid, pooling, signs, stride, patch_size), _storage.absolute(output)
    if (suffix := os.path.splitext(target)[1].lower()) not in _WRITERS:
        raise InputError(f"{target} must end in {' or '.join(_WRITERS)}")
    check_new_file(target, replace)
    options = Options(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    images, count, any_used = Images.find(source, options, but=target), 0, False

    def groups(rows: Iterator[tuple[str, np.ndarray]]) -> Iterator[tuple[list[str], np.ndarray]]:
        nonlocal count, any_used
        while group := list(islice(rows, max(_GROUP_VALUES // width, 1))):
            values = np.array([row for _, row in group])
            count, any_used = count + len(values), any_used or bool(values.any())
            yield [_as_text(images.name(name)) for name, _ in group], values
        if not count:
            raise InputError("none of the source's files can be read")

    with images.on(client, workers, scheduler):
        found, width = _suited(images, plan, channel_axis)
        with new_file(target, replace) as draft:
            jobs = [(stored, partial(_row, plan, channel_axis, stored)) for stored in found]
            _WRITERS[suffix](draft, groups(images.each("features", jobs)))
    warn_of([None if any_used else ALL_ZERO])
    return count, width


def _as_text(name: str) -> str:
    """A file system may hold names that are not UTF-8."""
    return name.encode(errors="backslashreplace").decode()


def _suited(images: Images, plan: Pooling, channel_axis: ChannelAxis) -> tuple[list[Stored], int]:
    """The images that give a row, and its width, from their headers."""
    found, rate = [], plan.model.settings.get("patches", {}).get("sample_rate")
    alike: dict[object, Picture] = {}
    for stored in images.headers():
        if rate and (own := getattr(stored, "rate", rate)) != rate:
            raise InputError(f"the model was learned at {rate:,} Hz, and {stored.path} has {own:,} Hz; resample it")
        try:
            if (key := (stored.shape, stored.kind, stored.axes)) not in alike:
                axis, in_colour = channel_axis_in(stored, channel_axis), is_picture(stored, channel_axis)
                plan.shape(picture := Picture(stored, axis, stored.white, in_colour, stored.name))
                alike[key] = picture
            found.append(stored)
        except TooSmall as error:
            skip_or_raise(stored.path, error, images.skipped if images.options.skip_unreadable else None)
    if not found:
        raise InputError(f"every image is too small: {some(list(images.skipped))}")
    return found, common_width(plan, list(alike.values()))


def _row(plan: Pooling, channel_axis: ChannelAxis, stored: Stored, threads: int) -> tuple[str, np.ndarray]:
    image = Pixels(stored, channel_axis)
    return stored.name, plan.row(Picture(image, image.axis, image.white, is_picture(stored, channel_axis), stored.name))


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
