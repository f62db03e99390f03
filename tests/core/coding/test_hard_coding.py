"""Inputs that other sparse coders get wrong or refuse, with answers from closed forms."""

import dataclasses
import pickle
import re
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import featcore as fc
import oracles
from oracles import problem, unit
from warned import own_warnings

I4 = np.eye(4)
HALVES = 0.5 * np.array([[1, 1, 1, 1], [1, -1, 1, -1]])
CODERS = [fc.MP(n_nonzero=3), fc.OMP(n_nonzero=3), fc.Lasso(alpha=0.1), fc.Lp(alpha=0.1), fc.SoftThreshold(alpha=0.1)]

CASES = {
    "ties": ([2, 2, 2, 0], I4, fc.Lasso(alpha=0.5), [1.5, 1.5, 1.5, 0]),
    "ties of either sign": ([2, -2, 2, 0.5], I4, fc.Lasso(alpha=0.5), [1.5, -1.5, 1.5, 0]),
    "a greedy tie goes to the first atom": ([2, 2, 2, 0], I4, fc.OMP(n_nonzero=2), [2, 2, 0, 0]),
    "atoms not unit": ([1, 0], [[1, 0], [6, 8]], fc.OMP(n_nonzero=1), [1, 0]),
    "atoms not unit, MP": ([1, 0], [[1, 0], [6, 8]], fc.MP(n_nonzero=1), [1, 0]),
    "atoms not unit, lasso": ([3, 3], [[1, 0], [0, 2]], fc.Lasso(alpha=1), [2, 1.25]),
    "a blank atom": ([1, 2], [[0, 0], [0, 1]], fc.OMP(n_nonzero=2), [0, 2]),
    "copies": ([1, 2], [[0, 1], [0, 1], [0, -1]], fc.OMP(n_nonzero=3), [2, 0, 0]),
    "copies share under the elastic net": ([4], [[1], [1]], fc.Lasso(alpha=1, l2=1), [1, 1]),
    "already within tol": ([0.1, 0, 0, 0], I4, fc.OMP(tol=1), [0, 0, 0, 0]),
    "already within tol, MP": ([0.1, 0, 0, 0], I4, fc.MP(tol=1), [0, 0, 0, 0]),
    "already within tol, positive": ([0.1, 0, 0, 0], I4, fc.OMP(tol=1, positive=True), [0, 0, 0, 0]),
    "exactly at tol": ([4, 3, 0, 0], I4, fc.OMP(tol=9), [4, 0, 0, 0]),
    "two stopping rules": ([4, 3, 2, 1], I4, fc.OMP(tol=0.01, n_nonzero=2), [4, 3, 0, 0]),
    "two stopping rules, tol first": ([4, 3, 2, 1], I4, fc.MP(tol=6, n_nonzero=3), [4, 3, 0, 0]),
    "the l0 penalty": ([4, 3, 2, 1], I4, fc.OMP(penalty=2.5), [4, 3, 0, 0]),
    "sparsity above the atom count": ([4, 3, 2, 1], I4[:2], fc.OMP(n_nonzero=3), [4, 3]),
    "sparsity above the feature count": ([4, 3], np.eye(2), fc.OMP(n_nonzero=10**12), [4, 3]),
    "a tol out of reach": ([4, 3, 2, 1], I4[:2], fc.MP(tol=0.1), [4, 3]),
    "non-negative greedy": ([3, -5, 1, 0], I4, fc.OMP(n_nonzero=2, positive=True), [3, 0, 1, 0]),
    "non-negative lasso": ([3, -5, 1, 0], I4, fc.Lasso(alpha=0.5, positive=True), [2.5, 0, 0.5, 0]),
    "no penalty": ([3, -5, 1, 0], I4, fc.Lasso(alpha=0), [3, -5, 1, 0]),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name, dtype, either_path):
    x, atoms, coder, expected = CASES[name]
    codes = fc.encode(np.array([x], dtype), atoms, coder)
    assert_allclose(codes.toarray(), [expected], atol=1e-6)
    assert (codes.nnz, codes.dtype) == (np.count_nonzero(expected), dtype)


def test_tiny_units(either_path):
    x = np.float32(1e-5) * np.array([[3, 0, -2, 0]], np.float32)
    assert_allclose(fc.encode(x, I4, fc.OMP(n_nonzero=2)).toarray(), x, rtol=1e-6)


def test_missing_values():
    x = np.array([[1, np.nan, 1, 1]])
    assert_allclose(fc.encode(x, HALVES, fc.OMP(n_nonzero=1), mask=~np.isnan(x)).toarray(), [[2, 0]])
    assert_allclose(fc.encode(x, HALVES, fc.OMP(n_nonzero=1), mask=[1, 0, 1, 1]).toarray(), [[2, 0]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("blur", [0, 1e-7, 1e-4])
def test_copies_of_atoms_do_not_raise_the_lasso_objective(blur, dtype, either_path):
    X, atoms = problem(0, 200, 8, 12)
    atoms = unit(atoms)
    more = np.vstack([atoms, unit(atoms[:4] + blur * problem(1, 4, 8)[0])])
    without, with_copies = (
        oracles.lasso_objective(X, D, fc.encode(X.astype(dtype), D, fc.Lasso(alpha=0.1)).toarray(), 0.1)
        for D in (atoms, more)
    )
    assert_allclose(with_copies, without, atol=1e-6 + 5 * blur)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("coder", [fc.OMP(n_nonzero=12), fc.OMP(tol=0), fc.OMP(tol=0, selection="residual")], ids=repr)
def test_an_exact_fit_gains_no_atoms_from_rounding(coder, dtype, either_path):
    X, atoms = oracles.planted(0, 200, 64, 80)
    assert_array_equal(np.diff(fc.encode(X.astype(dtype), atoms, coder).indptr), 3)


def test_float32_follows_float64_on_nearly_parallel_atoms(either_path):
    X, atoms = (np.float32(1000) + a for a in problem(2, 50, 16, 40, np.float32))
    coder = fc.OMP(n_nonzero=6)
    single, double = (fc.encode(X.astype(t), atoms, coder).toarray().astype(float) for t in (np.float32, float))
    errors = [np.sum((X - Z @ atoms) ** 2) for Z in (single, double)]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)


def test_a_small_tol_is_met_in_float32(either_path):
    X, atoms = problem(3, 100, 30, 90, np.float32)
    Z = fc.encode(X, atoms, fc.OMP(tol=1e-6)).toarray().astype(float)
    assert np.sum((X - Z @ atoms) ** 2, axis=1).max() <= 1.01e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("l2", [1e-8, 1e-6, 30, 100])
def test_the_elastic_net_without_alpha_is_ridge_regression(l2, dtype, either_path):
    X, atoms = problem(0, 100, 16, 64, dtype)
    codes, D = fc.encode(X, atoms, fc.Lasso(alpha=0, l2=l2)), atoms.astype(float)
    assert codes.has_canonical_format
    expected = X @ np.linalg.solve(D.T @ D + l2 * np.eye(16), D.T)
    assert_allclose(codes.toarray(), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "coder",
    [fc.OMP(16), fc.OMP(16, positive=True), fc.OMP(16, selection="residual"), fc.Lasso(0), fc.Lp(1e-8, 0.99)],
    ids=repr,
)
def test_the_rounding_of_atoms_that_span_a_subspace_is_not_fitted(coder, dtype, either_path):
    X, atoms = problem(0, 200, 16, 64, dtype)
    atoms = unit(atoms - atoms.mean(axis=1, keepdims=True)).astype(np.float32)
    Z = fc.encode(X + 1, atoms, coder).toarray()
    assert np.abs(Z).max() < 1e3
    assert_allclose(Z @ atoms, X - X.mean(axis=1, keepdims=True), atol=1e-3)


@pytest.mark.parametrize("coder", [fc.OMP(tol=0.01), fc.OMP(tol=0.01, positive=True), fc.MP(tol=0.01)], ids=repr)
def test_tol_is_met_beside_a_huge_value(coder, either_path):
    assert_array_equal(fc.encode([[1e9, 1, 0, 0]], I4, coder).toarray(), [[1e9, 1, 0, 0]])


@pytest.mark.parametrize("length", [0.01, 100])
@pytest.mark.parametrize("coder", [fc.Lasso(), fc.Lp(), fc.Lp(alpha=0.5)], ids=repr)
def test_longer_atoms_give_the_same_fit_when_alpha_follows_them(coder, length, either_path):
    X, atoms = problem(0)
    scaled = dataclasses.replace(coder, alpha=coder.alpha and coder.alpha * length**0.5)
    assert_allclose(
        length * fc.encode(X, length * atoms, scaled).toarray(), fc.encode(X, atoms, coder).toarray(), atol=1e-3
    )


def test_lp_is_never_worse_than_no_atoms():
    X, atoms = problem(0, 2000, 8, 16)
    Z = fc.encode(X, unit(atoms), fc.Lp(alpha=1.0)).toarray()
    assert (np.sum((X - Z @ unit(atoms)) ** 2 - X**2, axis=1) / 2 + np.sqrt(np.abs(Z)).sum(axis=1)).max() <= 0


def test_advice_names_the_real_cause():
    X = problem(0, 300, 4)[0]
    with pytest.warns(fc.FeatcoreWarning, match="no positive correlation"):
        fc.encode(-np.abs(X), I4, fc.Lasso(alpha=0.01, positive=True))
    with pytest.warns(fc.FeatcoreWarning, match=r"try penalty=0\.059"):
        fc.encode(X, 100 * I4, fc.OMP(penalty=50))
    with pytest.raises(fc.InputError, match="too large"):
        fc.encode(X * 1e160, I4, fc.OMP(1))


def read_only(X):
    X = X.astype(np.float32)
    X.flags.writeable = False
    return X


LAYOUTS = {
    "uint8": lambda X: X.astype(np.uint8),
    "int64": lambda X: X.astype(np.int64),
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "fortran": np.asfortranarray,
    "big-endian": lambda X: X.astype(">f4"),
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "lists": lambda X: X.tolist(),
}


@pytest.mark.parametrize("coder", CODERS, ids=repr)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_type_do_not_matter(layout, coder):
    r = np.random.default_rng(0)
    X, atoms = r.integers(0, 200, (30, 6)).astype(float), r.integers(0, 200, (5, 6)).astype(float)
    given = LAYOUTS[layout](X), LAYOUTS[layout](atoms)
    expected = fc.encode(X, atoms, coder).toarray()
    assert_allclose(fc.encode(*given, coder).toarray(), expected, atol=1e-4 * np.abs(expected).max())
    assert_array_equal(given[0], X)
    assert_array_equal(given[1], atoms)


@pytest.mark.parametrize("coder", [*CODERS, fc.Lasso()], ids=repr)
@pytest.mark.parametrize("n_rows", [0, 50])
def test_no_rows_and_blank_rows_have_empty_codes(coder, n_rows, either_path):
    codes = fc.encode(np.zeros((n_rows, 4)), I4, coder)
    assert isinstance(codes, sparse.csr_array)
    assert (codes.shape, codes.nnz) == ((n_rows, 4), 0)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("masked", [False, True])
def test_a_value_that_is_not_finite_is_named_with_its_row(value, word, masked):
    X, atoms = problem(0, 6000, 16)
    X[4321, 7] = value
    with pytest.raises(fc.InputError, match=f"X has {word} in row 4321, column 7"):
        fc.encode(X, atoms, fc.OMP(n_nonzero=2), mask=np.ones(16, bool) if masked else None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.ones(4)}, r"shape \(rows, features\), not \(4,\)"),
        ({"X": np.ones((2, 4), complex)}, "real numbers"),
        ({"X": [[1, 2], [3]]}, "2-D array of numbers"),
        ({"atoms": sparse.csr_array(I4)}, "must be dense"),
        ({"X": np.ma.masked_equal(I4, 0)}, "masked array"),
        ({"atoms": np.ones((4, 3))}, r"\(n_components, 4\).* not \(4, 3\)"),
        ({"atoms": I4 * np.nan}, "atoms has NaN"),
        ({"coder": "omp"}, "coder must be a coder"),
        ({"mask": np.ones((3, 4), bool)}, "shape of X"),
        ({"mask": np.full((4, 4), 0.5)}, "only True"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(fc.InputError, match=message):
        fc.encode(**{"X": I4, "atoms": I4, "coder": fc.OMP(n_nonzero=1), **change})


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (fc.OMP, {"n_nonzero": 0}),
        (fc.OMP, {"n_nonzero": 2.5}),
        (fc.OMP, {"n_nonzero": True}),
        (fc.OMP, {"selection": "best"}),
        (fc.OMP, {"selection": "residual", "positive": True}),
        (fc.MP, {"tol": -1}),
        (fc.Lasso, {"alpha": "0.1"}),
        (fc.Lasso, {"alpha": np.nan}),
        (fc.Lasso, {"positive": "no"}),
        (fc.Lp, {"p": 1}),
    ],
)
def test_bad_settings_are_named(kind, arguments):
    with pytest.raises(fc.InputError, match=next(iter(arguments))):
        kind(**arguments)


def test_coders_are_values():
    coder = fc.OMP(n_nonzero=np.int64(3), positive=True)
    assert {pickle.loads(pickle.dumps(coder))} == {fc.OMP(3, positive=True)}
    assert repr(coder) == "OMP(n_nonzero=3, positive=True)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        coder.n_nonzero = 4


@pytest.mark.parametrize(
    ("coder", "key"),
    [(fc.Lasso(alpha=1), "alpha"), (fc.Lp(alpha=1), "alpha"), (fc.OMP(tol=5), "tol"), (fc.OMP(penalty=1), "penalty")],
)
def test_a_penalty_off_scale_gets_a_suggestion_that_works(coder, key):
    X, atoms = problem(0, 200)
    X, atoms = X / 20, unit(atoms)
    with own_warnings() as caught:
        fc.encode(X, atoms, coder)
    assert re.search(f"100% of the codes are all zeros.*try {key}=", str(caught[0].message))
    assert caught[0].filename == __file__
    value = float(str(caught[0].message).split("=")[-1].rstrip("."))
    assert 2 < fc.encode(X, atoms, dataclasses.replace(coder, **{key: value})).nnz / len(X) < 10


def test_a_solver_that_does_not_converge_says_so(either_path):
    with pytest.warns(fc.FeatcoreWarning, match="did not converge on 1 rows.*Raise tol"):
        fc.encode([[0, 1.0]], [[1, 0], [1, 1e-3]], fc.MP(tol=1e-6))


def test_a_large_dictionary_is_coded_without_its_gram_matrix():
    X, atoms = problem(0, 8, 48, 32_768, np.float32)
    fc.encode(X[:1], atoms, fc.OMP(n_nonzero=1))  # compile first: that takes memory too
    tracemalloc.start()
    Z = fc.encode(X, atoms, fc.OMP(n_nonzero=5)).toarray()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 2**20  # the Gram matrix would take 4 GiB
    assert_allclose(Z, [oracles.omp(x, atoms.astype(float), 5) for x in X.astype(float)], atol=1e-5)


def test_encoding_loads_neither_scikit_learn_nor_the_cluster_stack(tmp_path):
    fc.save(fc.Model(np.eye(1), fc.OMP(1)), path := tmp_path / "model.safetensors")
    program = (
        "import sys, featcore as fc; fc.encode([[1.0]], [[1.0]], fc.OMP(1)); fc.load(sys.argv[1]).encode([[1.0]]);"
        "print({'sklearn', 'dask', 'zarr', 'prefect', 'fsspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "set()\n"
