"""The leading components of rows whose covariance is too large to make.

Each learner ends with the ``mean``, some ``variances`` and their ``axes``, and the ``total`` of all variances.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, svds

from featcore._base import TOO_LARGE, InputError, threaded_map
from featcore._engine import Engine, State, all_blocks, generator, merge_tree
from featcore._learners.linear.covariance import CovarianceLearner, check_variation, count_components
from featcore._learners.linear.moments import Moments
from featcore._learners.linear.spectrum import leading_signs

_SLAB_VALUES = 2**20
"""Of the rows, which are centred in float64 at a time."""

MOST_PASSES = 30

_TOLERANCE, _POOR = 1e-4, 1e-2
"""Of each ``‖Cv − λv‖``, as a share of λ."""

_KEPT_BLOCKS, MOST_BLOCKS = 2, 5
"""When the basis has so many blocks of vectors, it starts again from its best."""


@dataclass(frozen=True)
class _AllRows:
    shape: tuple[int, int]

    def blocks(self) -> Sequence[int]:
        return all_blocks(self.shape)

    def pick(self, rows: np.ndarray, start: int) -> list[np.ndarray]:
        return [rows]

    def arrange(self, picked: list[np.ndarray]) -> np.ndarray:
        return picked[0] if len(picked) == 1 else np.concatenate(picked)


@dataclass(frozen=True)
class FewRows:
    """Gathers the rows, and decomposes their products with each other. That is exact, at any width."""

    plain: CovarianceLearner
    n_components: float | None

    def start(self, engine: Engine) -> State:
        return {}

    def progress(self, state: State) -> tuple[int, int]:
        return self.plain.progress(state)

    def step(self, engine: Engine, state: State) -> State:
        found = engine.on_selection(_AllRows(self.plain.shape), self._decompose)
        check_variation(engine.rows, found["mean"], found.pop("own"))
        return found

    def _decompose(self, rows: np.ndarray, threads: int) -> State:
        step, divisor = max(_SLAB_VALUES // len(rows), 1_024), len(rows) - self.plain.ddof
        slabs = [slice(start, start + step) for start in range(0, rows.shape[1], step)]
        mean, own = np.zeros(rows.shape[1]), np.empty(rows.shape[1])

        def products(slab: slice) -> np.ndarray:
            centred = rows[:, slab].astype(np.float64)
            for _ in range(2 * self.plain.center):  # the first one's rounding would pass for variance
                centred -= (left := centred.mean(axis=0))
                mean[slab] += left
            with np.errstate(over="ignore", invalid="ignore"):
                own[slab] = np.einsum("ij,ij->j", centred, centred) / divisor
                return centred @ centred.T

        if not np.isfinite(gram := merge_tree(threaded_map(products, slabs, threads))).all():
            raise InputError(TOO_LARGE)
        values, vectors = np.linalg.eigh(gram)
        variances = np.maximum(values[::-1], 0) / divisor
        count = count_components(self.n_components, variances)
        count = count if (self.n_components or 0) >= 1 else min(count, len(rows))
        weights = np.zeros((count, len(rows)))
        weights[: len(rows)] = vectors.T[::-1][:count]
        axes = np.hstack(list(threaded_map(lambda slab: weights @ (rows[:, slab] - mean[slab]), slabs, threads)))
        variances = np.append(variances, np.zeros(max(count - len(rows), 0)))
        return {**_ending(mean, variances, _orthonormal(axes), own), "own": own}


@dataclass(frozen=True)
class BlockLanczos:
    """Multiplies a block of vectors by the covariance in each pass, and takes the best axes in the span of all so far.

    The first pass finds the mean. The next block is what those axes still lack: their residuals.
    """

    plain: CovarianceLearner
    count: int

    @property
    def width(self) -> int:
        """The vectors in a block. Spare ones make it converge in fewer passes."""
        return min(self.count + max(self.count // 2, 10), self.plain.shape[1] // (MOST_BLOCKS + 1))

    def start(self, engine: Engine) -> State:
        return {"passes": np.array(0)}

    def progress(self, state: State) -> tuple[int, int]:
        done = int(state["passes"]) * self.plain.shape[0]
        return done, done if "axes" in state else MOST_PASSES * self.plain.shape[0]

    def step(self, engine: Engine, state: State) -> State:
        (n_rows, n_features), passes = self.plain.shape, state["passes"] + 1
        if "mean" not in state:
            found = self.plain.decompose(engine.rows, engine.reduce(partial(Moments.of, diagonal=True)))
            block, none = generator(0, "Lanczos").standard_normal((self.width, n_features)), np.empty((0, n_features))
            begun = {"mean": found["mean"], "own": found["variances"], "basis": none, "images": none}
            return {"passes": passes, **begun, "block": _orthonormal(block)}
        image = engine.reduce(partial(_times_scatter, state["mean"], state["block"])) / (n_rows - self.plain.ddof)
        basis, images = np.vstack([state["basis"], state["block"]]), np.vstack([state["images"], image])
        values, vectors = np.linalg.eigh(images @ basis.T)
        values, best = np.maximum(values[::-1], 0), vectors.T[::-1][: _KEPT_BLOCKS * self.width]
        axes, mapped = best @ basis, best @ images
        residuals = (mapped[: self.width] - values[: self.width, None] * axes[: self.width]) / values[0]
        error = (np.linalg.norm(residuals, axis=1) / (values[: self.width] / values[0] + 1e-10))[: self.count].max()
        if error < _TOLERANCE or passes >= MOST_PASSES:
            ending = _ending(state["mean"], values[: self.count], axes[: self.count], state["own"])
            return {"passes": passes, "converged": np.array(error < _POOR), **ending}
        if len(basis) >= MOST_BLOCKS * self.width:
            basis, images = axes, mapped
        for _ in range(2):  # a residual that is only rounding needs the second
            residuals = _orthonormal(residuals - (residuals @ basis.T) @ basis)
        return {**state, "passes": passes, "basis": basis, "images": images, "block": residuals}


def _times_scatter(mean: np.ndarray, block: np.ndarray, rows: np.ndarray, start: int) -> np.ndarray:
    step = max(_SLAB_VALUES // len(rows), 1)
    slabs = [slice(first, first + step) for first in range(0, len(mean), step)]
    projected = merge_tree(block[:, slab] @ (rows[:, slab] - mean[slab]).T for slab in slabs)
    return np.hstack([projected @ (rows[:, slab] - mean[slab]) for slab in slabs])


@dataclass(frozen=True, eq=False)
class SparseLanczos:
    """Runs ARPACK on a sparse matrix in memory. The mean is taken from each product, and never from the rows."""

    plain: CovarianceLearner
    count: int
    matrix: sparse.csr_array

    def start(self, engine: Engine) -> State:
        return {}

    def progress(self, state: State) -> tuple[int, int]:
        return self.plain.progress(state)

    def step(self, engine: Engine, state: State) -> State:
        (n_rows, width), X = self.plain.shape, self.matrix.astype(np.float64)
        X.sum_duplicates()
        mean, divisor = X.sum(axis=0) / n_rows * self.plain.center, n_rows - self.plain.ddof
        n_zeros = n_rows - np.bincount(X.indices, minlength=width)
        mean += (np.bincount(X.indices, X.data - mean[X.indices], width) - n_zeros * mean) / n_rows * self.plain.center
        with np.errstate(over="ignore", invalid="ignore"):
            scatter = np.bincount(X.indices, np.square(X.data - mean[X.indices]), width)
            own = (scatter + n_zeros * np.square(mean)) / divisor
        check_variation(engine.rows, mean, own)
        X.data /= (scale := np.sqrt(own.max()))  # ARPACK's tolerance has an absolute floor
        offset = mean / scale

        def forward(vectors: np.ndarray) -> np.ndarray:
            return X @ vectors - offset @ vectors

        def backward(weights: np.ndarray) -> np.ndarray:
            return X.T @ weights - np.multiply.outer(offset, weights.sum(axis=0))

        centred = LinearOperator(X.shape, forward, backward, forward, np.float64, backward)
        first = generator(0, "Lanczos").standard_normal(min(X.shape))
        _, lengths, axes = svds(centred, self.count, v0=first, tol=1e-5, return_singular_vectors="vh")
        order = np.argsort(-lengths, kind="stable")
        return _ending(mean, np.square(lengths[order] * scale) / divisor, axes[order], own)


def _orthonormal(vectors: np.ndarray) -> np.ndarray:
    """Make rows orthonormal, each in turn. One of zeros becomes some direction that the others lack."""
    return np.ascontiguousarray(np.linalg.qr(vectors.T)[0].T)


def _ending(mean: np.ndarray, variances: np.ndarray, axes: np.ndarray, own: np.ndarray) -> State:
    return {"mean": mean, "variances": variances, "axes": axes * leading_signs(axes)[:, None], "total": own.sum()}
