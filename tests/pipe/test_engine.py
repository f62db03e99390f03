import os
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest

import featcore as fc
from featcore._blocks import ThreadEngine
from featpipe import _cluster
from featpipe._engine import DaskEngine, Workers
from featpipe._needs import Needs


@dataclass
class Brackets:
    """A sum that remembers the order in which it was added up."""

    text: str

    def __add__(self, other):
        return Brackets(f"({self.text} {other.text})")


class Blank:
    shape = (300 * 8192, 1)

    def read(self, start, stop):
        return np.zeros((1, 1))


@pytest.mark.parametrize("per_task", [1, 4, 64])
@pytest.mark.parametrize("n_blocks", [1, 7, 75])
def test_the_merge_tree_is_the_same_however_blocks_are_shared_out(n_blocks, per_task, client):
    workers, blocks = Workers(client), np.random.default_rng(0).permutation(300)[:n_blocks].tolist()
    workers.group_size = lambda *sizes: per_task

    def name(rows, start):
        return Brackets(str(start // 8192))

    on_dask, on_threads = (
        e.reduce(name, blocks).text for e in (DaskEngine(workers, Blank()), ThreadEngine(Blank(), 2))
    )
    assert on_dask == on_threads
    if n_blocks == 7:
        assert on_dask == "((({} {}) ({} {})) (({} {}) {}))".format(*blocks)


def test_a_cluster_that_cannot_do_the_work_is_refused(client, tmp_path, monkeypatch):
    with pytest.raises(fc.InputError, match=r"cannot see .*absent"):
        _cluster.check_workers(Workers(client), [str(tmp_path / "absent")])
    monkeypatch.setattr(fc, "__version__", "99")
    with pytest.raises(fc.InputError, match="this is featcore 99"):
        _cluster.check_workers(Workers(client), [])
    monkeypatch.undo()
    with pytest.raises(fc.InputError, match=r"the worker at a has numpy .*, and this is numpy 1.0"):
        Needs((), (("numpy", "1.0"),)).check_here("a")
    with _cluster._start(0) as empty, pytest.raises(ConnectionError, match="no worker joined"):
        _cluster.check_workers(Workers(empty, patience=0.2), [])


def test_cancelled_work_is_one_clear_error():
    with pytest.raises(ConnectionError, match="scheduler was lost"), _cluster.cluster() as workers:
        futures = workers.submit("never", [partial(time.sleep, 1)])
        workers.client.cancel(futures)  # as the client does, once it gives up on a lost scheduler
        futures[0].result()


def test_new_workers_get_our_malloc_settings_unless_the_user_has_set_one(monkeypatch):
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "12345678")
    with _cluster.cluster(workers=1) as workers:
        found = workers.client.gather(
            workers.client.map(os.getenv, ["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"])
        )
        assert set(workers.client.run(lambda dask_worker: "profile" in dask_worker.periodic_callbacks).values()) == {
            False
        }
    assert found == ["4194304", "12345678"]
    assert "MALLOC_MMAP_THRESHOLD_" not in os.environ
