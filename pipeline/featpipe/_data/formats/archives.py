"""``.mat`` before version 7.3, and ``.npz``. Their readers give an array only whole."""

import zipfile
from dataclasses import dataclass

import numpy as np
import scipy.io
import scipy.sparse

from featcore import _files
from featcore._base import InputError
from featcore._images import Box
from featpipe._config import ReadOptions
from featpipe._data.formats.base import Reader, StoredArray
from featpipe._data.formats.flat import npy_header
from featpipe._data.formats.other_unread import unread_in_mat, unread_in_npz
from featpipe._data.formats.passed_over import choose_among, holds_sparse_parts

_MATLAB_TYPES = {"double": "float64", "single": "float32", "logical": "bool"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True)
class MatArray(StoredArray):
    inner: str

    def read(self, box: Box) -> np.ndarray:
        with _files.open_file(self.path) as file:
            values = scipy.io.loadmat(file, variable_names=[self.inner])[self.inner]
        if form := "sparse" if scipy.sparse.issparse(values) else "complex" * (values.dtype.kind == "c"):
            advice = "only full arrays of real numbers are read, so save it as one"
            raise InputError(f"{self.path} holds {self.inner} ({form}); {advice}", path=self.path)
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
        unread = unread_in_mat(file, variables, measure=options.array is None)
    found = {name: (shape, kind) for name, shape, kind in variables if kind in _MATLAB_TYPES}
    name = choose_among(path, {name: shape for name, (shape, _) in found.items()}, unread, options)
    return [MatArray(path, found[name][0], np.dtype(_MATLAB_TYPES[found[name][1]]), name)]


def describe_npz(path: str, options: ReadOptions) -> list[StoredArray]:
    found, unread = {}, {}
    with _files.open_file(path, 2**16) as file, zipfile.ZipFile(file) as archive:
        names = {member.removesuffix(".npy") for member in archive.namelist()}
        if {"format", "shape", "data"} <= names or (options.array is None and holds_sparse_parts(names)):
            raise InputError(f"{path} holds a sparse matrix, and rows must be dense; save its .toarray()")
        for member in archive.namelist():
            with archive.open(member) as array:
                shape, _, dtype = npy_header(array)
                head = array.read(2**12) if dtype.hasobject else b""
            if dtype.kind in "biuf" or options.array is not None:
                found[member.removesuffix(".npy")] = shape, dtype
            elif other := unread_in_npz(dtype, shape, archive.getinfo(member).file_size, head):
                unread[member.removesuffix(".npy")] = other
    name = choose_among(path, {name: shape for name, (shape, _) in found.items()}, unread, options)
    return [NpzArray(path, *found[name], name)]


MATLAB = Reader("MATLAB", describe_mat)
NPZ = Reader("npz", describe_npz)
