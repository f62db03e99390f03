"""Learning under groups and weights, and unmixing."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import featcore as fc
from devices import DEVICES, present
from featcore._base import serial_blas
from featcore._learners.dictionary.extremes import extremes
from featcore._learners.dictionary.replacement import Standing, propose_corners
from oracles import angles_to, n_found, n_subspaces_found, planted, planted_subspaces, scene, unit

TREE = [[0, [1, [2], [3]], [4, [5], [6]]], [[7, 8], [9, 10, 11]]]
CODERS = [
    fc.GroupLasso(groups=3),
    fc.GroupLasso(0.1, groups=TREE, l1=0.02),
    fc.GroupLasso(0.1, groups=TREE, positive=True),
    fc.Lasso(weights=np.arange(12) / 6),
    fc.Lasso(sum_to_one=True),
]
SMALL = planted_subspaces(0, 400, 10, 4)[0].astype(np.float32)


def learner(n_atoms, coder, **more):
    return fc.DictionaryLearning(n_atoms, coder=coder, **{"random_state": 0, "n_jobs": 1} | more)


def test_planted_groups_are_found():
    X, bases = planted_subspaces(1)
    assert n_subspaces_found(bases, learner(30, fc.GroupLasso(0.4, groups=3), max_epochs=3).fit(X).components_) == 10


def test_replacing_mends_groups_that_are_tangled_copied_or_blank():
    X, bases = planted_subspaces(1, 1_500, 16, 6, n_used=1)
    start = bases.copy()
    start[[0, 1], 0], start[2], start[4] = bases[[1, 0], 0], bases[3], 0
    fitted = learner(18, fc.GroupLasso(0.3, groups=3), init=start.reshape(18, -1), max_epochs=6)
    assert n_subspaces_found(bases, fitted.fit(X).components_) == 6 and fitted.n_replaced_ % 3 == 0
    assert n_subspaces_found(bases, fitted.set_params(replace_atoms=False).fit(X).components_) < 6


@pytest.mark.parametrize("positive", [False, True])
def test_unused_atoms_of_a_tree_are_replaced(positive):
    start = unit(SMALL[:12])
    start[[2, 4, 5, 6, 10]] = 0
    fitted = learner(12, fc.GroupLasso(0.05, groups=TREE, positive=positive), init=start, max_epochs=8).fit(SMALL)
    assert fitted.transform(SMALL).any(axis=0).all()


def test_a_trees_root_learns_what_all_rows_share():
    random, atoms = np.random.default_rng(0), unit(np.random.default_rng(1).normal(size=(5, 16)))
    X = (
        random.normal(size=(1_500, 1)) * 2 * atoms[0]
        + random.normal(size=(1_500, 1)) * atoms[random.integers(1, 5, 1_500)]
    )
    fitted = learner(None, fc.GroupLasso(0.2, groups=[[0, [1], [2], [3], [4]]]), max_epochs=10).fit(X)
    used = fitted.transform(X) != 0
    assert n_found(atoms[:1], fitted.components_[:1]) == 1 and used[used[:, 1:].any(axis=1), 0].all()
    assert (np.abs(atoms[1:] @ unit(fitted.components_[1:]).T).max(axis=1) > 0.9).all()


@pytest.mark.parametrize("coder", CODERS, ids=str)
@pytest.mark.parametrize("masked", [False, True])
def test_every_coder_learns_and_outlasts_a_file(coder, masked, tmp_path):
    mask = np.random.default_rng(0).random(SMALL.shape) > 0.1 if masked else None
    fitted = clone(learner(12, coder, max_epochs=3, sparse_output=True, init="extremes" if masked else "rows"))
    codes = fitted.fit_transform(SMALL, mask=mask)
    scores = fitted.history_["held_out_objective"]
    assert sparse.issparse(codes) and scores[-1] < scores[0]
    fitted.save(tmp_path / "model")
    assert_array_equal(fc.load(tmp_path / "model").encode(SMALL, mask=mask).toarray(), codes.toarray())
    assert fitted.partial_fit(SMALL, mask=mask).history_["rows"][-1] == 3 * 360 + 400


@pytest.mark.parametrize("coder", CODERS[1::2], ids=str)
def test_the_full_batch_objective_never_rises(coder):
    objective = learner(12, coder, batch_size="full", max_epochs=6).fit(SMALL.astype(float)).history_["objective"]
    assert (np.diff(objective) <= 1e-9).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("coder", CODERS, ids=str)
def test_a_device_learns_the_same(coder, device):
    native, other = (learner(12, coder, max_epochs=2, device=each).fit(SMALL) for each in ("cpu", present(device)))
    assert_allclose(other.history_["objective"], native.history_["objective"], rtol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", *DEVICES])
@pytest.mark.parametrize("coder", [fc.GroupLasso(0.8, groups=4), fc.Lasso(positive=True, sum_to_one=True)], ids=str)
def test_more_than_a_thousand_atoms_learn(coder, device):
    X = planted_subspaces(0, 6_000, 16, 100)[0].astype(np.float32)
    fitted = learner(1_028, coder, max_epochs=1, device=device if device == "cpu" else present(device)).fit(X)
    assert fitted.history_["held_out_objective"][-1] < fitted.history_["held_out_objective"][0]


def test_a_coders_groups_are_parameters():
    changed = learner(None, CODERS[1], max_epochs=1).set_params(coder__groups=[0, 1] * 3, coder__alpha=0.2)
    assert clone(changed).coder == fc.GroupLasso(0.2, groups=np.array([0, 1] * 3), l1=0.02)
    assert changed.fit(SMALL).n_components_ == 6


def shared_rows(seed, n_groups=400, size=6):
    """Groups of noisy rows that each use the same three atoms, in a shuffled order; their labels; and the atoms."""
    random, atoms = np.random.default_rng(seed), planted(seed, 1, 16, 24)[1]
    chosen = random.random((n_groups, 24)).argsort(axis=1)[:, :3]
    X = (random.normal(size=(n_groups, size, 3)) @ atoms[chosen]).reshape(-1, 16)
    order = random.permutation(len(X))
    return (X + 0.1 * random.normal(size=X.shape))[order].astype(np.float32), order // size, atoms


@pytest.mark.parametrize("coder", [fc.OMP(3), fc.Lasso(0.25)], ids=str)
def test_groups_of_rows_find_planted_atoms_on_any_number_of_threads(coder):
    X, labels, atoms = shared_rows(0)
    one, two = (learner(24, coder, max_epochs=10, n_jobs=n) for n in (1, 2))
    codes = one.fit_transform(X, row_groups=labels)
    assert n_found(atoms, one.components_) >= 23
    assert_array_equal(one.components_, two.fit(X, row_groups=labels).components_)
    used = (codes[np.argsort(labels)] != 0).reshape(400, 6, 24)
    assert (used == used[:, :1]).all()
    assert one.history_["rows"][-1] % 6 == 0  # only whole groups are coded


def test_the_objective_of_groups_of_rows_is_the_multi_task_lassos():
    X, labels, atoms = shared_rows(1, 40)
    mask = np.random.default_rng(0).random(X.shape) > 0.1
    fitted = learner(24, coder := fc.Lasso(0.2, l2=0.1), init=atoms, max_epochs=1, validation_fraction=0)
    Z = fc.encode(X, atoms, coder, mask=mask, row_groups=labels).toarray()
    norms = np.linalg.norm(Z[np.argsort(labels)].reshape(40, 6, 24), axis=1)
    total = np.square((X - Z @ atoms) * mask).sum() / 2 + 0.2 * np.sqrt(6) * norms.sum() + 0.05 * np.square(Z).sum()
    assert_allclose(
        fitted.fit(X, mask=mask, row_groups=labels).history_["held_out_objective"][0], total / 240, rtol=1e-4
    )


@pytest.mark.filterwarnings("ignore:The 2 starts disagree")
@pytest.mark.parametrize(
    "more", [{"n_init": 2}, {"batch_size": "full"}, {"batch_size": 50}, {"update": "ridge"}], ids=str
)
def test_groups_of_rows_go_with_the_other_arguments(more):
    X, labels, _ = shared_rows(2, 100)
    scores = learner(24, fc.OMP(3), max_epochs=4, **more).fit(X, row_groups=labels).history_["held_out_objective"]
    assert scores[-1] < 0.8 * scores[0]


@pytest.mark.parametrize(
    ("coder", "more", "labels", "message"),
    [
        (CODERS[1], {"n_components": 5}, None, "is for 12 atoms, and there are 5"),
        (CODERS[3], {"init": SMALL[:4]}, None, "is for 12 atoms, and there are 4"),
        (CODERS[0], {"update": "ksvd"}, None, "one atom at a time"),
        (CODERS[4], {"max_norm": 2.0}, None, "no bound"),
        (None, {"init": "extremes", "n_init": 2}, None, "n_init needs"),
        (fc.OMP(2), {"update": "ksvd"}, [0] * 400, "no row_groups"),
        (fc.MP(2), {}, [0] * 400, "OMP or Lasso"),
        (fc.OMP(2), {}, [0], "a label for each row"),
    ],
)
def test_what_cannot_work_is_refused(coder, more, labels, message):
    with pytest.raises(fc.InputError, match=message):
        fc.DictionaryLearning(coder=coder, **more).fit(SMALL, row_groups=labels)


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_extremes_are_the_materials_despite_outliers_gaps_and_blanks(seed, affine):
    X, spectra = scene(seed)
    X[np.arange(0, 3_000, 300), np.arange(10) * 4] = 1_000  # hot pixels
    X[[5, 6, 7]] = np.random.default_rng(seed).random((3, 40)) * 20
    X[10:200:3], X[201::9, 3] = 0, np.nan
    with serial_blas():
        assert angles_to(spectra, extremes(X, 3, seed, affine)).max() < 3


@pytest.mark.parametrize(("n_rows", "n_atoms"), [(3, 5), (400, 25), (400, 1)])
def test_there_may_be_more_extremes_than_rows_or_features(n_rows, n_atoms):
    atoms = learner(n_atoms, fc.OMP(1), init="extremes", max_epochs=1).fit(SMALL[:n_rows]).components_
    assert len(np.unique(atoms.round(3), axis=0)) == n_atoms


@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_a_sum_of_one_learns_the_spectra_in_the_rows_units(scale):
    X, spectra = scene(0)
    fitted = learner(3, fc.Lasso(positive=True, sum_to_one=True), init="extremes", positive_atoms=True, max_epochs=3)
    assert_allclose(fitted.fit_transform(X * scale).sum(axis=1), 1)
    assert np.abs(spectra[:, None] - fitted.components_ / scale).max(axis=2).min(axis=1).max() < 0.01


def test_an_unused_corner_becomes_the_row_that_fits_worst():
    X, spectra = scene(0, 300)
    codes = sparse.hstack([fc.encode(X, spectra[:2], fc.Lasso(positive=True, sum_to_one=True)), np.zeros((300, 1))])
    standing = Standing(spectra[[0, 1, 1]], np.array([1, 1, 0]), np.ones(3, bool), None, None, 2.0)
    ((atom, row),) = propose_corners(standing, X, codes.tocsr()).items()
    assert atom == 2 and np.abs(row - spectra[2]).max() < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("alpha", [None, 0.2, 0.02])
def test_samsons_spectra_are_found_from_every_seed(alpha):
    if not (file := Path(os.environ.get("FEATCORE_DATA", "")) / "Samson.mat").exists():
        pytest.skip("set FEATCORE_DATA to a folder that holds Samson.mat")
    data = scipy.io.loadmat(file)
    for seed in range(10):
        fitted = learner(3, fc.Lasso(alpha, positive=True), positive_atoms=True, init="extremes", random_state=seed)
        assert angles_to(data["GT"], fitted.fit(data["Y"].T).components_).mean() < 4


def test_a_rare_material_is_not_replaced():
    rng, bands = np.random.default_rng(0), np.linspace(0, 1, 40)
    spectra = 100 * (0.1 + np.exp(-np.square((bands - [[0.9], [0.5], [0.1]]) / 0.25)))
    pixels = rng.dirichlet([0.3] * 2, 20_000) @ spectra[:2]
    pixels[:100] = spectra[2]
    keys = {"coder": fc.Lasso(positive=True), "positive_atoms": True, "init": "extremes", "random_state": 0}
    atoms = fc.DictionaryLearning(3, **keys).fit(rng.permutation(pixels + rng.normal(0, 0.5, pixels.shape))).components_
    assert (atoms @ spectra[2] / np.linalg.norm(atoms, axis=1)).max() > np.cos(np.radians(1)) * np.linalg.norm(
        spectra[2]
    )


def test_the_default_alpha_of_an_unmixing_keeps_a_dark_material():
    rng, bands = np.random.default_rng(0), np.linspace(0, 1, 40)
    spectra = (0.1 + np.exp(-np.square((bands - [[0.9], [0.5], [0.1]]) / 0.25))) * [[1], [1], [0.1]]
    pixels = rng.dirichlet([0.2] * 3, 5_000) @ spectra + rng.normal(0, 0.002, (5_000, 40))
    keys = {"coder": fc.Lasso(positive=True), "positive_atoms": True, "init": "extremes", "random_state": 0}
    atoms = fc.DictionaryLearning(3, **keys).fit(pixels).components_
    assert (atoms @ spectra[2] / np.linalg.norm(atoms, axis=1)).max() > np.cos(np.radians(8)) * np.linalg.norm(
        spectra[2]
    )
