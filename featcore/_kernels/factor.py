"""The inverse of the chosen atoms' Gram matrix, kept as ``FᵀF`` while atoms come and go.

``F`` starts as the inverse of a Cholesky factor, so it is as well conditioned as one. Unlike a
triangular solve, a product with it has no chain of dependent steps, and runs in vectors. It is
float64, and its columns past the k-th are zero up to a whole vector.
"""

import numpy as np

from featcore._kernels.jit import part
from featcore._kernels.simd import halves, lanes, load, rolled, store, total, zeros


@part
def _combine_rows(factor: np.ndarray, k: int, weights: np.ndarray, out: np.ndarray) -> None:
    for at in range(0, k, lanes(out)):
        rolled()
        mixed = zeros(out)
        for i in range(k):
            rolled()
            mixed = mixed + load(factor[i], at) * weights[i]
        store(out, at, mixed)


@part
def solve(factor: np.ndarray, k: int, right: np.ndarray, out: np.ndarray, spare: np.ndarray) -> float:
    """Set ``out`` to ``G⁻¹ right``, and return ``rightᵀ G⁻¹ right``."""
    energy = 0.0
    if 2 * k <= lanes(right):  # the same sums, without the zeros
        given = halves(load(right, 0))[0]
        mixed = halves(zeros(out))[0]
        for i in range(k):
            rolled()
            row = halves(load(factor[i], 0))[0]
            weight = total(row * given)
            energy, mixed = energy + weight * weight, mixed + row * weight
        store(out, 0, 0.0)
        store(out, 0, mixed)
        return energy
    for i in range(k):
        rolled()
        products = load(factor[i], 0) * load(right, 0)
        at = lanes(right)
        while at < k:
            products = products + load(factor[i], at) * load(right, at)
            at += lanes(right)
        spare[i] = total(products)
        energy += spare[i] * spare[i]
    _combine_rows(factor, k, spare, out)
    return energy


@part
def append(factor: np.ndarray, k: int, fit: np.ndarray, pivot: float) -> None:
    """Add an atom, given its least-squares ``fit`` by the k others and the squared error left."""
    scale = 1 / np.sqrt(pivot)
    for at in range(0, k, lanes(fit)):
        rolled()
        store(factor[k], at, load(fit, at) * -scale)
    if k % lanes(fit) == 0:
        for i in range(k + 1):
            store(factor[i], k, 0.0)
    factor[k, k] = scale


@part
def remove(factor: np.ndarray, k: int, leaving: int, mirror: np.ndarray, spare: np.ndarray) -> None:
    """Take one of k atoms out. The last atom takes its place.

    A reflection gathers the atom's column into the last row, which is then dropped.
    """
    last = k - 1
    length = 0.0
    for i in range(k):
        rolled()
        mirror[i] = factor[i, leaving]
        length += mirror[i] * mirror[i]
    length = np.copysign(np.sqrt(length), mirror[last])
    mirror[last] += length
    scale = 1 / (length * mirror[last])
    _combine_rows(factor, k, mirror, spare)
    for i in range(last):
        rolled()
        for at in range(0, k, lanes(spare)):
            rolled()
            store(factor[i], at, load(factor[i], at) - load(spare, at) * (mirror[i] * scale))
    for i in range(last):
        rolled()
        factor[i, leaving] = factor[i, last]
        factor[i, last] = 0.0
