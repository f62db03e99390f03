"""Rows that are held out by file, or that have a source of their own, are scored and never train."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import featpipe
from featcore._engine import sampling
from files import patches_in


@pytest.fixture
def shards(rows, tmp_path):
    (tmp_path / "in").mkdir()
    parts = {str(tmp_path / "in" / f"{number}.npy"): part + number for number, part in enumerate(np.split(rows, 10))}
    for path, part in parts.items():
        np.save(path, part)
    return parts


def squared_error(model, rows):
    return np.sum((model.decode(model.encode(rows), like=rows) - rows) ** 2) / len(rows)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "changes",
    [
        {"learner": {"n_components": 16, "max_epochs": 2, "tol": 0}},
        {"learner": {"method": "autoencoder", "penalty": "topk", "k": 4, "max_epochs": 4, "tol": 0}, "coder": None},
        {"learner": {"method": "pca", "n_components": 3}, "coder": None},
    ],
    ids=["dictionary", "autoencoder", "pca"],
)
@pytest.mark.slow
def test_held_out_files_change_the_score_and_not_the_model(changes, shards, run, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    keys = {"whitening": {"method": "scale"}, "validation": {"files": 0.2}, **changes}
    first, model = run(tmp_path / "in", **keys), fc.load(tmp_path / "out")
    held = first["validation"]["files"]
    assert (len(held), first["held_out"]["rows"], first["rows_coded"]) == (2, 4_000, 20_000)
    assert first["held_out"]["squared_error"] == pytest.approx(
        squared_error(model, np.vstack([shards[path] for path in held])), rel=1e-4
    )
    codes = featpipe.read_codes(tmp_path / "out" / "codes.zarr").toarray()
    assert_allclose(codes, model.encode(np.vstack(list(shards.values()))).toarray(), atol=1e-3)
    if watched := first["history"].get("held_out_objective"):
        assert watched[-1] == pytest.approx(first["held_out"]["objective"], rel=1e-4)

    for path in held:
        np.save(path, shards[path] * -3)
    second = run(tmp_path / "in", **keys | {"validation": {"source": held}})
    assert second["model"] == first["model"]
    assert second["held_out"]["squared_error"] > 2 * first["held_out"]["squared_error"]
    assert (second["validation"]["by"], second["rows_coded"]) == ("source", 16_000)


def test_photos_of_their_own_are_cut_as_the_others_are(run, cut, photos, tmp_path):
    patches = {"size": 4, "count": 2_000, "remove_mean": True}
    metrics = run(photos, patches=patches, validation={"source": photos / "b.jpeg"})
    assert str(photos / "b.jpeg") not in featpipe.read_origins(tmp_path / "out" / "patches.zarr").files
    error = squared_error(fc.load(tmp_path / "out"), cut(photos / "b.jpeg", size=4))
    assert metrics["held_out"]["squared_error"] == pytest.approx(error, rel=1e-4)
    again = run(tmp_path / "out" / "patches.zarr", "again", validation={"source": photos / "b.jpeg"})
    assert (again["model"], again["held_out"]) == (metrics["model"], metrics["held_out"])
    assert_array_equal(cut(photos / "a*", **patches), patches_in(tmp_path / "out" / "patches.zarr"))


def test_shared_patches_that_are_from_the_validations_files_do_not_train(run, cut, photos, tmp_path):
    rows = cut(photos, size=4, count=2_000)
    others = rows[featpipe.read_origins(tmp_path / "cut.zarr").files != str(photos / "b.jpeg")]
    keys = {"learner": {"method": "pca"}, "coder": None}
    run(tmp_path / "cut.zarr", validation={"source": photos / "b.jpeg"}, **keys)
    assert_array_equal(fc.load(tmp_path / "out").atoms, fc.PCA().fit(others).components_)


def test_validation_that_cannot_work_is_refused(run, rows, tmp_path):
    np.save(tmp_path / "narrow.npy", rows[:, :5])
    for validation, message in [
        ({"files": 0.1}, "all rows come from one"),
        ({"source": tmp_path / "rows.npy"}, "source holds all of the files"),
        ({"source": tmp_path / "narrow.npy"}, r"\[validation\] its rows have 5 features, and the source's have 12"),
        ({}, "either a source, or files"),
    ]:
        with pytest.raises(fc.InputError, match=message):
            run(rows, validation=validation)
