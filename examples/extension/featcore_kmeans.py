"""A package that adds a coder, a learner and a file format to featcore: ``pip install examples/extension``."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import fsspec
import numpy as np
from scipy import sparse

import featcore as fc
import featpipe


@dataclass(frozen=True)
class Nearest(fc.Coder):
    """Code each row as 1 at its nearest atom. ``weights`` say how much each feature counts in the distance."""

    weights: np.ndarray | float = 1.0

    def prepare(self, atoms: np.ndarray) -> Callable[..., sparse.csr_array]:
        squares = atoms**2

        def encode(rows: np.ndarray, mask: np.ndarray | None = None) -> sparse.csr_array:
            weights = self.weights * (np.ones(rows.shape[1]) if mask is None else mask)
            nearest = (weights @ squares.T - 2 * (weights * rows) @ atoms.T).argmin(axis=1)
            return sparse.csr_array((np.ones(len(rows)), (np.arange(len(rows)), nearest)), (len(rows), len(atoms)))

        return encode


@dataclass
class KMeans(fc.Estimator):
    """Learn cluster centres by Lloyd's algorithm, with one pass over the rows for each step."""

    n_components: int = 8
    n_steps: int = 10
    coder: fc.Coder = Nearest()
    random_state: int | None = None

    def make_learner(self, rows: fc.Rows) -> fc.Learner:
        if rows.has_missing or rows.shape[0] < self.n_components:
            raise fc.InputError(f"k-means needs at least {self.n_components} rows, with no missing values")
        return self  # which has a learner's three methods

    def start(self, engine: fc.Engine) -> dict[str, Any]:
        return {"centres": engine.sample(self.n_components, self.random_state), "n_iter": 0}

    def step(self, engine: fc.Engine, state: dict[str, Any]) -> dict[str, Any]:
        sums = engine.reduce(partial(sum_by_cluster, self.coder, state["centres"]))
        centres = np.divide(sums[:, 1:], sums[:, :1], out=state["centres"].copy(), where=sums[:, :1] > 0)
        return {"centres": centres, "n_iter": state["n_iter"] + 1}

    def progress(self, state: dict[str, Any]) -> tuple[int, int]:
        return state["n_iter"], self.n_steps

    def make_model(self) -> fc.Model:
        return fc.Model(self.centres_, self.coder)


def sum_by_cluster(coder: fc.Coder, centres: np.ndarray, rows: np.ndarray, first_row: int) -> np.ndarray:
    """For each cluster, count a block's rows and add them up."""
    return coder.prepare(centres)(rows).T @ np.column_stack([np.ones(len(rows)), rows])


@dataclass(frozen=True)
class Fvecs(featpipe.StoredArray):
    """Read ``.fvecs``, in which each row is its length as an int32, and then so many float32."""

    @property
    def chunks(self) -> tuple[int, ...]:
        return 1, self.shape[1]  # any row can be read alone

    def read(self, box: tuple[slice, ...]) -> np.ndarray:
        (rows, columns), size = box, 4 * (1 + self.shape[1])
        with fsspec.open(self.path, expand=False) as file:
            file.seek(rows.start * size)
            values = np.frombuffer(file.read((rows.stop - rows.start) * size), "<f4")
        return values.reshape(-1, size // 4)[:, 1:][:, columns]


def read_header(path: str, options: featpipe.ReadOptions) -> list[Fvecs]:
    with fsspec.open(path, expand=False) as file:
        width = int.from_bytes(file.read(4), "little")
        n_rows, rest = divmod(file.seek(0, 2), 4 * (1 + width))
    if rest or not width:
        raise ValueError("it does not hold whole rows")
    return [Fvecs(path, (n_rows, width), np.dtype("float32"))]


FVECS = featpipe.Reader("fvecs", read_header)
