"""A Dask array's blocks, kept on the disks of the workers that computed them for as long as a fit lasts."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from distributed import Future, get_worker

from featcore._base import InputError
from featcore._engine import Rows, RowsView, Task, block_rows
from featpipe._cluster.dask_engine import DaskEngine
from featpipe._cluster.stage_context import StageContext
from featpipe._cluster.workers import Workers

S = TypeVar("S")


class StagedBlock:
    """Holds rows in a file, which goes when this does. Its pickle has the rows, so Dask may move it between hosts.

    A plain future would spill too, but only once a worker's memory is nearly full, and the learner needs that memory.
    """

    def __init__(self, rows: np.ndarray, start: int) -> None:
        handle, self._path = tempfile.mkstemp(".npy", "featcore-", _scratch_folder())
        weakref.finalize(self, _remove, self._path)
        with os.fdopen(handle, "wb") as file:
            np.save(file, rows)
        self.start = start

    def read(self) -> np.ndarray:
        return np.load(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return StagedBlock, (self.read(), self.start)


@dataclass(frozen=True)
class StagedRows(RowsView):
    """Reads whole blocks that this process has staged."""

    blocks: Sequence[StagedBlock]

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.blocks[start // block_rows(self.shape[1])].read()


class StagedEngine(DaskEngine):
    """Sends each block's task to the worker that has the block."""

    def __init__(self, workers: Workers, rows: Rows, blocks: list[Future]) -> None:
        super().__init__(StageContext(workers), rows)
        self._blocks = blocks
        with workers.failing_cleanly(blocks):
            for block in blocks:
                workers.wait_for(block)

    def _blocks_in_a_task(self, n_blocks: int) -> int:
        return 1

    def _submit(self, task: Task[Any], groups: Sequence[Sequence[int]], finish: Callable[[Any], Any]) -> list[Future]:
        held = [self._blocks[block] for [block] in groups]
        holders = self._workers.client.who_has(held)
        places = [min(holders.get(each.key) or [""]) for each in held]
        return self._workers.map("blocks", partial(_on_block, task, finish), held, places)


def stage(blocks: da.Array) -> list[Delayed]:
    """Make a `StagedBlock` of each chunk."""
    starts = np.cumsum([0, *blocks.chunks[0][:-1]]).tolist()
    chunks = zip(blocks.to_delayed().ravel(), starts, strict=True)
    return [dask.delayed(StagedBlock, pure=False)(chunk, start) for chunk, start in chunks]


def check_room(workers: Workers | None, rows: Rows) -> None:
    """Refuse rows that the workers' disks cannot hold."""
    needed = rows.shape[0] * rows.shape[1] * rows.dtype.itemsize
    found = workers.client.run(_free_bytes_here) if workers else {"": _free_bytes(_scratch_folder())}
    by_host = {address.rpartition(":")[0]: free for address, free in found.items()}
    if needed > (free := sum(by_host.values())):
        raise InputError(
            f"this learner keeps the Dask array's {needed / 2**30:,.1f} GiB on the workers' disks while it learns, and "
            f"they have {free / 2**30:,.1f}; set Dask's temporary-directory to a larger one, or store the array as "
            "Zarr and give that to featpipe.run"
        )


def _scratch_folder() -> str:
    with suppress(ValueError):  # outside a worker
        return get_worker().local_directory
    os.makedirs(folder := dask.config.get("temporary-directory", None) or tempfile.gettempdir(), exist_ok=True)
    return folder


def _free_bytes(folder: str) -> int:
    return shutil.disk_usage(folder).free


def _free_bytes_here(dask_worker: Any) -> int:
    return _free_bytes(dask_worker.local_directory)


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):  # a worker that closes removes its whole folder
        os.remove(path)


def _on_block(task: Task[S], finish: Callable[[S], Any], block: StagedBlock) -> Any:
    return finish(task(block.read(), block.start))
