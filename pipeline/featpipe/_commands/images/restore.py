"""Denoising, deblurring and inpainting files."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from distributed import Client

from featcore import _files
from featcore._base import check_choice, check_count, warn_of
from featcore._images import (
    RECIPES,
    ChannelAxis,
    Lengths,
    Noise,
    NoiseKind,
    PatchSolver,
    Recipe,
    TiledImage,
    channel_axis_beside,
    check_arguments,
    doubt_of,
    has_no_atoms,
    inpaint_tiled,
    model_of,
    restored_channel_axis,
)
from featcore._model import PROJECTION
from featpipe._base import abbreviate, log
from featpipe._commands.images.deblurring import FileDeblurrer, Psf
from featpipe._commands.images.denoising import FileDenoiser
from featpipe._commands.images.each_image import FirstLook, ImageJob, still_to_write, write_each
from featpipe._commands.images.image_array import ImageArray, channel_axis_for, channel_axis_in, dtype_in
from featpipe._commands.images.image_files import (
    ClusterChoice,
    ImageFiles,
    ImageTasks,
    PathOrUrl,
    PathsOrUrls,
    lone_image,
)
from featpipe._commands.images.masks import Mask, Masks
from featpipe._commands.images.patch_axes import fitted_patches
from featpipe._commands.images.targets import Target, targets_of
from featpipe._commands.images.writers import OutputImage
from featpipe._commands.images.writing import sink
from featpipe._config import ReadOptions
from featpipe._data import StoredArray
from featpipe._storage import SourceState, unchanged_meanwhile

Restorer = Callable[[ImageArray, Any, PatchSolver], dict[str, Any]]
"""Given an image and where its new values go. It says what it found, and any ``warning``."""


def denoise(
    source: PathsOrUrls,
    output: PathOrUrl,
    sigma: Any = None,
    model: Any = None,
    *,
    noise: NoiseKind | Noise = "auto",
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Recipe = "default",
    seed: int = 0,
    suffix: str | None = None,
    skip_existing: bool = False,
    array: str | None = None,
    skip_unreadable: bool = False,
    allow_missing_chunks: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    """Denoise image, volume or signal files with `featcore.denoise`.

    Each output keeps its source's geometry, such as an affine or a sample rate. A warning lists whatever the output
    format cannot store.

    Parameters
    ----------
    source
        A file, a folder, a glob or a list of them.
    output
        The file to write or, for several inputs, a folder.
    sigma
        As for `featcore.denoise`, or the path of a noise map. By default, the noise of every file is estimated and
        logged before any file is denoised.
    model, noise, channel_axis, patch_size, recipe
        As for `featcore.denoise`.
    seed
        The seed for all random choices.
    suffix
        The format of the files in an output folder, such as ``".nii.gz"``. By default each file keeps its input's
        format where possible, and is otherwise ``.npy``.
    skip_existing
        Skip inputs whose output already exists. Otherwise an existing output is an error: files are never overwritten.
    array, skip_unreadable, allow_missing_chunks
        How files are read. See the run-file keys of the same names.
    client, workers, scheduler
        Where the work runs. See `run`. Each file is one task, but a single file is processed by threads in this
        process.

    Returns
    -------
    A list with a dict for each file: its ``source``, its ``output``, a description of its ``noise``, and its ``sigma``
    in the units that the file stores.
    """
    if isinstance(sigma, str | os.PathLike):
        sigma = lone_image(sigma, "sigma must be numbers or the one image file of a map")
    check_arguments(1 if isinstance(sigma, StoredArray) else sigma, noise, recipe)
    model = _loaded(model)
    denoiser, found = FileDenoiser(sigma, noise, model, patch_size, recipe), dict[str, Noise]()
    options = ReadOptions(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    choice = ClusterChoice(client, workers, scheduler)
    axis_of = partial(_channel_axis, given=channel_axis, model=model, size=patch_size)

    def estimate(tasks: ImageTasks, images: list[StoredArray]) -> None:
        for path, each in tasks.each(
            "estimating", [(it, partial(denoiser.estimate, it, axis_of(it))) for it in images]
        ):
            found[path] = each
            log.info("%s: %s", path, each)
        warn_of(f"{path}: {doubt}" for path, each in found.items() if (doubt := doubt_of(each)))

    def restorer(stored: StoredArray, name: str) -> Restorer:
        return replace(denoiser, noise=found.get(stored.path, noise))

    first = estimate if sigma is None and not isinstance(noise, Noise) else None
    done = _restore("denoising", restorer, source, output, suffix, axis_of, seed, skip_existing, options, choice, first)
    if sigma is None and (clean := [each["source"] for each in done if not any(each["sigma"])]):
        warn_of([f"No noise was found in {abbreviate(clean)}, so the output is a copy. To smooth it, give sigma."])
    return done


def deblur(
    source: PathsOrUrls,
    output: PathOrUrl,
    psf: Any,
    model: Any = None,
    sigma: float | Sequence[float] | None = None,
    *,
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Literal["default", "fast"] = "default",
    seed: int = 0,
    suffix: str | None = None,
    skip_existing: bool = False,
    array: str | None = None,
    skip_unreadable: bool = False,
    allow_missing_chunks: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    """Deblur image, volume or signal files with `featcore.deblur`.

    Parameters
    ----------
    psf
        The point spread function for all files: an array, or the path of an array or of a bright-on-black picture.
    model, sigma, channel_axis, patch_size, recipe
        As for `featcore.deblur`.
    source, output, seed, suffix, skip_existing
        As for `denoise`.
    array, skip_unreadable, allow_missing_chunks
        How files are read. See the run-file keys of the same names.
    client, workers, scheduler
        As for `denoise`.

    Returns
    -------
    A list with a dict for each file: its ``source``, ``output`` and ``sigma``.
    """
    check_arguments(sigma, "white", "default")
    check_choice("recipe", recipe, RECIPES)
    model = _loaded(model)
    deblurrer = FileDeblurrer(Psf.of(psf), sigma, model, patch_size, recipe)
    options = ReadOptions(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    choice = ClusterChoice(client, workers, scheduler)
    axis_of = partial(_channel_axis, given=channel_axis, model=model, size=patch_size)
    return _restore(
        "deblurring", lambda *_: deblurrer, source, output, suffix, axis_of, seed, skip_existing, options, choice
    )


def inpaint(
    source: PathsOrUrls,
    output: PathOrUrl,
    mask: PathOrUrl | None = None,
    model: Any = None,
    *,
    missing: Literal["black", "white"] = "black",
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Literal["default", "fast"] = "default",
    seed: int = 0,
    suffix: str | None = None,
    skip_existing: bool = False,
    array: str | None = None,
    skip_unreadable: bool = False,
    allow_missing_chunks: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    """Fill in the missing values of image, volume or signal files with `featcore.inpaint`.

    Parameters
    ----------
    mask
        The path of one mask image for all files, or of a folder with a mask for each file, under the same name apart
        from the suffix. NaN is filled in with or without a mask.
    missing
        The colour that marks missing pixels in the mask, ``"black"`` or ``"white"``.
    model, channel_axis, patch_size, recipe
        As for `featcore.inpaint`.
    source, output, seed, suffix, skip_existing
        As for `denoise`.
    array, skip_unreadable, allow_missing_chunks
        How files are read. See the run-file keys of the same names.
    client, workers, scheduler
        As for `denoise`.

    Returns
    -------
    A list with a dict for each file: its ``source``, its ``output``, and ``missing``, the fraction of its values that
    were filled in.
    """
    check_choice("missing", missing, ("black", "white"))
    check_choice("recipe", recipe, RECIPES)
    masks = None if mask is None else Masks.of(_files.absolute(mask), missing == "white")
    model = _loaded(model)

    def restorer(stored: StoredArray, name: str) -> Restorer:
        return partial(_inpaint, masks.for_image(name) if masks else None, model, patch_size, recipe)

    options = ReadOptions(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    choice = ClusterChoice(client, workers, scheduler)
    axis_of = partial(_channel_axis, given=channel_axis, model=model, size=patch_size)
    done = _restore("inpainting", restorer, source, output, suffix, axis_of, seed, skip_existing, options, choice)
    if masks and (mostly := [each["source"] for each in done if each["missing"] > 0.9]):
        warn_of([f"Over 90% of {abbreviate(mostly)} was filled in. {_if_reversed(masks.white_is_missing)}"])
    return done


def _if_reversed(white_is_missing: bool) -> str:
    other = "black" if white_is_missing else "white"
    return f"If the mask's holes are {other}, set missing to {other} (--missing {other})."


def _loaded(model: Any) -> Any:
    """Load a model once, on the driver. Only its atoms are used, so the workers need not have its coder."""
    if has_no_atoms(model):
        return model
    return replace(model_of(model), coder=PROJECTION)


def _channel_axis(stored: StoredArray, given: ChannelAxis, model: Any, size: Lengths | None) -> ChannelAxis:
    """Settle ``"auto"`` where it differs from that of patches: a plain array may be a long signal with channels."""
    if given == "auto" and stored.kind == "array" and len(stored.shape) == 2 and not any(stored.axes):
        return restored_channel_axis(stored.shape, channel_axis_beside(2, given, model, size))
    return channel_axis_for(stored, given, model)


def _inpaint(
    mask: Mask | None, model: Any, size: Lengths | None, recipe: str, image: ImageArray, out: Any, solver: PatchSolver
) -> dict[str, Any]:
    model, size = fitted_patches(image.stored, image.axis, model, size)
    with unchanged_meanwhile(SourceState.of(mask.file.paths if mask else [])):
        observed = mask.observed(image) if mask else None
        tiled = TiledImage.of(image, image.axis, solver.threads, observed, has_missing=True)
        inpaint_tiled(tiled, model, size, recipe, out, solver)
    found: dict[str, Any] = {"missing": tiled.n_missing / (math.prod(tiled.shape) * tiled.copies)}
    if mask and tiled.n_missing and (tiled.low == tiled.high).all():  # as when it keeps only the holes
        advice = _if_reversed(mask.white_is_missing)
        found["warning"] = f"all the values that the mask keeps are equal, so it may be reversed. {advice}"
    return found


def _restore(
    stage: str,
    restorer_for: Callable[[StoredArray, str], Restorer],
    source: PathsOrUrls,
    output: PathOrUrl,
    suffix: str | None,
    axis_of: Callable[[StoredArray], ChannelAxis],
    seed: int,
    skip_existing: bool,
    options: ReadOptions,
    choice: ClusterChoice,
    first: FirstLook | None = None,
) -> list[dict[str, Any]]:
    """Restore each image of a source into a new file, and return what was found for each."""
    check_count("seed", seed, least=0)

    def job_for(stored: StoredArray, target: Target) -> ImageJob:
        axis = channel_axis_in(stored, axis_of(stored), limited=False)
        target.writer.check(target.path, OutputImage(stored, stored.shape, dtype_in(stored), stored.axes, axis, 1))
        return partial(_one, restorer_for(stored, images.name(stored.path)), stored, target, axis_of(stored), seed)

    images = ImageFiles.find(source, options, but=_files.absolute(output))
    images, targets = still_to_write(images, targets_of(images, output, suffix), skip_existing)
    done = write_each(stage, images, targets, job_for, choice, {}, first)
    warn_of([f"{each['source']}: {remark}" for each in done if (remark := each.pop("warning", None))])
    return done


def _one(
    restorer: Restorer,
    stored: StoredArray,
    target: Target,
    channel_axis: ChannelAxis,
    seed: int,
    check_source: Callable[[], None],
    threads: int,
) -> tuple[dict[str, Any], OutputImage]:
    with (
        ImageArray(stored, channel_axis, limited=False).unpacked() as image,
        sink(target.path, target.writer, written := image.as_output(), check_source) as out,
    ):
        return restorer(image, out, PatchSolver(seed, threads)), written
