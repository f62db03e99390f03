"""Groups of atoms, groups of rows, weights and a sum of one, by their optimality conditions and closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import MultiTaskLasso

import featcore as fc
import oracles
from devices import DEVICES, present
from featcore._coding import limiting_gram
from featcore._model import to_file

N_ATOMS = 37
WEIGHTS = np.random.default_rng(0).uniform(0.3, 3, N_ATOMS) * (np.arange(N_ATOMS) != 5)
LABELS = np.random.default_rng(1).integers(9, size=N_ATOMS)
TREE = [[36, [0, [1, 2], [3, 4, 5]], [[6, 7], [8], 9]], [list(range(10, 20)), list(range(20, 30))], list(range(30, 36))]
ROW_LABELS = np.random.default_rng(2).integers(7, size=24)
ACCURACY = {np.float32: 3e-4, np.float64: 1e-8}
CODERS = [
    fc.GroupLasso(0.3, groups=LABELS, l1=0.02),
    fc.GroupLasso(0.2, groups=TREE),
    fc.GroupLasso(0.3, groups=4, positive=True),
    fc.GroupLasso(0.3, groups=[f"group {label}" for label in LABELS]),
    fc.Lasso(0.2, weights=WEIGHTS),
    fc.Lasso(positive=True, sum_to_one=True),
]


def problem(seed, dtype=np.float64):
    """Rows, and atoms of many lengths, among which are a blank one and a copy."""
    random = np.random.default_rng(seed)
    atoms = oracles.unit(random.normal(size=(N_ATOMS, 12))) * random.uniform(0.5, 2, (N_ATOMS, 1))
    atoms[11], atoms[2] = 0, atoms[20]
    X = random.normal(size=(24, 12)) * (np.arange(24) != 3)[:, None]
    return X.astype(dtype), atoms.astype(dtype)


def code(X, atoms, coder, way="gram", **options):
    """Return dense codes in float64, and which values they were found from."""
    mask = np.random.default_rng(0).random(X.shape) > 0.25 if "mask" in way else None
    with limiting_gram(0 if "no gram" in way else None):
        codes = fc.encode(X, atoms, coder, mask=mask, **options)
    assert codes.dtype == X.dtype and codes.has_canonical_format and codes.data.all()
    return codes.toarray().astype(float), np.ones(X.shape) if mask is None else mask


def nested(tree):
    """Each list in a tree as the atoms within it, after the lists inside it."""
    inner = [group for each in tree if isinstance(each, list) for group in nested(each)]
    return [*inner, sorted({each for each in tree if isinstance(each, int)}.union(*inner))]


LAYOUTS = {
    "labels": (LABELS, [np.flatnonzero(label == LABELS) for label in range(9)]),
    "size": (5, np.split(np.arange(N_ATOMS), range(5, N_ATOMS, 5))),
    "tree": (TREE, nested(TREE)[:-1]),
}
each_way = pytest.mark.parametrize("way", ["gram", "no gram", "mask", "mask, no gram"])
each_type = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@each_way
@each_type
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_group_lasso_is_optimal(layout, dtype, way):
    given, groups = LAYOUTS[layout]
    for seed, (alpha, l1, positive) in enumerate(
        [(0.8, 0, False), (0.05, 0, False), (0.3, 0.2, False), (0.3, 0.1, True)]
    ):
        X, atoms = problem(seed, dtype)
        Z, observed = code(X, atoms, coder := fc.GroupLasso(alpha, groups=given, l1=l1, positive=positive), way)
        for x, z, seen in zip(X[:, None], Z[:, None], observed, strict=True):
            assert oracles.group_violation(x, atoms, z, groups, alpha, l1, 0, positive, seen) < 4 * ACCURACY[dtype]
        penalties = alpha * sum(np.linalg.norm(Z[:, group], axis=1) for group in groups) + l1 * np.abs(Z).sum(axis=1)
        assert_allclose(coder.cost(Z), penalties)


def test_closed_forms():
    def one(x, coder, **options):
        return fc.encode(np.atleast_2d(x), np.eye(4), coder, **options).toarray()

    assert_allclose(one([3, 4, 0.6, 0.8], fc.GroupLasso(1, groups=2)), [[2.4, 3.2, 0, 0]], atol=1e-9)
    assert_allclose(one([4, 5, 0, 1.5], fc.GroupLasso(1, groups=2, l1=1)), [[2.4, 3.2, 0, 0]], atol=1e-9)
    assert_allclose(one([3, 5, 1, 0], fc.GroupLasso(1, groups=[[0, [1], [2, 3]]])), [[2.4, 3.2, 0, 0]], atol=1e-9)
    assert_allclose(one([3, 3, 3, 3], fc.Lasso(1, weights=[0, 1, 2, 4])), [[3, 2, 1, 0]])
    assert_allclose(one([0.9, 0.5, -1, 0], fc.Lasso(positive=True, sum_to_one=True)), [[0.7, 0.3, 0, 0]])
    assert_allclose(one([1, 1, 1, 2], fc.Lasso(0, sum_to_one=True)), [[0, 0, 0, 1]], atol=1e-9)
    assert_allclose(
        one([[3, 2, 0, 0], [0, 2.5, 1, 0]], fc.OMP(1), row_groups=["a", "a"]), [[0, 2, 0, 0], [0, 2.5, 0, 0]]
    )


def test_groups_of_one_are_the_plain_coders():
    X, atoms = oracles.problem(0)
    lasso, omp = (fc.encode(X, atoms, coder).toarray() for coder in (fc.Lasso(0.2), fc.OMP(4)))
    assert_allclose(code(X, atoms, fc.GroupLasso(0.2, groups=1))[0], lasso, atol=1e-6)
    assert_allclose(code(X, atoms, fc.OMP(4), row_groups=np.arange(len(X)))[0], omp, atol=1e-9)
    thrice = code(np.tile(X, (3, 1)), atoms, fc.Lasso(0.2), row_groups=np.tile(np.arange(len(X)), 3))[0]
    assert_allclose(thrice, np.tile(lasso, (3, 1)), atol=1e-6)


@each_way
@each_type
def test_the_weighted_and_the_multi_task_lasso_are_optimal(dtype, way):
    singles = np.arange(N_ATOMS)[:, None]
    for seed, (weights, l2, positive) in enumerate([(WEIGHTS, 0, False), (WEIGHTS, 0.3, True), (None, 0.1, False)]):
        (X, atoms), coder = problem(seed, dtype), fc.Lasso(0.3, l2=l2, positive=positive, weights=weights)
        for labels in (None, ROW_LABELS):
            Z, observed = code(X, atoms, coder, way, row_groups=labels)
            for rows in np.eye(len(X), dtype=bool) if labels is None else labels == np.unique(labels)[:, None]:
                penalties = 0.3 * np.sqrt(rows.sum()) * (1 if weights is None else weights)
                found = oracles.group_violation(
                    X[rows], atoms, Z[rows], singles, penalties, 0, l2, positive, observed[rows]
                )
                assert found < 4 * ACCURACY[dtype]
        assert_allclose(
            coder.cost(Z), 0.3 * (np.abs(Z) * (1 if weights is None else weights)).sum(1) + l2 / 2 * (Z**2).sum(1)
        )


def test_the_multi_task_lasso_is_scikit_learns():
    X, atoms = oracles.problem(1, n_rows=5)
    peer = MultiTaskLasso(0.2 * np.sqrt(5) / X.shape[1], fit_intercept=False, tol=1e-12, max_iter=10**5).fit(
        atoms.T, X.T
    )
    assert_allclose(code(X, atoms, fc.Lasso(0.2), row_groups=[0] * 5)[0], peer.coef_, atol=1e-6)


@each_way
@each_type
@pytest.mark.parametrize("positive", [False, True])
def test_a_sum_of_one_is_optimal(positive, dtype, way):
    for seed, (alpha, weights, l2, offset) in enumerate(
        [(0.2, None, 0, 0), (50, WEIGHTS, 0, 0), (0.3, WEIGHTS, 0.2, 30)]
    ):
        X, atoms = (each + dtype(offset) for each in problem(seed, dtype))
        Z, observed = code(X, atoms, fc.Lasso(alpha, l2=l2, positive=positive, weights=weights, sum_to_one=True), way)
        assert_allclose(Z.sum(axis=1), 1, atol=ACCURACY[dtype] / 100)
        assert not positive or Z.min() >= 0
        # Some multiplier must lie within the bounds that every atom sets for it.
        X, atoms, penalties = (
            X - np.float64(offset),
            atoms - np.float64(offset),
            alpha * (1 if weights is None else weights),
        )
        slopes = ((X - Z @ atoms) * observed) @ atoms.T - l2 * Z
        lowest = slopes - np.where(Z < 0, -penalties, penalties)
        highest = slopes + np.where(Z > 0, -penalties, np.inf if positive else penalties)
        assert (lowest.max(axis=1) - highest.min(axis=1)).max() < ACCURACY[dtype]


@each_type
@pytest.mark.parametrize("way", ["gram", "no gram"])
@pytest.mark.parametrize("rule", [{"n_nonzero": 5, "selection": "residual"}, {"tol": 2.0}, {"penalty": 0.4}], ids=str)
def test_simultaneous_omp_is_the_plain_version(rule, way, dtype):
    X, atoms = oracles.problem(3, n_rows=24, dtype=dtype)
    Z = code(X, atoms, fc.OMP(**rule), way, row_groups=ROW_LABELS)[0]
    for rows in np.unique(ROW_LABELS)[:, None] == ROW_LABELS:
        expected = oracles.simultaneous_omp(X[rows].astype(float), atoms.astype(float), **{"n_nonzero": 12} | rule)
        assert_allclose(Z[rows], expected, atol=ACCURACY[dtype])


@each_type
@pytest.mark.parametrize("selection", ["correlation", "residual"])
def test_simultaneous_omp_stops_when_the_rows_are_fitted(selection, dtype):
    atoms = problem(0, dtype)[1]
    X = np.random.default_rng(0).normal(size=(40, 2)).astype(dtype) @ atoms[[2, 7]]
    X[20:] = 0
    Z = code(X, atoms, fc.OMP(30, selection=selection), row_groups=np.arange(40) // 20)[0]
    assert np.abs(Z).max(axis=0).round(4).nonzero()[0].tolist() == [2, 7] and not Z[20:].any()
    assert_allclose(Z @ atoms, X, atol=1e-5)


@pytest.mark.parametrize("scale", [2.0**-80, 2.0**80])
def test_units_do_not_matter(scale):
    X, atoms = oracles.problem(0, n_rows=24, dtype=np.float32)
    for make, labels in [
        (lambda unit: fc.GroupLasso(0.3 * unit, groups=TREE), None),
        (lambda unit: fc.Lasso(0.3 * unit), ROW_LABELS),
        (lambda unit: fc.OMP(4), ROW_LABELS),
    ]:
        expected = code(X, atoms, make(1), row_groups=labels)[0]
        assert_allclose(code(X * scale, atoms, make(scale), row_groups=labels)[0] / scale, expected, atol=1e-4)
    assert_allclose(code(X * scale, atoms * scale, CODERS[-1])[0], code(X, atoms, CODERS[-1])[0], atol=1e-5)


@pytest.mark.parametrize("coder", [fc.OMP(3), fc.Lasso(0.5)], ids=str)
def test_groups_of_rows_outlast_tiles_and_threads(coder):
    X, atoms = oracles.problem(0, n_rows=9_000, dtype=np.float32)
    labels = np.maximum(np.arange(9_000) // 7, 700)  # one group of 4,907 rows, and small ones
    one, two = (fc.encode(X, atoms, coder, row_groups=labels, n_jobs=n).toarray() for n in (1, 2))
    assert_array_equal(one, two)
    assert_allclose(one[-12:-5], fc.Model(atoms, coder).encode(X[-12:-5], row_groups=[0] * 7).toarray(), atol=1e-4)
    assert ((one[:4_907] != 0) == (one[0] != 0)).all()
    assert fc.encode(X[:0], atoms, coder, row_groups=[]).shape == (0, N_ATOMS)


@pytest.mark.parametrize("coder", CODERS, ids=str)
def test_a_model_keeps_its_coder(coder, tmp_path):
    X, atoms = problem(0)
    (model := fc.Model(atoms, coder)).save(tmp_path / "model.safetensors")
    for name in ("model.npz", "model.mat"):
        fc.export(model, tmp_path / name)
    for other in (*map(fc.load, tmp_path.iterdir()), pickle.loads(pickle.dumps(model))):
        assert other.coder == model.coder and hash(other.coder) == hash(model.coder) and other.id == model.id
        assert_array_equal(other.encode(X).toarray(), fc.encode(X, atoms, coder).toarray())
    assert model.encode(X[:0]).shape == (0, N_ATOMS)
    with pytest.raises(fc.InputError, match=r"ONNX|onnx"):
        fc.export(model, tmp_path / "model.onnx")


def test_a_plain_lasso_is_stored_without_the_later_arguments():
    stored = to_file(fc.Model(np.eye(2), fc.Lasso(0.1))).description
    assert stored["coder"] == {"method": "lasso", "alpha": 0.1, "l2": 0.0, "positive": False}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("coder", CODERS, ids=str)
def test_devices_and_modules_give_the_same_codes(coder, device):
    (X, atoms), device, torch = problem(0), present(device), pytest.importorskip("torch")
    expected = fc.encode(X, atoms, coder).toarray()
    assert_array_equal(fc.encode(X, atoms, coder, device=device).toarray(), expected)
    assert_array_equal(fc.Model(atoms, coder).to_torch().encode(torch.from_numpy(X)).numpy(), expected)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (0, "at least 1"),
        (None, "a label for each atom"),
        ([], "a label for each atom"),
        ("ab", "a label for each atom"),
        ([0.5, 1.0], "whole numbers"),
        ([0, "a"], "whole numbers"),
        ([[0, 1], [1, 2]], "atom 1 twice"),
        ([[0], [2]], "lacks atom 1"),
        ([[0], []], "empty list"),
        ([[0], [-1]], "at least 0"),
        ([0, [1], [2]], "atom 0 is in no group"),
        ([0, 0, 1], "is for 3 atoms, and there are 4"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(fc.InputError, match=message):
        fc.encode(np.eye(4), np.eye(4), fc.GroupLasso(0.1, groups=groups))


@pytest.mark.parametrize(
    "weights", [[1, -1], [1, np.nan], [[1, 1]], [[1], [1, 1]], 2.0, ["a", "b"], [], [1, 1, 1]], ids=str
)
def test_bad_weights_are_refused(weights):
    with pytest.raises(fc.InputError, match="weights"):
        fc.Model(np.eye(2), fc.Lasso(0.1, weights=weights))


@pytest.mark.parametrize(
    ("coder", "options", "message"),
    [
        (fc.MP(1), {}, "OMP or Lasso"),
        (fc.GroupLasso(0.1, groups=2), {}, "OMP or Lasso"),
        (fc.OMP(1, positive=True), {}, "neither positive"),
        (fc.Lasso(0.1, sum_to_one=True), {}, "sum_to_one"),
        (fc.OMP(1), {"mask": [True, False]}, "no missing values"),
        (fc.OMP(1), {"lazy": True}, "lazy"),
        (fc.OMP(1), {"row_groups": [0]}, "a label for each row"),
        (fc.OMP(1), {"row_groups": [0, np.nan]}, "NaN"),
        (fc.OMP(1), {"row_groups": [0, None]}, "all be numbers"),
    ],
)
def test_bad_groups_of_rows_are_refused(coder, options, message):
    with pytest.raises(fc.InputError, match=message):
        fc.encode(np.eye(2), np.eye(2), coder, **{"row_groups": [0, 0]} | options)


def test_a_small_coefficient_survives_beside_large_values_and_weights():
    eye = np.eye(4, dtype=np.float32)
    assert fc.encode(np.float32([[1e6, 1.5, 0, 0]]), eye, fc.GroupLasso(1.0, groups=1))[0, 1] == pytest.approx(0.5)
    coder = fc.Lasso(1.0, weights=[1, 1e4, 1e4, 1e4])
    assert fc.encode(np.float32([[1.5, 0, 0, 0]]), eye, coder, row_groups=[0])[0, 0] == pytest.approx(0.5)


def test_the_default_alpha_follows_the_weights():
    X = np.random.default_rng(0).normal(size=(50, 8))
    plain, weighted = (fc.encode(X, np.eye(8), coder).toarray() for coder in (fc.Lasso(), fc.Lasso(weights=[10] * 8)))
    assert_allclose(weighted, plain, atol=1e-5)
    with pytest.raises(fc.InputError, match="give an alpha"):
        fc.Lasso(positive=True, sum_to_one=True, weights=[1, 2])


def test_row_groups_do_not_pass_over_a_subclasses_prepare():
    class Own(fc.Lasso):
        def prepare(self, atoms):
            return lambda rows: rows

    with pytest.raises(fc.InputError, match="own prepare"):
        fc.encode(np.eye(2), np.eye(2), Own(0.1), row_groups=[0, 0])


def test_a_row_without_values_has_no_shares():
    coder, mask = fc.Lasso(positive=True, sum_to_one=True), [[False, False], [True, True]]
    assert_allclose(fc.encode([[1, 0], [0.25, 0.75]], np.eye(2), coder, mask=mask).toarray(), [[0, 0], [0.25, 0.75]])
