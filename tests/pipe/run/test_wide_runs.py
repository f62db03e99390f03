"""Work that wide models share among the workers, and the limit on a run's Gram matrix."""

import numpy as np
import pytest

import featcore as fc
from featcore._base import memory
from featcore._coding import gram_limit
from featcore._engine import ArrayRows, sampling
from featcore._learners.descent import mini_batch
from featcore._learners.dictionary import estimator as dictionary_estimator
from featcore._learners.dictionary import learner, statistics
from featcore._learners.dictionary.schedule import Schedule
from featpipe._cluster import dask_engine, worker_checks
from featpipe._cluster import workers as workers_module
from featpipe._cluster.stage_context import StageContext
from featpipe._cluster.workers import Workers
from featpipe._commands.init.run_file import suggest
from featpipe._run import pipeline
from oracles import planted_parts

pytestmark = pytest.mark.slow


@pytest.fixture
def shared_parts(monkeypatch):
    calls, reduce = [], dask_engine._RowsOnAWorker.reduce
    monkeypatch.setattr(workers_module, "HEAVY_BYTES", 0)
    monkeypatch.setattr(dask_engine._RowsOnAWorker, "reduce", lambda *given: calls.append(1) or reduce(*given))
    return calls


def on_dask(estimator, client, X):
    return estimator._fit_on(dask_engine.DaskEngine(StageContext(Workers(client)), ArrayRows(X)))


def test_shared_reviews_give_the_bits_of_one_thread(client, rows, shared_parts, monkeypatch):
    monkeypatch.setattr(dictionary_estimator, "MAX_QUADRATIC_ATOMS", 0)
    monkeypatch.setattr(Schedule, "is_wide", True)
    monkeypatch.setattr(statistics, "_SCORED_ROWS", 300)
    estimator = fc.DictionaryLearning(24, coder=fc.OMP(2, rounds=2), max_epochs=6, random_state=0, n_jobs=1)
    expected = estimator.fit(rows).components_, estimator.history_["held_out_objective"]
    monkeypatch.setattr(learner, "_SHARED_VALUES", 0)
    assert np.array_equal(on_dask(estimator, client, rows).components_, expected[0])
    assert np.array_equal(estimator.history_["held_out_objective"], expected[1])
    assert estimator.n_replaced_ > 0
    assert len(shared_parts) > 6


@pytest.mark.filterwarnings("ignore:The autoencoder did not converge")
@pytest.mark.parametrize("sample_values", [2**24, 2**10])
def test_a_wide_autoencoder_shares_its_later_steps_to_the_same_bits(sample_values, client, shared_parts, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", sample_values)
    for name, value in {"_WIDE_START": 0, "_WIDE_GROWTH": 8, "_WIDE_CHAIN_ROWS": 2_000}.items():
        monkeypatch.setattr(mini_batch, name, value)
    X = planted_parts(0, 24_000, 32, 64)[0].astype(np.float32)
    estimator = fc.SparseAutoencoder(1_100, penalty="topk", k=8, max_epochs=2, random_state=0, n_jobs=1)
    expected = estimator.fit(X).components_
    monkeypatch.setattr(mini_batch, "_SHARED_ROWS", 1_000)
    assert np.array_equal(on_dask(estimator, client, X).components_, expected)
    assert len(shared_parts) > 4


def test_a_run_keeps_the_gram_limit_that_it_began_with(run, rows, tmp_path, monkeypatch):
    limits, code_rows = [], pipeline.code_rows

    def stop_once(context, *rest):
        limits.append(context.workers.result(context.workers.submit_on(lambda: gram_limit._settled.get())))
        if len(limits) == 1:
            raise KeyError("stopped")
        return code_rows(context, *rest)

    monkeypatch.setattr(pipeline, "code_rows", stop_once)
    monkeypatch.setattr(worker_checks, "gram_limit_for", lambda own: 100)
    with pytest.raises(KeyError):
        run(rows)
    monkeypatch.setattr(worker_checks, "gram_limit_for", lambda own: 2**30)
    assert run(tmp_path / "rows.npy")["gram_limit"] == 100
    assert run(rows, seed=1)["gram_limit"] == 2**30
    assert run(tmp_path / "rows.npy", seed=1, gram_limit=0)["gram_limit"] == 0
    assert limits == [100, 100, 2**30, 0]


def test_a_run_that_is_too_wide_for_the_workers_is_refused_beforehand(run, monkeypatch):
    monkeypatch.setattr(worker_checks, "WorkerSize", lambda own, threads: workers_module.WorkerSize(2**31, threads))
    monkeypatch.setattr(memory, "usable_memory", lambda: 2**37)
    X = np.ones((40, 4_096), np.float32)
    for learning in (
        {"learner": {"n_components": 2**18}},
        {"learner": {"method": "autoencoder", "n_components": 2**16, "penalty": "topk"}, "coder": None},
    ):
        with pytest.raises(fc.InputError, match=r"needs at least [\d.]+ GiB on a worker, and one has 2\.00"):
            run(X, **learning)


@pytest.mark.parametrize(("shape", "pays"), [((200_000, 128), True), ((2_000, 128), False), ((200_000, 16), False)])
def test_init_suggests_rounds_where_they_pay(shape, pays, tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).integers(0, 255, shape, np.uint8))
    assert ("# rounds = 6" in suggest(str(tmp_path / "rows.npy"))) == pays
