"""`ConvolutionalModel`, and its file."""

import math
import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from featcore._base import InputError, check_flag, check_number, thread_count, threaded_map, warn_of
from featcore._coding import Lasso, checked_atoms
from featcore._convolution.codes import Activations, with_atoms_added
from featcore._convolution.occurrences import (
    LEAST_AMPLITUDE,
    Events,
    find_events,
    peaks_of,
    shifted_cosines,
    with_slack,
)
from featcore._convolution.signals import SignalReader, as_signal, spanned
from featcore._convolution.solver import TOL, ConvolutionalLasso
from featcore._convolution.statistics import SCORING_TOL, TileMapper
from featcore._convolution.tile_rows import Tiling
from featcore._convolution.tiled_coding import TILE_POSITIONS, CodedTile, TiledCoder
from featcore._engine import working_dtype
from featcore._images import (
    ChannelAxis,
    InputImage,
    channel_axis_of,
    full_scale,
    per_axis,
    sliced_dtype,
    whole,
)
from featcore._model import CONVOLUTIONAL, Model, ModelFile, SignalModel

T = TypeVar("T")

FORMAT_VERSION = 7

MAX_PAIRS = 2**25
"""The most values in a table of every two atoms at every lag."""

NO_EVENTS = "No event was found. Are the values in the units that the model trained in?"

UNFINISHED = "The convolutional lasso did not converge everywhere, and keeps the best codes that it found. Raise alpha."


@dataclass(frozen=True, eq=False, repr=False)
class ConvolutionalModel(SignalModel):
    """A trained convolutional dictionary, which encodes signals or images of any size.

    Attributes
    ----------
    atoms : (n_components, *size), or (n_components, *size, n_channels) with has_channels
        The dictionary.
    alpha, positive
        As for `convolutional_encode`.
    baseline
        The block length along each axis for baseline removal. The baseline is computed from the blocks' medians, and
        subtracted before encoding. An empty tuple means that none is removed.
    level
        The norm of a high-energy window of the training signals. A signal that is over 20 times as large throughout is
        rejected, since it is probably in other units.
    settings
        The settings that produced the model, as a dict keyed by run-file section.
    """

    atoms: np.ndarray
    alpha: float
    _: KW_ONLY
    has_channels: bool = False
    positive: bool = False
    baseline: tuple[int, ...] = ()
    level: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, zero=False)
        check_number("level", self.level, zero=False, optional=True)
        check_flag("positive", self.positive)
        check_flag("has_channels", self.has_channels)
        atoms = np.asarray(self.atoms)
        if atoms.ndim < 2 + self.has_channels or not atoms.size:
            raise InputError(f"atoms must have the shape (n_components, *size[, n_channels]), not {atoms.shape}")
        object.__setattr__(self, "atoms", checked_atoms(atoms.reshape(len(atoms), -1)).reshape(atoms.shape))
        object.__setattr__(
            self, "baseline", per_axis("baseline", self.baseline, len(self.size)) if self.baseline else ()
        )

    @property
    def size(self) -> tuple[int, ...]:
        """An atom's length along each axis."""
        return self.atoms.shape[1 : self.atoms.ndim - self.has_channels]

    @property
    def n_channels(self) -> int:
        return self.atoms.shape[-1] if self.has_channels else 1

    def encode(
        self, signal: Any, *, channel_axis: ChannelAxis = "auto", tol: float = TOL, n_jobs: int | None = None
    ) -> sparse.coo_array:
        """Subtract the signal's baseline and encode it, with the arguments and result of `convolutional_encode`."""
        check_number("tol", tol, zero=False)
        coder = coder_for(self, self._reader(signal, channel_axis), tol)
        codes = Activations.joined(_each_tile(coder, lambda tile: tile.own, n_jobs)).in_order()
        if not len(codes):
            warn_of([f"With alpha={self.alpha:.3g}, all codes are zero. Is the signal in the units that this suits?"])
        shape = len(self.atoms), *coder.signal.n_positions
        return sparse.coo_array((codes.values, (codes.atoms, *codes.positions.T)), shape)

    def decode(self, codes: Any, *, like: Any = None, channel_axis: ChannelAxis = "auto") -> np.ndarray:
        """Reconstruct a signal from its codes, as ``Σ codes[k] * atoms[k]``, with any channels last.

        Pass the original signal as ``like`` to restore its baseline and its units. ``channel_axis`` refers to ``like``.
        """
        given = sparse.coo_array(codes) if sparse.issparse(codes) or np.ndim(codes) else None
        if given is None or given.shape[0] != len(self.atoms) or given.ndim <= len(self.size):
            shape = getattr(given, "shape", ())
            raise InputError(f"codes must have an axis of {len(self.atoms)} atoms, and then a signal's, not {shape}")
        size, dtype = self._size_in(given.ndim - 1), working_dtype(given.dtype)
        extent = tuple(count + side - 1 for count, side in zip(given.shape[1:], size, strict=True))
        base, unit = np.zeros((self.n_channels, *extent), dtype), 1.0
        if like is not None:
            if (reader := self._reader(like, channel_axis)).extent != extent:
                raise InputError(
                    f"like must be the signal of these codes, {extent} without its channels, not {reader.extent}"
                )
            trend, unit = reader.read_with_baseline(whole(extent), spanned(self.baseline, self.size))[1], reader.unit
            base += 0 if trend is None else trend
        found = Activations(
            np.column_stack(given.coords[1:]).astype(np.int64),
            given.coords[0].astype(np.int32),
            given.data.astype(dtype),
        )
        values = with_atoms_added(base, planar_atoms(self, size), found) * unit
        return np.moveaxis(values, 0, -1) if self.has_channels else values[0]

    def events(
        self,
        signal: Any,
        *,
        min_amplitude: float | None = None,
        channel_axis: ChannelAxis = "auto",
        n_jobs: int | None = None,
    ) -> Events:
        """Detect the occurrences of the atoms in a signal. Each is one event, even if it has several coefficients.

        Events whose absolute amplitude is below ``min_amplitude`` are dropped. For unit-norm atoms, the default is 1.5
        times ``alpha``. The other arguments are as for `convolutional_encode`.

        Returns
        -------
        An object with four arrays. ``positions`` and ``starts``, of shape (n_events, n_axes), say where the atom peaks
        and where it starts. ``atoms`` and ``amplitudes``, of shape (n_events,), give its index and the factor by which
        it is scaled.
        """
        finder = EventFinder(self, min_amplitude)
        coder = coder_for(self, self._reader(signal, channel_axis))
        found = Activations.joined(_each_tile(coder, lambda tile: finder.in_tile(coder, tile), n_jobs))
        warn_of([None if len(found) else NO_EVENTS])
        return finder.as_events(coder, found.in_order())

    def as_patches(self) -> Model:
        """Return a `Model` whose rows are these atoms, flattened, for plotting or comparing them."""
        shape = [*self.size, self.n_channels] if self.n_channels > 1 else list(self.size)
        patches = self.settings.get("patches", {}) | {"shape": shape, "channels": self.n_channels}
        coder = Lasso(self.alpha, positive=self.positive)
        return Model(self.atoms.reshape(len(self.atoms), -1), coder, settings=self.settings | {"patches": patches})

    @property
    def id(self) -> str:
        """A hash of the model's whole content. Stored codes record it, to identify the model that produced them."""
        return self._to_file().id

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the model as one safetensors file, which `featcore.load` reads."""
        self._to_file().write(path)

    def __repr__(self) -> str:
        channels = f" with {self.n_channels} channels" * (self.n_channels > 1)
        rules = f"alpha={self.alpha:g}" + ", positive=True" * self.positive
        return f"ConvolutionalModel({len(self.atoms)} atoms of {'×'.join(map(str, self.size))}{channels}, {rules})"

    def _to_file(self) -> ModelFile:
        description = {
            "format_version": FORMAT_VERSION,
            "kind": CONVOLUTIONAL,
            "coder": {"method": "lasso", "alpha": float(self.alpha), "positive": bool(self.positive)},
            "has_channels": bool(self.has_channels),
            "baseline": list(self.baseline),
            "level": self.level and float(self.level),
            "settings": self.settings,
        }
        return ModelFile(description, {"atoms": np.ascontiguousarray(self.atoms)})

    @classmethod
    def _from_file(cls, file: ModelFile) -> "ConvolutionalModel":
        about = file.description
        keys = {name: about[name] for name in ("has_channels", "baseline", "level", "settings")}
        return cls(file.tensors["atoms"], about["coder"]["alpha"], positive=about["coder"]["positive"], **keys)

    def _size_in(self, n_axes: int) -> tuple[int, ...]:
        """Atoms with fewer axes than a signal span its last ones."""
        return (1,) * (n_axes - len(self.size)) + self.size

    def _reader(self, signal: Any, channel_axis: ChannelAxis) -> SignalReader:
        """Read an array as this model takes it. One from a run scales and mixes it as that run did."""
        values, is_from_run = as_signal(signal, "signal"), "patches" in self.settings
        shape, axis = values.shape, None
        if channel_axis != "auto":
            axis = channel_axis_of(shape, channel_axis, limited=False)
        elif len(shape) > len(self.size) and (self.has_channels or (is_from_run and shape[-1] <= 4)):
            axis = 0 if shape[0] == self.n_channels != shape[-1] and self.has_channels else len(shape) - 1
        if len(shape) - (axis is not None) < len(self.size):
            raise InputError(f"the atoms are {self.size}, and the signal, which is {shape}, has too few axes for them")
        is_photo = (
            is_from_run and channel_axis == "auto" and len(self.size) > 1 and axis == len(shape) - 1 and shape[-1] <= 4
        )
        image = InputImage(
            values,
            axis,
            full_scale(sliced_dtype(values)),
            is_photo,
            "the signal",
            None if is_from_run and len(self.size) > 1 else "keep",
        )
        dtype = np.result_type(self.atoms, working_dtype(sliced_dtype(values)))
        return SignalReader(image, self._size_in(len(image.extent)), self.n_channels, is_from_run, dtype)


def planar_atoms(model: ConvolutionalModel, size: tuple[int, ...]) -> np.ndarray:
    """Return the atoms as (n_atoms, channels, *size), where the size may have further axes of the length 1."""
    return np.moveaxis(model.atoms.reshape(len(model.atoms), *size, model.n_channels), -1, 1)


def coder_for(
    model: ConvolutionalModel, signal: SignalReader, tol: float = TOL, tile_positions: int = TILE_POSITIONS
) -> TiledCoder:
    lasso = ConvolutionalLasso(planar_atoms(model, signal.size), model.alpha, model.positive, tol)
    return TiledCoder(lasso, signal, spanned(model.baseline, model.size), tile_positions, model.level)


def tile_mapper(model: ConvolutionalModel, tiling: Tiling) -> TileMapper:
    """Return what scores a model on tiles."""
    lasso = ConvolutionalLasso(planar_atoms(model, tiling.size), model.alpha, model.positive, SCORING_TOL)
    return TileMapper(lasso, tiling, model.baseline)


def _each_tile(coder: TiledCoder, work: Callable[[CodedTile], T], n_jobs: int | None) -> tuple[T, ...]:
    def one(tile: tuple[int, ...]) -> tuple[T, bool]:
        return work(coded := coder.code(tile)), coded.has_converged

    results, converged = zip(*threaded_map(one, coder.tiles(), thread_count(n_jobs)), strict=True)
    warn_of([None if all(converged) else UNFINISHED])
    return results


def check_pairs(n_atoms: int, size: tuple[int, ...]) -> None:
    if (count := n_atoms**2 * math.prod(2 * side - 1 for side in size)) > MAX_PAIRS:
        raise InputError(
            f"{n_atoms:,} atoms of {'×'.join(map(str, size))} overlap in {count:,} ways, and the limit is "
            f"{MAX_PAIRS:,}; use fewer or smaller ones"
        )


@dataclass(frozen=True, eq=False)
class EventFinder:
    model: ConvolutionalModel
    min_amplitude: float | None

    def __post_init__(self) -> None:
        check_number("min_amplitude", self.min_amplitude, optional=True)
        check_pairs(len(self.model.atoms), self.model.size)

    @cached_property
    def _cosines(self) -> np.ndarray:
        return shifted_cosines(planar_atoms(self.model, self.model.size))

    @cached_property
    def _links(self) -> np.ndarray:
        return with_slack(self._cosines, self.model.size)

    def in_tile(self, coder: TiledCoder, tile: CodedTile) -> Activations:
        atoms, alpha = coder.lasso.atoms, self.model.alpha
        cosines = self._cosines.reshape(len(atoms), *(2 * side - 1 for side in atoms.shape[2:]), len(atoms))
        found = find_events(tile.codes, atoms, cosines, self._links, alpha).within(tile.box)
        if self.min_amplitude is not None:
            return found[np.abs(found.values) * coder.signal.unit >= self.min_amplitude]
        energies = np.square(atoms).reshape(len(atoms), -1).sum(axis=1)
        return found[np.abs(found.values) * energies[found.atoms] >= LEAST_AMPLITUDE * alpha]

    def as_events(self, coder: TiledCoder, found: Activations) -> Events:
        peaks = found.positions + peaks_of(coder.lasso.atoms)[found.atoms]
        return Events(peaks, found.positions, found.atoms, found.values * coder.signal.unit)


def convolutional_encode(
    signal: Any,
    atoms: Any,
    alpha: float,
    *,
    positive: bool = False,
    channel_axis: ChannelAxis = "auto",
    tol: float = TOL,
    n_jobs: int | None = None,
) -> sparse.coo_array:
    """Compute the convolutional sparse code of a signal or an image, for given atoms.

    It minimises ``½‖signal − Σ codes[k] * atoms[k]‖² + alpha·Σ‖codes[k]‖₁``, where ``*`` is full convolution.

    Parameters
    ----------
    signal
        An array with any number of axes. It is read one tile at a time, so it may be a Zarr or HDF5 array. No baseline
        is removed.
    atoms : (n_components, *size), or (n_components, *size, n_channels)
        The dictionary. The atoms need not have unit norm.
    alpha
        The weight of the ℓ1 penalty, in the units of the signal. It must be positive.
    positive
        Constrain all coefficients to be non-negative.
    channel_axis
        The signal's channel axis, or ``None``. By default it is the last axis, if that is as long as the atoms' last
        axis.
    tol
        The tolerance on the optimality conditions, as a fraction of ``alpha``.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.

    Returns
    -------
    codes : scipy.sparse.coo_array, (n_components, *(shape − size + 1))
        ``codes[k, i]`` is the coefficient of atom k placed so that it starts at index i.
    """
    signal, atoms = as_signal(signal, "signal"), np.asarray(atoms)
    has_channels = channel_axis is not None
    if channel_axis == "auto":
        has_channels = atoms.ndim > 2 and atoms.shape[-1] == signal.shape[-1]
    elif channel_axis is not None and atoms.ndim != len(signal.shape) + 1:
        raise InputError(f"with a channel_axis, atoms must be (n_components, *size, n_channels), not {atoms.shape}")
    model = ConvolutionalModel(atoms, alpha, has_channels=has_channels, positive=positive)
    return model.encode(signal, channel_axis=channel_axis, tol=tol, n_jobs=n_jobs)
