"""Each coder against its oracle, and the properties that define it."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import featcore as fc
import oracles
from oracles import problem, unit

pytestmark = pytest.mark.usefixtures("either_path")

TOLERANCE = {np.float32: 2e-4, np.float64: 1e-9}
both_types = pytest.mark.parametrize("dtype", TOLERANCE)

EVERY_KIND = [
    fc.MP(n_nonzero=6),
    fc.OMP(n_nonzero=4),
    fc.OMP(tol=1.0),
    fc.OMP(penalty=0.2),
    fc.OMP(n_nonzero=4, positive=True),
    fc.OMP(n_nonzero=4, selection="residual"),
    fc.Lasso(alpha=0.4),
    fc.Lasso(alpha=0.4, l2=0.3, positive=True),
    fc.Lp(alpha=0.3, p=0.5),
    fc.SoftThreshold(alpha=0.8),
]


def dense(*args, **kwargs):
    codes = fc.encode(*args, **kwargs)
    codes.check_format()
    assert codes.has_canonical_format and codes.data.all()
    return codes.toarray()


@both_types
@pytest.mark.parametrize("rules", [{"n_nonzero": 1}, {"n_nonzero": 30}, {"tol": 0.01}, {"n_nonzero": 5, "tol": 3.0}])
def test_mp_matches_its_oracle(rules, dtype):
    X, atoms = problem(0, dtype=dtype)
    expected = [oracles.mp(x, atoms.astype(float), **rules) for x in X.astype(float)]
    assert_allclose(dense(X, atoms, fc.MP(**rules)), expected, atol=TOLERANCE[dtype])


@both_types
@pytest.mark.parametrize("variant", [{}, {"positive": True}, {"selection": "residual"}], ids=str)
@pytest.mark.parametrize(
    "rules", [{"n_nonzero": 1}, {"n_nonzero": 7}, {"tol": 1.5}, {"penalty": 0.3}, {"n_nonzero": 3, "tol": 4.0}], ids=str
)
def test_omp_matches_its_oracle(rules, variant, dtype):
    X, atoms = problem(1, n_rows=20, dtype=dtype)
    expected = [oracles.omp(x, atoms.astype(float), **rules, **variant) for x in X.astype(float)]
    assert_allclose(dense(X, atoms, fc.OMP(**rules, **variant)), expected, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("options", [{}, {"l2": 0.5}, {"positive": True}], ids=str)
def test_lasso_matches_its_oracle(options):
    X, atoms = problem(2)
    expected = oracles.lasso(X, atoms, 0.5, sweeps=1000, **options)
    assert_allclose(dense(X, atoms, fc.Lasso(alpha=0.5, **options)), expected, atol=1e-5)


@both_types
@pytest.mark.parametrize("seed", range(24))
def test_lasso_meets_its_optimality_conditions(seed, dtype):
    r = np.random.default_rng(seed)
    X, atoms = problem(seed, 30, r.integers(1, 45), r.integers(1, 140))
    if seed % 4 == 1:  # nearly parallel atoms
        atoms = unit(atoms[:1] + 0.02 * atoms)
    elif seed % 4 == 2:  # small integers: exact ties, copies and blank atoms
        X, atoms = np.round(X), np.round(atoms * 1.5)
    elif seed % 4 == 3:  # atoms that span only part of the space
        atoms = atoms[:, :3] @ r.normal(size=(atoms[:, :3].shape[1], atoms.shape[1]))
    X, atoms = X.astype(dtype), atoms.astype(dtype)
    options = {"alpha": 10 ** r.uniform(-4, 0), "l2": r.choice([0, 0, 0.1]), "positive": bool(seed % 3 == 0)}
    Z = dense(X, atoms, fc.Lasso(**options))
    size = np.abs(atoms).max() * (np.linalg.norm(X, axis=1) + np.abs(Z) @ np.linalg.norm(atoms, axis=1)).max()
    assert oracles.lasso_violation(X, atoms, Z, **options) <= 300 * np.finfo(dtype).eps * size
    assert not options["positive"] or Z.min() >= 0


@both_types
@pytest.mark.parametrize("seed", range(6))
def test_omp_leaves_a_residual_orthogonal_to_its_atoms(seed, dtype):
    X, atoms = problem(seed, 50, 24, 100, dtype)
    Z = dense(X, atoms, fc.OMP(n_nonzero=4 * seed + 1, selection=["correlation", "residual"][seed % 2]))
    assert_array_equal(np.count_nonzero(Z, axis=1), 4 * seed + 1)
    assert np.abs(((X - Z @ atoms) @ atoms.T)[Z != 0]).max() < TOLERANCE[dtype]


@pytest.mark.parametrize("seed", range(3))
def test_each_mp_step_removes_exactly_its_own_energy(seed):
    X, atoms = problem(seed)
    before = np.zeros((len(X), len(atoms)))
    for steps in range(1, 20):
        after = dense(X, atoms, fc.MP(n_nonzero=steps))
        fall = np.sum((X - before @ atoms) ** 2 - (X - after @ atoms) ** 2, axis=1)
        assert (fall > 0).all()
        assert_allclose(fall, np.sum(((after - before) @ atoms) ** 2, axis=1), atol=1e-10)
        before = after


@pytest.mark.parametrize("p", [0.1, 0.5, 0.9])
def test_lp_finds_the_global_minimum_for_orthonormal_atoms(p):
    x, grid = np.linspace(-3, 3, 41), np.linspace(-3, 3, 60_001)
    expected = grid[np.argmin(0.5 * (x[:, None] - grid) ** 2 + 0.7 * np.abs(grid) ** p, axis=1)]
    assert_allclose(dense([x], np.eye(41), fc.Lp(alpha=0.7, p=p))[0], expected, atol=2e-4)


@pytest.mark.parametrize("p", [0.3, 0.7])
def test_lp_is_stationary_and_beats_the_lasso_at_its_own_objective(p):
    X, atoms = problem(3, 200)
    Z = dense(X, atoms, fc.Lp(alpha=0.2, p=p))
    used = Z[Z != 0]
    assert_allclose(((X - Z @ atoms) @ atoms.T)[Z != 0], 0.2 * p * np.sign(used) * np.abs(used) ** (p - 1), atol=1e-7)

    def objective(Z):
        return 0.5 * np.sum((X - Z @ atoms) ** 2) + 0.2 * np.sum(np.abs(Z) ** p)

    assert objective(Z) < min(objective(dense(X, atoms, fc.Lasso(alpha=a))) for a in (0.1, 0.2, 0.4, 0.8))


@both_types
def test_soft_threshold_is_its_formula(dtype):
    X, atoms = problem(4, dtype=dtype)
    c = X @ atoms.T
    expected = np.sign(c) * np.maximum(np.abs(c) - 0.8, 0)
    assert_allclose(dense(X, atoms, fc.SoftThreshold(alpha=0.8)), expected, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("scale", [2.0**-70, 2.0**-17, 2.0**70])
@pytest.mark.parametrize("coder", [*EVERY_KIND, fc.Lasso(), fc.Lp(), fc.OMP()], ids=repr)
def test_codes_scale_with_the_data(coder, scale):
    X, atoms = problem(5, dtype=np.float32)
    powers = {"tol": 2, "penalty": 2, "alpha": 2 - getattr(coder, "p", 1)}
    changes = {key: value * scale ** powers[key] for key in powers if (value := getattr(coder, key, None))}
    scaled = dense(X * np.float32(scale), atoms, dataclasses.replace(coder, **changes))
    assert_allclose(scaled / scale, dense(X, atoms, coder), atol=1e-3)


@both_types
@pytest.mark.parametrize("coder", EVERY_KIND, ids=repr)
def test_a_masked_row_is_coded_as_if_its_holes_were_not_there(coder, dtype):
    X, atoms = problem(6, 25, 16, dtype=dtype)
    mask = np.random.default_rng(6).random(X.shape) < 0.7
    mask[0], mask[1] = False, True
    expected = [np.zeros(len(atoms))] + [
        dense([x[m]], atoms[:, m], coder)[0] for x, m in zip(X[1:], mask[1:], strict=True)
    ]
    assert_allclose(dense(np.where(mask, X, np.nan), atoms, coder, mask=mask), expected, atol=5 * TOLERANCE[dtype])


@pytest.mark.parametrize("coder", [fc.OMP(n_nonzero=4), fc.Lasso(alpha=0.4)], ids=repr)
def test_threads_do_not_change_a_bit(coder):
    X, atoms = problem(7, 5_000, dtype=np.float32)
    assert_array_equal(dense(X, atoms, coder, n_jobs=1), dense(X, atoms, coder, n_jobs=3))
