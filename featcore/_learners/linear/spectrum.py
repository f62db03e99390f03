"""The eigendecomposition of a covariance, and which of its directions hold more than rounding."""

import numpy as np

from featcore._base import Hint, InputError
from featcore._coding import reciprocal
from featcore._engine import Rows, State, column_dtypes, rounding_of

NULL_SPREAD = 1e-5
"""A direction whose spread is below this share of its features' own is what rounding left of a null one."""

_INTEGER_VARIANCE, _INTEGER_SHARE = 0.5, 1e-4
"""Rounding to integers adds a variance of 1/12, and truncating 1/3. Counts and flags are exact, however, so it is taken
for rounding only up to a small share of the feature's own."""

_ALIKE = 1e4
"""Features whose rounding variances are within this ratio need no scaling to be compared."""

_WHITE = 1e-6
"""A decomposition is trusted if it whitens the covariance to within this."""

_BAND = 1e-6
"""Eigenvalues down to this share of the largest are taken from one decomposition."""

_EPS = float(np.finfo(np.float64).eps)


def rounding_variances(rows: Rows, mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Bound the variance that rounding may have given each feature, as it was stored or as it is read."""
    noise, dtypes = np.empty_like(variances), column_dtypes(rows)
    for stored in set(dtypes):
        own = np.array([each == stored for each in dtypes])
        noise[own] = _rounding(stored, rows.dtype, mean[own], variances[own])
    return noise


def _rounding(stored: np.dtype, read: np.dtype, mean: np.ndarray, variances: np.ndarray) -> np.ndarray:
    coarsest = np.finfo(stored if stored.kind == "f" and stored.itemsize < read.itemsize else read)
    eps, step = rounding_of(stored)
    noise = max(eps, float(coarsest.eps)) ** 2 * (variances + mean**2) + NULL_SPREAD**2 * variances
    if stored.kind in "iu" and stored.itemsize > 1:  # the faintest directions of 8-bit photos are as faint as that
        noise += np.minimum(_INTEGER_VARIANCE * step**2, _INTEGER_SHARE * variances)
    return noise + max(float(coarsest.smallest_subnormal) ** 2, float(np.finfo(np.float64).smallest_subnormal))


def spectrum(covariance: np.ndarray, noise: np.ndarray) -> State:
    """Return falling ``variances``, their ``axes`` as rows, and which of them are ``real``: above the ``noise``.

    An eigensolver's error is a share of the largest eigenvalue, and would bury features in much smaller units. With
    such features, the rank is found with each in units of about its own noise, and the state also has `filters_in`.
    """
    plain = _decompose(covariance, noise)
    own = np.diag(covariance)
    if not (is_live := own > noise).any() or noise[own > 0].max() / _ALIKE <= noise[own > 0].min():
        return plain
    if plain["real"].sum() == is_live.sum() and _whitens(plain, covariance):
        return plain
    del plain
    units = _units(noise * is_live)
    scales = reciprocal(units)
    scaled = _decompose(covariance * scales * scales[:, None], np.where(is_live, noise * scales * scales, 1))
    vectors, spreads = scaled["axes"][scaled["real"]].T, np.sqrt(scaled["variances"][scaled["real"]])
    del scaled
    return _from_factor(vectors * spreads * units[:, None], vectors / spreads * scales[:, None])


def _decompose(covariance: np.ndarray, noise: np.ndarray) -> State:
    """Decompose a covariance in the units that it has."""
    values, vectors = np.linalg.eigh(covariance)
    variances, axes = np.maximum(values[::-1], 0), np.ascontiguousarray(vectors.T[::-1])
    axes *= leading_signs(axes)[:, None]
    error = len(noise) * _EPS * variances[0]
    real = variances > np.square(axes) @ noise + error
    return {"variances": variances, "axes": axes, "real": real}


def _whitens(found: State, covariance: np.ndarray) -> bool:
    whitener = found["axes"][found["real"]] / np.sqrt(found["variances"][found["real"], None])
    return bool(np.abs(whitener @ covariance @ whitener.T - np.eye(len(whitener))).max(initial=0) < _WHITE)


def _units(noise: np.ndarray) -> np.ndarray:
    """Give each group of like features one unit: its largest noise.

    Scaling each by itself would bend the group's null direction, such as a common offset, into the real ones.
    """
    units, left = np.zeros_like(noise), noise > 0
    while left.any():
        top = noise[left].max()
        group = left & (noise >= top / _ALIKE)
        units[group], left = np.sqrt(top), left & ~group
    return units


def filters_in(state: State) -> np.ndarray:
    """Return the rows that measure a centred row along each real axis.

    They are the axes themselves, unless those would let the rounding of large features into the small ones' directions.
    """
    return state["filters" if "filters" in state else "axes"]


def _from_factor(factor: np.ndarray, whitener: np.ndarray) -> State:
    """Decompose ``factor @ factor.T``, with each eigenvalue accurate in proportion to itself. Both are overwritten.

    Rotating the factor's columns until they are orthogonal keeps every row's relative precision. Each round settles
    the longest columns, and clears the others of what rounding has left of those.
    """
    (n_features, rank), done = factor.shape, 0
    while done < rank:
        rest = factor[:, done:] / np.abs(factor[:, done:]).max()
        values, rotation = (each[..., ::-1] for each in np.linalg.eigh(rest.T @ rest))
        for matrix in (factor, whitener):
            matrix[:, done:] = matrix[:, done:] @ rotation
        done += int((values >= _BAND * values[0]).sum())
        settled, rest = factor[:, :done] / np.linalg.norm(factor[:, :done], axis=0), factor[:, done:]
        before = np.inf
        while rest.size and (size := np.abs(rest).max()) < before / 2:
            rest -= settled @ (settled.T @ rest)
            before = size
    spreads = np.linalg.norm(factor, axis=0)
    order = np.argsort(-spreads, kind="stable")
    spreads, real_axes = spreads[order], factor[:, order] / spreads[order]
    axes = np.vstack([real_axes.T, np.linalg.qr(real_axes, "complete")[0].T[rank:]])
    signs = leading_signs(axes)[:, None]
    return {
        "variances": np.append(spreads**2, np.zeros(n_features - rank)),
        "axes": axes * signs,
        "real": np.arange(n_features) < rank,
        "filters": np.ascontiguousarray((whitener[:, order] * spreads).T * signs[:rank]),
    }


def leading_signs(vectors: np.ndarray) -> np.ndarray:
    """Return the sign of each row's largest entry."""
    sizes = np.abs(vectors)
    # Symmetric data gives entries of equal size, and rounding must not choose between them.
    leading = np.argmax(sizes >= (1 - 1e-6) * sizes.max(axis=1, keepdims=True), axis=1)
    return np.sign(vectors[np.arange(len(vectors)), leading])


def check_range(forward: np.ndarray, backward: np.ndarray, dtype: np.dtype) -> None:
    """Refuse a map to unit variance, or its inverse, that has no room left in the rows' type."""
    limit = float(np.finfo(dtype).max) / 64
    for matrix, size, change in ((forward, "small", "multiply"), (backward, "large", "divide")):
        if not np.abs(matrix).max() < limit:
            wider = Hint("dtype", 'or give them as float64, in a run with dtype = "float64"', "float64")
            raise InputError(
                f"the values are too {size} to be scaled to unit variance in {dtype}; {change} them by a constant",
                hint=wider if dtype == np.float32 else None,
            )
