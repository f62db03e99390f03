"""Denoising an image of any kind of noise: whiten it, code its patches, filter them in groups, and unwhiten."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self, get_args

import numpy as np

from featcore._base import InputError, check_choice, serial_blas, thread_count, warn_of
from featcore._images.arrays import Box, ChannelAxis, sliceable
from featcore._images.grid import within
from featcore._images.noise import FEW_CHANNELS, Noise, NoiseKind, check_noise, find_noise, given_noise
from featcore._images.patch_shape import Lengths, per_axis
from featcore._images.restore.alpha import without_alpha
from featcore._images.restore.atoms import PatchSolver, channel_axis_beside, first_atoms, is_across_channels
from featcore._images.restore.bands import BandSubspace
from featcore._images.restore.groups import filter_groups, group_margin
from featcore._images.restore.sparse_denoiser import SparseDenoiser
from featcore._images.tiled_image import TiledImage

Recipe = Literal["default", "fast", "paper"]

_FAINTEST = 1e-12
"""Noise below this share of a channel's range is none."""
_FEW_COUNTS = 32


def denoise(
    image: Any,
    sigma: Any = None,
    model: Any = None,
    *,
    noise: NoiseKind | Noise = "auto",
    channel_axis: ChannelAxis = "auto",
    patch_size: Lengths | None = None,
    recipe: Recipe = "default",
    out: Any = None,
    random_state: int = 0,
    n_jobs: int | None = None,
) -> Any:
    """Denoise an image, a volume or a signal by sparse coding of its patches.

    Parameters
    ----------
    image
        The noisy array: greyscale, colour or multi-band. An on-disk array, such as a Zarr array, is read one tile at a
        time.
    sigma
        The standard deviation of white noise, in the image's units: one number, one per channel, or an array of the
        image's shape. By default the noise is estimated, with a warning if the estimate is unreliable.
    model
        The dictionary: a `Model`, its path, a fitted estimator, an array of atoms, or ``"dct"``. By default it is
        learned from the image.
    noise
        The kind of noise to estimate, as for `estimate_noise`, or a `Noise` that it returned. ``"rician"`` can be
        combined with a known ``sigma``.
    channel_axis
        The axis that holds the channels, or ``None``. ``"auto"`` takes the last axis if the array has three or more
        axes and it is at most 4 long, or if the array is a long signal and it is at most 32 long. A noise-free fourth
        channel, such as alpha, is then left unchanged.
    patch_size
        The side of a patch, or one length per axis, not counting the channel axis. A model from a run records its own.
    recipe
        The algorithm. ``"fast"`` encodes each patch until the residual is at the noise level, and averages that
        estimate with a Wiener filter guided by it. ``"default"`` then also filters groups of similar patches.
        ``"paper"`` is the method of Elad and Aharon (2006).
    out
        A separate array of the image's shape, to which the result is written one tile at a time.
    random_state
        The seed for all random choices.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.

    Returns
    -------
    The denoised array, with the image's shape and dtype. Integers are rounded and clipped; floats are not.
    """
    check_arguments(sigma, noise, recipe)
    solver = PatchSolver(random_state, thread_count(n_jobs))
    image = sliceable(image, "image")
    tiled = TiledImage.of(image, channel_axis_beside(len(image.shape), channel_axis, model, patch_size), solver.threads)
    tiled.check_out(out)
    tiled, remark = without_alpha(tiled, channel_axis == "auto", sigma, noise)
    found = noise_in(tiled, sigma, noise, patch_size)
    warn_of([remark, units_remark(tiled, found), None if isinstance(noise, Noise) else doubt_of(found)])
    return denoise_tiled(tiled, found, model, patch_size, recipe, out, solver)


def estimate_noise(
    image: Any, noise: NoiseKind = "auto", *, channel_axis: ChannelAxis = "auto", n_jobs: int | None = None
) -> Noise:
    """Estimate the kind of noise in an image and its parameters, as `denoise` does.

    Parameters
    ----------
    noise
        The kind of noise if you know it, or ``"auto"`` to detect it. The kinds are ``"white"``; ``"varying"``, white
        noise whose level changes across the image; ``"poisson"``, with any gain, offset and read noise; ``"rician"``,
        as in magnitude MRI; and ``"correlated"``, as from a camera.
    image, channel_axis, n_jobs
        As for `denoise`.

    Returns
    -------
    A `Noise`, which can be passed to `denoise`.
    """
    check_choice("noise", noise, get_args(NoiseKind))
    return find_noise(_noisy_channels(image, channel_axis, n_jobs), noise)


def estimate_sigma(image: Any, *, channel_axis: ChannelAxis = "auto", n_jobs: int | None = None) -> float | np.ndarray:
    """Estimate the standard deviation of white or Rician noise, in the image's units.

    It returns a float, or an array with one value per channel if the image has a channel axis. The arguments are as for
    `denoise`. Use `estimate_noise` instead for spatially correlated camera noise, which this underestimates, and for
    photon noise, which has no single σ.
    """
    tiled = _noisy_channels(image, channel_axis, n_jobs)
    found = find_noise(tiled)
    sigmas = (found if found.kind == "rician" else find_noise(tiled, "white")).sigma
    return float(sigmas[0]) if tiled.axis is None else sigmas.repeat(tiled.copies)


def _noisy_channels(image: Any, channel_axis: ChannelAxis, n_jobs: int | None) -> TiledImage:
    return without_alpha(TiledImage.of(image, channel_axis, thread_count(n_jobs)), channel_axis == "auto")[0]


def check_arguments(sigma: Any, noise: Any, recipe: str) -> None:
    check_choice("recipe", recipe, get_args(Recipe))
    check_noise(sigma, noise)


def noise_in(tiled: TiledImage, sigma: Any, noise: str | Noise, patch_size: Lengths | None) -> Noise:
    """Return the noise as the arguments give it, or else estimate it along the axes that patches span."""
    if (found := given_noise(tiled, sigma, noise)) is None:
        sides = per_axis("patch_size", patch_size, len(tiled.shape) - 1) if patch_size is not None else (1,)
        found = find_noise(tiled, str(noise), tuple(side > 1 for side in sides) if max(sides) > 1 else None)
    if found.kind == "rician" and (tiled.low < -2 * found.sigma).any():  # interpolation may leave a little below 0
        raise InputError(f"Rician noise is that of magnitudes, and the image has values down to {tiled.low.min():.3g}")
    return found


def doubt_of(noise: Noise) -> str | None:
    return f"The estimate of the noise may be wrong. It is {noise}, but {noise.doubt}." if noise.doubt else None


def units_remark(tiled: TiledImage, noise: Noise) -> str | None:
    """Warn if the noise seems to be in other units than the image, or if rounding would undo much of the work."""
    spread = (tiled.high - tiled.low).max()
    if 0 < spread < noise.sigma.min():
        return (
            f"A sigma of {noise.sigma.min():.3g} is more than the image's whole range, {tiled.low.min():.3g} to "
            f"{tiled.high.max():.3g}, so the result is flattened. Give it in those units."
        )
    if tiled.image_dtype.kind != "f" and noise.kind == "poisson" and spread < _FEW_COUNTS:
        return "The image holds counts of a few photons, and the result is rounded like them. Convert it to floats."
    return None


def denoise_tiled(
    tiled: TiledImage, noise: Noise, model: Any, patch_size: Lengths | None, recipe: str, out: Any, solver: PatchSolver
) -> Any:
    spread = tiled.high - tiled.low
    noisy = (noise.sigma > _FAINTEST * spread) & (spread > 0)
    if not noisy.any():
        return tiled.restored(None, out)
    tiled, noise = tiled.only(noisy), noise.only(np.flatnonzero(noisy))
    if tiled.channels.tolist() == list(range(tiled.n_same)):  # grey saved as colour, beside a constant alpha
        tiled, noise = tiled.first(tiled.n_same), noise.only(np.arange(1))
    with serial_blas():
        tiled = tiled.in_units(noise.sigma)
        return tiled.restored(_Denoiser.of(tiled, noise, model, patch_size, recipe, solver).tile, out)


@dataclass(frozen=True, eq=False)
class _WhitenedImage:
    """Reads an image with white noise of unit variance, around 0; and of many bands, only their main components."""

    tiled: TiledImage
    noise: Noise
    centre: np.ndarray
    subspace: BandSubspace | None = None

    @classmethod
    def of(cls, tiled: TiledImage, noise: Noise) -> Self:
        return cls(tiled, noise, noise.whiten(tiled.centre.reshape(-1, *[1] * (len(tiled.shape) - 1))))

    def with_subspace(self, seed: int) -> Self:
        size = self.tiled.shape[0], *[1] * (len(self.tiled.shape) - 1)
        pixels = self.tiled.sample_of(lambda box: self.bands(box)[0], size, seed)[0]
        return replace(self, subspace=BandSubspace.of(pixels[..., 0].T))

    def bands(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """Read a box of all bands, and the variance that is left at each place."""
        values = self.tiled.values(box)
        variances = self.noise.variances(values, box)
        if variances is not None:
            variances = variances.astype(self.tiled.dtype)
        return self.noise.whiten(values) - self.centre, variances

    def planes(self, bands: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(self.subspace.project(bands) if self.subspace else bands, self.tiled.dtype)

    def sample(self, size: tuple[int, ...], seed: int, most: int) -> np.ndarray:
        """Draw patches to learn from: of all channels, or else of each of the first few components."""
        count = min(len(self.subspace.components), FEW_CHANNELS) if self.subspace else size[0]

        def read(box: Box) -> np.ndarray:
            return self.planes(self.bands((slice(0, self.tiled.shape[0]), *box[1:]))[0])[:count]

        rows = self.tiled.sample_of(read, (count, *size[1:]), seed, most * size[0] // count)[0]
        return rows.reshape(-1, size[0], math.prod(size[1:]))

    def restored(self, planes: np.ndarray, bands: np.ndarray, variances: np.ndarray | None, box: Box) -> np.ndarray:
        """Turn an estimate of the planes into one in the tiled image's units."""
        estimate = self.subspace.expand(planes, bands, variances) if self.subspace else planes
        return self.tiled.scaled(self.noise.unwhiten(estimate + self.centre, box))


@dataclass(frozen=True, eq=False)
class _Denoiser:
    image: _WhitenedImage
    pilot: SparseDenoiser
    groups: bool

    @classmethod
    def of(
        cls, tiled: TiledImage, noise: Noise, model: Any, patch_size: Lengths | None, recipe: str, solver: PatchSolver
    ) -> Self:
        image = _WhitenedImage.of(tiled, noise)
        if tiled.shape[0] > FEW_CHANNELS and not is_across_channels(tiled, model, patch_size):
            image, tiled = image.with_subspace(solver.seed), tiled.only(np.arange(tiled.shape[0]) == 0)
        atoms, size = first_atoms(tiled, model, patch_size)
        sample = partial(image.sample, size, solver.seed)
        pilot = SparseDenoiser.of(atoms, size, tiled.shape[1:], sample, solver, learns=model is None, recipe=recipe)
        return cls(image, pilot, recipe == "default")

    def tile(self, box: Box, threads: int) -> np.ndarray:
        spanned = tuple(side > 1 for side in self.pilot.size[1:])
        margin = np.maximum(group_margin(spanned), self.pilot.size[1:]) - 1 if self.groups else self.pilot.margin
        wide = self.image.tiled.around(box, np.add(margin, np.multiply(spanned, self.image.noise.margin)).tolist())
        bands, variances = self.image.bands(wide)
        estimate = self.pilot.estimate(noisy := self.image.planes(bands), variances, wide, threads)
        if self.groups:
            estimate = filter_groups(noisy, estimate, threads, spanned, variances)
        return self.image.restored(estimate, bands, variances, wide)[within(box, wide)]
