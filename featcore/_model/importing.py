"""A model from a file of arrays: one that `export` wrote, or atoms that another program has learned."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from typing import Any

import numpy as np

from featcore._base import InputError, warn_of
from featcore._coding import OMP
from featcore._engine import checked, working_dtype
from featcore._model.array_files import Variables
from featcore._model.imputation import IMPUTER_TENSORS

_ROWS_NAMES = ("atoms", "components", "components_")
"""What featcore and scikit-learn call a matrix with an atom in each row."""

_NAMES = (*_ROWS_NAMES, "d", "dict", "dictionary")

_MOST_READINGS = 256
_ADVICE = "save the dictionary under the name atoms, with one atom in each row"


def exported_description(variables: Variables) -> dict[str, Any] | None:
    """Return the description that `export` wrote beside a model's tensors, if this is such a file."""
    if (text := variables.get("description")) is not None and text.dtype.kind == "U" and text.size == 1:
        with suppress(ValueError):
            found = json.loads(text.item())
            return found if isinstance(found, dict) and {"format_version", "id"} <= found.keys() else None
    return None


def exported_tensors(variables: Variables, description: dict[str, Any]) -> Iterator[dict[str, np.ndarray]]:
    """Yield what an exported model's tensors may have been, the likeliest first. Its id tells which is right.

    An export has no dots in its names. A ``.mat`` file also has no vectors or single numbers, and no float16.
    """
    dotted = {name.replace(".", "_"): name for name in (*_coder_tensors(description.get("coder")), *IMPUTER_TENSORS)}
    readings = {
        dotted.get(name) or re.sub(r"^(encoder|decoder)_(\d+)_(weight|bias|threshold)$", r"\1.\2.\3", name): array
        for name, array in variables.items()
        if name not in ("description", "raw_atoms") and array is not None and array.dtype.kind in "biuf"
    }
    choices = [_earlier_forms(name, array) for name, array in readings.items()]
    for chosen in islice(product(*choices), _MOST_READINGS):
        yield dict(zip(readings, chosen, strict=True))


def _coder_tensors(stored: Any) -> Iterator[str]:
    """Yield the names of the tensors that a coder's stored arguments refer to."""
    if isinstance(stored, dict) and isinstance(stored.get("tensor"), str):
        yield stored["tensor"]
    elif isinstance(stored, dict | list):
        for inner in stored.values() if isinstance(stored, dict) else stored:
            yield from _coder_tensors(inner)


def _earlier_forms(name: str, array: np.ndarray) -> list[np.ndarray]:
    array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    if name.endswith((".weight", ".bias", ".threshold")) or name in ("mean", *IMPUTER_TENSORS):
        return [array if name.endswith((".weight", ".factors")) else array.ravel()]
    shapes = [array.shape]
    if array.ndim == 2 and len(array) == 1 and name != "atoms":
        shapes = [()] * (array.size == 1) + [(array.size,), array.shape]
    with np.errstate(all="ignore"):
        others = [np.dtype(kind) for kind in (np.float16, bool) if np.array_equal(array.astype(kind), array)]
    return [array.astype(dtype, copy=False).reshape(shape) for dtype in (array.dtype, *others) for shape in shapes]


def bare_model(path: str, variables: Variables, is_matlab: bool) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the description and the tensors of ``Model(atoms, OMP())``, for the atoms that a file holds."""
    name, matrix = _dictionary_among(path, variables)
    dtype = matrix.dtype.newbyteorder("=")
    values = checked(matrix, working_dtype(dtype), path, 0)
    atoms = values.T if _has_atoms_as_columns(path, name, matrix, is_matlab) else values
    description = {"format_version": 1, "coder": {"method": "omp", **OMP()._to_stored()[0]}, "settings": {}}
    return description, {"atoms": np.asarray(atoms, dtype if np.can_cast(dtype, values.dtype) else None, order="C")}


def names_atoms(variables: Variables) -> bool:
    """Say whether any variable is named as a dictionary is."""
    return any(name.lower() in _NAMES for name in variables)


def _dictionary_among(path: str, variables: Variables) -> tuple[str, np.ndarray]:
    """Choose the matrix that is named as a dictionary is, or else the only one."""
    real = {name: each for name, each in variables.items() if each is not None and each.dtype.kind in "biuf"}
    matrices = {name: each for name, each in real.items() if each.ndim == 2 and each.size}
    named = [name for name in variables if name == "atoms"] or [name for name in variables if name.lower() in _NAMES]
    named = [name for name in named if name not in real or real[name].size > 1]  # d may be the number of features
    found = named or [name for name, each in matrices.items() if min(each.shape) > 1]
    if len(found) == 1 and found[0] in matrices:
        return found[0], matrices[found[0]]
    held = ", ".join(_described(name, variables[name]) for name in list(found or variables)[:8]) or "nothing"
    fault = "any of them may be the atoms" if len(found) > 1 else "atoms must be a matrix of real numbers"
    advice = "save them with one atom in each row" if "" in variables else _ADVICE
    raise InputError(f"{path} holds {held}, and {fault}; {advice}", path=path)


def _described(name: str, array: np.ndarray | None) -> str:
    if array is None:
        return (
            f"{name} (a struct, a cell or a pickle, which is not opened)" if name else "a pickle, which is not opened"
        )
    return f"{name or 'an array'} ({'×'.join(map(str, array.shape)) or 'one value'} of {array.dtype.name})"


def _has_atoms_as_columns(path: str, name: str, matrix: np.ndarray, is_matlab: bool) -> bool:
    """Tell by their unit norms; failing that by the name, or by NumPy's custom of rows. MATLAB's files vary."""
    columns, rows = (_are_unit(np.linalg.norm(matrix.astype(np.float64), axis=axis)) for axis in (0, 1))
    if columns != rows and min(matrix.shape) > 1:
        return columns
    if name.lower() in _ROWS_NAMES:
        return False
    what = f"{_described(name, matrix)} in {path}"
    if is_matlab:
        norms = "both have" if columns else "neither have"
        raise InputError(f"the atoms may be the rows or the columns of {what}: {norms} unit norm; {_ADVICE}", path=path)
    if not matrix.flags.c_contiguous:
        advice = "If its columns are the atoms, save its transpose."
        warn_of([f"The rows of {what} are taken as atoms, but it is stored by columns. {advice}"])
    return False


def _are_unit(norms: np.ndarray) -> bool:
    """Say whether none is longer than 1, and most are that long. SPAMS leaves a few atoms shorter."""
    return bool(norms.max() < 1.002 and np.mean(norms > 0.998) > 0.5)
