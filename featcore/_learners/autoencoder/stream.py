"""An autoencoder that learns from a stream: where it starts, and how batches of any size become Adam's steps."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from featcore._base import InputError, add_context
from featcore._coding import Network
from featcore._engine import (
    MIXED_BLOCKS,
    CheckedRows,
    Rows,
    Sample,
    State,
    block_rows,
    checked,
    generator,
    mixed_blocks,
    sample_rows,
)
from featcore._learners.autoencoder import arguments
from featcore._learners.autoencoder.architecture import Architecture, InputMoments, Scaling
from featcore._learners.autoencoder.layerwise import problem_for
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.autoencoder.sparse_problem import has_sparse_steps, judged_rows
from featcore._learners.autoencoder.starting import check_start, first_weights
from featcore._learners.autoencoder.weights import check_layers
from featcore._learners.descent import MiniBatchAdam, Reservoir, StreamingAdam
from featcore._model import Model

_SETTLED_ROWS = 2_048
"""Fewer rows tell too little of the stream's mean and scale, so until then it starts again whenever it has doubled."""


class FittedNetwork(NamedTuple):
    network: Network
    origin: np.ndarray  # what is taken from the rows before they reach it
    n_rows: int
    moments: State | None  # of those rows


class AutoencoderStream:
    """Trains an autoencoder on rows as they come: from a ``fitted`` network, from ``init``, or from nothing."""

    _problem: AutoencoderProblem
    _solver: StreamingAdam

    def __init__(self, seed: int, fitted: FittedNetwork | None, init: Model | None = None) -> None:
        self._seed, self._fitted, self._init = seed, fitted, init
        self._earlier: Reservoir | None = None
        self._waiting: list[np.ndarray] = []  # too few for a step
        self._next_start: int | None = 0  # in rows; None once it has started for good

    def learn(self, given: Any, rows: Rows, threads: int) -> bool:
        """Take more rows, under the ``given`` estimator's arguments. Returns whether the `result` has changed."""
        architecture = arguments.architecture_of(given, rows.shape[1], self._init)
        if self._init:
            check_start(self._init, architecture, rows)
        self._check(architecture, bool(given.fine_tune))
        has_changed = False
        for window in _windows(rows, self._seed):
            if self._earlier is None:
                dtype = self._fitted.network.encoder[0].weight.dtype if self._fitted else rows.dtype
                capacity = max(sample_rows(rows.shape[1]), judged_rows(architecture, rows.shape[1]))
                self._earlier = Reservoir(np.empty((0, rows.shape[1]), dtype), capacity)
            earlier = self._earlier
            self._waiting.append(checked(window, earlier.rows.dtype, "X", 0))
            # While the stream is short, a few rows are worth a step.
            enough = _adam(given, self._problem, self._solver).step_rows(self._solver.now) if earlier.n_given else 0
            if sum(map(len, self._waiting)) < min(enough, earlier.n_given // 8, earlier.capacity):
                continue
            fresh, self._waiting, has_changed = np.concatenate(self._waiting), [], True
            fresh = _shuffled(fresh, self._seed)
            earlier.add(fresh, generator(self._seed, "reservoir", earlier.n_given))
            if self._next_start is not None and earlier.n_given >= self._next_start:
                fresh = _shuffled(earlier.rows, self._seed)
                self._start(given, architecture, fresh, earlier, threads)
            self._problem = replace(self._problem, architecture=architecture)  # whose strengths may have changed
            self._solver.learn(_adam(given, self._problem, self._solver), fresh, earlier, given.max_epochs, threads)
        return has_changed

    def result(self) -> tuple[Network, np.ndarray, np.dtype]:
        """Return the network, what is taken from the rows before they reach it, and the type that it was trained in."""
        problem, average = self._problem, np.asarray(self._solver.average)
        network = problem.weights(problem.moved(average, np.zeros((), average.dtype))).unscaled(problem.scaling)
        return network, problem.scaling.mean - problem.scaling.offset, average.dtype

    def progress(self) -> tuple[dict[str, np.ndarray], int, int]:
        """Return the history of the objective, and the numbers of steps and of revived units."""
        (rows, values), now = np.array(self._solver.history).T, self._solver.now
        return {"rows": rows, "objective": values * self._problem.scaling.scale**2}, now.n_steps, now.revived

    def _check(self, architecture: Architecture, fine_tune: bool) -> None:
        if len(architecture.widths) > 1 and not fine_tune:
            raise InputError("a stream trains all layers of a stack at once, so it cannot go with fine_tune=False")
        try:
            if self._earlier and self._earlier.n_given:
                if _form(began := self._problem.architecture) != _form(architecture):
                    raise InputError(f"it began with {_form(began)}, and now has {_form(architecture)}")
            elif self._fitted:
                check_layers(self._fitted.network, architecture)
        except InputError as error:
            add_context(error, "the autoencoder cannot go on learning, so use fit or a new one: ")
            raise

    def _start(
        self, given: Any, architecture: Architecture, rows: np.ndarray, earlier: Reservoir, threads: int
    ) -> None:
        """Settle the scaling and the first weights, from the fitted network or else from the rows so far."""
        inputs, fitted = InputMoments(Sample(rows.shape, self._seed, len(rows), 0), (), None), self._fitted
        moments, is_constant = inputs.measure(rows)
        scaling = Scaling.of(architecture, (fitted and fitted.moments) or moments, outermost=True)
        is_settled = fitted is not None or (earlier.n_given >= _SETTLED_ROWS and not is_constant)
        start, atoms, n_before = None, None, 0
        if fitted:
            scaling = replace(scaling, offset=scaling.mean - fitted.origin)
            start, n_before = fitted.network, fitted.n_rows or earlier.capacity
        elif self._init:
            start, atoms = first_weights(self._init, architecture, CheckedRows(rows))
            scaling = replace(scaling, offset=scaling.mean) if start else scaling
        elif len(architecture.widths) > 1:
            start = _layer_by_layer(given, architecture, inputs, rows, scaling.mean - scaling.offset, threads)
        self._solver = _solver_for(problem_for(architecture, inputs, scaling, start, atoms), rows, n_before)
        self._problem = problem_for(architecture, inputs, scaling)
        self._fitted, self._next_start = None, None if is_settled else 2 * earlier.n_given


def _solver_for(problem: AutoencoderProblem, rows: np.ndarray, n_before: int = 0) -> StreamingAdam:
    x = problem.first(problem.prepare(rows[: problem.first_rows]), generator(problem.moments.sample.seed, "start"))
    return StreamingAdam.starting_at(problem, x.astype(rows.dtype), n_before)


def _adam(given: Any, problem: AutoencoderProblem, solver: StreamingAdam) -> MiniBatchAdam:
    size, sample = arguments.batch_size_of(given, problem.architecture), problem.moments.sample
    rate = arguments.learning_rate_of(given, problem.architecture, len(problem.scaling.mean), solver.n_before > 0)
    return MiniBatchAdam(problem, sample, solver.average.dtype, 0, size, given.batch_size is None, rate, 0.0)


def _layer_by_layer(
    given: Any, architecture: Architecture, inputs: InputMoments, rows: np.ndarray, origin: np.ndarray, threads: int
) -> Network:
    """Train each layer of a stack on the first rows, as the layers before it code them."""
    whole = Network((), ())
    for layer in range(len(architecture.widths)):
        own = architecture.of_layer(layer)
        inputs = replace(inputs, trained=whole.encoder, origin=origin if layer else None)
        problem = problem_for(own, inputs, Scaling.of(own, inputs.measure(rows)[0], outermost=layer == 0))
        solver, everyone = _solver_for(problem, rows), Reservoir(rows, len(rows), len(rows))
        solver.learn(_adam(given, problem, solver), rows, everyone, given.max_epochs, threads)
        part = problem.weights(np.asarray(solver.average)).unscaled(problem.scaling)
        whole = Network(whole.encoder + part.encoder, part.decoder + whole.decoder)
    return whole


def _form(architecture: Architecture) -> str:
    """Describe what cannot change in the course of a stream."""
    names = "widths", "activation", "output_activation", "tied", "bias", "penalty", "freeze_atoms"
    decay = ", and no weight_decay" * has_sparse_steps(architecture)  # which has steps of its own
    return ", ".join(f"{name}={getattr(architecture, name)!r}" for name in names) + decay


def _shuffled(rows: np.ndarray, seed: int) -> np.ndarray:
    return rows[generator(seed, "shuffle", len(rows)).permutation(len(rows))]


def _windows(rows: Rows, seed: int) -> Iterator[np.ndarray]:
    """Read a batch a few blocks at a time, from all over it. Each window is a copy, as its owner may reuse a batch."""
    size, order = block_rows(rows.shape[1]), mixed_blocks(rows.shape, seed, 0)
    for at in range(0, len(order), MIXED_BLOCKS):
        starts = [block * size for block in order[at : at + MIXED_BLOCKS]]
        yield np.concatenate([rows.read(start, min(start + size, rows.shape[0])) for start in starts])
