"""The estimates of a worker's memory against its measured peaks, and the stages that keep within a bound."""

import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import featcore as fc
import featpipe
from featpipe._cluster import Workers, local_cluster, worker_checks
from featpipe._cluster.memory import WorkerSize
from featpipe._data.inputs.base import PlannedRows
from featpipe._run.planning import check_fit_memory
from featpipe._scoring import memory as coding
from peaks import peak_and_estimate

OMP = {"method": "omp", "n_nonzero": 3}


def check(estimator, shape, dtype="f4", gib=1, threads=1):
    rows = PlannedRows(shape, np.dtype(dtype), np.dtype(dtype), False)
    check_fit_memory(Workers(None, sizes=(WorkerSize(gib * 2**30, threads),)), "learner", estimator, rows, rows)


@pytest.mark.parametrize(
    ("estimator", "shape"),
    [
        (fc.DictionaryLearning(256, coder=fc.OMP(10)), (120_000_000, 64)),
        (fc.DictionaryLearning(2_048, coder=fc.OMP(10)), (200_000, 256)),
        (fc.DictionaryLearning(512), (1_000_000, 768)),
        (fc.PCA(), (1_000_000, 1_024)),
        (fc.ICA(), (5_000_000, 256)),
        (fc.RICA(128), (5_000_000, 64)),
        (fc.SparseAutoencoder(256, penalty="topk", k=10), (5_000_000, 64)),
    ],
    ids=str,
)
def test_ordinary_jobs_fit_in_a_gibibyte(estimator, shape):
    check(estimator, shape)
    with pytest.raises(fc.InputError, match=r"needs at least 0\.\d\d GiB on a worker, and one has 0.25"):
        check(estimator, shape, gib=0.25)


@pytest.mark.parametrize(
    ("estimator", "shape", "dtype"),
    [
        (fc.DictionaryLearning(32, coder=fc.OMP(3)), (2_000, 40_000), "f4"),
        (fc.DictionaryLearning(32, coder=fc.OMP(3)), (3_000, 16_384), "f8"),
        (fc.DictionaryLearning(2_048, coder=fc.SoftThreshold(0.01)), (100_000, 16), "f4"),
        (fc.PCA(4), (100_000, 4_096), "f4"),
        (fc.RICA(2_048), (100_000, 1_024), "f4"),
        (fc.SparseAutoencoder(8_192, penalty="topk", k=8, tied=True), (1_000_000, 64), "f4"),
        (fc.SparseAutoencoder(24_576, penalty="topk", k=32), (1_000_000, 768), "f4"),
    ],
    ids=str,
)
def test_whatever_is_large_in_a_row_counts(estimator, shape, dtype):
    check(estimator, shape, dtype, gib=16)
    with pytest.raises(fc.InputError, match=r"\[learner\] .* needs at least .* use fewer or larger workers$"):
        check(estimator, shape, dtype)


def test_each_thread_counts_while_there_are_blocks_for_it():
    estimator = fc.DictionaryLearning(16, coder=fc.OMP(2))
    check(estimator, (100_000, 2_048))
    check(estimator, (2_048, 2_048), threads=32)
    with pytest.raises(fc.InputError, match="or fewer than 32 threads in each"):
        check(estimator, (100_000, 2_048), threads=32)


def test_rows_of_an_unknown_number_are_counted_before_they_are_refused(run, tmp_path, monkeypatch):
    np.savetxt(tmp_path / "wide.csv", np.random.default_rng(0).normal(size=(20, 8_000)), "%.2f", ",")
    monkeypatch.setattr(worker_checks, "MEMORY_LIMIT", 2**29)
    assert run(tmp_path / "wide.csv", learner={"n_components": 4, "max_epochs": 1})["source"]["rows"] == 20
    with pytest.raises(fc.InputError, match=r"\[whitening\] with 8,000 features, it needs"):
        run(tmp_path / "wide.csv", "other", whitening={})


def test_scoring_in_parts_gives_the_same_scores(run, rows, monkeypatch):
    whole = run(rows, "whole")
    monkeypatch.setattr(coding, "_SCORED_VALUES", 12 * 100)
    parts = run(rows, "parts")
    assert parts["model"] == whole["model"] and parts["held_out"]["rows"] == whole["held_out"]["rows"]
    for name in ("squared_error", "explained_variance", "objective", "mean_nonzeros"):
        assert_allclose(parts["held_out"][name], whole["held_out"][name], rtol=1e-12)


@pytest.mark.slow
def test_long_labels_are_held_a_block_at_a_time(tmp_path):
    values, size = np.random.default_rng(0).standard_normal((16 * 8_192, 2), "f4"), 2_000
    labels = [f"{number:0{size}}" for number in range(len(values))]
    pq.write_table(pa.table({"x": values[:, 0], "y": values[:, 1], "text": labels}), source := tmp_path / "t.parquet")
    keys = {"rows": {"labels": "text"}, "learner": {"method": "pca"}}
    with local_cluster(1) as client:
        client.run(tracemalloc.start)
        featpipe.run(featpipe.Settings(source=source, output=tmp_path / "out", **keys), client)
        [(_, peak)] = client.run(tracemalloc.get_traced_memory).values()
    assert peak < len(labels) * size
    assert list(featpipe.read_labels(tmp_path / "out" / "codes.zarr")) == labels


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    ("shape", "dtype", "sections"),
    [
        ((1_000, 30_000), "f4", {"learner": {"n_components": 16, "max_epochs": 1}, "coder": OMP}),
        ((2_100, 1_536), "f8", {"learner": {"method": "pca", "n_components": 4}}),
        (
            (1_000, 1_024),
            "f4",
            {"learner": {"method": "autoencoder", "solver": "lbfgs", "max_iter": 12, "n_components": 192}},
        ),
        (
            (50_000, 64),
            "f4",
            {"learner": {"method": "autoencoder", "penalty": "topk", "k": 8, "n_components": 2_048, "max_epochs": 1}},
        ),
        (
            (40_000, 512),
            "f4",
            {"learner": {"method": "autoencoder", "penalty": "topk", "k": 8, "n_components": 16_384, "max_epochs": 1}},
        ),
        ((70_000, 256), "f4", {"learner": {"n_components": 24_576, "max_epochs": 1}, "coder": {**OMP, "rounds": 1}}),
    ],
    ids=["wide", "pca", "lbfgs", "many units", "very many units", "many atoms"],
)
@pytest.mark.filterwarnings("ignore::featcore.FeatcoreWarning")
def test_the_estimate_is_above_the_peak_and_not_far_above(shape, dtype, sections, tmp_path):
    peak, estimate = peak_and_estimate(shape, dtype, sections, tmp_path)
    assert peak < estimate < 2.5 * peak  # a peak can be a fifth lower, as the tasks happen to overlap
