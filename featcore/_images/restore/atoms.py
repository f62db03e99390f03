"""The atoms that restore an image: cosines, a model's, or those that are learned from the image itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from featcore._base import InputError, check_count
from featcore._coding import OMP, PreparedCoder, norms_of, reciprocal, to_csr
from featcore._engine import as_matrix, checked, generator
from featcore._images.arrays import LUMA, ChannelAxis
from featcore._images.cosines import basis
from featcore._images.patch_shape import Lengths, patch_shape, per_axis, usual_size
from featcore._images.tiled_image import TiledImage
from featcore._learners import QuadraticStatistics, StatisticsMapper, constrained, cosines
from featcore._model import PROJECTION, Model, as_model, recorded_patch_shape

MAX_PATCH = 1_024
"""Values in a patch that atoms are learned for."""

_LEARNING_ROWS, _CODED_ROWS, _MOST_EPOCHS = 2**16, 400_000, 8
"""On photos, more than these gains under 0.03 dB."""


@dataclass(frozen=True)
class PatchSolver:
    """Does all of a restoration that is sparse coding. The benchmark puts another library in its place."""

    seed: int
    threads: int

    def __post_init__(self) -> None:
        check_count("random_state", self.seed, least=0)

    def learn(self, rows: np.ndarray, start: np.ndarray, coder: OMP, epochs: int, batch: int) -> np.ndarray:
        """Learn atoms by the dictionary learner's map and update alone.

        From this start, its other parts gain nothing.
        """
        atoms, bounds = start.astype(np.float64), np.ones(len(start))
        for epoch in range(epochs):
            order = generator(self.seed, "epoch", epoch).permutation(len(rows))
            for at in range(0, len(rows), batch):
                mapper = StatisticsMapper(PreparedCoder(atoms.astype(rows.dtype), coder), False)
                found = mapper.threaded(rows.take(order[at : at + batch], axis=0), self.threads)
                assert isinstance(found.sums, QuadraticStatistics)
                atoms = constrained(atoms, *found.sums.quadratic(), bounds, False, 1)
                atoms *= reciprocal(norms_of(atoms))[:, None]
        return atoms.astype(rows.dtype)

    def coding(self, atoms: np.ndarray, coder: OMP) -> Callable[[np.ndarray], sparse.csr_array]:
        prepared = PreparedCoder(atoms, coder)
        return lambda rows: to_csr(prepared.code(rows, False), len(atoms))


def learn_atoms(solver: PatchSolver, rows: np.ndarray, start: np.ndarray, coder: OMP, steps: int) -> np.ndarray:
    """Learn atoms from patches, in about so many steps. With too few patches, the atoms stay as they are."""
    if len(rows) < 2 * len(start):
        return start
    if len(rows) > _LEARNING_ROWS:
        rows = rows[np.arange(_LEARNING_ROWS) * len(rows) // _LEARNING_ROWS]
    epochs = min(round(_CODED_ROWS / len(rows)), _MOST_EPOCHS)
    batches = min(steps // epochs, len(rows) // len(start))
    return solver.learn(rows, start, coder, epochs, math.ceil(len(rows) / batches))


def has_no_atoms(model: Any) -> bool:
    """Say whether a ``model`` argument leaves the atoms to featcore, which starts from cosines."""
    return model is None or (isinstance(model, str) and model == "dct")


def first_atoms(tiled: TiledImage, model: Any, patch_size: Lengths | None) -> tuple[np.ndarray, tuple[int, ...]]:
    """Return unit atoms with no mean in any channel, in the image's units, and the size of their patches."""
    if has_no_atoms(model):
        size = chosen_size(tiled.shape, patch_size)
        stretch = (max(256, 2 * math.prod(size)) / math.prod(size)) ** (1 / max(sum(n > 1 for n in size[1:]), 1))
        waves = reduce(np.kron, [cosines(round(side * stretch) if side > 1 else 1, side) for side in size[1:]])
        atoms = np.kron(basis(size[0]), waves).reshape(-1, size[0], waves.shape[1])
    else:
        atoms, size = _of_model(tiled, model, patch_size)
    lengths = np.linalg.norm(atoms, axis=(1, 2))
    atoms = (atoms - atoms.mean(axis=2, keepdims=True)).reshape(len(atoms), -1)
    norms = np.linalg.norm(atoms, axis=1)
    if not (varied := norms > 1e-4 * lengths).any():
        raise InputError(f"no atom varies within a patch of the size {size[1:]}")
    return (atoms[varied] / norms[varied, None]).astype(tiled.dtype), size


def chosen_size(shape: tuple[int, ...], patch_size: Lengths | None) -> tuple[int, ...]:
    if patch_size is None:
        return usual_size(shape)
    size = shape[0], *map(min, per_axis("patch_size", patch_size, len(shape) - 1), shape[1:])
    if math.prod(size) > MAX_PATCH:
        raise InputError(f"a patch would hold {math.prod(size):,} values, and the limit is {MAX_PATCH:,}")
    return size


def model_of(given: Any) -> Model:
    """Return a model from whatever `as_model` takes, or from plain atoms."""
    if not isinstance(given, np.ndarray):
        return as_model(given)
    return Model(checked(as_matrix(given, "model"), np.dtype(np.float64), "model", 0), PROJECTION)


def channel_axis_beside(n_axes: int, given: ChannelAxis, model: Any, patch_size: Lengths | None) -> ChannelAxis:
    """Keep a narrow picture from being guessed to be a signal with channels, if the patches have two axes."""
    if given != "auto" or n_axes != 2:
        return given
    if has_no_atoms(model):
        return None if isinstance(patch_size, Sequence) and len(patch_size) == 2 else given
    known = recorded_patch_shape(model_of(model))
    return given if known and len(known[0]) == 1 else None


def is_across_channels(tiled: TiledImage, model: Any, patch_size: Lengths | None) -> bool:
    """Say whether a model's patches have all of the image's channels."""
    if has_no_atoms(model):
        return False
    count = 1 if tiled.axis is None else tiled.image.shape[tiled.axis]
    return patch_shape(model_of(model), len(tiled.shape) - 1, count, patch_size)[1] == count


def _of_model(tiled: TiledImage, given: Any, patch_size: Lengths | None) -> tuple[np.ndarray, tuple[int, ...]]:
    """Fit a model's atoms to an image, as (atoms, channels, values). Grey ones serve for colour, and the reverse."""
    model, (wanted, *extent) = model_of(given), tiled.shape
    in_image = 1 if tiled.axis is None else tiled.image.shape[tiled.axis]
    area, channels = patch_shape(model, len(extent), in_image, patch_size)
    area = (1,) * (len(extent) - len(area)) + area
    if any(side > length for side, length in zip(area, extent, strict=True)):
        raise InputError(f"the image is {tuple(extent)}, which is smaller than the model's patches, {area}")
    atoms = (
        model.preprocessing.unwhiten(model.atoms)
        .astype(np.float64)
        .reshape(len(model.atoms), -1, channels)
        .swapaxes(1, 2)
    )
    if channels == 3 and (in_image == 1 or tiled.copies > 1):
        atoms = np.dot(LUMA, atoms)[:, None]
    if atoms.shape[1] == 1:
        return np.kron(basis(wanted), atoms[:, 0]).reshape(-1, wanted, atoms.shape[2]), (wanted, *area)
    if channels != in_image and (channels, in_image) != (3, 4):
        raise InputError(f"the model's patches have {channels} channels, and the image has {in_image}")
    atoms = np.pad(atoms, [(0, 0), (0, in_image - channels), (0, 0)])
    return atoms[:, tiled.channels] * (tiled.unit.min() / tiled.unit[:, None]), (wanted, *area)
