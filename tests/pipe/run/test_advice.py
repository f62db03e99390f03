"""Each piece of advice is provoked, followed, and seen to work."""

import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import zarr

import featcore as fc
import featpipe
from featflows.cli.hints import with_flags
from featpipe._commands import inspect_path
from oracles import planted

X = planted(0, 2_000, 12, 16, 2, snr=30)[0].astype(np.float32)
RANDOM = np.random.default_rng(0)
SPIKED = X * np.where(np.arange(len(X)) % 200 == 7, 80, 1)[:, None].astype(np.float32)
NOISE = RANDOM.normal(size=(2_000, 48)).astype(np.float32)
HOLES = np.where(RANDOM.random(X.shape) < 0.01, np.float32("nan"), X)
TABLE = pd.DataFrame(X, columns=list("abcdefghijkl"))
PCA = {"learner": {"method": "pca", "n_components": 8}, "coder": None}
ROW_PATCHES = {"size": [1, 12]}


class Case(NamedTuple):
    """With ``keys``, a run on ``data`` says ``advice``. With the changes of any of the ``fixes``, it does not."""

    advice: str
    data: object
    keys: dict
    fixes: list
    never: str = "$^"  # advice that would be refused here


def topk(**more):
    return {"learner": {"method": "autoencoder", "penalty": "topk", "k": 2, "n_components": 16, **more}, "coder": None}


REFUSALS = [
    Case(r"add a \[patches\] section", X.reshape(20, 100, 12), PCA, [{"patches": {"size": [1, 1, 12]}}]),
    Case(r"single row; .* add a \[patches\]", X.ravel(), PCA, [{"patches": {"size": 12, "count": 500}}]),
    Case(r"take out the \[patches\] section", TABLE, PCA | {"patches": {}}, [{"patches": None}]),
    Case(
        r"labels = 'w' .* ignore = \['w'\]",
        TABLE.assign(w="x"),
        PCA,
        [{"rows": {k: "w"}} for k in ("labels", "ignore")],
    ),
    Case(r"ignore = \['id'\]", TABLE.assign(id=range(len(X))), PCA, [{"rows": {"ignore": ["id"]}}]),
    Case("mask_nan = true", pd.DataFrame(HOLES, columns=TABLE.columns), {}, [{"mask_nan": True}]),
    Case("mask_nan = true takes", HOLES, {"patches": ROW_PATCHES}, [{"patches": ROW_PATCHES, "mask_nan": True}]),
    Case("fill it in", pd.DataFrame(HOLES, columns=TABLE.columns), topk(), [], "mask_nan"),
    Case("has NaN", HOLES, topk() | {"patches": ROW_PATCHES, "whitening": {"method": "scale"}}, [], "mask_nan"),
    Case("has NaN.*mask_nan", HOLES, topk() | {"whitening": {}}, [{"mask_nan": True}]),
    Case(
        r"set ignore = \['u', 'w'\]",
        TABLE.assign(u="x", v="y", w="z"),
        PCA | {"rows": {"ignore": "u", "labels": "v"}},
        [{"rows": {"ignore": ["u", "w"], "labels": "v"}}],
        "labels",
    ),
    Case("array = 'a'", {"a": X, "b": X[1:]}, PCA, [{"array": "a"}]),
    Case('dtype = "float64"', (X.astype("f8") * 1e-42).astype("f4"), {"whitening": {}}, [{"dtype": "float64"}]),
    Case("use 'constrained'", X, {"learner": {"update": "ksvd"}}, [{"learner": {"update": "constrained"}}]),
    Case("has no coder; take this section out", X, {"learner": {"method": "pca"}}, [{"coder": None}]),
    Case("takes no coder; take it out", X, PCA | {"learner": {"method": "pca", "coder": "omp"}}, [PCA], r"\[coder\]"),
    Case(r"in a \[coder\] section", X, {"learner": {"coder": "omp"}}, [{"learner": {}}]),
    Case("takes no max_epochs", X, PCA | {"rows": {"max_epochs": 1}}, [{"rows": {}}], "goes in"),
    Case(r"max_epochs goes in \[learner\]", X, {"rows": {"max_epochs": 1}}, [{"rows": {}}]),
    Case(r"cannot go with \[patches\]", X, PCA | {"patches": {"ignore": 1}}, [{"patches": ROW_PATCHES}], "goes in"),
    Case(
        "needs normalize_contrast = true",
        X,
        PCA | {"patches": ROW_PATCHES | {"contrast_epsilon": 0.1}},
        [{"patches": ROW_PATCHES | {"contrast_epsilon": 0.1, "normalize_contrast": True}}],
    ),
    Case(
        "is for Adam; take one of them out", X, topk(max_iter=5, max_epochs=1), [topk(max_iter=5), topk(max_epochs=1)]
    ),
]

RESULTS = [
    Case('Set dtype = "float64"', X.astype("f8") + 1e6, PCA, [{"dtype": "float64"}]),
    Case("set epsilon=0", X * np.repeat([1, 1e-8], 6), PCA | {"whitening": {}}, [{"whitening": {"epsilon": 0}}]),
    Case(r"set \[rows\] norm_ratio = 5", SPIKED, PCA, [{"rows": {"norm_ratio": 5}}]),
    Case(
        "normalize_contrast = true",
        SPIKED,
        PCA | {"patches": ROW_PATCHES},
        [{"patches": ROW_PATCHES | {"normalize_contrast": True, "contrast_epsilon": 0.01}}],
    ),
    Case(r'Set \[whitening\] method = "scale"', X + 10, {}, [{"whitening": {"method": "scale"}}]),
    Case("remove_mean = true", X + 10, {"patches": ROW_PATCHES}, [{"patches": ROW_PATCHES | {"remove_mean": True}}]),
    Case(
        r'method = "zca"; .* \[rows\] ignore',
        X * np.float32([90] + [1] * 11),
        PCA,
        [{"whitening": {"method": "zca"}}, {"rows": {"ignore": 0}}],
    ),
    Case(
        'method = "zca" and epsilon = 0',
        X * np.float32([1e6] + [1] * 11),
        PCA | {"patches": ROW_PATCHES | {"stride": [1, 12]}},
        [{"whitening": {"method": "zca", "epsilon": 0}}],
        r"\[rows\]",
    ),
    Case(
        r"lower \[coder\] tol\.",
        X,
        {"coder": {"method": "omp", "tol": 1.0}},
        [{"coder": {"method": "omp", "tol": 0.01}}],
    ),
    Case('method = "scale"', HOLES + 10, {"mask_nan": True}, [{"whitening": {"method": "scale"}}]),
    Case('method = "zca"', HOLES * np.float32([90] + [1] * 11), {"mask_nan": True}, [{"whitening": {"epsilon": 0}}]),
    Case(r'"scale"\. With \[warm_start\].* --fresh', X + 10, {"warm_start": {}}, []),
    Case("more non-zeros", NOISE, {}, [{"coder": {"method": "omp", "n_nonzero": 16}}]),
    Case("Raise max_iter, or else", X, topk(max_iter=1), [topk(max_iter=200)], "max_epochs"),
    Case(
        "Raise max_epochs", X, {"learner": {"n_components": 16, "max_epochs": 0.5}}, [{"learner": {"n_components": 16}}]
    ),
    Case("Lower n_components, or whiten", X[:, :2], {}, [{"learner": {"n_components": 2}}]),
]


@pytest.fixture
def said(run, tmp_path):
    """Run, and return the refusal or None, and all that the run said."""

    def said(data, keys):
        if isinstance(data, pd.DataFrame):
            data.to_csv(source := tmp_path / "rows.csv", index=False)
        elif isinstance(data, dict):
            np.savez(source := tmp_path / "rows.npz", **data)
        else:
            source = data
        try:
            with warnings.catch_warnings(action="ignore", category=fc.FeatcoreWarning):
                metrics = run(source, codes=False, **keys)
        except fc.InputError as error:
            return error, str(error)
        return None, "\n".join(metrics["warnings"] + metrics["advice"])

    return said


@pytest.mark.slow
@pytest.mark.parametrize("case", REFUSALS + RESULTS, ids=lambda case: case.advice)
def test_following_the_advice_works(case, said):
    refusal, text = said(case.data, case.keys)
    assert re.search(case.advice, text) and not re.search(case.never, text), text
    assert (refusal is not None) == any(case is each for each in REFUSALS)
    for fix in case.fixes:
        refusal, text = said(case.data, case.keys | fix)
        assert refusal is None and not re.search(case.advice, text), text


def test_the_dtype_of_a_run_file_widens_what_encode_reads(client, tmp_path):
    np.save(source := tmp_path / "x.npy", X.astype("f8") + 1e7)
    model, codes = fc.Model(np.eye(12, dtype="f4"), fc.SoftThreshold(0)), tmp_path / "codes.zarr"
    with pytest.warns(fc.FeatcoreWarning, match='Set dtype = "float64" in the run file'):
        featpipe.encode(model, source, codes, client)
    featpipe.encode(
        model, source, codes, client, settings=featpipe.Settings(source=source, output="o", dtype="float64")
    )
    np.testing.assert_array_equal(featpipe.read_codes(codes).toarray(), np.load(source))


def test_encode_advises_a_mask_only_for_a_model_that_takes_one(client, tmp_path):
    pd.DataFrame(HOLES[:200], columns=TABLE.columns).to_csv(source := tmp_path / "x.csv", index=False)
    dictionary = fc.Model(np.eye(12), fc.OMP(2))
    for model in (fc.PCA().fit(X).to_model(), dictionary):
        with pytest.raises(fc.InputError, match="missing value") as refusal:
            featpipe.encode(model, source, tmp_path / "codes.zarr", client)
        assert ("--mask-nan" in with_flags(refusal.value, ["--mask-nan"])) == (model is dictionary)
    featpipe.encode(dictionary, source, tmp_path / "codes.zarr", client, mask_nan=True)


def test_inspect_needs_no_setting(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", shape=(40, 6), chunks=(10, 6), dtype="f4")[:10] = 1
    np.save(tmp_path / "x.npy", np.zeros((2, 3, 4)))
    assert inspect_path(str(tmp_path / "x.zarr")) == {"kind": "rows", "rows": 40, "features": 6, "type": "float32"}
    assert inspect_path(str(tmp_path / "x.npy"))["shape"] == [2, 3, 4]
    (tmp_path / "x.npy").write_bytes(b"\x93NUMPY")
    with pytest.raises(fc.InputError) as refusal:
        inspect_path(str(tmp_path / "x.npy"))
    assert "skip" not in with_flags(refusal.value, ["--json"])
