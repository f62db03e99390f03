"""Denoising groups of similar patches together. Values are (channels, ...), in units of the noise's σ.

Each patch is coded over the 64 patches nearest to it by ridge regression on a pilot estimate, and the noisy patches are
combined by those codes. That gives a better pilot. A few passes each take out a share of the noise, as in the
iterated linear combinations of Herbreteau and Kervrann (LIChI).
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy import ndimage

from featcore._base import cached_property, threaded_map
from featcore._images.grid import patch_means
from featcore._kernels import SHORT, aligned, patch_groups

# These were chosen on the training photos of DnCNN at σ 15, 25 and 50, and on synthetic volumes and signals.
_SIDES = {1: (64, 48), 2: (7, 6), 3: (4, 3)}
"""By the number of axes that patches span: their side in even and in odd passes."""
_WINDOWS = {1: 4_096, 2: 32, 3: 11}
"""Likewise, how many places along each axis are searched."""
_STRIDES = {1: 24, 2: 5, 3: 3}
_PASSES = 8
_FIRST_KEPT = 0.85
"""The share of the noise that a pass keeps falls evenly from this to 0."""
_LEFT_BEHIND = 0.08
"""Of the noise that a pass meant to take out, this share is taken to remain."""
_RIDGE = 0.3
"""In units of the largest squared singular value of a group of pure noise."""
_DETAIL = 0.1
"""This share of what the pilot lacks is put back before the regression, or lost detail could never return."""

_REFERENCES_AT_ONCE = 2_048
_FLOAT32_REACH = 1e5
"""Farther from the median than so many σ, float32 would round by more than a hundredth of σ."""


def _searched(spanned: tuple[bool, ...]) -> tuple[tuple[bool, ...], int]:
    """Keep the last three of the spanned axes, since a patch must fit in a vector. Returns them, and their number."""
    kept = [axis for axis, each in enumerate(spanned) if each][-3:]
    return tuple(axis in kept for axis in range(len(spanned))), max(len(kept), 1)


def group_margin(spanned: tuple[bool, ...]) -> tuple[int, ...]:
    """Return how much a tile needs around it, along each axis, to be denoised as well at its edge as inside."""
    spanned, depth = _searched(spanned)
    return tuple((_WINDOWS[depth] // 4 + _SIDES[depth][0]) * each for each in spanned)


def filter_groups(
    noisy: np.ndarray,
    pilot: np.ndarray,
    threads: int,
    spanned: tuple[bool, ...] | None = None,
    variances: np.ndarray | None = None,
    passes: int = _PASSES,
) -> np.ndarray:
    """Improve a pilot estimate of an image. Channels share their groups, and are filtered as principal components.

    Parameters
    ----------
    spanned
        For each axis but the channels, whether patches span it. By default, the last three that are longer than 1.
    variances
        The noise's variance at each place, if it is not 1.
    """
    spanned = spanned or tuple(length > 1 for length in noisy.shape[1:])
    if _GroupSearch.of(noisy.shape[1:], spanned, 0).members < patch_groups.GROUP_SIZE // 2:
        return pilot
    centre = np.median(pilot.reshape(len(pilot), -1)[:, ::7], axis=1).reshape(-1, *[1] * len(spanned))
    reach = 10 * _FLOAT32_REACH  # so that squares stay finite, and no value that is used was clipped
    current, estimate = (np.clip(each - centre, -reach, reach).astype(np.float32, order="C") for each in (noisy, pilot))
    turn_channels, n_matched = _principal_channels(estimate)
    current, estimate = (np.tensordot(turn_channels, each, 1) for each in (current, estimate))
    level = 1.0
    for turn in range(passes):
        search = _GroupSearch.of(noisy.shape[1:], spanned, turn)
        guide = estimate + np.float32(_DETAIL) * (current - estimate)
        noise = search.noise(current, guide, (current if turn else estimate)[:n_matched], level**2, variances, threads)
        kept = _FIRST_KEPT * (1 - (turn + 1) / passes)
        estimate = current - noise
        current = estimate + np.float32(kept / level) * noise
        level = kept + _LEFT_BEHIND * (1 - kept)
    return np.where(np.abs(pilot - centre) < _FLOAT32_REACH, np.tensordot(turn_channels.T, estimate, 1) + centre, pilot)


def _principal_channels(pilot: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the rotation that decorrelates the channels' detail, and how many of its rows have enough to match by."""
    flat = pilot.reshape(len(pilot), -1)
    step = max(3, len(pilot) // 4)  # a sample, since the product costs the square of the bands
    detail = (flat[:, 2::step] - flat[:, :-2:step]).astype(np.float64)
    energies, directions = np.linalg.eigh(detail @ detail.T)
    return directions.T[::-1].astype(np.float32), int(np.clip((energies > energies[-1] / 4).sum(), 1, 3))


@dataclass(frozen=True, eq=False)
class _GroupSearch:
    """Where one pass's reference patches lie in a flat array, and where their neighbours are looked for."""

    extent: tuple[int, ...]
    size: tuple[int, ...]
    offsets: np.ndarray  # of a patch's values from its start
    references: np.ndarray
    corners: np.ndarray  # of each reference's window, which moves inwards at the array's edges
    lines: np.ndarray  # as for `match_patches`
    blank: np.ndarray

    @classmethod
    def of(cls, extent: tuple[int, ...], spanned: tuple[bool, ...], turn: int) -> Self:
        spanned, depth = _searched(spanned)
        size, window, references, corners = [], [], [], []
        for length, is_spanned in zip(extent, spanned, strict=True):
            side = min(_SIDES[depth][turn % 2], length) if is_spanned else 1
            places, stride = length - side + 1, min(_STRIDES[depth], side)
            width = min(_WINDOWS[depth], places) if is_spanned else 1
            starts = np.unique([0, *range(turn * (stride // 2 | 1) % stride, places, stride), places - 1])
            size.append(side)
            window.append(width)
            references.append(starts)
            corners.append(np.clip(starts - width // 2, 0, places - width))

        def flat(indices: list[np.ndarray]) -> np.ndarray:
            return np.ravel_multi_index(np.ix_(*indices), extent).ravel()

        lines = flat([*map(np.arange, window[:-1]), np.arange(0, window[-1], SHORT)])
        exists = np.resize(np.arange(-(-window[-1] // SHORT) * SHORT) < window[-1], len(lines) * SHORT)
        spare = -len(lines) % 4
        blank = np.where(np.pad(exists, (0, spare * SHORT)), 0, -np.inf).astype(np.float32)
        offsets = flat(list(map(np.arange, size)))
        return cls(extent, tuple(size), offsets, flat(references), flat(corners), np.pad(lines, (0, spare)), blank)

    @cached_property
    def members(self) -> int:
        return min(patch_groups.GROUP_SIZE, int((self.blank == 0).sum()))

    def noise(
        self,
        noisy: np.ndarray,
        guide: np.ndarray,
        matched: np.ndarray,
        variance: float,
        variances: np.ndarray | None,
        threads: int,
    ) -> np.ndarray:
        """Estimate the noise in each value, as the mean over all groups that hold it. ``matched`` finds the groups."""
        ridge = _RIDGE * variance * (math.sqrt(self.members) + math.sqrt(len(self.offsets))) ** 2
        ridges = np.full(self.extent, ridge, np.float32)
        if variances is not None:
            ridges *= patch_means(variances, self.size)
        planes = noisy.reshape(len(noisy), -1), guide.reshape(len(noisy), -1), ridges.ravel()
        estimate = partial(self._some, *planes, np.pad(matched.ravel(), (0, SHORT)))
        sums, starts = np.zeros(planes[0].shape, np.float32), np.zeros(self.extent, np.float32)
        parts = [slice(at, at + _REFERENCES_AT_ONCE) for at in range(0, len(self.references), _REFERENCES_AT_ONCE)]
        for span, some_sums, some_starts in threaded_map(estimate, parts, threads):
            sums[:, span] += some_sums
            starts.reshape(-1)[span] += some_starts
        back = [(side - 1) // 2 for side in self.size]
        counts = ndimage.uniform_filter(starts, self.size, mode="constant", origin=back) * len(self.offsets)
        return sums.reshape(noisy.shape) / np.rint(counts)

    def _some(
        self, noisy: np.ndarray, guide: np.ndarray, ridges: np.ndarray, matched: np.ndarray, part: slice
    ) -> tuple[slice, np.ndarray, np.ndarray]:
        """Do some references. Returns the span that they reach, its sums, and how many patches start at each place."""
        references, corners = self.references[part], self.corners[part]
        origin = int(corners.min())
        length = min(int(corners.max() + self.lines.max() + SHORT + self.offsets[-1]), noisy.shape[1]) - origin
        groups, taken = np.empty((len(references), self.members), np.intp), np.zeros(length, bool)
        scores = aligned(self.blank.shape, np.float32)
        offsets = np.add.outer(np.arange(0, len(matched) - SHORT, noisy.shape[1]), self.offsets).ravel()
        search = offsets, references, corners, self.lines, self.blank, scores, origin, taken, groups
        groups = groups[: patch_groups.match_patches(matched, *search)]
        sums = np.zeros((len(noisy), length), np.float32)
        work = aligned((3, patch_groups.GROUP_SIZE**2), np.float32, np.zeros)
        for plane, its_guide, total in zip(noisy, guide, sums, strict=True):
            patch_groups.add_group_noise(plane, its_guide, ridges, self.offsets, groups, work, origin, total)
        return slice(origin, origin + length), sums, np.bincount(groups.ravel() - origin, minlength=length)
