"""The example package, which adds a coder, a learner and a file format through public names alone."""

import ast
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from extensions import EXAMPLE, install_example
from featpipe._resume.checkpoint_file import load_checkpoint
from files import results_in
from servers import COMMAND, family_of, survivors, wait_until

CENTRES = np.array([[0, 0, 9], [9, 0, 0], [0, 9, 0]], np.float32)
FIXTURE = Path(__file__).parents[1] / "fixtures" / "v3"


@pytest.fixture
def kmeans(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install_example(tmp_path / "site"))
    yield importlib.import_module("featcore_kmeans")
    del sys.modules["featcore_kmeans"]


def write_fvecs(path, n_rows, seed=0):
    r = np.random.default_rng(seed)
    rows = (CENTRES[np.arange(n_rows) % 3] + r.normal(size=(n_rows, 3))).astype("<f4")
    path.parent.mkdir(exist_ok=True)
    np.column_stack([np.full(n_rows, 3, "<i4").view("<f4"), rows]).tofile(path)
    return rows


def run_file(folder, output, n_steps=4, more=""):
    (file := folder / f"{output}.toml").write_text(
        f'source = "data"\noutput = "{output}"\nseed = 3\n{more}\n'
        f'[learner]\nmethod = "kmeans"\nn_components = 3\nn_steps = {n_steps}\n'
        '[coder]\nmethod = "nearest"\nweights = [1.0, 2.0, 0.5]\n'
    )
    return file


def test_it_uses_only_public_names():
    tree = ast.parse((EXAMPLE / "featcore_kmeans.py").read_text())
    used = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    assert not [node.attr for node in used if node.attr.startswith("_")]
    for alias, package in {"fc": fc, "featpipe": featpipe}.items():
        assert {node.attr for node in used if getattr(node.value, "id", "") == alias} <= set(package.__all__)


def test_a_run_gives_what_a_fit_in_memory_does(kmeans, tmp_path):
    parts = [write_fvecs(tmp_path / "data" / f"part [{n}].FVECS", 300, n) for n in range(40)]
    rows, metrics = np.vstack(parts), featpipe.run(run_file(tmp_path, "out"))
    fitted = kmeans.KMeans(3, 4, kmeans.Nearest(np.array([1.0, 2.0, 0.5])), random_state=3).fit(rows)
    model = fc.load(tmp_path / "out")
    assert (model.id, model.coder) == (fitted.to_model().id, fitted.coder)
    assert model.settings == {"learner": {"method": "kmeans", "n_components": 3, "n_steps": 4, "random_state": 3}}
    assert_allclose(model.atoms[np.argsort(model.atoms.argmax(axis=1))], 9 * np.eye(3), atol=0.1)
    assert_array_equal(featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray(), fitted.transform(rows))
    assert (metrics["warnings"], metrics["held_out"]["mean_nonzeros"], fitted.n_iter_) == ([], 1, 4)
    assert featpipe.versions(tmp_path / "out")[0]["packages"]["featcore-kmeans"] == "1.0"
    assert featpipe.run(run_file(tmp_path, "out"))["unchanged"]


def test_its_files_and_settings_are_refused_like_any_others(kmeans, tmp_path):
    write_fvecs(tmp_path / "data" / "a.fvecs", 300)
    with pytest.raises(fc.InputError, match=r"\[warm_start\] the kmeans learner cannot go on from a model"):
        featpipe.run(run_file(tmp_path, "out", more="[warm_start]"))
    with pytest.raises(fc.InputError, match=r"\[coder\] unknown key 'weight'; did you mean 'weights'"):
        featpipe.Settings(source="a", output="b", coder={"method": "nearest", "weight": 1})
    (cut := tmp_path / "data" / "b.fvecs").write_bytes(b"\3\0\0\0\0")
    with pytest.raises(fc.DamagedFileError, match="does not hold whole rows") as error:
        featpipe.run(run_file(tmp_path, "out"))
    assert error.value.path == str(cut)


def test_an_alpha_that_a_learner_leaves_open_is_chosen_from_its_training_rows(kmeans, tmp_path):
    class Sampled(kmeans.KMeans):
        def step(self, engine, state):
            return {**state, "n_iter": state["n_iter"] + 1}

    rows = write_fvecs(tmp_path / "a.fvecs", 300)
    fitted = Sampled(3, coder=fc.Lasso(), random_state=0).set_params(coder__positive=True).fit(rows)
    model = fitted.to_model()
    assert model.coder.positive and model.coder.alpha > 0
    assert_allclose(fitted.transform(rows), fc.encode(rows, model.atoms, fc.Lasso(positive=True)).toarray())
    assert_allclose(fitted.transform(rows[:1]), fitted.transform(rows)[:1], atol=1e-5)


@pytest.mark.parametrize(
    ("method", "slip", "message"),
    [
        ("step", lambda *_: None, "Slip.step must return its state as a dict, not None"),
        ("make_model", lambda self: self.centres_, "Slip.make_model must return a Model .* not a ndarray"),
        ("make_model", lambda self: fc.Model(self.centres_.T, fc.OMP()), r"of 3 features, not Model\(3 atoms, 2 f"),
    ],
)
def test_a_learners_slip_is_named(method, slip, message, kmeans):
    with pytest.raises(fc.InputError, match=message):
        type("Slip", (kmeans.KMeans,), {method: slip})(2).fit(CENTRES)


def test_a_readers_slip_is_named(kmeans, tmp_path, monkeypatch):
    write_fvecs(tmp_path / "data" / "a.fvecs", 300)
    monkeypatch.setattr(kmeans.Fvecs, "chunks", lambda self: (1, 3))
    with pytest.raises(fc.InputError, match=r"Fvecs\.chunks must be a property"):
        featpipe.run(run_file(tmp_path, "out"))


def test_a_run_warns_of_files_whose_reader_is_gone(tmp_path, monkeypatch):
    np.save(tmp_path / "b.npy", write_fvecs(tmp_path / "a.fvecs", 300))
    settings = featpipe.Settings(source=str(tmp_path), output=str(tmp_path / "out"), learner={"method": "pca"})
    with monkeypatch.context() as patch:
        patch.syspath_prepend(install_example(tmp_path / ".site"))
        assert featpipe.run(settings)["source"]["rows"] == 600
        del sys.modules["featcore_kmeans"]
    with pytest.warns(fc.FeatcoreWarning, match=r"made with featcore-kmeans, which is not installed.*a\.fvecs"):
        metrics = featpipe.run(settings)
    assert metrics["source"]["rows"] == 300 and "featcore-kmeans" in metrics["warnings"][0]


def test_format_3_of_models_still_opens(kmeans):
    model = fc.load(FIXTURE)
    assert model.coder == kmeans.Nearest(np.array([1.0, 2.0, 0.5]))
    assert model.encode([[1, 7, 0], [5, 4.9, 0]]).indices.tolist() == [2, 2]


def test_without_the_package_the_missing_entry_is_named_and_nothing_is_lost(tmp_path, monkeypatch):
    write_fvecs(tmp_path / "data" / "a.fvecs", 300)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(install_example(tmp_path / "site"))
        for n_steps in (1, 2):
            featpipe.run(run_file(tmp_path, "out", n_steps))
        expected = results_in(out := tmp_path / "out")
        del sys.modules["featcore_kmeans"]
    with pytest.raises(fc.MissingEntryError, match=r"the entry 'nearest' in featcore\.coders") as error:
        fc.load(out)
    assert (error.value.group, error.value.name) == ("featcore.coders", "nearest")
    with pytest.raises(fc.MissingEntryError, match=r"the entry 'kmeans' in featcore\.learners"):
        featpipe.run(run_file(tmp_path, "out"))
    gated = featpipe.Settings(source=str(tmp_path / "x.npy"), output=str(out), learner={"method": "pca"}, gate={})
    np.save(tmp_path / "x.npy", write_fvecs(tmp_path / "b.fvecs", 300))
    with pytest.raises(fc.MissingEntryError, match=r"the model of version 2, whose coder is missing.*without \[gate"):
        featpipe.run(gated)
    assert [each["current"] for each in featpipe.versions(out, keep=2)] == [False, True]
    assert (featpipe.rollback(tmp_path / "out.toml"), featpipe.rollback(out, 2), results_in(out)) == (1, 2, expected)


@pytest.mark.slow
def test_it_runs_on_two_processes_and_resumes_after_a_kill(kmeans, tmp_path):
    for number in range(2):
        write_fvecs(tmp_path / "data" / f"{number}.fvecs", 50_000, number)
    featpipe.run(run_file(tmp_path, "calm", 300))
    command = [*COMMAND, "run", run_file(tmp_path, "out", 300), "--direct", "--workers", "2"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as run:
        [state] = wait_until(lambda: list(tmp_path.glob("out/.featcore/work/learning-*/state.npz")))
        wait_until(lambda: load_checkpoint(str(state))[1]["n_iter"] > 0)  # the first may be of the starting state
        family = family_of(run.pid)
        run.kill()
    assert survivors(family) == [] and 0 < load_checkpoint(str(state))[1]["n_iter"] < 300
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "learning: going on from an earlier run's work" in done.stderr and "warning" not in done.stderr
    assert results_in(tmp_path / "out") == results_in(tmp_path / "calm")
    assert featpipe.versions(tmp_path / "out")[0]["metrics"]["workers"] == 2
