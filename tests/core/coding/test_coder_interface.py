"""`Coder.prepare`, as the built-in coders, networks and coders from outside implement it."""

import importlib
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import featcore as fc
from extensions import register
from oracles import n_found, planted

X, ATOMS = planted(0, 400, 12, 16, 2, snr=30)


@dataclass(frozen=True)
class Best(fc.Coder):
    """Uses the atom that fits best."""

    price: float = 0.0
    extra: object = None

    def prepare(self, atoms):
        def encode(rows, mask=None):
            seen = np.ones_like(rows) if mask is None else mask
            energies, products = seen @ (atoms**2).T, rows @ atoms.T
            best = (products**2 / energies).argmax(axis=1)[:, None] == np.arange(len(atoms))
            return sparse.csr_array(best * products / energies)

        return encode

    def cost(self, codes):
        return self.price * np.diff(codes.indptr)


@dataclass(frozen=True)
class Gives(fc.Coder):
    codes: object

    def prepare(self, atoms):
        return lambda rows: self.codes


@pytest.mark.parametrize(
    ("coder", "cost"),
    [
        (fc.OMP(), lambda z: 0 * z[:, 0]),
        (fc.OMP(tol=0.1, penalty=0.01), lambda z: 0.06 * (z != 0).sum(axis=1)),
        (fc.MP(3), lambda z: 0 * z[:, 0]),
        (fc.Lasso(0.2, l2=0.5), lambda z: (0.2 * np.abs(z) + 0.25 * z**2).sum(axis=1)),
        (fc.Lp(0.2), lambda z: 0.2 * np.sqrt(np.abs(z)).sum(axis=1)),
        (fc.SoftThreshold(0.2), lambda z: 0.2 * np.abs(z).sum(axis=1)),
        (fc.Lasso(), None),
    ],
    ids=lambda each: str(each) if isinstance(each, fc.Coder) else "",
)
def test_a_prepared_coder_gives_the_codes_of_encode_and_their_cost(coder, cost):
    encode, mask = coder.prepare(ATOMS), np.random.default_rng(0).random(X.shape) > 0.2
    assert_array_equal((codes := encode(X)).toarray(), fc.encode(X, ATOMS, coder).toarray())
    assert_array_equal(encode(np.where(mask, X, 7), mask).toarray(), fc.encode(X, ATOMS, coder, mask=mask).toarray())
    assert encode(X.astype(np.float32)).dtype == np.float32
    if cost:
        assert_allclose(coder.cost(codes), cost(codes.toarray()))
    with pytest.raises(fc.InputError, match="NaN in row 0"):
        encode(X * np.nan)


def test_a_network_is_a_coder_of_its_own_atoms_only():
    model = fc.ICA(4, random_state=0).fit(X).to_model()
    assert isinstance(model.coder, fc.Coder)
    assert_array_equal(model.coder.prepare(model.atoms)(model.preprocess(X)).toarray(), model.encode(X).toarray())
    with pytest.raises(fc.InputError, match=r"goes with atoms of the shape \(4, 12\)"):
        fc.Model(ATOMS, model.coder)
    with pytest.raises(fc.InputError, match="coder must be"):
        fc.DictionaryLearning(4, coder=model.coder).fit(X)


def test_a_coder_from_outside_codes_masks_and_is_prepared_once(monkeypatch):
    calls, prepare, rows = [], Best.prepare, np.tile(X, (30, 1))
    monkeypatch.setattr(Best, "prepare", lambda self, atoms: calls.append(1) or prepare(self, atoms))
    assert_allclose(fc.encode(rows, ATOMS, Best(), n_jobs=2).toarray(), fc.encode(rows, ATOMS, fc.OMP(1)).toarray())
    assert len(calls) == 1
    mask = np.random.default_rng(0).random(X.shape) > 0.2
    found, expected = (fc.encode(np.where(mask, X, np.nan), ATOMS, c, mask=mask) for c in (Best(), fc.OMP(1)))
    assert_allclose(found.toarray(), expected.toarray())
    assert fc.encode(X[:0], ATOMS, Best()).shape == (0, 16)


@pytest.mark.parametrize("update", ["constrained", "ridge", "ksvd"])
def test_a_dictionary_is_learned_under_it_and_its_cost_joins_the_objective(update):
    rows, atoms = planted(0, 2_000, 12, 8, 1, snr=30)
    free, priced = (
        fc.DictionaryLearning(8, coder=Best(price), update=update, max_epochs=15, tol=0, random_state=0).fit(rows)
        for price in (0.0, 0.5)
    )
    assert n_found(atoms, free.components_) == 8
    assert priced.history_["objective"][0] == pytest.approx(free.history_["objective"][0] + 0.5)


def test_a_subclass_of_a_built_in_coder_may_change_its_cost():
    class Dear(fc.OMP):
        def cost(self, codes):
            return np.full(codes.shape[0], 100.0)

    assert fc.DictionaryLearning(4, coder=Dear(1), max_epochs=1).fit(X).history_["objective"][0] > 100


@pytest.mark.parametrize(
    ("codes", "message"),
    [
        (None, "not a NoneType"),
        (sparse.csr_array((2, 3)), r"of the shape \(2, 16\), not float64 of the shape \(2, 3\)"),
        (np.full((2, 16), np.inf), "NaN or infinity"),
        (sparse.csr_array(([1.0], [99], [0, 1, 1]), (2, 16)), "malformed"),
    ],
    ids=["none", "shape", "infinity", "index"],
)
def test_bad_codes_are_refused_before_a_kernel_sees_them(codes, message):
    with pytest.raises(fc.InputError, match=message):
        fc.encode(X[:2], ATOMS, Gives(codes))


def test_repeated_unordered_and_zero_entries_are_tidied():
    codes = fc.encode(X[:1], ATOMS, Gives(sparse.csr_array(([1, 2, 0, 4], [5, 1, 3, 5], [0, 4]), (1, 16))))
    assert (codes.indices.tolist(), codes.data.tolist(), codes.dtype) == ([1, 5], [2, 5], X.dtype)


def test_arguments_may_be_arrays():
    coder = Best(extra=np.arange(3.0))
    assert coder == pickle.loads(pickle.dumps(coder)) != Best(extra=np.arange(1.0, 4.0))
    assert len({coder, Best(extra=np.arange(3.0)), Best()}) == 2
    assert repr(coder) == "Best(extra=<array of (3,)>)"
    learner = clone(fc.DictionaryLearning(4, coder=coder)).set_params(coder__price=2.0)
    assert learner.coder == Best(2.0, np.arange(3.0))


def test_a_registered_coder_is_stored_with_its_arguments(tmp_path, monkeypatch):
    with pytest.raises(fc.InputError, match=r"Best has no name; register it .* featcore\.coders"):
        fc.Model(ATOMS, Best()).save(tmp_path / "new" / "model")
    assert not (tmp_path / "new").exists()

    register(tmp_path, "mine", {"featcore.coders": {"mine": "my_coder:Mine"}})
    (tmp_path / "my_coder.py").write_text(
        "import dataclasses, featcore as fc\n@dataclasses.dataclass(frozen=True)\n"
        "class Mine(fc.Coder):\n    value: object\n    def prepare(self, atoms): return fc.OMP(1).prepare(atoms)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    kind = importlib.import_module("my_coder").Mine
    model = fc.Model(ATOMS, kind([np.eye(2, 3, dtype=">i2").T, (1, [True, None]), "a", np.float32(0.5)]))
    model.save(tmp_path / "model")
    loaded = fc.load(tmp_path / "model")
    assert (loaded.id, loaded.coder, loaded.extras) == (model.id, model.coder, {})
    assert loaded.coder.value[0].dtype == np.int16 and loaded.coder.value[1] == (1, [True, None])
    assert fc.Model(ATOMS, kind(np.zeros(2))).id != fc.Model(ATOMS, kind(np.ones(2))).id
    with pytest.raises(fc.InputError, match=r"coder\.value cannot be stored with a model.* not a set"):
        fc.Model(ATOMS, kind({1})).save(tmp_path / "model")


def test_an_argument_that_is_no_field_is_refused_since_a_model_would_lose_it():
    class Plain(fc.Coder):
        def __init__(self, k=2):
            self.k = k

        def prepare(self, atoms):
            return fc.OMP(self.k).prepare(atoms)

    for use in (lambda: fc.encode(X, ATOMS, Plain(3)), lambda: fc.Model(ATOMS, Plain(3))):
        with pytest.raises(fc.InputError, match="the argument 'k' of Plain is not a field"):
            use()


def test_a_coder_that_works_in_place_changes_nobody_elses_arrays():
    class Doubling(fc.OMP):
        def prepare(self, atoms):
            atoms *= 2
            inner = super().prepare(atoms)
            return lambda rows: inner(np.multiply(rows, 2, out=rows))

    rows, atoms = X.copy(), ATOMS.copy()
    codes = fc.encode(rows, atoms, Doubling(2))
    assert np.array_equal(rows, X) and np.array_equal(atoms, ATOMS)
    assert np.allclose(codes.toarray(), fc.encode(X, ATOMS, fc.OMP(2)).toarray(), atol=1e-5)


def test_a_built_in_encoder_over_other_atoms_is_checked_too():
    class Mirrored(fc.Coder):
        def prepare(self, atoms):
            return fc.OMP(2).prepare(np.vstack([atoms, -atoms]))

    with pytest.raises(fc.InputError, match=r"of the shape \(400, 16\), not .* \(400, 32\)"):
        fc.encode(X, ATOMS, Mirrored())
