"""Reading all variables of a ``.mat``, ``.npz`` or ``.npy`` file. No pickle is ever loaded."""

import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from scipy import sparse

from featcore import _files
from featcore._base import DamagedFileError, InputError

Variables = dict[str, np.ndarray | None]
"""By name. None stands for what is no array of numbers or text, such as a struct or a pickle."""


def read_variables(path: str, suffix: str) -> Variables:
    with _files.open_file(path) as file:
        if file.read(19) == b"# Created by Octave":
            raise InputError(f"{path} is in Octave's text format; save it with -v7", path=path)
        file.seek(0)
        try:
            return READERS[suffix](file)
        except MemoryError:
            raise
        except Exception as error:  # each library has many ways to fail on a bad file
            raise DamagedFileError(path, f"is not a {suffix} file, or is damaged: {error}") from None


def _npy_array(file: IO[bytes]) -> np.ndarray | None:
    npy = np.lib.format
    if (npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0)(file)[2].hasobject:
        return None
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def _npz(file: IO[bytes]) -> Variables:
    with zipfile.ZipFile(file) as archive:
        if damaged := archive.testzip():  # NumPy stops reading where an array's header says, short of the checksum
            raise ValueError(f"the checksum of {damaged} is wrong")
        names = archive.namelist()
        if {"format.npy", "shape.npy", "data.npy"} <= set(names):
            file.seek(0)
            return {"": sparse.load_npz(file).toarray()}
        return {name[:-4]: _npy_array(archive.open(name)) for name in names if name.endswith(".npy")}


def _mat(file: IO[bytes]) -> Variables:
    import scipy.io  # a program that only loads model files is spared its import

    if scipy.io.matlab.matfile_version(file)[0] == 2:
        import h5py

        with h5py.File(file, "r") as root:
            return {name: _from_hdf5(node) for name, node in root.items() if not name.startswith("#")}
    found = {name: each for name, each in scipy.io.loadmat(file).items() if not name.startswith("__")}
    found = {name: each.toarray() if sparse.issparse(each) else np.asarray(each) for name, each in found.items()}
    return {name: None if each.dtype.hasobject else each for name, each in found.items()}


def _from_hdf5(node: Any) -> np.ndarray | None:
    """Read a variable of version 7.3, which stores its axes in reverse, and its text in UTF-16."""
    if not hasattr(node, "dtype") or node.dtype.kind not in "biuf" or node.attrs.get("MATLAB_empty"):
        return None
    values = np.asarray(node[()]).T
    if node.attrs.get("MATLAB_class") in (b"char", "char"):
        return np.array(values.astype("<u2").tobytes().decode("utf-16-le", "replace"))
    return values


READERS: dict[str, Callable[[IO[bytes]], Variables]] = {
    ".mat": _mat,
    ".npz": _npz,
    ".npy": lambda file: {"": _npy_array(file)},
}
