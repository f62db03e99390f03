"""Numbered versions, the switch between them, and the gate."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import featcore as fc
import featpipe
from featcore import _files
from featpipe._cluster.dask_engine import DaskEngine
from featpipe._cluster.provider import ClusterProvider
from featpipe._storage.conditional_file import ConditionalFile
from featpipe._versions.publisher import Publisher
from files import flip_a_bit, results_in, snapshot
from oracles import planted

FIXTURES = Path(__file__).parents[2] / "fixtures"

PCA = {"learner": {"method": "pca", "n_components": 3}, "coder": None}


def listed(output):
    return [
        f"{each['version']}{'*' * each['current']}{'!' * (not each['passed'])}" for each in featpipe.versions(output)
    ]


def test_versions_are_listed_gone_back_to_and_limited(run, photos, tmp_path):
    out, results = tmp_path / "out", {}
    for number in (1, 2, 3):
        assert run(photos, patches={"size": 3 + number}, **PCA)["version"] == number
        results[number] = results_in(out)
    third = featpipe.versions(out)[2]
    assert (third["settings"]["patches"]["size"], third["packages"]["numpy"]) == (6, np.__version__)
    assert third["model"] == third["metrics"]["model"] == fc.load(out).id
    assert len({each["data"]["fingerprint"] for each in featpipe.versions(out)}) == 1
    assert featpipe.read_codes(out / "codes.zarr", model=fc.load(out / "versions" / "2")).shape == (4 * 56 * 76, 3)

    assert featpipe.rollback(out) == 2
    assert (listed(out), results_in(out)) == (["1", "2*", "3"], results[2])
    assert json.loads((out / "metrics.json").read_text())["version"] == 2
    again = run(photos, patches={"size": 6}, **PCA)
    assert (again["unchanged"], again["version"], again["current"]) == (True, 3, 2)
    assert (featpipe.rollback(out, 3), results_in(out)) == (3, results[3])

    with pytest.warns(fc.FeatcoreWarning, match="version 1 are no longer kept"):
        featpipe.rollback(out, 1)
    with pytest.raises(fc.InputError, match=f"holds no codes by the model beside it, {fc.load(out).id}"):
        featpipe.read_codes(out / "codes.zarr")
    for version, message in [(None, "no earlier version"), (9, "no version 9; it has 3, 2, 1")]:
        with pytest.raises(fc.InputError, match=message):
            featpipe.rollback(out, version)
    assert [each["version"] for each in featpipe.versions(out, keep=2)] == [1, 3]
    assert (run(photos, patches={"size": 4}, **PCA)["version"], results_in(out)) == (4, results[1])
    run(photos, patches={"size": 3}, keep_versions=1, **PCA)
    assert (listed(out), len(os.listdir(out / "codes.zarr"))) == (["5*"], 2)


@pytest.mark.filterwarnings("ignore:version . failed the gate")
def test_a_rollback_stands_and_bad_versions_go_first(run, rows, client, tmp_path):
    out, source = tmp_path / "out", tmp_path / "rows.npy"

    def publish(count, **changes):
        return run(source, learner={"method": "pca", "n_components": count}, coder=None, **changes)

    np.save(source, rows)
    publish(1), publish(2), publish(3, gate={"max_error": 1e-9})
    assert featpipe.rollback(out) == 1
    with pytest.raises(fc.InputError):
        featpipe.run(featpipe.Settings(source=source, output=out, validation={"files": 0.5}), client, fresh=True)
    assert (publish(2, keep_versions=1)["unchanged"], listed(out)) == (True, ["1*", "2", "3!"])
    publish(4, keep_versions=2)
    assert listed(out) == ["1", "4*"]
    shutil.rmtree(next((out / "codes.zarr").glob(f"attempt-{featpipe.versions(out)[1]['keys']['codes']}/0")))
    assert publish(4)["version"] == 5
    assert featpipe.rollback(out) == 1  # and not to the same model
    assert featpipe.read_codes(out / "codes.zarr").shape == (len(rows), 1)
    publish(5)
    shutil.rmtree(out / "versions" / "6"), (out / "model.safetensors").unlink()
    assert publish(1)["model"] == featpipe.versions(out)[0]["model"]


def test_two_versions_with_one_model_keep_their_own_labels(run, rows, tmp_path):
    table = np.column_stack([np.zeros(500), np.ones(500), rows[:500]])
    np.savetxt(source := tmp_path / "a.csv", table, "%.4g", ",")
    assert len({run(source, rows={"labels": at, "ignore": 1 - at}, **PCA)["model"] for at in (0, 1)}) == 1
    assert set(featpipe.read_labels(tmp_path / "out" / "codes.zarr")) == {"1"}
    featpipe.rollback(tmp_path / "out", 1)
    assert set(featpipe.read_labels(tmp_path / "out" / "codes.zarr")) == {"0"}


def test_the_gate_says_when_the_validations_files_have_changed(run, rows, tmp_path):
    for name, part in zip("abc", np.array_split(rows, 3), strict=True):
        np.save(tmp_path / f"{name}.npy", part)
    changes = {"gate": {"max_error_ratio": 9.0}, **PCA}
    for seed, held, is_unseen in [(0, "c.npy", True), (1, "c.npy", True), (1, "[bc].npy", False)]:
        gate = run(tmp_path / "*.npy", seed=seed, validation={"source": tmp_path / held}, **changes)["gate"]
        assert gate["unseen"] == is_unseen


def test_unchanged_data_needs_no_worker_and_changes_no_file(run, rows, tmp_path, monkeypatch):
    first, before = run(rows), snapshot(tmp_path)
    monkeypatch.setattr(ClusterProvider, "ready", None)
    assert run(tmp_path / "rows.npy") == first | {"unchanged": True, "current": 1}
    assert snapshot(tmp_path) == before


@pytest.mark.slow
def test_a_run_that_dies_at_any_write_of_its_publishing_leaves_a_whole_output(run, photos, tmp_path, monkeypatch):
    changes, out = {"patches": {"size": 4, "count": 500}, **PCA}, tmp_path / "out"
    run(photos, "calm", seed=1, **changes)
    new, left = results_in(tmp_path / "calm"), []
    publish, seen = Publisher.publish, []

    def dying(real):
        def act(*arguments, **more):
            if left and not left.pop():
                raise KeyboardInterrupt
            return real(*arguments, **more)

        return act

    def doomed_publish(self, *arguments):
        left[:] = [False] + [True] * n_steps
        publish(self, *arguments)
        left.clear()

    for name in ("write_bytes", "move"):
        monkeypatch.setattr(_files, name, dying(getattr(_files, name)))
    for n_steps in range(99):
        run(photos, seed=2 + n_steps, **changes)
        old, count = results_in(out), len(listed(out))
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(Publisher, "publish", doomed_publish)
            run(photos, seed=1, **changes)
            break
        found = results_in(out)
        assert found.get("patches") in (None, (old, new)[found["model"] == new["model"]]["patches"])
        seen.append(found["model"] == new["model"])
        assert [found[name] for name in ("model", "codes")] == [
            (old, new)[seen[-1]][name] for name in ("model", "codes")
        ]
        run(photos, seed=1, **changes)
        assert (results_in(out), len(listed(out))) == (new, count + 1)
    assert seen == sorted(seen) and len(set(seen)) == 2


def test_a_model_file_that_someone_has_harmed_or_replaced(run, rows, tmp_path):
    run(rows)
    file, good = tmp_path / "out" / "model.safetensors", results_in(tmp_path / "out")
    for harm in (flip_a_bit, Path.unlink):
        harm(file)
        assert run(tmp_path / "rows.npy")["unchanged"]
        assert results_in(tmp_path / "out") == good
    fc.PCA(2).fit(rows).save(file)
    theirs = file.read_bytes()
    assert run(rows)["version"] == 3
    assert (tmp_path / "out/versions/2/model.safetensors").read_bytes() == theirs


def test_a_guarded_file_takes_one_of_two_writers(tmp_path):
    first, second = ConditionalFile(str(tmp_path / "a")), ConditionalFile(str(tmp_path / "a"))
    first.write(b"1")
    with pytest.raises(fc.InputError, match="another run has written"):
        second.write(b"2")
    assert second.read() == b"1"


def test_the_gate_keeps_a_worse_model_out(run, rows, tmp_path):
    out, source = tmp_path / "out", tmp_path / "rows.npy"
    assert run(rows, gate={})["gate"]["old"] is None
    good = results_in(out)
    for n_nonzero, reason in [
        (1, "error of .* above max_error_ratio"),
        (4, "non-zeros of 4 is above max_nonzeros_ratio"),
    ]:
        for is_repeat in (False, True):
            with pytest.warns(fc.FeatcoreWarning, match=f"failed the gate, and is not published: its {reason}"):
                assert (
                    "unchanged" in run(source, gate={}, coder={"method": "omp", "n_nonzero": n_nonzero})
                ) == is_repeat
    assert (listed(out), results_in(out)) == (["1*", "2!", "3!"], good)
    assert "failed the gate" in (out / "versions/3/report.html").read_text()
    metrics = run(source, gate={"max_nonzeros_ratio": 2.0}, coder={"method": "omp", "n_nonzero": 4})
    assert (metrics["gate"]["old"]["version"], listed(out)[-1]) == (1, "4*")
    assert featpipe.rollback(out) == 1
    with pytest.warns(fc.FeatcoreWarning, match="cannot stand in for version 1"):
        run(rows[:, :8], gate={})
    with pytest.warns(fc.FeatcoreWarning, match="above max_error = 1e-09"):
        run(rows, "other", gate={"max_error": 1e-9})
    assert not (tmp_path / "other" / "model.safetensors").exists()
    featpipe.rollback(tmp_path / "other", 1)
    assert results_in(tmp_path / "other") == good


def test_the_gate_scores_both_models_in_raw_units_on_rows_that_neither_trained_on(run, tmp_path, monkeypatch):
    X, trained, reduce = 100 * planted(0, 9_000, 12, 16, 2, snr=20)[0].astype(np.float32), [], DaskEngine.reduce

    def watched(self, task, blocks=None):
        if "learning-" in (self._checkpoints.folder or "") or "whitening-" in (self._checkpoints.folder or ""):
            trained.append(self.rows.read(0, self.rows.shape[0]))
        return reduce(self, task, blocks)

    monkeypatch.setattr(DaskEngine, "reduce", watched)
    run(X[:5_000], gate={}, **PCA)
    shuffled, loose = np.random.default_rng(0).permutation(X), {"max_error_ratio": 9.0}
    gate = run(shuffled, gate=loose, whitening={}, **PCA)["gate"]
    used = {row.tobytes() for rows in trained for row in rows}
    unseen = np.array([row for row in X if row.tobytes() not in used])
    assert gate["unseen"] and gate["rows"] == len(unseen) == pytest.approx(450, abs=80)
    for side, number in [("old", "1"), ("new", "2")]:
        model = fc.load(tmp_path / "out" / "versions" / number)
        errors = np.square(unseen - model.decode(model.encode(unseen))).sum(axis=1)
        assert_allclose([gate[side]["squared_error"], gate[side]["mean_nonzeros"]], [errors.mean(), 3], rtol=1e-4)


def test_an_output_from_before_versions_keeps_its_model_as_the_first(run, rows, tmp_path):
    out = shutil.copytree(FIXTURES / "v1", tmp_path / "out")
    (out / ".featcore").mkdir()
    (out / ".featcore" / "published").touch()
    assert run(rows)["version"] == 2
    featpipe.rollback(out)
    assert_allclose(featpipe.read_codes(out / "codes.zarr").toarray(), np.load(out / "codes.npy"), atol=1e-6)


def test_format_1_of_versions_still_opens(run, tmp_path):
    out = shutil.copytree(FIXTURES / "versions1", tmp_path / "out")
    assert listed(out) == ["1", "2*", "3!"]
    assert [each["started_from"] for each in featpipe.versions(out)] == [None, 1, 2]
    assert featpipe.rollback(out) == 1
    metrics = run(out / "rows.npy", warm_start={}, gate={}, codes=False, **PCA)
    assert (metrics["version"], metrics["gate"]["unseen"], metrics["drift"]["from_version"]) == (4, True, 1)
    assert metrics["drift"]["covariance"] > 0
