"""Matching the atoms of two models, one to one."""

import heapq
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from featcore._base import InputError, check_number, serial_blas, thread_count, threaded_map
from featcore._coding import checked_atoms, most_alike, unit_atoms
from featcore._model.loading import as_model
from featcore._model.model import Model, patch_mismatch

SAME_ATOM = 0.9
"""The cosine from which two atoms count as the same."""

_LISTED = 8


@dataclass(frozen=True, eq=False, repr=False)
class AtomMatching:
    """Holds what `compare` found."""

    pairs: np.ndarray
    cosines: np.ndarray
    signs: np.ndarray
    threshold: float
    sizes: tuple[int, int]

    @property
    def recurring(self) -> np.ndarray:
        return self.pairs[self.cosines >= self.threshold]

    @property
    def gone(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.sizes[0]), self.recurring[:, 0])

    @property
    def new(self) -> np.ndarray:
        return np.setdiff1d(np.arange(self.sizes[1]), self.recurring[:, 1])

    def __repr__(self) -> str:
        return f"AtomMatching({len(self.recurring):,} recur, {len(self.gone):,} gone, {len(self.new):,} new)"


def compare(model_a: Any, model_b: Any, *, threshold: float = SAME_ATOM, n_jobs: int | None = None) -> AtomMatching:
    """Match the atoms of two models one to one, greedily by cosine similarity.

    Atoms are compared in input space, so the models may differ in size and in whitening. Signs are ignored, unless both
    models have non-negative codes.

    Parameters
    ----------
    model_a, model_b
        Each is a `Model`, its path, a fitted estimator or an array of atoms.
    threshold
        The minimum cosine for a pair to count as the same atom.
    n_jobs
        The number of threads; all cores by default.

    Returns
    -------
    An object with the following arrays. ``pairs`` has a row of indices ``(i, j)`` for each atom of the smaller model,
    best match first. ``cosines`` holds each pair's similarity, and ``signs`` is −1 where atom j matches the negative of
    atom i. ``recurring`` holds the pairs that reach the threshold. ``gone`` lists the remaining atoms of the first
    model, and ``new`` those of the second.
    """
    check_number("threshold", threshold)
    if threshold > 1:
        raise InputError(f"threshold is a cosine, so it must be at most 1, not {threshold!r}")
    given = [checked_atoms(each) if isinstance(each, np.ndarray) else as_model(each) for each in (model_a, model_b)]
    first, second = (each.preprocessing.unwhiten(each.atoms) if isinstance(each, Model) else each for each in given)
    if first.shape[1] != second.shape[1]:
        raise InputError(f"the first model has {first.shape[1]:,} features, and the second {second.shape[1]:,}")
    if isinstance(given[0], Model) and isinstance(given[1], Model):
        second = second[:, column_order_in(given[0], given[1])]
    signed = any(not isinstance(each, Model) or has_signed_codes(each) for each in given)
    return match_atoms(first, second, signed, threshold, thread_count(n_jobs))


def has_signed_codes(model: Model) -> bool:
    return not model.coder._is_nonnegative


def column_order_in(first: Model, second: Model) -> list[int] | slice:
    """Find the first model's features among the second's, or refuse models whose features mean different things."""
    if mismatch := patch_mismatch(first, second.settings.get("patches")):
        raise InputError(f"the second model's atoms do not suit the first: {mismatch}")
    if not (first.columns and second.columns) or first.columns == second.columns:
        return slice(None)
    if odd := sorted(set(first.columns) ^ set(second.columns)):
        raise InputError(f"the models' columns differ: only one of them has {odd[0]!r}")
    places = {name: at for at, name in enumerate(second.columns)}
    return [places[name] for name in first.columns]


def match_atoms(
    first: np.ndarray, second: np.ndarray, signed: bool, threshold: float = SAME_ATOM, threads: int = 1
) -> AtomMatching:
    """Match greedily. The assignment with the largest sum would break up a true pair to improve two chance ones."""
    is_swapped = len(first) > len(second)
    fewer, more = map(unit_atoms, (second, first) if is_swapped else (first, second))
    with serial_blas():
        found = _greedy_pairs(fewer, more.astype(fewer.dtype, copy=False), signed, threads)
    pairs, cosines = np.array([each[:2] for each in found]), np.array([each[2] for each in found])
    signs = np.where((cosines < 0) & signed, -1, 1)
    sizes = len(first), len(second)
    return AtomMatching(pairs[:, ::-1].copy() if is_swapped else pairs, cosines * signs, signs, threshold, sizes)


def _greedy_pairs(fewer: np.ndarray, more: np.ndarray, signed: bool, threads: int) -> list[tuple[int, int, float]]:
    """Give each of the ``fewer`` atoms a partner. Each has a short list, and gets a new one if all on it are taken."""
    is_free, waiting = np.ones(len(more), bool), np.arange(len(fewer))
    found: list[tuple[int, int, float]] = []
    while len(waiting):
        free = np.flatnonzero(is_free)
        lists, cosines = most_alike(fewer[waiting], more[free], _LISTED, signed, partial(threaded_map, threads=threads))
        lists, costs = free[lists], -np.abs(cosines) if signed else -cosines
        heap = [(cost, at, 0) for at, cost in enumerate(costs[:, 0].tolist())]
        heapq.heapify(heap)
        is_matched = np.zeros(len(waiting), bool)
        while heap:
            _, at, rank = heapq.heappop(heap)
            if is_free[partner := lists[at, rank]]:
                is_free[partner], is_matched[at] = False, True
                found.append((int(waiting[at]), int(partner), float(cosines[at, rank])))
            elif rank + 1 < lists.shape[1]:
                heapq.heappush(heap, (costs[at, rank + 1], at, rank + 1))
            else:  # its list is used up, so it alone is compared with all atoms again
                cosines[at, rank], lists[at, rank] = _best_free(fewer[waiting[at]], more, is_free, signed)
                heapq.heappush(heap, (-abs(cosines[at, rank]) if signed else -cosines[at, rank], at, rank))
                if 2 * is_matched.sum() > len(waiting):  # new lists for all the rest are now cheaper
                    break
        waiting = waiting[~is_matched]
    return found


def _best_free(atom: np.ndarray, others: np.ndarray, is_free: np.ndarray, signed: bool) -> tuple[float, int]:
    cosines = np.clip(others @ atom, -1, 1)
    best = int(np.where(is_free, np.abs(cosines) if signed else cosines, -2).argmax())
    return float(cosines[best]), best
