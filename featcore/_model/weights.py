"""A network of one layer each way, from an autoencoder's plain weights."""

from typing import Any

import numpy as np

from featcore._base import InputError, check_count
from featcore._coding import Layer, Network
from featcore._engine import refuse_masked, working_dtype


def network_of(
    W_enc: Any, b_enc: Any, W_dec: Any, b_dec: Any, k: int | None = None, threshold: Any = None, *, signed: bool = False
) -> Network:
    """Check the weights, and copy them into a network of the matrices' type. Its units are ReLUs, unless ``signed``."""
    given = {"W_enc": W_enc, "b_enc": b_enc, "W_dec": W_dec, "b_dec": b_dec}
    given |= {} if threshold is None else {"threshold": threshold}
    arrays = {name: _as_array(values, name) for name, values in given.items()}
    _check_shapes({name: array.shape for name, array in arrays.items()})
    n_units = len(arrays["b_enc"])
    check_count("k", k, optional=True)
    if k is not None and k > n_units:
        raise InputError(f"k is {k}, and there are only {n_units} units")
    dtype = working_dtype(np.result_type(arrays["W_enc"], arrays["W_dec"]))
    own = {name: _finite_copy(array, dtype, name) for name, array in arrays.items()}
    thresholds = None if threshold is None else np.full(n_units, own["threshold"])
    encoder = Layer(own["W_enc"], own["b_enc"], "signed" if signed else "relu", k and int(k), thresholds)
    return Network((encoder,), (Layer(own["W_dec"], own["b_dec"]),))


def _as_array(values: Any, name: str) -> np.ndarray:
    refuse_masked(values, name)
    try:
        if hasattr(values, "detach"):  # a PyTorch tensor, perhaps of a float type that NumPy lacks
            values = values.detach().cpu()
            values = values.float() if values.is_floating_point() and values.element_size() < 4 else values
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a dense array of numbers: {error}") from None
    if array.dtype.kind not in "iuf":
        raise InputError(f"{name} must be a dense array of real numbers, not of {array.dtype}")
    return array


def _check_shapes(shapes: dict[str, tuple[int, ...]]) -> None:
    """Hold the shapes to the lengths of the biases, since those cannot be transposed."""
    for name, each in (("b_enc", "unit"), ("b_dec", "feature")):
        if len(shapes[name]) != 1 or not shapes[name][0]:
            raise InputError(f"{name} must be a vector with a value for each {each}, not of the shape {shapes[name]}")
    units, features = shapes["b_enc"], shapes["b_dec"]
    for name, axes, wanted in (
        ("W_enc", "features, units", features + units),
        ("W_dec", "units, features", units + features),
    ):
        if (found := shapes[name]) != wanted:
            advice = "; give its transpose" * (found == wanted[::-1])
            raise InputError(
                f"{name} must have the shape ({axes}), which the biases make {wanted}, not {found}{advice}"
            )
    if (found := shapes.get("threshold", ())) not in ((), units):
        raise InputError(f"threshold must be one number, or one for each of {units[0]} units, not of the shape {found}")


def _finite_copy(array: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        copy = np.array(array, dtype, order="C")
    if not (is_finite := np.isfinite(copy)).all():
        place = [int(at) for at in np.unravel_index(np.argmin(is_finite), copy.shape)]
        found = "NaN" if np.isnan(copy[tuple(place)]) else f"a value too large for {dtype}"
        raise InputError(f"{name} has {found}" + f" at {place}" * bool(place))
    return copy
