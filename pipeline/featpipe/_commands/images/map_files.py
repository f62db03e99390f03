"""Maps of files: codes, error or reconstruction, in the source's shape and with its geometry."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from distributed import Client

from featcore import _files
from featcore._base import InputError, check_choice, warn_of
from featcore._coding import package_of_coder
from featcore._images import Box, ChannelAxis, Lengths, MapKind, Mapper, as_stored, check_map, mapper_for, per_axis
from featcore._model import recorded_patch_shape
from featpipe._base import abbreviate
from featpipe._commands.images.cut_image import CutImage
from featpipe._commands.images.each_image import ImageJob, still_to_write, write_each
from featpipe._commands.images.folded import FoldedMatrix
from featpipe._commands.images.image_array import dtype_in, suited_to
from featpipe._commands.images.image_files import ClusterChoice, ImageFiles, PathOrUrl, PathsOrUrls
from featpipe._commands.images.kept_positions import kept_positions_in
from featpipe._commands.images.targets import Target, targets_of
from featpipe._commands.images.writers import OutputImage, Sink, writer_for
from featpipe._commands.images.writing import sink
from featpipe._config import ReadOptions, Settings
from featpipe._data import NoSuchArrayError, StoredArray, headers_of
from featpipe._versions import ModelOrPath, TrainedModel, is_among_sources

_HOLDING_MAPS = ("TIFF", "NIfTI", "Zarr")
"""The formats of sources that can hold floats with a further axis."""


def maps(
    model: ModelOrPath,
    source: PathsOrUrls,
    output: PathOrUrl,
    what: MapKind = "codes",
    *,
    atoms: Sequence[int] | None = None,
    stride: Lengths = 1,
    shape: Sequence[int] | None = None,
    order: Literal["C", "F"] | None = None,
    patch_size: Lengths | None = None,
    channel_axis: ChannelAxis = "auto",
    suffix: str | None = None,
    skip_existing: bool = False,
    array: str | None = None,
    skip_unreadable: bool = False,
    allow_missing_chunks: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    """Write a map of codes, errors or reconstructions for each file, with `featcore.maps`.

    Files are read and cut into patches as in the model's run, and each output keeps its source's geometry.

    Parameters
    ----------
    model
        As for `encode`.
    what, atoms, stride, patch_size, channel_axis
        As for `featcore.maps`.
    shape
        The image's shape, for files that hold a matrix with one row or one column per pixel.
    order
        The order of the pixels in such a matrix. The default is ``"F"`` for MATLAB files, and otherwise ``"C"``.
    suffix
        As for `denoise`. For codes and errors, the default is the inputs' own format if all are TIFF, NIfTI or Zarr,
        ``".nii.gz"`` for DICOM and MRC, ``".tif"`` for photos, and otherwise ``".npy"``.
    source, output, skip_existing
        As for `denoise`.
    array, skip_unreadable, allow_missing_chunks
        How files are read. See the run-file keys of the same names.
    client, workers, scheduler
        As for `denoise`.

    Returns
    -------
    A list with a dict for each file: its ``source``, its ``output`` and the map's ``shape``.
    """
    trained = TrainedModel.open(model)
    check_map(trained.model, what, atoms)
    if order is not None:
        check_choice("order", order, ("C", "F"))
        if shape is None:
            raise InputError("order says how a matrix is folded to a shape, so it needs one")
    options = ReadOptions(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    advice = "a table has no shape to map, so code its rows with featcore encode"
    images = _with_the_runs_keys(ImageFiles.find(source, options, _files.absolute(output), advice), trained)
    if suffix is None and what != "reconstruction" and not writer_for(_files.absolute(output)):
        suffix = _usual_suffix(images)
    images, targets = still_to_write(images, targets_of(images, output, suffix), skip_existing)
    files = {file.path: file for file in images.files}

    def job_for(stored: StoredArray, target: Target) -> ImageJob:
        stored = suited_to(trained.model, stored)
        if shape is not None:
            stored = FoldedMatrix.of(stored, per_axis("shape", shape, np.size(shape)), trained.model.n_features, order)
        cut = _cut(stored, trained, -1 if shape is not None else channel_axis, patch_size)
        if (own := trained.reading) and shape is None and _has_positions_left_out(cut, own):
            cut = replace(cut, positions=kept_positions_in(files[stored.path], images.options, own))
        mapper = mapper_for(trained.whole)(cut.unread(), cut.size, cut.channels, what, atoms, stride)
        return partial(_write, cut, mapper, target, _output_for(cut, mapper, target))

    choice = ClusterChoice(client, workers, scheduler)
    done = write_each("mapping", images, targets, job_for, choice, package_of_coder(trained.model.coder))
    if blank := [each["source"] for each in done if each.pop("is_blank")]:
        warn_of([f"All codes of {abbreviate(blank)} are zero. Are its values in the units that the model trained in?"])
    return done


def _with_the_runs_keys(images: ImageFiles, trained: TrainedModel) -> ImageFiles:
    """Read the array that the run read, unless another is named or the files lack it."""
    if not (own := trained.reading):
        return images
    options = replace(
        images.options, allow_missing_chunks=images.options.allow_missing_chunks or own.allow_missing_chunks
    )
    if options.array or not own.array:
        return replace(images, options=options)
    try:
        headers_of(images.files[:1], named := replace(options, array=own.array), False)
    except NoSuchArrayError:
        return replace(images, options=options)
    return replace(images, options=named)


def _usual_suffix(images: ImageFiles) -> str | None:
    """Choose the format for a folder of codes or errors. None is each source's own."""
    readers = [file.reader for file in images.files if file.reader]
    if all(reader.name in _HOLDING_MAPS for reader in readers):
        return None
    if all(reader.name in ("DICOM", "MRC") for reader in readers):
        return ".nii.gz"
    return ".tif" if all(reader.family == "photos" for reader in readers) else ".npy"


def _cut(stored: StoredArray, trained: TrainedModel, channel_axis: ChannelAxis, patch_size: Lengths | None) -> CutImage:
    model, own = trained.model, trained.reading
    if channel_axis == "auto" and patch_size is None:
        if trained.patches:
            return CutImage.as_in_the_run(stored, model, trained.patches)
        has_rows = own and not recorded_patch_shape(model) and stored.kind == "array" and len(stored.shape) > 1
        if own and has_rows and stored.shape[axis := 0 if own.rows.transpose else -1] == model.n_features:
            channel_axis = axis
    return CutImage.by_shape(stored, model, channel_axis, patch_size)


def _has_positions_left_out(cut: CutImage, run: Settings) -> bool:
    """Say whether a file holds sequences, some of whose positions the run's keys mask or skip.

    As in `encode`, a matrix from elsewhere is taken for rows that have been prepared.
    """
    rows, n_axes = run.rows, len(cut.stored.shape)
    has_rows = set(cut.size) == {1} and cut.axis == (0 if rows.transpose else n_axes - 1)
    are_sequences = n_axes > 2 or is_among_sources(cut.stored.path, run)
    return bool(rows.flatten and (rows.mask or rows.skip_positions)) and has_rows and are_sequences


def _output_for(cut: CutImage, mapper: Mapper, target: Target) -> OutputImage:
    """Describe the map as its format takes it: in floats if it can, and else a reconstruction as its source is."""
    stored, writer, is_map = cut.stored, target.writer, mapper.what != "reconstruction"
    names = tuple(name for axis, name in enumerate(stored.axes) if axis != cut.axis)

    def output(axis: int | None, dtype: np.dtype, white: float = 1) -> OutputImage:
        name = "c" if is_map or cut.axis is None or not stored.axes else stored.axes[cut.axis]
        axes = names if axis is None or not names else (*names[:axis], name, *names[axis:])
        shape, dtype = mapper.shape_with(axis), dtype.newbyteorder("=")
        return OutputImage(stored, shape, dtype, axes, axis, white, is_map=is_map, keeps_floats=dtype.kind == "f")

    plain, axis = output(None, mapper.dtype), mapper.last_axis_at
    if mapper.what == "codes":
        axis = writer.channels_go(plain)
    elif stored.kind == "photo" and mapper.depth == 1:
        axis = None
    ways = [output(axis, mapper.dtype)]
    if axis is None and stored.kind == "sound":
        ways.append(output(1, mapper.dtype))
    if not is_map:
        ways.append(output(axis, dtype_in(stored), 255 if stored.is_shallow else stored.white))
    refusals = []
    for way in ways:
        try:
            writer.check(target.path, way)
            if not (is_map and stored.copy_suffixes == writer.suffixes):  # whose header describes the source's values
                return way
            writer.refuse(target.path, way, "a .npy")
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


@dataclass
class _Converting:
    """Passes values on in a file's own type, and notes whether any was other than zero."""

    out: Sink
    dtype: np.dtype
    has_values: bool = False

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        self.has_values = self.has_values or bool(values.any())
        self.out[box] = as_stored(values if self.dtype.kind == "f" else np.nan_to_num(values), self.dtype)


def _write(
    cut: CutImage, mapper: Mapper, target: Target, written: OutputImage, check_source: Callable[[], None], threads: int
) -> tuple[dict[str, Any], OutputImage]:
    with cut.opened() as (_, image), sink(target.path, target.writer, written, check_source) as out:
        replace(mapper, image=image).write(values := _Converting(out, written.dtype), written.channel_axis, threads)
    is_blank = mapper.what == "codes" and mapper.atoms is None and not values.has_values
    return {"shape": written.shape, "is_blank": is_blank}, written
