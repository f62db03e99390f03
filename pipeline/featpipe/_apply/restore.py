"""Denoising and inpainting files."""

import math
import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from distributed import Client

from featcore import _storage
from featcore._checks import InputError, check_choice, check_count, warn_of
from featcore._images import ChannelAxis
from featcore._patch_shape import Lengths
from featcore._restore.atoms import Solver, model_of
from featcore._restore.canvas import Canvas
from featcore._restore.denoising import check_arguments, denoised
from featcore._restore.inpainting import inpainted
from featpipe._apply import sinks
from featpipe._apply.images import Images, Location, Locations, Pixels, channel_axis_in, dtype_in
from featpipe._apply.masks import Mask, Masks
from featpipe._formats import ZARR
from featpipe._formats.base import Options, Stored, some
from featpipe._inputs.base import log
from featpipe._output import check_place, scratch_beside

Restorer = Callable[[Pixels, Any, Solver], dict[str, Any]]
"""Given an image and where its new values go. It says what it found."""


def denoise(
    source: Locations,
    output: Location,
    sigma: float | Sequence[float] | None = None,
    model: Any = None,
    *,
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Literal["default", "paper"] = "default",
    seed: int = 0,
    **files: Any,
) -> list[dict[str, Any]]:
    """`featcore.denoise` for a file, or for each file of a folder, a glob or a list.

    Returns each one's ``source``, ``output`` and ``sigma``, which is in the units that the file stores.

    Other Parameters
    ----------------
    skip_existing
        Pass over images whose output exists. Otherwise they are refused: no file is ever replaced.
    array, skip_unreadable, allow_missing_chunks
        As in a run file.
    client, workers, scheduler
        As for `encode`. A file is one task, and a lone file is done by threads in this process.
    """
    check_arguments(sigma, recipe)
    restorer = partial(_denoise, sigma, _loaded(model), patch_size, recipe)
    done = _restore("denoising", lambda name: restorer, source, output, channel_axis, seed, **files)
    if sigma is None and (clean := [each["source"] for each in done if not any(each["sigma"])]):
        warn_of([f"No noise was found in {some(clean)}, so the output is a copy. To smooth it, give sigma."])
    return done


def inpaint(
    source: Locations,
    output: Location,
    mask: Location | None = None,
    model: Any = None,
    *,
    missing: Literal["black", "white"] = "black",
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    seed: int = 0,
    **files: Any,
) -> list[dict[str, Any]]:
    """`featcore.inpaint` for files, as `denoise`. Returns each one's ``source``, ``output`` and share ``missing``.

    ``mask`` is one image for all, or a folder with one for each, under the same name but for the suffix.
    Its ``missing`` pixels are filled in, and so is NaN.
    """
    check_choice("missing", missing, ("black", "white"))
    masks = None if mask is None else Masks.of(_storage.absolute(mask), missing == "white")
    model = _loaded(model)

    def restorer(name: str) -> Restorer:
        return partial(_inpaint, masks.for_image(name) if masks else None, model, patch_size)

    done = _restore("inpainting", restorer, source, output, channel_axis, seed, **files)
    if masks and (mostly := [each["source"] for each in done if each["missing"] > 0.9]):
        other = "white" if missing == "black" else "black"
        warn_of([f"Over 90% of {some(mostly)} was filled in. If the mask's holes are {other}, set missing to {other}."])
    return done


def _loaded(model: Any) -> Any:
    return model if model is None or (isinstance(model, str) and model == "dct") else model_of(model)


def _denoise(
    sigma: Any, model: Any, size: Lengths | None, recipe: str, image: Pixels, out: Any, solver: Solver
) -> dict[str, Any]:
    canvas = Canvas.of(image, image.axis, solver.threads, alpha=image.has_alpha)
    return {"sigma": denoised(canvas, sigma, model, size, recipe, out, solver)[1].tolist()}


def _inpaint(
    mask: Mask | None, model: Any, size: Lengths | None, image: Pixels, out: Any, solver: Solver
) -> dict[str, Any]:
    observed = mask.observed(image) if mask else None
    canvas = Canvas.of(image, image.axis, solver.threads, observed, holes=True)
    inpainted(canvas, model, size, out, solver)
    return {"missing": canvas.n_missing / (math.prod(canvas.shape) * canvas.copies)}


def _restore(
    stage: str,
    restorer_for: Callable[[str], Restorer],
    source: Locations,
    output: Location,
    channel_axis: ChannelAxis,
    seed: int,
    *,
    skip_existing: bool = False,
    array: str | None = None,
    skip_unreadable: bool = False,
    allow_missing_chunks: bool = False,
    client: Client | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[dict[str, Any]]:
    check_count("seed", seed, least=0)
    options = Options(array=array, skip_unreadable=skip_unreadable, allow_missing_chunks=allow_missing_chunks)
    images = Images.find(source, options, but=(place := _storage.absolute(output)))
    names_a_file = images.is_one and not os.fspath(output).endswith("/")
    targets = _targets(images, place, names_a_file)
    if taken := [target for target in targets.values() if _storage.kind_of(target)]:
        if not skip_existing:
            raise InputError(f"{some(taken)} would be replaced; name a new output, or set skip_existing")
        images.files = [file for file in images.files if not _storage.kind_of(targets[file.path])]
        log.info("passing over %s images whose output exists", f"{len(taken):,}")
    if not images.files:
        return []
    restorers = {file.path: restorer_for(images.name(file.path)) for file in images.files}
    with scratch_beside(targets[images.files[0].path]) as seen, images.on(client, workers, scheduler, seen):
        jobs = []
        for stored in images.headers():
            _check_image(stored, target := targets[stored.path], channel_axis)
            jobs.append((stored, partial(_one, restorers[stored.path], stored, target, channel_axis, seed)))
        return list(images.each(stage, jobs))


def _targets(images: Images, place: str, names_a_file: bool) -> dict[str, str]:
    """For each file of the source."""
    if (
        names_a_file
        and os.path.splitext(place)[1]
        and (sinks.format_name(place) or _storage.kind_of(place) != "folder")
    ):
        check_place(os.path.dirname(place))
        targets = {images.files[0].path: place}
    else:
        if sinks.format_name(place) and not _storage.kind_of(place):
            raise InputError(f"the source is a folder or several files, so the output is a folder, not {place}")
        check_place(place)
        names = [sinks.name_for(images.name(file.path), file.format == ZARR) for file in images.files]
        targets = {file.path: _storage.join(place, name) for file, name in zip(images.files, names, strict=True)}
    if twice := [target for target, count in Counter(targets.values()).items() if count > 1]:
        raise InputError(f"two files of the source would both be written to {twice[0]}")
    if same := [path for path, target in targets.items() if _storage.real(path) == _storage.real(target)]:
        raise InputError(f"the output would replace its own input, {same[0]}; name another")
    return targets


def _check_image(stored: Stored, target: str, channel_axis: ChannelAxis) -> None:
    if stored.kind == "sound":
        raise InputError(f"{stored.path} is sound, which is not written; restore its samples in memory")
    if stored.name != stored.path:
        raise InputError(f"{stored.path} holds pictures of several sizes; save each in a file of its own")
    sinks.check_holds(target, stored.shape, dtype_in(stored), channel_axis_in(stored, channel_axis))


def _one(
    restorer: Restorer, stored: Stored, target: str, channel_axis: ChannelAxis, seed: int, threads: int
) -> dict[str, Any]:
    image = Pixels(stored, channel_axis)
    with sinks.sink(target, image) as out:
        return {"source": stored.path, "output": target, **restorer(image, out, Solver(seed, threads))}
