"""A Dask array's rows, kept on the disks of the workers that computed them for as long as a fit lasts.

Persisting the array would spill it only once a worker's memory is nearly full, and a learner needs that memory.
"""

import os
import shutil
import tempfile
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import numpy as np
from distributed import get_worker
from distributed.protocol import to_serialize
from distributed.utils import sync

from featcore._base import InputError
from featcore._engine import Rows
from featpipe._cluster.joining import reporting_cut_handshakes
from featpipe._cluster.workers import Workers

_OPERATION = "featcore_staged_bytes"
"""By which a worker asks one on another host for a block."""


class StagedBand(NamedTuple):
    path: str
    worker: str | None  # the address of the one that wrote it


class LostBandError(ConnectionError):
    """Says that the file of the band whose number is its argument cannot be reached."""


@dataclass(frozen=True)
class StagedRows:
    """Reads blocks from the bands' files: directly on the same host, and otherwise through the worker that has them."""

    bands: tuple[StagedBand, ...]
    band_rows: int
    shape: tuple[int, int]
    dtype: np.dtype
    stored_dtype: np.dtype
    has_missing: bool

    def read(self, start: int, stop: int) -> np.ndarray:
        """Read rows of one band."""
        (number, first), row_bytes = divmod(start, self.band_rows), self.shape[1] * self.dtype.itemsize
        band, offset, count = self.bands[number], first * row_bytes, (stop - start) * row_bytes
        try:
            is_here = band.worker is None or os.path.exists(band.path)
            content = np.fromfile(band.path, np.uint8, count, offset=offset) if is_here else fetch(band, offset, count)
        except OSError as error:
            raise LostBandError(number) from error
        return content.view(self.dtype).reshape(stop - start, self.shape[1])


def new_folder_name() -> str:
    return f"featcore-{uuid.uuid4().hex}"


def write_band(folder_name: str, rows: np.ndarray) -> StagedBand:
    worker = _this_worker()
    os.makedirs(folder := os.path.join(_scratch_folder(worker), folder_name), exist_ok=True)
    rows.tofile(path := os.path.join(folder, uuid.uuid4().hex))
    if worker:
        worker.handlers[_OPERATION] = _serve
    return StagedBand(path, worker and worker.address)


def fetch(band: StagedBand, offset: int, count: int) -> np.ndarray:
    """Ask the worker that wrote a band for some of its bytes."""
    worker = get_worker()

    async def ask() -> np.ndarray:
        return await getattr(worker.rpc(band.worker), _OPERATION)(path=band.path, offset=offset, count=count)

    return sync(worker.loop, ask)


def _serve(path: str, offset: int, count: int) -> Any:
    return to_serialize(np.fromfile(path, np.uint8, count, offset=offset))


def remove_bands(workers: Workers | None, folder_name: str) -> None:
    if workers is None:
        return _remove_here(folder_name, _this_worker())
    # A worker that has closed has removed its whole folder.
    with suppress(OSError, RuntimeError), reporting_cut_handshakes():
        workers.client.run(_remove_here, folder_name, on_error="ignore")


def _remove_here(folder_name: str, dask_worker: Any) -> None:
    shutil.rmtree(os.path.join(_scratch_folder(dask_worker), folder_name), ignore_errors=True)


def check_room(workers: Workers | None, rows: Rows) -> None:
    """Refuse rows that the workers' disks cannot hold."""
    needed = rows.shape[0] * rows.shape[1] * rows.dtype.itemsize
    found = workers.client.run(_free_bytes) if workers else {"": _free_bytes(_this_worker())}
    by_host = {address.rpartition(":")[0]: free for address, free in found.items()}
    if needed > (free := sum(by_host.values())):
        raise InputError(
            f"this learner keeps the Dask array's {needed / 2**30:,.1f} GiB on the workers' disks while it learns, and "
            f"they have {free / 2**30:,.1f}; set Dask's temporary-directory to a larger one, or store the array as "
            "Zarr and give that to featpipe.run"
        )


def _free_bytes(dask_worker: Any) -> int:
    os.makedirs(folder := _scratch_folder(dask_worker), exist_ok=True)
    return shutil.disk_usage(folder).free


def _this_worker() -> Any:
    with suppress(ValueError):
        return get_worker()
    return None


def _scratch_folder(worker: Any) -> str:
    return worker.local_directory if worker else dask.config.get("temporary-directory", None) or tempfile.gettempdir()
