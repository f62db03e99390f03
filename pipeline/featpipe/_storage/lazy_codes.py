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


def open_codes(path: str | os.PathLike[str], *, model: Model | str | None = None) -> da.Array:
    """Open stored codes lazily, as a Dask array of shape (n_rows, n_components) with ``csr_array`` chunks.

    ``path`` and ``model`` are as for `read_codes`. The array stays tied to one model: the given one, or the one that is
    current when you open it. If a run deletes those codes in the meantime, computing the array raises an `InputError`.
    """
    store = _files.absolute(path)
    group, about = describe_codes(store, model)
    chunks = da.core.normalize_chunks((about["piece_rows"], -1), tuple(about["shape"]))
    meta, read = sparse.csr_array((0, 0), dtype=about["dtype"]), partial(_read_chunk, store, group, about["model"])
    return da.map_blocks(read, chunks=chunks, meta=meta, dtype=meta.dtype, name=f"codes-{digest(group, about)}")


def _read_chunk(store: str, group: str, model_id: str, block_info: Any = None) -> sparse.csr_array:
    codes = read_codes(store, *block_info[None]["array-location"][0], model=model_id)
    if describe_codes(store, model_id)[0] != group:  # the same model has coded other rows since
        raise InputError(f"the codes at {store} were replaced after they were opened", path=store)
    return codes
