"""Sweeps, and comparing runs."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest

import featcore as fc
import featpipe
from browser import chromium, fits
from featflows._summaries import sweep_lines
from featpipe._run import parse_grid
from featpipe._run.sweeping import job
from oracles import planted

pytestmark = pytest.mark.slow

GRID = {"learner.n_components": [8, 16], "coder.n_nonzero": [1, 2]}


@pytest.fixture
def settings(rows, tmp_path):
    np.save(tmp_path / "rows.npy", rows)

    def settings(**changes):
        keys = {"source": tmp_path / "rows.npy", "output": tmp_path / "out", "whitening": {"method": "scale"}}
        keys |= {"learner": {"max_epochs": 2}, "coder": {"method": "omp", "n_nonzero": 2}}
        return featpipe.Settings(**keys | changes)

    return settings


def started(caplog):
    found = [text.partition(":")[0] for text in caplog.messages if text.endswith(": started")]
    caplog.clear()
    return found


def planted_choice(seed, settings, client, tmp_path, sizes, sparsities):
    np.save(tmp_path / "rows.npy", planted(seed, 6_000, 20, 30, 3, snr=20)[0])
    grid = {"learner.n_components": sizes, "coder.n_nonzero": sparsities}
    return featpipe.sweep(settings(whitening=None, learner={}), grid, client=client)["recommended"]["settings"]


def test_the_planted_model_is_recommended(settings, client, tmp_path):
    found = planted_choice(0, settings, client, tmp_path, [15, 30, 60], [1, 3, 6])
    assert found == {"learner.n_components": 30, "coder.n_nonzero": 3}
    with chromium() as opened:
        page = opened((tmp_path / "out-sweep" / "sweep.html").as_uri(), 360)
        assert fits(page) and page.locator("svg").count() == 4
        assert page.inner_text("tr.chosen").split()[:2] == ["30", "3"]


def test_it_is_recommended_in_nine_draws_of_ten(settings, client, tmp_path):
    found = [planted_choice(seed, settings, client, tmp_path, [15, 30, 60, 120], [1, 3, 6, 12]) for seed in range(10)]
    assert found.count({"learner.n_components": 30, "coder.n_nonzero": 3}) >= 9


def test_it_prepares_once_publishes_nothing_and_resumes(settings, photos, client, tmp_path, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "featpipe")
    given = settings(source=photos, patches={"size": 4, "count": 3_000}, gate={})
    featpipe.run(given, client)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*")}
    caplog.clear()
    whole = featpipe.sweep(given, GRID, tmp_path / "whole", client)
    assert "earlier" not in caplog.text and "repeating" not in caplog.text
    assert started(caplog) == ["patches", "splitting", "whitening", *["learning", "scoring"] * 4]
    assert before == {path: path.stat().st_mtime_ns for path in (tmp_path / "out").rglob("*")}
    assert json.loads((tmp_path / "whole" / "sweep.json").read_text()) == whole
    for trial in whole["trials"]:
        model = fc.load(trial["file"])
        assert [len(model.atoms), model.coder.n_nonzero] == list(trial["settings"].values()) and model.id == trial[
            "model"
        ]

    real = job.score_trial
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            job,
            "score_trial",
            lambda context, model, rows: real(context, model, rows) if len(model.atoms) < 16 else 1 / 0,
        )
        featpipe.sweep(given, GRID, client=client)
    caplog.clear()
    resumed = featpipe.sweep(given, GRID, client=client)
    assert started(caplog).count("learning") == 2
    for key in ("model", "hidden_error", "squared_error", "recommended"):
        assert [each[key] for each in resumed["trials"]] == [each[key] for each in whole["trials"]]
    assert featpipe.sweep(given, GRID, scheduler="tcp://127.0.0.1:1") == resumed  # which needs no workers
    Path(resumed["trials"][0]["file"]).write_bytes(b"damaged")
    featpipe.sweep(given, GRID | {"learner.n_components": [8, 16, 20]}, client=client)
    assert started(caplog).count("learning") == 3
    featpipe.sweep(given, GRID, client=client, fresh=True)
    assert started(caplog).count("learning") == 4


def test_all_are_scored_on_the_same_rows_whatever_the_seed(settings, client, tmp_path, monkeypatch):
    scored, real = [], job.score_trial
    monkeypatch.setattr(
        job, "score_trial", lambda *given: scored.append(given[2].read(0, given[2].shape[0])) or real(*given)
    )
    trials = featpipe.sweep(settings(), {"seed": [0, 1]}, client=client)["trials"]
    trials += featpipe.sweep(settings(seed=5), {"learner.n_components": [4]}, client=client)["trials"]
    assert len({each["model"] for each in trials}) == 3 and len(scored[0]) == pytest.approx(2_000, rel=0.1)
    assert all(np.array_equal(scored[0], each) for each in scored[1:])
    assert trials[0]["recommended"] == (trials[0]["hidden_error"] < trials[1]["hidden_error"])


def test_new_data_is_learned_anew(settings, rows, client, tmp_path):
    first = featpipe.sweep(settings(), {"seed": [0]}, client=client)["recommended"]
    np.save(tmp_path / "rows.npy", rows[:9_000])
    assert featpipe.sweep(settings(), {"seed": [0]}, client=client)["recommended"]["model"] != first["model"]


def test_other_learners_and_several_whitenings(settings, client, tmp_path):
    r = np.random.default_rng(0)
    np.save(
        tmp_path / "rows.npy", r.normal(size=(4_000, 3)) @ r.normal(size=(3, 20)) + r.normal(size=(4_000, 20)) * 0.3
    )
    grid = {"learner.n_components": [1, 3, 12], "whitening.method": ["scale", "zca"]}
    found = featpipe.sweep(settings(learner={"method": "pca"}, coder=None), grid, client=client)
    assert [each for each in found["trials"] if each["recommended"]] == [found["recommended"]]
    assert found["recommended"]["settings"] == {"learner.n_components": 3, "whitening.method": "scale"}


def test_a_whitened_model_is_judged_in_the_inputs_space(settings, client, tmp_path):
    mixing = np.random.default_rng(0).normal(size=(20, 20)) * np.geomspace(1, 0.1, 20)[:, None]
    np.save(tmp_path / "rows.npy", planted(0, 6_000, 20, 30, 3, snr=30)[0] @ mixing)
    given = settings(whitening={"method": "zca"}, learner={}, coder={"method": "omp", "n_nonzero": 3})
    found = featpipe.sweep(given, {"learner.n_components": [10, 30]}, client=client)["recommended"]
    assert found["atoms"] == 30 and found["hidden_error"] < 0.3


def test_a_large_mean_hides_no_difference(settings, client, tmp_path):
    r = np.random.default_rng(0)
    np.save(
        tmp_path / "rows.npy", r.normal(size=(4_000, 5)) @ r.normal(size=(5, 30)) + r.normal(size=(4_000, 30)) / 10 + 50
    )
    found = featpipe.sweep(
        settings(whitening=None, learner={"n_components": 6}), {"coder.n_nonzero": [1, 3, 6]}, client=client
    )
    assert found["recommended"]["settings"] == {"coder.n_nonzero": 6}


def test_a_removed_mean_gives_no_hidden_entry_away(settings, client, tmp_path):
    np.save(tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(80, 80)))
    given = settings(whitening=None, patches={"size": 3, "remove_mean": True}, learner={"n_components": 9})
    found = featpipe.sweep(given, {"coder.n_nonzero": [1, 8]}, client=client)
    assert min(each["hidden_error"] for each in found["trials"]) > 0.9
    assert found["recommended"] is None and not any(each["about_best"] for each in found["trials"])
    assert sweep_lines(found)[-2].startswith("No model is recommended")
    assert 'class="advice" id="verdict">No model' in Path(found["page"]).read_text()


def test_values_as_people_type_them():
    typed = ["a.b=1, 2", "a.c = omp,lasso", 'a.d="x,y"', "a.e=[8,4],[16]", "a.f=.5,1e-3", "a.g=True,false"]
    assert list(parse_grid(typed).values()) == [
        [1, 2],
        ["omp", "lasso"],
        ["x,y"],
        [[8, 4], [16]],
        [0.5, 1e-3],
        [True, False],
    ]
    for wrong in (["a.b"], ["a.b="], ["a.b=1", "a.b=2"]):
        with pytest.raises(fc.InputError, match="--set"):
            parse_grid(wrong)


@pytest.mark.parametrize(
    ("grid", "output", "words"),
    [
        ({}, None, "at least one key"),
        ({"patches.size": [4, 8]}, None, "cannot vary patches.size"),
        ({"n_components": [4]}, None, "write learner.n_components or whitening.n_components"),
        ({"n_nonzero": [4]}, None, "write coder.n_nonzero$"),
        ({"learner.n_component": [4]}, None, "n_components"),
        ({"learner.n_components": [4, 0]}, None, "with learner.n_components = 0: "),
        ({"learner.n_components": [4, 4]}, None, "twice"),
        ({"learner.n_components": 4}, None, "needs a list"),
        ({"seed": range(100), "learner.n_components": range(1, 100)}, None, "limit is 1,024"),
        ({"seed": [1]}, "out", "leaves the run's output alone"),
        ({"seed": [1]}, ".", "files that no sweep wrote"),
    ],
)
def test_refusals_come_before_any_work(grid, output, words, settings, tmp_path):
    with pytest.raises(fc.InputError, match=words):
        featpipe.sweep(settings(), grid, output and tmp_path / output)
    assert [path.name for path in tmp_path.iterdir()] == ["rows.npy"]


def test_comparing_two_runs(run, tmp_path):
    atoms = np.eye(12)
    for name, some in (("a", [0, 1, 2, 3]), ("b", [3, 2, 7, 8, 9])):
        ids = np.random.default_rng(0).choice(some, 500)
        np.savez(
            tmp_path / f"{name}.npz",
            rows=atoms[ids] * np.linspace(1, 2, 500)[:, None],
            names=[f"<i>{at}" for at in ids],
        )
        np.save(tmp_path / "init.npy", atoms[some])
        keys = {"learner": {"init": str(tmp_path / "init.npy")}, "coder": {"method": "omp", "n_nonzero": 1}}
        run(tmp_path / f"{name}.npz", name, array="rows", rows={"labels": "names"}, **keys)
    found = featpipe.compare(tmp_path / "a", tmp_path / "b", tmp_path / "page.html")
    assert (sorted(found.recurring.tolist()), found.gone.tolist(), found.new.tolist()) == (
        [[2, 1], [3, 0]],
        [0, 1],
        [2, 3, 4],
    )
    text = (tmp_path / "page.html").read_text()
    assert "A 2 and B 1: cosine 1.000" in text
    assert "<i>" not in text and all(f"&lt;i&gt;{at}" in text.partition("What is new")[2] for at in (7, 8, 9))
    with pytest.raises(fc.InputError, match="already exists"):
        featpipe.compare(tmp_path / "a", tmp_path / "b", tmp_path / "page.html")


def test_its_models_read_files_as_it_did(settings, rows, client, tmp_path):
    hidden = rows[:2_000].reshape(-1, 10, 12)
    np.savez(source := tmp_path / "acts.npz", hidden=hidden, other=hidden[::-1])
    given = settings(source=source, array="hidden", rows={"flatten": True, "skip_positions": [0]})
    file = featpipe.sweep(given, {"seed": [0]}, client=client)["trials"][0]["file"]
    wanted = fc.load(file).encode(hidden[:, 1:].reshape(-1, 12)).toarray()
    featpipe.encode(file, source, tmp_path / "codes.zarr", client)
    assert np.allclose(featpipe.read_codes(tmp_path / "codes.zarr").toarray(), wanted, atol=1e-4)
    featpipe.maps(file, source, tmp_path / "codes.npy")
    assert np.allclose(np.load(tmp_path / "codes.npy")[:, 1:].reshape(wanted.shape), wanted, atol=1e-4)


def test_each_method_takes_only_its_own_keys_of_the_run_file(settings, client, tmp_path):
    trials = featpipe.sweep(settings(), {"coder.method": ["omp", "lasso"]}, client=client)["trials"]
    first, second = (fc.load(each["file"]).coder for each in trials)
    assert first == fc.OMP(2) and isinstance(second, fc.Lasso)
    trials = featpipe.sweep(settings(), {"learner.method": ["dictionary", "pca"]}, client=client)["trials"]
    assert [round(each["mean_nonzeros"]) for each in trials] == [2, 12]


def test_the_table_of_four_keys_fits_its_page(settings, client):
    grid = {"learner.n_components": [16], "coder.n_nonzero": [1, 2], "whitening.method": ["scale"]}
    found = featpipe.sweep(settings(), grid | {"learner.max_epochs": [1]}, client=client)
    with chromium() as opened:
        page = opened(Path(found["page"]).as_uri(), 1_100)
        assert page.evaluate("(card => card.scrollWidth <= card.clientWidth)(document.querySelector('.wide'))")
