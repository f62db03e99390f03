"""Stored codes as a Dask array."""

import os
from functools import partial
from typing import Any

import dask.array as da
from scipy import sparse

from featcore import _files
from featcore._base import InputError
from featcore._model import Model
from featpipe._storage.codes import describe_codes, read_codes
from featpipe._storage.fingerprints import digest

_DENSE_BYTES = 64 * 2**20


def open_codes(path: str | os.PathLike[str], *, model: Model | str | None = None, dense: bool = False) -> da.Array:
    """Open stored codes lazily, as a Dask array of shape (n_rows, n_components) with ``csr_array`` chunks.

    ``path`` and ``model`` are as for `read_codes`. The array stays tied to one model: the given one, or the one that is
    current when you open it. If a run deletes those codes in the meantime, computing the array raises an `InputError`.

    Sparse chunks can be sliced and computed. For arithmetic, reductions or ``to_zarr``, pass ``dense=True``, which
    gives NumPy chunks of at most 64 MiB.
    """
    store = _files.absolute(path)
    group, about = describe_codes(store, model)
    n_rows, meta = about["piece_rows"], sparse.csr_array((0, 0), dtype=about["dtype"])
    if dense:
        n_rows = min(n_rows, max(1, _DENSE_BYTES // (about["shape"][1] * meta.dtype.itemsize)))
    chunks = da.core.normalize_chunks((n_rows, -1), tuple(about["shape"]))
    read, name = partial(_read_chunk, store, group, about["model"]), f"codes-{digest(group, about, n_rows)}"
    codes = da.map_blocks(read, chunks=chunks, meta=meta, dtype=meta.dtype, name=name)
    return codes.map_blocks(sparse.csr_array.toarray, meta=meta.toarray()) if dense else codes


def _read_chunk(store: str, group: str, model_id: str, block_info: Any = None) -> sparse.csr_array:
    codes = read_codes(store, *block_info[None]["array-location"][0], model=model_id)
    if describe_codes(store, model_id)[0] != group:  # the same model has coded other rows since
        raise InputError(f"the codes at {store} were replaced after they were opened", path=store)
    return codes
