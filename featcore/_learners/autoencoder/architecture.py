"""An autoencoder's shape and penalties, and the units in which it is trained."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from featcore._base import TOO_LARGE, InputError
from featcore._coding import Layer, apply_layers, dense
from featcore._engine import Engine, Sample, State
from featcore._learners.linear import Moments

SELECTING = ("topk", "batchtopk", "jumprelu")
"""The penalties that choose which units count."""


@dataclass(frozen=True)
class Architecture:
    """Holds an autoencoder's layers and penalties, as the user gave them.

    A strength that is None follows from the data.
    """

    widths: tuple[int, ...]
    activation: str
    output_activation: str
    tied: bool
    bias: bool
    penalty: str | None
    rho: float
    beta: float | None
    alpha: float | None
    k: int | None
    weight_decay: float | None
    revive: bool
    nested: tuple[int, ...] = ()  # the sizes of the smaller dictionaries
    freeze_atoms: bool = False

    @property
    def has_thresholds(self) -> bool:
        return self.penalty in ("batchtopk", "jumprelu")

    @property
    def unit_atoms(self) -> bool:
        """Whether atoms are held at unit norm. If not, an untied network dodges ℓ1 by short codes and long atoms."""
        is_needed = self.penalty in SELECTING or (self.penalty == "l1" and not self.tied)
        return self.activation != "sigmoid" and is_needed and not self.freeze_atoms

    def of_layer(self, number: int) -> Self:
        """Return the autoencoder of one layer of a stack."""
        output = self.activation if number else self.output_activation
        return replace(self, widths=self.widths[number : number + 1], output_activation=output)


@dataclass(frozen=True, eq=False)
class Scaling:
    """Centres and scales the rows for training. That changes the steps taken, and not the objective."""

    mean: np.ndarray
    scale: float
    variance: float  # of a feature, on average, after scaling
    offset: np.ndarray  # the part of the mean that goes into the finished network's biases

    @classmethod
    def of(cls, architecture: Architecture, moments: State, *, outermost: bool) -> Self:
        mean, variance = moments["mean"], float(moments["variance"])
        if not architecture.bias:
            mean, variance = np.zeros_like(mean), variance + float(np.square(mean).mean())
        scale = 1.0 if architecture.output_activation == "sigmoid" else math.sqrt(variance) or 1.0
        # A model takes the mean away itself where it can, since a float32 bias would blur a large one.
        apart = outermost and architecture.output_activation == "identity"
        return cls(mean, scale, variance / scale**2, np.zeros_like(mean) if apart else mean)

    def hidden(self, architecture: Architecture) -> float:
        """Return how much a code of 1 in training is in the rows' own units."""
        return 1.0 if architecture.activation == "sigmoid" else self.scale


@dataclass(frozen=True)
class InputMoments:
    """Measures the sample's mean and variance, as it comes out of the layers that are already trained."""

    sample: Sample
    trained: tuple[Layer, ...]
    origin: np.ndarray | None  # what those layers expect to be taken from the rows

    def start(self, engine: Engine) -> State:
        return engine.on_selection(self.sample, partial(_measure, self))

    def progress(self, state: State) -> tuple[int, int]:
        return self.sample.size, self.sample.size

    def step(self, engine: Engine, state: State) -> State:
        return state

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        if self.origin is not None:
            rows = np.subtract(rows, self.origin, out=np.empty_like(rows), casting="same_kind")
        return dense(apply_layers(self.trained, rows))

    def measure(self, rows: np.ndarray) -> tuple[State, bool]:
        """Return the mean and the variance of these rows' inputs, and whether those are all the same, to rounding."""
        found = Moments.of(self.inputs(rows[:0]), diagonal=True)
        for start in range(0, len(rows), 1_024):
            found += Moments.of(self.inputs(rows[start : start + 1_024]), diagonal=True)
        variances = found.scatter / found.count
        if not np.isfinite(variances).all():
            raise InputError(TOO_LARGE)
        is_constant = bool((variances <= np.square(np.finfo(rows.dtype).eps * found.mean)).all())
        return {"mean": found.mean, "variance": np.array(variances.mean())}, is_constant


def _measure(moments: InputMoments, sample: np.ndarray, threads: int) -> State:
    rows = sample[moments.sample.n_held :]
    found, is_constant = moments.measure(rows)
    if is_constant and not moments.trained:
        raise InputError(f"there is nothing to learn from: {len(rows):,} sample rows are all the same, to rounding")
    return found
