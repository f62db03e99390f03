"""``.mat`` before version 7.3, and ``.npz``. Their readers give an array only whole."""

import zipfile
from dataclasses import dataclass

import numpy as np
import scipy.io

from featcore import _files
from featcore._base import InputError
from featcore._images import Box
from featpipe._base import abbreviate
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray, choose_array
from featpipe._data.formats.flat import npy_header

_MATLAB_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class MatArray(StoredArray):
    inner: str

    def read(self, box: Box) -> np.ndarray:
        with _files.open_file(self.path) as file:
            values = scipy.io.loadmat(file, variable_names=[self.inner])[self.inner]
        if values.dtype.kind == "c":
            raise ValueError(f"{self.inner} holds complex numbers")
        return values[box].astype(self.dtype, copy=False)  # MATLAB stores whole doubles as small integers

    @property
    def inner_name(self) -> str:
        return self.inner


@dataclass(frozen=True)
class NpzArray(StoredArray):
    inner: str

    def read(self, box: Box) -> np.ndarray:
        with _files.open_file(self.path) as file, np.load(file) as arrays:
            if self.dtype.hasobject:
                raise InputError(
                    f"{self.path} holds {self.inner} as pickled objects; save it with .astype(str)", path=self.path
                )
            return arrays[self.inner][box]

    @property
    def inner_name(self) -> str:
        return self.inner


def describe_mat(path: str, options: ReadOptions) -> list[StoredArray]:
    with _files.open_file(path) as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            from featpipe._data.formats import hdf5

            return hdf5.describe(path, options)
        variables = scipy.io.whosmat(file)
    found = {name: (shape, kind) for name, shape, kind in variables if kind in _MATLAB_TYPES}
    others = [f"{name} ({kind})" for name, _, kind in variables if kind in ("sparse", "struct", "cell")]
    has_matrix = any(sum(n > 1 for n in shape) > 1 for shape, _ in found.values())
    if others and (options.array not in found if options.array else not has_matrix):
        rest = ", or name one in array" if found and not options.array else ""
        raise InputError(
            f"{path} holds {abbreviate(others)}; only full arrays of numbers are read, so save it as one{rest}"
        )
    name = choose_array(path, {name: shape for name, (shape, _) in found.items()}, options)
    return [MatArray(path, found[name][0], np.dtype(_MATLAB_TYPES[found[name][1]]), name)]


def describe_npz(path: str, options: ReadOptions) -> list[StoredArray]:
    found = {}
    with _files.open_file(path, 2**16) as file, zipfile.ZipFile(file) as archive:
        if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
            raise InputError(f"{path} holds a sparse matrix, and rows must be dense; save its .toarray()")
        for member in archive.namelist():
            with archive.open(member) as array:
                shape, _, dtype = npy_header(array)
            if dtype.kind in "biuf" or options.array is not None:
                found[member.removesuffix(".npy")] = shape, dtype
    name = choose_array(path, {name: shape for name, (shape, _) in found.items()}, options)
    return [NpzArray(path, *found[name], name)]


MATLAB = Reader("MATLAB", describe_mat)
NPZ = Reader("npz", describe_npz)
