"""Finding the kind of an image's noise, and its parameters."""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from featcore._base import Hint, InputError, cached_property, serial_blas
from featcore._images.noise.base import Noise
from featcore._images.noise.channel import ChannelNoise
from featcore._images.noise.correlated import SpectrumFit, fit_spectrum
from featcore._images.noise.flat_patches import PatchDetail, white_sigma
from featcore._images.noise.poisson import PoissonNoise
from featcore._images.noise.rician import RicianNoise, VaryingRicianNoise
from featcore._images.noise.white import CoarseMap, VaryingNoise, WhiteNoise
from featcore._images.patch_shape import usual_size
from featcore._images.tiled_image import TiledImage

NoiseKind = Literal["auto", "white", "varying", "poisson", "rician", "correlated"]

FEW_CHANNELS = 4
"""More are bands, which repeat each other."""

_PATCHES = 2**16
_MANY_BANDS, _SMALL_SIDES = 64, (1, 16, 4, 3)
"""With more bands, the sample has room for enough patches only if they are small. By the axes that they span."""
_EVIDENCE = {"white": 0.0, "rician": 3.0, "poisson": 6.0}
"""By how much a kind must lower a channel's loss to be chosen."""
_FEWEST_COUNTED, _FEWEST_PHOTONS = 0.4, 1.0
"""In a typical pixel. Unless the values are whole counts, the gain is uncertain too."""
_NEGLIGIBLE = 0.008
"""Noise under this share of the range, 2 in 8 bits, is worth no warning."""


def find_noise(tiled: TiledImage, kind: str = "auto", spanned: tuple[bool, ...] | None = None) -> Noise:
    """Estimate an image's noise. ``spanned`` says which axes a patch spans; by default, the last three."""
    live = tiled.high > tiled.low
    if not live.any():
        return WhiteNoise(np.zeros(len(live)))
    with serial_blas():
        sample = _NoiseSample.of(tiled.only(live), spanned)
        noise = sample.best() if kind == "auto" else sample.of_kind(kind)
    if live.all():
        return noise
    noise = noise.only(np.maximum(np.cumsum(live) - 1, 0))
    return replace(noise, sigma=noise.sigma * live)


@dataclass(frozen=True, eq=False)
class _NoiseSample:
    """Holds patches from all over an image. It has a method for each kind of noise."""

    tiled: TiledImage
    size: tuple[int, ...]
    patches: np.ndarray  # (count, channels, values)
    starts: np.ndarray

    @classmethod
    def of(cls, tiled: TiledImage, spanned: tuple[bool, ...] | None) -> Self:
        extent = tiled.shape[1:]
        size = usual_size((1, *np.where(True if spanned is None else spanned, extent, 1).tolist()))[1:]
        if tiled.shape[0] > _MANY_BANDS:
            size = tuple(min(side, _SMALL_SIDES[sum(each > 1 for each in size)]) for side in size)
        places = math.prod(length - side + 1 for length, side in zip(extent, size, strict=True))
        if places < 4 * math.prod(size) or math.prod(size) < 4:
            raise InputError(
                f"an image of the size {extent} is too small to estimate its noise", hint=Hint("sigma", "give sigma")
            )
        return cls(tiled, size, *tiled.sample_of(tiled.values, (tiled.shape[0], *size), 0, _PATCHES))

    def best(self) -> Noise:
        """Choose the simplest kind that explains the flattest patches, and say what it leaves unexplained."""
        if not (judged := self._judged):
            return self.white()
        spectrum = self._spectrum if len(self.tiled.channels) <= FEW_CHANNELS else None
        if spectrum and not spectrum.is_white:
            return self._under_texture(spectrum) if spectrum.is_texture else spectrum.noise
        kind = self._likeliest()
        curves = [(each, each.curve(kind)) for each in judged]
        doubt = next(filter(None, (each.doubt(curve) for each, curve in curves)), "")
        if self._varies_by_place(kind):
            if self._is_picture:
                return self.varying(is_rician=kind == "rician")
            doubt = doubt or 'its level varies along the signal. If that is noise, set noise to "varying"'
        if all(each.is_textured() for each in judged):
            doubt = "fine texture covers the whole image, so the level may be too high"
        return self._doubting(self.of_kind(kind), doubt)

    def _likeliest(self) -> str:
        """Choose how the variance depends on the brightness."""
        may_be_magnitudes = self.tiled.low.min() >= 0 and self.tiled.shape[0] != 3  # three channels are colours
        if may_be_magnitudes and all(each.has_air() for each in self._judged):
            return "rician"
        if all(each.is_counted for each in self._judged):
            return "poisson"
        kinds = [kind for kind in _EVIDENCE if kind != "rician" or may_be_magnitudes]
        losses = [np.mean([each.curve(kind).loss(each.by_brightness) for each in self._judged]) for kind in kinds]
        return kinds[int(np.argmin(np.add(losses, [_EVIDENCE[kind] for kind in kinds])))]

    def _varies_by_place(self, kind: str) -> bool:
        return 2 * sum(each.varies_by_place(each.curve(kind)) for each in self._judged) > len(self._judged)

    @property
    def _is_picture(self) -> bool:
        """In a signal, a burst of noise is as likely to be what was recorded."""
        return sum(side > 1 for side in self.size) > 1

    def of_kind(self, kind: str) -> Noise:
        ways = self.white, self.varying, self.poisson, self.rician, self.correlated
        return {way.__name__: way for way in ways}[kind]()

    def white(self) -> Noise:
        return self._white

    @cached_property
    def _white(self) -> Noise:
        ends = zip(self.tiled.low, self.tiled.high, strict=True)
        sigma = np.array([white_sigma(self.patches[:, at], self.size, *each) for at, each in enumerate(ends)])
        return WhiteNoise(np.minimum(sigma, self._unshared(sigma)) if len(sigma) > FEW_CHANNELS else sigma)

    def poisson(self) -> Noise:
        def parameters(at: int) -> tuple[float, ...]:
            if channel := self._channel(at):
                return channel.photons()
            sigma = self._white.sigma[at]  # with too few patches for a curve, all of it counts as read noise
            return sigma, sigma / 1_000 or 1.0, self.tiled.low[at], sigma

        noise = PoissonNoise(*np.transpose([parameters(at) for at in range(self.tiled.shape[0])]))
        is_counted = all(each.step == each.photons()[1] for each in self._judged)
        is_dim = np.median(noise.sigma / noise.gain) ** 2 < (_FEWEST_COUNTED if is_counted else _FEWEST_PHOTONS)
        doubt = "many pixels have no photon, so lone ones may remain as specks. Sum neighbouring pixels or frames first"
        return replace(noise, doubt=doubt * bool(is_dim))

    def rician(self) -> Noise:
        def sigma(at: int) -> float:
            return channel.curve("rician").floor ** 0.5 if (channel := self._channel(at)) else self._white.sigma[at]

        if self._is_picture and self._varies_by_place("rician"):
            return self.varying(is_rician=True)
        return RicianNoise(np.array([sigma(at) for at in range(self.tiled.shape[0])]))

    def varying(self, is_rician: bool = False) -> Noise:
        """All channels share the map's shape, and each has its own level."""
        if not self._judged:
            return self.white()
        maps = np.array([each.sigma_map(is_rician) for each in self._judged])
        shape = np.mean([each / np.sqrt(np.square(each).mean()) for each in maps], axis=0)
        channels = map(self._channel, range(self.tiled.shape[0]))
        sigma = np.array([np.sqrt(np.square(each.sigma_map(is_rician)).mean()) if each else 0.0 for each in channels])
        cells = np.multiply.outer(sigma, shape)
        extremes = float(cells.min()), float(cells.max())
        kind = VaryingRicianNoise if is_rician else VaryingNoise
        return kind(sigma, CoarseMap(cells, self.tiled.shape[1:]), np.arange(len(sigma)), extremes)

    def correlated(self) -> Noise:
        if self._spectrum is None:
            raise InputError(
                "the image has too few noisy patches to measure the noise's spectrum", hint=Hint("sigma", "give sigma")
            )
        return self._doubting(
            self._spectrum.noise, "its flattest parts look like texture" * bool(self._spectrum.is_texture)
        )

    def _under_texture(self, spectrum: SpectrumFit) -> Noise:
        """Take out only the white noise that even the quietest brightness has."""
        least = [each.by_brightness.variances.min() ** 0.5 if each else np.inf for each in self._channels]
        noise = WhiteNoise(np.minimum(self.white().sigma, least))
        doubt = 'flat parts also have a grain, which was taken for texture. If it is noise, set noise to "correlated"'
        return replace(noise, doubt=self._doubting(spectrum.noise, doubt).doubt)

    def _doubting(self, noise: Noise, doubt: str) -> Noise:
        is_negligible = (noise.sigma < _NEGLIGIBLE * (self.tiled.high - self.tiled.low)).all()
        return noise if is_negligible or not doubt else replace(noise, doubt=doubt)

    def _unshared(self, sigma: np.ndarray) -> np.ndarray:
        """Return the spread of each band's fine detail that the other bands cannot predict, which bounds its noise."""
        units = np.where(sigma > 0, sigma, 1)
        fine = np.array(
            [PatchDetail.of(self.patches[:, at] / unit, self.size).fine.ravel() for at, unit in enumerate(units)]
        )
        # Overlapping patches repeat each other, and the fine half of an image has half as many values as it has.
        independent = 1 / (1 / fine.shape[1] + 2 / math.prod(self.tiled.shape[1:]))
        if independent < 4 * len(fine):
            return sigma
        freedom = fine.shape[1] * (1 - len(fine) / independent)
        gram = fine @ fine.T
        left = 1 / np.diag(np.linalg.inv(gram + 1e-9 * (np.trace(gram) or 1) / len(gram) * np.eye(len(gram)))) / freedom
        # Bands that were interpolated share their noise too, and then it is the picture's estimate that holds.
        return np.where(left > 1e-3, units * np.sqrt(left), sigma)

    def _channel(self, at: int) -> ChannelNoise | None:
        if len(self.tiled.channels) <= FEW_CHANNELS:
            return self._channels[at]
        return self._measured(at)

    def _measured(self, at: int) -> ChannelNoise | None:
        ends = float(self.tiled.low[at]), float(self.tiled.high[at])
        return ChannelNoise.of(self.patches[:, at], self.starts, self.size, self.tiled.shape[1:], *ends)

    @cached_property
    def _channels(self) -> list[ChannelNoise | None]:
        """All of a few channels, or a few of many bands."""
        count = self.tiled.shape[0]
        return [self._measured(int(at)) for at in np.linspace(0, count - 1, min(count, FEW_CHANNELS))]

    @property
    def _judged(self) -> list[ChannelNoise]:
        return [each for each in self._channels if each]

    @cached_property
    def _spectrum(self) -> SpectrumFit | None:
        return fit_spectrum(self.tiled, tuple(side > 1 for side in self.size))
