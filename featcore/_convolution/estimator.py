"""`ConvolutionalDictionary`: the arguments, their checks, and the fitted attributes."""

import json
import os
from contextlib import closing
from typing import Any, Literal, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from featcore._base import InputError, check_count, check_flag, check_number, thread_count
from featcore._coding import unit_atoms
from featcore._convolution.learner import ConvolutionalLearner, ConvolutionalState
from featcore._convolution.model import ConvolutionalModel, check_pairs, planar_atoms
from featcore._convolution.signals import SignalReader, as_signal, as_signals, signal_channel_axis
from featcore._convolution.statistics import LOUD
from featcore._convolution.tile_rows import TileRows, Tiling, tiling_of
from featcore._engine import (
    Engine,
    Rows,
    Sample,
    State,
    ThreadEngine,
    given_held_out,
    sample_rows,
    seed_of,
    working_dtype,
)
from featcore._images import ChannelAxis, InputImage, Lengths, per_axis, sliced_dtype
from featcore._learners import Estimator, Footprint, block_height, rows_bytes, sample_bytes
from featcore._model import as_any_model

_FEWEST_TO_HOLD_OUT = 20
"""Tiles. Of fewer, all are learned from."""
_LONGEST_BASELINE = 4
"""In atoms' lengths, since it is found within each tile."""


class ConvolutionalDictionary(Estimator):
    """Learn a convolutional dictionary: atoms that can occur at any position in a signal or an image.

    The model is ``x ≈ baseline + Σ z_k * d_k``, where ``*`` is convolution and the codes z are sparse. Training
    minimises ``½‖x − Σ z_k * d_k‖² + alpha·Σ‖z_k‖₁`` subject to ``‖d_k‖ ≤ 1``, on tiles (pieces) of the signals. One
    atom represents a waveform at every shift, where a patch dictionary needs many.

    Parameters
    ----------
    n_components
        The number of atoms.
    size
        The length of an atom: one number, or one per axis, not counting the channel axis. It should cover a whole
        waveform.
    alpha
        The weight of the ℓ1 penalty, in the units of the signal. The default is a fifth of the norm of a high-energy
        window, or three times the noise level if that is more.
    positive
        Constrain all coefficients to be non-negative.
    channel_axis
        The axis that holds the channels. By default it is the last axis in three cases: ``size`` is a list that leaves
        it out, it is shorter than ``size``, or the array is a matrix over 16 times as long as it is wide. Pass separate
        trials as a list of signals, not as an axis.
    baseline
        The block length for removing a slow baseline first, from one to four atom lengths. The baseline is interpolated
        linearly between the blocks' medians. 0 removes none. By default, blocks of two atom lengths (one for images)
        are used if that baseline holds at least a fifth of the energy.
    init
        The initial atoms: an array, a model or its path. By default, waveforms that recur in the signals.
    max_epochs
        The maximum number of passes over the signals. It may be a fraction.
    tol
        Stop when the held-out objective has not improved by this fraction during the last quarter of the steps.
    validation_fraction
        The fraction of the tiles to hold out. None is held out if there are fewer than 20.
    replace_atoms
        Whether to replace atoms that are unused, are duplicates, or explain far less than a waveform from the residual
        would.
    recentre
        Whether to shift each atom so that its whole waveform lies in the middle of its window.
    random_state
        The seed for all random choices.
    n_jobs
        The number of threads; all cores by default. The result does not depend on it.
    verbose
        With 1, `fit` prints its progress once a second; with 2, after every step.

    Attributes
    ----------
    components_ : (n_components, *size), or (n_components, *size, n_channels) for signals with a channel axis
        The atoms.
    alpha_, baseline_
        The penalty weight and the baseline's block lengths that were used.
    history_ : dict of arrays
        The training curves, as for `DictionaryLearning`. ``rows`` counts tiles, and the objectives and ``n_nonzero``
        are per atom-sized window.
    n_components_, n_iter_, n_replaced_ : int
        The numbers of atoms, of steps taken, and of atoms replaced.
    """

    _has_verbose = _uses_validation = True
    _unrecorded = ("n_jobs", "init", "size", "channel_axis")
    _takes_signals = True
    _has_channels = False
    _start_level: float | None = None

    def __init__(
        self,
        n_components: int = 4,
        size: Lengths = 64,
        *,
        alpha: float | None = None,
        positive: bool = False,
        channel_axis: ChannelAxis = "auto",
        baseline: Lengths | Literal["auto"] = "auto",
        init: Any = None,
        max_epochs: float = 100,
        tol: float | None = 1e-3,
        validation_fraction: float = 0.1,
        replace_atoms: bool = True,
        recentre: bool = True,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.size = size
        self.alpha = alpha
        self.positive = positive
        self.channel_axis = channel_axis
        self.baseline = baseline
        self.init = init
        self.max_epochs = max_epochs
        self.tol = tol
        self.validation_fraction = validation_fraction
        self.replace_atoms = replace_atoms
        self.recentre = recentre
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: object = None) -> Self:
        """Learn the atoms from ``X``, and return the estimator.

        ``X`` is a signal or an image, or a list of them, which may differ in length. Each is read in parts, so it may
        be a Zarr or HDF5 array. ``y`` is ignored.
        """
        self.check_arguments()
        given, is_several = as_signals(X)
        arrays = [as_signal(each, f"signal {at}" if is_several else "the signal") for at, each in enumerate(given)]
        dtype, signals = working_dtype(np.result_type(*set(map(sliced_dtype, arrays)))), list[SignalReader]()
        for at, values in enumerate(arrays):
            axis = signal_channel_axis(values.shape, self.size, self.channel_axis)
            image = InputImage(values, axis, 1, False, f"signal {at}" if is_several else "the signal", "keep")
            signals.append(
                SignalReader(image, per_axis("size", self.size, len(image.extent)), image.channels, False, dtype)
            )
            if (signals[at].size, image.channels) != (signals[0].size, signals[0].channels):
                raise InputError(
                    f"signal 0 is {arrays[0].shape}, and signal {at} is {values.shape}: their axes or channels differ"
                )
        rows = TileRows(tuple(signals), Tiling.for_signals(signals, signals[0].size, signals[0].image.axis is not None))
        with closing(ThreadEngine(rows, thread_count(self.n_jobs))) as engine:
            return self._fit_on(engine, self._printer())

    def transform(self, X: Any) -> Any:  # type: ignore[override]
        """Encode a signal, as `ConvolutionalModel.encode` does. A list of signals gives a list of codes."""
        (signals, is_several), model = as_signals(X), self.to_model()
        codes = [model.encode(each, channel_axis=self.channel_axis, n_jobs=self.n_jobs) for each in signals]
        return codes if is_several else codes[0]

    def inverse_transform(self, X: Any) -> Any:
        """Reconstruct a signal from its codes, without its baseline. A list of codes gives a list of signals."""
        return list(map(self.to_model().decode, X)) if isinstance(X, list | tuple) else self.to_model().decode(X)

    def to_model(self) -> Any:
        """Return the fitted dictionary as a `ConvolutionalModel`."""
        check_is_fitted(self)
        return self.make_model()

    def check_arguments(self) -> None:
        check_count("n_components", self.n_components)
        if max(size := per_axis("size", self.size, np.size(self.size) or 1)) == 1:
            raise InputError("size must be above 1; atoms of a single value are those of DictionaryLearning")
        check_pairs(self.n_components, size)
        check_number("alpha", self.alpha, zero=False, optional=True)
        check_number("max_epochs", self.max_epochs, zero=False)
        check_number("tol", self.tol, optional=True)
        check_number("validation_fraction", self.validation_fraction)
        if self.validation_fraction > 0.5:
            raise InputError(f"validation_fraction must be at most 0.5, not {self.validation_fraction!r}")
        for name in ("positive", "replace_atoms", "recentre"):
            check_flag(name, getattr(self, name))
        if self.baseline and not (isinstance(self.baseline, str) and self.baseline == "auto"):
            per_axis("baseline, unless it is 'auto' or 0,", self.baseline, np.size(self.baseline))

    def make_learner(self, rows: Rows) -> ConvolutionalLearner:
        check_pairs(self.n_components, (tiling := tiling_of(rows)).size)
        n_rows, room, n_given = rows.shape[0], max(sample_rows(rows.shape[1]), 2), given_held_out(rows)
        n_held = n_given or min(int(n_rows * self.validation_fraction) * (n_rows >= _FEWEST_TO_HOLD_OUT), room // 16)
        sample = Sample(rows.shape, seed_of(self.random_state), min(n_held + room, n_rows), n_held, n_given > 0)
        return ConvolutionalLearner(
            tiling,
            sample,
            int(self.n_components),
            self.alpha and float(self.alpha),
            bool(self.positive),
            self._given_baseline(tiling),
            self._given_atoms(tiling),
            bool(self.replace_atoms),
            bool(self.recentre),
            self.max_epochs,
            self.tol or None,
            self._start_level,
        )

    def set_fitted(self, learner: ConvolutionalLearner, state: State, rows: Rows) -> None:
        now = ConvolutionalState.of(state)
        settled, atoms, self._has_channels = json.loads(now.settled), now.atoms.copy(), learner.tiling.has_channels
        if len(now.skews) and self.init is None:  # so that its strong occurrences are positive
            atoms[now.skews < 0] *= -1
        self.components_ = (np.moveaxis(atoms, 1, -1) if self._has_channels else atoms[:, 0]).astype(
            rows.dtype, order="C"
        )
        self.alpha_, self.baseline_, self._level = settled["alpha"], tuple(settled["baseline"]), settled["level"]
        self.n_components_, self.n_iter_, self.n_replaced_ = len(atoms), len(now.steps), now.replaced
        names = "rows", "objective", "n_nonzero", "held_out_rows", "held_out_objective"
        self.history_ = dict(zip(names, [*now.steps.T, *now.scores.T], strict=True))

    def make_model(self) -> Any:
        settings = {"learner": {"method": "convolutional", **self._recorded_arguments()}}
        rules: dict[str, Any] = {
            "has_channels": self._has_channels,
            "positive": bool(self.positive),
            "baseline": self.baseline_,
            "level": self._level,
        }
        return ConvolutionalModel(self.components_, self.alpha_, settings=settings, **rules)

    def advice(self, learner: ConvolutionalLearner, state: State, engine: Engine) -> list[str | None]:
        settled, found = json.loads(ConvolutionalState.of(state).settled), list[str | None]()
        if share := settled["loud_share"]:
            found.append(
                f"About {share:.0%} of the tiles have over {LOUD} times the usual power, as artefacts do. They were "
                "turned down for learning, but are coded as they are, and may give false events."
            )
        if not self.history_["n_nonzero"][-4:].any():
            advice = f"Try alpha={settled['suited_alpha']:.2g}."
            found.append(f"With alpha={self.alpha_:.3g}, all codes are zero, and nothing was learned. {advice}")
        return found

    def memory_needed(self, learner: ConvolutionalLearner, rows: Rows) -> int:
        return sample_bytes(learner.sample, rows, 10 * learner.pairs_bytes)

    def _footprint(self, learner: ConvolutionalLearner, rows: Rows) -> Footprint:
        return Footprint(rows_bytes(block_height(rows), rows) + 4 * learner.pairs_bytes + 64 * rows.shape[1])

    def continue_from(self, model: Any, replace_atoms: bool) -> None:
        """Make the next fit a warm start from ``model``, whose atoms are not recentred.

        The model's baseline and ``alpha`` are used unless the estimator has its own. ``replace_atoms`` overrides the
        argument of that name.
        """
        if len(model.atoms) != self.n_components:
            raise InputError(f"it has {len(model.atoms):,} atoms, and n_components is {self.n_components:,}")
        self.init, self.replace_atoms, self.recentre = model, replace_atoms, False
        self.alpha, self._start_level = self.alpha or model.alpha, None if self.alpha else model.level
        self.baseline = (list(model.baseline) or 0) if self.baseline == "auto" else self.baseline

    def _settle(self, rows: Rows) -> None:
        return

    def _model_files(self) -> dict[str, str | os.PathLike[str]]:
        return {"init": self.init} if isinstance(self.init, str | os.PathLike) else {}

    def _history(self) -> dict[str, np.ndarray]:
        return self.history_

    def _n_replaced(self) -> int:
        return self.n_replaced_

    def _held_out(self, rows: Rows) -> Sample | None:
        return sample if (sample := self.make_learner(rows).sample).n_held else None

    def _given_baseline(self, tiling: Tiling) -> tuple[int, ...] | None:
        if isinstance(self.baseline, str):
            return None
        size = tiling.size
        blocks = per_axis("baseline", self.baseline, len(size)) if self.baseline else ()
        if any(block < side for block, side in zip(blocks, size, strict=False)):
            raise InputError(
                f"baseline is {self.baseline!r}, which is shorter than an atom, and would take waveforms away"
            )
        if any(
            cut and block > _LONGEST_BASELINE * side
            for block, side, cut in zip(blocks, size, tiling.is_cut, strict=False)
            if side > 1
        ):
            raise InputError(
                f"baseline is {self.baseline!r}, and the limit is {_LONGEST_BASELINE} times an atom's size"
            )
        return tuple(block if side > 1 else 1 for block, side in zip(blocks, size, strict=False))

    def _given_atoms(self, tiling: Tiling) -> np.ndarray | None:
        if self.init is None:
            return None
        is_array = isinstance(self.init, np.ndarray | list)
        atoms = np.asarray(self.init if is_array else getattr(as_any_model(self.init), "atoms", ()))
        wanted = self.n_components, *tiling.size, *[tiling.channels] * tiling.has_channels
        if atoms.shape != wanted:
            raise InputError(f"init must have the shape {wanted}, not {atoms.shape}")
        model = ConvolutionalModel(atoms, 1.0, has_channels=tiling.has_channels)
        planar = planar_atoms(model, tiling.size).astype(np.float64)
        return unit_atoms(planar.reshape(len(planar), -1)).reshape(planar.shape)
