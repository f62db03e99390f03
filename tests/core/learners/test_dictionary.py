import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import oracles
from featcore._coding.prepared import PreparedCoder
from featcore._engine import ArrayRows, sampling
from featcore._engine.blocks import merge_tree
from featcore._learners.dictionary import statistics, updates
from oracles import n_found, planted, problem, unit

OMP3 = fc.OMP(n_nonzero=3)


def learn(X, n_components=50, mask=None, **arguments):
    return fc.DictionaryLearning(n_components, **{"coder": OMP3, "random_state": 0, **arguments}).fit(X, mask=mask)


@pytest.fixture
def small_sample(monkeypatch):
    """Shrink the sample, so that modest data takes the path of data larger than memory."""
    monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)


@pytest.mark.parametrize("cuts", [[], [1], [0, 7, 7, 64], list(range(10, 100, 10))])
def test_statistics_do_not_depend_on_the_blocks(cuts):
    X, atoms = problem(0, 100)
    Z = fc.encode(X, atoms, fc.Lasso(alpha=0.3)).toarray()
    mapper = statistics.StatisticsMapper(PreparedCoder(atoms, fc.Lasso(alpha=0.3)), has_missing=False)
    found = merge_tree(mapper(block) for block in np.split(X, cuts))
    assert_allclose(found.sums.quadratic()[0], Z.T @ Z, atol=1e-10)
    assert_allclose(found.sums.B, Z.T @ X, atol=1e-10)
    assert found.objective(atoms) == pytest.approx(oracles.lasso_objective(X, atoms, Z, 0.3).mean())


@pytest.mark.parametrize("positive", [False, True])
def test_the_constrained_update_reaches_the_fixed_point_of_projected_gradient(positive):
    X, atoms = problem(1, 400)
    Z = fc.encode(X, atoms, OMP3).toarray()
    A, B, bounds = Z.T @ Z, Z.T @ X, np.linspace(0.3, 3, len(atoms))
    D = updates.constrained(atoms, A, B, bounds, positive, sweeps=500)
    moved = D - 1e-2 * (A @ D - B)
    moved = np.maximum(moved, 0) if positive else moved
    assert_allclose(moved * np.minimum(1, bounds / np.linalg.norm(moved, axis=1))[:, None], D, atol=1e-5)


@pytest.mark.parametrize("ridge", [0.0, 8.0])
def test_a_full_ridge_step_is_its_closed_form(ridge):
    X, atoms = problem(2, 600)
    coder, atoms = fc.Lasso(alpha=0.3), unit(atoms)
    Z = fc.encode(X, atoms, coder).toarray()
    expected = np.linalg.solve(Z.T @ Z + ridge / 2 * np.eye(len(atoms)), Z.T @ X)
    once = {"batch_size": "full", "max_epochs": 1, "validation_fraction": 0}
    model = learn(X, None, coder=coder, init=atoms, update="ridge", ridge=ridge, **once)
    assert_allclose(model.components_, expected if ridge else unit(expected), atol=1e-7)


@pytest.mark.parametrize("batch_size", ["full", "auto", 200])
def test_the_ridge_weighs_against_the_whole_dataset_whatever_the_steps(batch_size):
    X, _ = planted(0, 4000)
    settings = {"update": "ridge", "ridge": 40.0, "max_epochs": 40, "validation_fraction": 0}
    model = learn(X, coder=fc.Lasso(alpha=0.1), batch_size=batch_size, **settings)
    # Where stretching the atoms and shrinking the codes gains nothing, the two penalties balance.
    assert 20 * np.sum(model.components_**2) == pytest.approx(0.1 * np.abs(model.transform(X)).sum(), rel=0.04)


def test_ksvd_refits_an_atom_by_the_svd_of_what_its_users_lack():
    X, atoms = problem(3, 300)
    codes = fc.encode(X, unit(atoms), OMP3)
    Z = codes.toarray()
    lack = (X - Z[:, 1:] @ unit(atoms)[1:])[Z[:, 0] != 0]
    assert abs(updates.ksvd(unit(atoms), X, codes, OMP3)[0] @ np.linalg.svd(lack)[2][0]) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "update",
    [
        {},
        {"positive_atoms": True},
        {"max_norm": np.linspace(0.5, 2, 50)},
        {"update": "ridge", "ridge": 5.0},
        {"update": "ksvd"},
    ],
)
def test_with_the_lasso_the_full_batch_objective_never_rises(update, seed):
    X, _ = planted(seed, 800, snr=10)
    model = learn(X, coder=fc.Lasso(alpha=0.1), batch_size="full", max_epochs=25, tol=None, **update)
    objective = model.history_["objective"]
    assert len(objective) == 25
    assert np.diff(objective).max() <= 1e-12
    assert objective[-1] < 0.95 * objective[0]


@pytest.mark.parametrize("snr", [20, 10])
def test_a_planted_dictionary_is_recovered(snr):
    draws = [planted(seed, snr=snr) for seed in range(10)]
    assert np.mean([n_found(atoms, learn(X, max_epochs=80).components_) for X, atoms in draws]) >= 49


@pytest.mark.parametrize(
    "arguments",
    [
        {"update": "ksvd"},
        {"update": "ridge"},
        {"update": "ridge", "batch_size": "full"},
        {"batch_size": 100},
        {"coder": fc.MP(n_nonzero=3)},
        {"coder": fc.Lp(alpha=0.05)},
        {"coder": fc.OMP(penalty=0.03, selection="residual")},
        {"coder": fc.OMP(tol=0.1)},
        {"coder": None},
    ],
    ids=str,
)
def test_every_update_and_coder_learns(arguments):
    X, atoms = planted(0, snr=20)
    assert n_found(atoms, learn(X, **arguments).components_) >= 46


def test_soft_threshold_learns_an_orthonormal_basis():
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(12, 12)))[0]
    X = np.random.default_rng(1).laplace(size=(4000, 12)) ** 3 @ basis
    model = learn(X, 12, coder=fc.SoftThreshold(alpha=10.0))
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert n_found(basis, model.components_) >= 10


def test_non_negative_atoms_and_codes_find_non_negative_parts():
    r = np.random.default_rng(0)
    parts = unit(r.random((12, 30)) * (r.random((12, 30)) < 0.3))
    X = (r.random((3000, 12)) * (r.random((3000, 12)) < 0.2)) @ parts
    model = learn(X, 12, coder=fc.Lasso(alpha=0.05, positive=True), positive_atoms=True)
    assert model.components_.min() >= 0
    assert n_found(parts, model.components_) == 12


@pytest.mark.parametrize("coder", [OMP3, fc.Lasso(alpha=0.1)], ids=repr)
def test_each_atom_keeps_its_own_bound(coder):
    bounds = np.linspace(0.5, 2, 50)
    norms = np.linalg.norm(learn(planted(0)[0], coder=coder, max_norm=bounds).components_, axis=1)
    assert (norms <= bounds * (1 + 1e-12)).all()
    assert np.median(norms / bounds) == pytest.approx(1)


@pytest.mark.parametrize("update", ["constrained", "ksvd"])
def test_learning_from_rows_with_holes(update):
    X, atoms = planted(0, 3000, n_features=24, n_atoms=30)
    mask = np.random.default_rng(1).random(X.shape) > 0.25
    model = learn(np.where(mask, X, np.nan), 30, mask, update=update, max_epochs=40)
    assert n_found(atoms, model.components_) >= 28
    filled = model.inverse_transform(model.transform(np.where(mask, X, 99), mask=mask))
    assert np.median(np.abs(filled - X)[~mask]) < 0.01


def test_unused_and_duplicate_atoms_are_replaced():
    X, atoms = planted(0, snr=30)
    X, atoms = np.pad(X, ((0, 0), (0, 1))), np.pad(atoms, ((0, 0), (0, 1)))
    start = atoms.copy()
    start[:3], start[3:6], start[6] = start[10], np.eye(21)[20], 0
    assert n_found(atoms, learn(X, init=start).components_) == 50
    kept = learn(X, init=start, replace_atoms=False)
    assert kept.n_replaced_ == 0
    assert_allclose(kept.components_[3:6], start[3:6])


def test_starting_from_a_model_keeps_the_order_of_its_atoms(tmp_path):
    X, _ = planted(0, snr=20)
    first = learn(X)
    first.save(tmp_path / "model.safetensors")
    for init in (first, first.to_model(), first.components_, str(tmp_path / "model.safetensors")):
        again = learn(X, None, init=init, max_epochs=2)
        assert np.sum(again.components_ * first.components_, axis=1).min() > 0.99


def test_the_dct_start_is_the_overcomplete_cosine_dictionary():
    cosines = np.cos(np.outer(np.arange(16), np.arange(8)) * np.pi / 16)
    cosines[1:] -= cosines[1:].mean(axis=1, keepdims=True)
    expected = unit(np.kron(cosines, cosines))
    model = learn(np.tile(expected, (2, 1)), 256, init="dct", max_epochs=1)
    assert_allclose(model.components_, expected, atol=1e-9)
    assert learn(problem(0, 99, 10)[0], 15, init="dct", max_epochs=1).components_.shape == (15, 10)


def test_training_stops_when_the_held_out_objective_does():
    X, _ = planted(0, snr=20)
    history = learn(X, max_epochs=1000).history_
    assert history["rows"][-1] < 100 * len(X)
    assert history["held_out_objective"][-1] < 0.3 * history["held_out_objective"][0]
    assert learn(X, max_epochs=120, tol=None).history_["rows"][-1] == 120 * 1350


@pytest.mark.parametrize("batch_size", ["auto", "full", 5000, 140_000])
def test_an_epoch_codes_every_training_row_once_and_no_held_out_row(batch_size, small_sample, monkeypatch):
    X = np.c_[np.arange(300_000.0), np.ones(300_000)]
    seen, absorb = [], statistics.StatisticsMapper.__call__
    monkeypatch.setattr(
        statistics.StatisticsMapper, "__call__", lambda self, rows: seen.append(rows[:, 0]) or absorb(self, rows)
    )
    score = statistics.StatisticsMapper.score
    monkeypatch.setattr(
        statistics.StatisticsMapper, "score", lambda self, rows, **more: seen.append(rows[:, 0]) or score(self, rows)
    )
    model = learn(X, 2, max_epochs=2, tol=None, batch_size=batch_size, replace_atoms=False)
    counts = np.bincount(np.concatenate(seen).astype(int))
    held = model._held_out(ArrayRows(X)).within(0, len(X), held=True)
    assert len(held) == 16_384
    assert_array_equal(np.delete(counts, held), 2)
    assert_array_equal(counts[held], 3)  # only scored: at the start and after each epoch
    assert model.history_["rows"][-1] == 2 * (len(X) - len(held))


@pytest.mark.parametrize("size", [1, 64, 3000])
@pytest.mark.slow
def test_partial_fit_learns_from_a_stream(size):
    X, atoms = planted(0, 6000 if size == 1 else 30_000, n_features=12, n_atoms=16, n_nonzero=2, snr=30)
    model = fc.DictionaryLearning(16, coder=fc.OMP(n_nonzero=2), random_state=0)
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    assert n_found(atoms, model.components_) >= 15


def test_a_stream_takes_empty_pieces_and_a_change_of_coder():
    X, _ = planted(0, 600)
    model = fc.DictionaryLearning(20, coder=OMP3).partial_fit(X).partial_fit(X[:0])
    default = model.set_params(coder=fc.Lasso()).partial_fit(X).coder_
    assert default.alpha == pytest.approx(0.25, rel=0.1)
    assert model.partial_fit(2 * X).coder_ == default
    assert model.set_params(coder__alpha=0.1).partial_fit(X).coder_ == fc.Lasso(alpha=0.1)


def test_partial_fit_goes_on_from_fit():
    X, atoms = planted(0, 3000, snr=20)
    model = learn(X[:2000])
    before = model.components_
    model.partial_fit(X[2000:])
    assert not np.array_equal(model.components_, before)
    assert n_found(atoms, model.components_) == 50


@pytest.mark.parametrize("batch_size", ["auto", 1000])
def test_rows_sorted_by_source_end_as_shuffled_ones_do(batch_size, small_sample):
    halves = [planted(seed, 200_000, 16, 12, snr=20) for seed in (0, 1)]
    X, atoms = (np.vstack(parts).astype(np.float32) for parts in zip(*halves, strict=True))
    shuffled = np.random.default_rng(0).permutation(X)
    models = [learn(rows, 24, max_epochs=1, batch_size=batch_size) for rows in (X, shuffled)]
    assert n_found(atoms, models[0].components_) == 24
    assert models[0].score(shuffled[:20_000]) == pytest.approx(models[1].score(shuffled[:20_000]), rel=0.02)


def test_blank_blocks_among_good_ones_are_harmless(small_sample):
    X, atoms = planted(0, 60_000, 12, 16, 2, snr=30)
    X[:40_000] = 0
    assert n_found(atoms, learn(X, 16, coder=None).components_) == 16


@pytest.mark.parametrize("scale", [2.0**-60, 255.0, 2.0**60])
def test_the_defaults_suit_any_scale(scale):
    X, atoms = planted(0, snr=20)
    model = learn((X * scale).astype(np.float32), coder=None)
    assert model.coder_.alpha == pytest.approx(0.25 * scale, rel=0.1)
    assert n_found(atoms, model.components_) >= 49


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_penalty_off_scale_warns(method):
    X = np.random.default_rng(0).random((500, 16)) / 5
    with pytest.warns(fc.FeatcoreWarning, match=r"codes are all zeros.*try alpha=0\.1"):
        getattr(fc.DictionaryLearning(8, coder=fc.Lasso(alpha=1)), method)(X)


def test_threads_do_not_change_a_bit_and_the_seed_does(small_sample):
    X = planted(0, 150_000, snr=20)[0].astype(np.float32)
    one, three, other = (learn(X, max_epochs=1, n_jobs=n, random_state=s) for n, s in [(1, 0), (3, 0), (1, 1)])
    assert_array_equal(one.components_, three.components_)
    assert not np.allclose(one.components_, other.components_)


def test_more_atoms_than_rows():
    X = problem(0, 5)[0]
    model = learn(X, 20)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"n_components": 10**6}, "the limit is 262,144"),
        ({"update": "mod"}, "update must be one of"),
        ({"ridge": 1.0}, "needs update='ridge'"),
        ({"update": "ridge", "positive_atoms": True}, "need update='constrained'"),
        ({"update": "ksvd", "batch_size": 10}, "no batch_size"),
        ({"max_norm": [1, 2]}, "one for each of the 50"),
        ({"max_norm": 0}, "max_norm"),
        ({"init": "random"}, "init must be"),
        ({"init": np.ones((50, 3))}, "init must have the shape"),
        ({"init": np.ones((3, 12))}, "init has 3 atoms"),
        ({"batch_size": "all"}, "batch_size"),
        ({"max_epochs": 0}, "max_epochs"),
        ({"coder": "omp"}, "coder must be"),
        ({"random_state": -1}, "random_state"),
    ],
    ids=str,
)
def test_impossible_settings_are_refused(arguments, message):
    with pytest.raises(fc.InputError, match=message):
        learn(problem(0)[0], **arguments)
