"""The paths that very many atoms take: rounded Gram rows, OMP in rounds, and the limit on a Gram matrix."""

import copy
import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import oracles
from featcore._coding import gram_encoder, limiting_gram, neighbours
from featcore._coding.screen import Screen
from oracles import problem, unit

I4 = np.eye(4)


def errors(X, atoms, codes):
    return np.square(X - codes.astype(float) @ atoms.astype(float)).sum(axis=1)


def awkward(kind, n_rows=12):
    X, atoms = problem(0, n_rows, 48, 2_100)
    if kind == "copies":
        atoms[1_000:2_024] = atoms[:1_024]
    if kind == "nearly copies":  # closer than 16 bits can tell, and in the same lane
        atoms[1_024:2_048] = atoms[:1_024] + 2e-5 * problem(1, 1_024, 48)[0]
    if kind == "not centred":
        X, atoms = X + 3, unit(atoms) + 0.4
    if kind == "blanks":
        atoms[::3], X[0] = 0, 0
    scale = {"tiny": 1e-28, "huge": 1e28}.get(kind, 1)
    return (scale * X).astype(np.float32), atoms.astype(np.float32)


KINDS = ["plain", "copies", "nearly copies", "not centred", "blanks", "tiny", "huge"]


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_omp_is_exact_among_many_atoms(kind, positive):
    X, atoms = awkward(kind)
    scale, codes = float(np.abs(X).max()), fc.encode(X, atoms, fc.OMP(13, positive=positive)).toarray()
    wanted = np.array([oracles.omp(x / scale, atoms.astype(float), 13, positive=positive) for x in X.astype(float)])
    assert_allclose(errors(X / scale, atoms, codes / scale), errors(X / scale, atoms, wanted), rtol=2e-3)
    if "copies" not in kind:  # between which BLAS's rounding decides
        assert_allclose(codes / scale, wanted, atol=1e-4)


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_rounds_refit_exactly_and_come_near_exact_omp(kind, positive):
    X, atoms = awkward(kind, 200)
    scale = float(np.abs(X).max())
    exact, codes = (fc.encode(X, atoms, fc.OMP(12, positive=positive, rounds=n)) / scale for n in (None, 6))
    assert codes.has_canonical_format
    assert errors(X / scale, atoms, codes).sum() < 1.3 * errors(X / scale, atoms, exact).sum()
    assert np.diff(codes.indptr).max() == 12
    assert codes.min() >= 0 or not positive
    assert np.abs(((X / scale - codes @ atoms) @ unit(atoms).T)[codes.toarray() != 0]).max() < 1e-4


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("rules", [{}, {"positive": True}, {"tol": 3.0}, {"penalty": 0.3}], ids=str)
def test_a_round_for_each_step_is_exact_omp(rules, masked):
    X, atoms = problem(0, 40, 16, 300)
    mask = np.random.default_rng(0).random(X.shape) < 0.8 if masked else None
    exact, codes = (fc.encode(X, atoms, fc.OMP(6, rounds=n, **rules), mask=mask).toarray() for n in (None, 6))
    assert_allclose(codes, exact, atol=1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("x", "atoms", "coder", "expected"),
    [
        ([2, 2, 2, 0], I4, fc.OMP(2), [2, 2, 0, 0]),
        ([3e-5, 0, -2e-5, 0], I4, fc.OMP(3), [3e-5, 0, -2e-5, 0]),
        ([1, 0], [[1, 0], [6, 8]], fc.OMP(1), [1, 0]),
        ([1, 2], [[0, 0], [0, 1], [0, 1], [0, -1]], fc.OMP(3), [0, 2, 0, 0]),
        ([0.1, 0, 0, 0], I4, fc.OMP(3, tol=1), [0, 0, 0, 0]),
        ([4, 3, 2, 1], I4, fc.OMP(2, tol=0.01), [4, 3, 0, 0]),
        ([4, 3, 2, 1], I4[:2], fc.OMP(10**12), [4, 3]),
        ([3, -5, 1, 0], I4, fc.OMP(2, positive=True), [3, 0, 1, 0]),
        ([1e9, 1, 0, 0], I4, fc.OMP(4, tol=0.01), [1e9, 1, 0, 0]),
    ],
)
def test_closed_forms_in_rounds(x, atoms, coder, expected, dtype):
    if x[0] == 1e9 and dtype == np.float32:  # whose own rounding of that value is larger than the other
        expected = fc.encode(np.array([x], dtype), atoms, coder).toarray()[0]
    codes = fc.encode(np.array([x], dtype), atoms, dataclasses.replace(coder, rounds=2))
    assert_allclose(codes.toarray(), [expected], rtol=1e-6)
    assert (codes.nnz, codes.dtype) == (np.count_nonzero(expected), dtype)


@pytest.mark.parametrize("rounds", [1, 6])
def test_copies_that_fill_a_list_do_not_cut_a_code_short(rounds):
    X, atoms = problem(0, 10, 48, 40, np.float32)
    assert_array_equal(np.diff(fc.encode(X, np.repeat(atoms, 75, 0), fc.OMP(16, rounds=rounds)).indptr), 16)


def test_rounds_take_no_rows_and_any_layout():
    X, atoms = awkward("plain")
    coder, odd = fc.OMP(5, rounds=3), np.asfortranarray(X.astype(">f4"))
    odd.flags.writeable = False
    assert fc.encode(X[:0], atoms, coder).shape == (0, len(atoms))
    assert_array_equal(fc.encode(odd, atoms, coder).toarray(), fc.encode(X, atoms, coder).toarray())


@pytest.mark.parametrize(
    "arguments", [{"rounds": 0}, {"rounds": True}, {"rounds": 2, "selection": "residual"}, {"rounds": 2, "tol": 0.1}]
)
def test_rounds_that_make_no_sense_are_refused(arguments):
    with pytest.raises(fc.InputError, match="rounds"):
        fc.OMP(**arguments)


def test_rounds_are_stored_only_when_set(tmp_path):
    for coder in (fc.OMP(2), fc.OMP(2, rounds=2)):
        fc.Model(I4, coder).save(file := tmp_path / "model.safetensors")
        assert fc.load(file).coder == coder
        assert (b"rounds" in file.read_bytes()) == bool(coder.rounds)


@pytest.mark.parametrize(("n_atoms", "count"), [(1_030, 1), (1_030, 40), (1_030, 1_030), (5_000, 100)])
def test_a_screen_lists_distinct_atoms_and_nearly_all_of_the_best(n_atoms, count):
    X, atoms = problem(0, 31, 65, n_atoms, np.float32)
    X[0] = 0  # for which all atoms tie
    lists = Screen.of_unit_atoms(unit(atoms), np.ones(n_atoms)).best(X, count, by_size=True)
    assert all(len(set(each)) == count for each in lists)
    assert lists.max() < n_atoms
    best = np.argsort(-np.abs(X @ unit(atoms).T))[:, :count]
    assert np.mean([np.isin(wanted, found) for wanted, found in zip(best[1:], lists[1:], strict=True)]) > 0.9


@pytest.mark.parametrize("screened", [False, True])
@pytest.mark.parametrize("signed", [False, True])
def test_each_atom_finds_its_nearest(signed, screened, monkeypatch):
    monkeypatch.setattr(neighbours, "_SCREENED_ATOMS", 0 if screened else 10**6)
    atoms = awkward("blanks")[1]
    cosines = unit(atoms) @ unit(atoms).T * (1 - np.eye(len(atoms)))
    found = neighbours.nearest_atoms(np.asfortranarray(atoms), signed)[1]
    assert_allclose(found, (np.abs(cosines) if signed else cosines).max(axis=1), atol=1e-5)


@pytest.fixture
def grams(monkeypatch):
    made, gram_of = [], gram_encoder.gram_of
    monkeypatch.setattr(gram_encoder, "gram_of", lambda *given: made.append(given[0].shape) or gram_of(*given))
    return made


def test_the_slow_path_suggests_rounds_which_need_little_memory(grams):
    X, atoms = problem(0, 1_024, 32, 12_000, np.float32)
    with limiting_gram(2**29):
        with pytest.warns(fc.FeatcoreWarning, match=r"slow with 12,000 atoms.*0\.5 GiB.*rounds=6"):
            exact = fc.encode(X, atoms, fc.OMP(2), n_jobs=2)
        fc.encode(X[:1], atoms, fc.OMP(2, rounds=6))  # compiling takes memory too
        tracemalloc.start()
        codes = fc.encode(X, atoms, fc.OMP(2, rounds=6))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (grams, peak < 2**24) == ([], True)
    assert_array_equal(codes.indices, exact.indices)


def test_a_model_prepares_its_coder_once_and_sees_changed_atoms(grams):
    X, atoms = problem(0)
    model = fc.Model(atoms, fc.OMP(1))
    first = model.encode(X)
    assert_array_equal(model.encode(X).toarray(), first.toarray())
    assert len(grams) == 1
    assert len(pickle.dumps(model)) == len(pickle.dumps(copy.deepcopy(model))) < 1.5 * atoms.nbytes
    model.atoms[first.indices[0]] = 0
    assert_array_equal(model.encode(X).toarray(), fc.encode(X, model.atoms, fc.OMP(1)).toarray())


def test_what_an_estimator_has_prepared_is_safe_from_its_models():
    X = problem(0)[0]
    fitted = fc.DictionaryLearning(8, coder=fc.OMP(2, rounds=2), max_epochs=1).fit(X)
    model = fitted.to_model()
    wanted, fitted.components_ = model.encode(X).toarray(), fitted.components_.copy()
    model.atoms[:4] = 0
    assert_array_equal(fitted.transform(X), wanted)


def test_an_estimator_prepares_its_coder_once(grams):
    X = problem(0)[0]
    fitted = fc.DictionaryLearning(8, coder=fc.OMP(2), max_epochs=1).fit(X)
    grams.clear()
    assert_array_equal(fitted.transform(X), fitted.transform(X))
    assert len(grams) == 1
