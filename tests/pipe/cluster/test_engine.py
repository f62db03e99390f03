import asyncio
import os
import shutil
import socket
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from tornado.iostream import IOStream

import featcore as fc
import featpipe
from featcore._engine import ArrayRows, sampling
from featcore._engine.engine import ThreadEngine
from featcore._learners.dictionary import estimator as dictionary_estimator
from featcore._learners.dictionary.rules import DictionaryState
from featpipe._cluster import requirements, worker_checks
from featpipe._cluster import workers as workers_module
from featpipe._cluster.dask_engine import DaskEngine
from featpipe._cluster.provider import cluster, local_cluster, reporting_cluster_faults
from featpipe._cluster.requirements import WorkerRequirements
from featpipe._cluster.stage_context import StageContext
from featpipe._cluster.worker_checks import check_workers
from featpipe._cluster.workers import Workers
from featpipe._resume.checkpoint_file import load_checkpoint, save_checkpoint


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
def test_the_merge_tree_is_the_same_however_blocks_are_shared_out(n_blocks, per_task, client, monkeypatch):
    workers, blocks = Workers(client), np.random.default_rng(0).permutation(300)[:n_blocks].tolist()
    monkeypatch.setattr(Workers, "share", lambda *sizes: per_task)

    def name(rows, start):
        return Brackets(str(start // 8192))

    on_dask, on_threads = (
        e.reduce(name, blocks).text for e in (DaskEngine(StageContext(workers), Blank()), ThreadEngine(Blank(), 2))
    )
    assert on_dask == on_threads
    if n_blocks == 7:
        assert on_dask == "((({} {}) ({} {})) (({} {}) {}))".format(*blocks)


def test_a_cluster_that_cannot_do_the_work_is_refused(client, tmp_path, monkeypatch):
    with pytest.raises(fc.InputError, match=r"cannot see .*absent"):
        check_workers(Workers(client), [str(tmp_path / "absent")])
    monkeypatch.setattr(fc, "__version__", "99")
    with pytest.raises(fc.InputError, match="this is featcore 99"):
        check_workers(Workers(client), [])
    monkeypatch.undo()
    with pytest.raises(fc.InputError, match=r"the worker at a has numpy .*, and this is numpy 1.0"):
        WorkerRequirements((), (("numpy", "1.0"),)).check_here("a")
    with local_cluster(0) as empty, pytest.raises(ConnectionError, match="no worker joined"):
        check_workers(Workers(empty, patience=0.2), [])


def test_an_editable_install_from_an_earlier_release_is_accepted(monkeypatch):
    monkeypatch.setattr(worker_checks, "installed_version", lambda name: "0.0.1")
    worker_checks._check_version("a", "worker", "featcore", fc.__version__, "0.0.1")
    for name, found in [("featcore", "0.0.2"), ("featcore", None), ("other", "0.0.1")]:
        with pytest.raises(featpipe.UnfitWorkerError):
            worker_checks._check_version("a", "worker", name, fc.__version__, found)


def test_cancelled_work_is_one_clear_error():
    with pytest.raises(ConnectionError, match="scheduler was lost"), cluster() as workers:
        futures = workers.submit("never", [partial(time.sleep, 1)])
        workers.client.cancel(futures)  # as the client does, once it gives up on a lost scheduler
        futures[0].result()


@pytest.mark.parametrize("status", ["connecting", "closed"])
def test_a_disconnected_client_is_a_lost_scheduler(status, monkeypatch):
    with cluster() as workers, monkeypatch.context() as patch:
        pending = workers.submit_on(partial(time.sleep, 2))
        patch.setattr(workers_module, "_POLL_SECONDS", 0.01)
        patch.setattr(workers.client, "status", status)
        for use in (partial(workers.wait_for, pending), partial(workers.share, 8), partial(check_workers, workers, [])):
            with pytest.raises(ConnectionError, match="scheduler was lost"):
                use()


def test_only_a_cut_handshake_among_value_errors_is_a_lost_scheduler():
    async def start_tls_too_late():
        stream = IOStream(socket.socket())
        stream.close()
        await stream.start_tls(server_side=False)

    with pytest.raises(ConnectionError, match="scheduler was lost"), reporting_cluster_faults():
        asyncio.run(start_tls_too_late())
    with pytest.raises(ValueError, match="another"), reporting_cluster_faults():
        raise ValueError("another")


def test_new_workers_get_our_malloc_settings_unless_the_user_has_set_one(monkeypatch):
    monkeypatch.delenv("MALLOC_MMAP_THRESHOLD_", raising=False)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "12345678")
    with cluster(workers=1) as workers:
        found = workers.client.gather(
            workers.client.map(os.getenv, ["MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"])
        )
        assert set(workers.client.run(lambda dask_worker: "profile" in dask_worker.periodic_callbacks).values()) == {
            False
        }
    assert found == ["8388608", "12345678"]
    assert "MALLOC_MMAP_THRESHOLD_" not in os.environ


@pytest.mark.parametrize(
    ("threads", "n_blocks", "size"), [(1, 16, 16), (2, 16, 8), (2, 1_000, 64), (6, 64, 4), (64, 16, 1)]
)
def test_blocks_are_shared_out_in_few_even_tasks(threads, n_blocks, size, client, monkeypatch):
    monkeypatch.setattr(client, "nthreads", lambda: {"a worker": threads})
    assert Workers(client).share(n_blocks) == size


@pytest.mark.slow
def test_a_heavy_task_is_handed_on_once_to_each_worker_and_outlives_one():
    def whose(weights, number):
        return number, os.getpid(), id(weights), float(weights[number])

    with cluster(workers=2) as workers:
        futures = workers.map("heavy", partial(whose, np.arange(2.0**20)), range(6))
        found = workers.client.gather(futures)
        assert [(each[0], each[3]) for each in found] == [(number, number) for number in range(6)]
        assert len({each[1] for each in found}) == len({each[1:3] for each in found}) == 2
        workers.client.run(os._exit, 1, workers=[next(iter(workers.client.nthreads()))], on_error="ignore")
        assert [workers.result(future)[3] for future in futures] == list(range(6))


def test_a_large_dictionary_is_the_same_on_dask_and_its_sums_can_be_kept(client, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(dictionary_estimator, "MAX_QUADRATIC_ATOMS", 0)
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**14)
    monkeypatch.setattr(workers_module, "HEAVY_BYTES", 0)
    model, workers = fc.DictionaryLearning(16, coder=fc.OMP(2), max_epochs=3, random_state=0), Workers(client)
    expected = model.fit(rows).components_
    assert np.array_equal(model._fit_on(DaskEngine(StageContext(workers), ArrayRows(rows))).components_, expected)
    found = model.make_learner(ArrayRows(rows)).rules.mapper(DictionaryState.of(model._state))(rows)
    save_checkpoint(file := str(tmp_path / "sum.npz"), found)
    assert np.array_equal((load_checkpoint(file) + found).sums.best_move, found.sums.best_move)


@pytest.mark.parametrize(
    "changed", ["featcore/_kernels/jit.py", "featpipe/_data/patches/cut.py", "featpipe/__init__.pyi"]
)
def test_the_digest_of_the_source_covers_both_packages(changed, tmp_path, monkeypatch):
    for package in (fc, featpipe):
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(package.__file__).parent, tmp_path / package.__name__, ignore=ignored)
    inside = Path(requirements.__file__).relative_to(Path(featpipe.__file__).parents[1])
    monkeypatch.setattr(fc, "__file__", str(tmp_path / "featcore" / "__init__.py"))
    monkeypatch.setattr(requirements, "__file__", str(tmp_path / inside))
    before = requirements.packages.__wrapped__()["featcore source"]
    with (tmp_path / changed).open("r+") as file:
        file.write("#")
    assert requirements.packages.__wrapped__()["featcore source"] != before
