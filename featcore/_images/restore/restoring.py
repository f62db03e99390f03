"""Recovering an image from any linear measurements of it."""

import math
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from scipy import ndimage

from featcore._base import InputError, check_choice, check_number, serial_blas, thread_count, warn_of
from featcore._engine import generator
from featcore._images.arrays import ChannelAxis
from featcore._images.patch_shape import Lengths, per_axis
from featcore._images.restore.atoms import PatchSolver, channel_axis_beside
from featcore._images.restore.conjugate_gradients import inner
from featcore._images.restore.fill import negative_laplacian
from featcore._images.restore.operators import Measurement, Operator, white_noise
from featcore._images.restore.prior import Prior
from featcore._images.restore.splitting import RECIPES, LevelSchedule, recover
from featcore._images.tiled_image import TiledImage, restored_channel_axis

_EFFORT = 2
"""Filling a null space takes more turns than undoing a blur."""
_NOISE_LEVELS, _NOISE_MOMENTUM = 24, 0.6
_QUIETEST, _DETAIL_BLOCK = 0.2, 100
"""The quantile of the detail that is taken for noise, and the values in a block over which detail is averaged."""
_DISCOUNT, _FEW_MEASURED = 0.75, 0.4
"""With so few measurements for each value, texture passes for noise, and too low a σ does less harm than too high."""
_PHASE_WIDTH = 3.0
"""In pixels: the Gaussian that smooths a complex image to give its phase."""
_MOST_IMAGINARY = 0.1


def restore(
    measured: Any,
    operator: Any,
    shape: int | Sequence[int],
    model: Any = None,
    sigma: float | None = None,
    *,
    dtype: DTypeLike = "float64",
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Literal["default", "fast"] = "default",
    random_state: int = 0,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Solve a linear inverse problem: recover an image from ``measured = operator @ image.ravel() + noise``.

    It alternates between fitting the measurements and denoising the estimate. The denoising strength decreases from the
    image's contrast to the noise level. The whole image is held in memory.

    Parameters
    ----------
    measured
        The real or complex measurements, one per row of the operator. An array of any shape is flattened in C order.
    operator
        The forward operator: a dense or sparse matrix, or a ``scipy.sparse.linalg.LinearOperator`` with ``matvec`` and
        its adjoint ``rmatvec``. It need not be normalised.
    shape
        The shape of the result, which may be a greyscale or colour image, a volume or a signal.
    model
        The dictionary for the patches: a `Model`, its path, a fitted estimator or an array of atoms. By default, or
        with ``"dct"``, cosine atoms of several sizes are used.
    sigma
        The standard deviation of the white noise in ``measured``; for complex measurements, that of the real and of the
        imaginary part. By default it is estimated.
    dtype
        The dtype of the result. The default is real, even for complex measurements. Pass ``complex`` for an image that
        has a phase, as in MRI.
    recipe
        ``"default"`` encodes patches, and then filters groups of similar patches. ``"fast"`` skips the second stage.
    channel_axis, patch_size, random_state, n_jobs
        As for `denoise`, except that a fourth channel is restored like the others.

    Returns
    -------
    The recovered array, with the given ``shape`` and ``dtype``.
    """
    check_number("sigma", sigma, optional=True)
    check_choice("recipe", recipe, RECIPES)
    shape, dtype = _checked_shape(shape), _checked_dtype(dtype)
    axis, solver = (
        restored_channel_axis(shape, channel_axis_beside(len(shape), channel_axis, model, patch_size)),
        PatchSolver(random_state, thread_count(n_jobs)),
    )
    with serial_blas():
        linear = Operator(operator, shape, axis, np.result_type(dtype, np.float64), solver.seed)
        measured = _checked_values(measured, linear)
        # A constant comes out first, so that an offset costs no precision and the gaps do not start at zero.
        unit = float(np.abs(measured).max()) or 1.0
        of_ones = linear.forward(linear.from_image(np.ones(shape, linear.dtype)))
        offset = _offset(measured / unit, of_ones, math.prod(shape), dtype)
        measurement = Measurement(linear, measured / unit - offset * of_ones, (sigma or 0) / unit)
        found = measurement.smooth()
        if found.any():
            prior = Prior.of(_as_tiled(found, solver.threads), model, patch_size, solver)
            if sigma is None:
                measurement.sigma = _estimated_sigma(measurement, found, prior, solver)
            schedule = LevelSchedule.for_noise(_contrast(found), measurement.sigma, recipe, _EFFORT)
            if dtype.kind == "c":
                found = _with_phase(measurement, found, offset, prior, schedule, solver.threads)
            else:
                found = recover(found, measurement.fit, prior, schedule, solver.threads)
        if dtype.kind != "c":
            warn_of([_complex_image_warning(measurement, found, measured / unit)])
    return np.ascontiguousarray(linear.to_image(found + offset) * (unit / linear.gain), dtype)


def _checked_shape(shape: Any) -> tuple[int, ...]:
    lengths: list[Any] = [shape] if isinstance(shape, Integral) else list(shape) if np.iterable(shape) else []
    if not lengths:
        raise InputError(f"shape must be the image's, such as (256, 256), not {shape!r}")
    return per_axis("each length in shape", lengths, len(lengths))


def _checked_dtype(given: Any) -> np.dtype:
    try:
        if (dtype := np.dtype(given)).kind in "fc" and dtype.itemsize <= (16 if dtype.kind == "c" else 8):
            return dtype
    except TypeError:
        pass
    raise InputError(f"dtype must be a type of floats or of complex numbers, not {given!r}")


def _checked_values(measured: Any, operator: Operator) -> np.ndarray:
    if np.ma.is_masked(measured):
        raise InputError("measured is a masked array; leave the masked values, and their rows of the operator, out")
    try:
        values = np.asarray(measured)
    except (TypeError, ValueError) as error:
        raise InputError(f"measured must be an array of numbers: {error}") from None
    if values.dtype.kind not in "iufc":
        raise InputError(f"measured must be an array of numbers, not of {values.dtype}")
    if values.size != operator.n_measured:
        raise InputError(
            f"measured has the shape {values.shape}, and so {values.size:,} values, "
            f"but the operator has {operator.n_measured:,} rows"
        )
    if (bad := ~np.isfinite(values)).any():
        raise InputError(
            f"measured has NaN or infinity at {np.argwhere(bad)[0].tolist()}; "
            "leave such values, and their rows of the operator, out"
        )
    if not operator.is_complex and np.abs(values.imag).max() > 1e-6 * np.abs(values.real).max():
        raise InputError("measured is complex and the operator is real, so the image is complex: give dtype=complex")
    return (values.astype(np.complex128) if operator.is_complex else values.real.astype(np.float64)).ravel()


def _offset(measured: np.ndarray, of_ones: np.ndarray, size: int, dtype: np.dtype) -> Any:
    """Return the constant image that fits best, or 0 if the operator is all but blind to one."""
    if (energy := inner(of_ones, of_ones)) < 1e-8 * size:
        return 0.0
    offset = np.vdot(of_ones, measured) / energy
    return offset if dtype.kind == "c" else offset.real


def _as_tiled(image: np.ndarray, threads: int) -> TiledImage:
    """Present a first estimate to the prior, with all of its channels, even if they are alike."""
    count, values = len(image), image.real + image.imag
    low, high = np.full(count, values.min()), np.full(count, values.max())
    return TiledImage(
        values,
        values.dtype,
        mask=None,
        has_missing=False,
        axis=0,
        threads=threads,
        channels=np.arange(count),
        low=low,
        high=high,
        unit=np.ones(count),
    )


def _contrast(image: np.ndarray) -> float:
    return math.sqrt(image.reshape(len(image), -1).var(axis=1).mean()) or float(np.abs(image).max())


def _estimated_sigma(measurement: Measurement, image: np.ndarray, prior: Prior, solver: PatchSolver) -> float:
    """Estimate σ from the quietest places of images that fit the measurements exactly, at ever lower levels.

    Aliasing looks like noise too, but it falls with the level, while true noise stays.
    """
    measured, contrast = measurement.measured, _contrast(image)
    noise = _detail(measurement.inverse(white_noise(generator(solver.seed, "noise"), measured.shape, measured.dtype)))
    if not (reached := noise > 0.1 * noise.mean()).any():
        return 0.0
    fitted, previous, least = image, image, math.inf
    for turn, level in enumerate(np.geomspace(contrast, contrast / 100, _NOISE_LEVELS).tolist()):
        image = prior.sparse(fitted, level, turn, solver.threads)
        ahead, previous = image + _NOISE_MOMENTUM * (image - previous) * (turn > 0), image
        fitted = ahead + measurement.inverse(measurement.residual(ahead))
        least = min(least, np.quantile(_detail(fitted)[reached], _QUIETEST))
    discount = _DISCOUNT if measured.size < _FEW_MEASURED * image.size else 1
    return discount * math.sqrt(max(least, 0) / np.quantile(noise[reached], _QUIETEST))


def _detail(image: np.ndarray) -> np.ndarray:
    """Return the local energy of an image's finest detail."""
    axes = tuple(axis for axis in range(1, image.ndim) if image.shape[axis] > 1)
    side = round(_DETAIL_BLOCK ** (1 / max(len(axes), 1)))
    return ndimage.uniform_filter(np.square(np.abs(negative_laplacian(image, axes))), side, axes=axes)


def _with_phase(
    measurement: Measurement, start: np.ndarray, offset: complex, prior: Prior, schedule: LevelSchedule, threads: int
) -> np.ndarray:
    """Recover a complex image with its smooth phase taken out, which leaves little in the imaginary part."""
    rough = recover(start, measurement.fit, prior, LevelSchedule(schedule.sparse[::2], []), threads) + offset
    widths = [0, *(_PHASE_WIDTH * spanned for spanned in prior.spanned)]
    phase = np.exp(1j * np.angle(ndimage.gaussian_filter(rough, widths)))

    def fit(image: np.ndarray, tolerance: float) -> np.ndarray:
        return (measurement.fit(image * phase - offset, tolerance) + offset) / phase

    return recover(rough / phase, fit, prior, schedule, threads) * phase - offset


def _complex_image_warning(measurement: Measurement, image: np.ndarray, measured: np.ndarray) -> str | None:
    """Look for a smooth imaginary part in what a real image leaves unexplained. Noise has little of one."""
    if not measurement.operator.is_complex:
        return None
    left, whole = (
        ndimage.uniform_filter(measurement.operator.adjoint(each, True), 5, axes=range(1, image.ndim))
        for each in (measurement.residual(image), measured)
    )
    if np.linalg.norm(left.imag) <= _MOST_IMAGINARY * np.linalg.norm(whole):
        return None
    return "No real image explains the measurements well. If the image has a phase, give dtype=complex."
