"""``.mat`` before version 7.3, and ``.npz``. Their readers give an array only whole."""

import zipfile
from dataclasses import dataclass

import numpy as np
import scipy.io

from featcore._checks import InputError
from featcore._images import Box
from featcore._storage import open_file
from featpipe._formats.base import Options, Stored, choose_array, some
from featpipe._formats.flat import npy_header

_MATLAB_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class MatArray(Stored):
    inner: str

    def read(self, box: Box) -> np.ndarray:
        with open_file(self.path) as file:
            values = scipy.io.loadmat(file, variable_names=[self.inner])[self.inner]
        if values.dtype.kind == "c":
            raise ValueError(f"{self.inner} holds complex numbers")
        return values[box].astype(self.dtype, copy=False)  # MATLAB stores whole doubles as small integers


@dataclass(frozen=True)
class NpzArray(Stored):
    inner: str

    def read(self, box: Box) -> np.ndarray:
        with open_file(self.path) as file, np.load(file) as arrays:
            if self.dtype.hasobject:
                raise InputError(f"{self.path} holds {self.inner} as pickled objects; save it with .astype(str)")
            return arrays[self.inner][box]


def describe_mat(path: str, options: Options) -> list[Stored]:
    with open_file(path) as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            from featpipe._formats import hdf5

            return hdf5.describe(path, options)
        variables = scipy.io.whosmat(file)
    found = {name: (shape, kind) for name, shape, kind in variables if kind in _MATLAB_TYPES}
    others = [f"{name} ({kind})" for name, _, kind in variables if kind in ("sparse", "struct", "cell")]
    has_matrix = any(sum(n > 1 for n in shape) > 1 for shape, _ in found.values())
    if others and (options.array not in found if options.array else not has_matrix):
        rest = ", or name one in array" if found and not options.array else ""
        raise InputError(f"{path} holds {some(others)}; only full arrays of numbers are read, so save it as one{rest}")
    name = choose_array(path, {name: shape for name, (shape, _) in found.items()}, options)
    return [MatArray(path, found[name][0], np.dtype(_MATLAB_TYPES[found[name][1]]), name)]


def describe_npz(path: str, options: Options) -> list[Stored]:
    found = {}
    with open_file(path, 2**16) as file, zipfile.ZipFile(file) as archive:
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            raise InputError(f"{path} holds a sparse matrix, and rows must be dense; save its .toarray()")
        for member in archive.namelist():
            with archive.open(member) as array:
                shape, _, dtype = npy_header(array)
            if dtype.kind in "biuf" or options.array is not None:
                found[member.removesuffix(".npy")] = shape, dtype
    name = choose_array(path, {name: shape for name, (shape, _) in found.items()}, options)
    return [NpzArray(path, *found[name], name)]
