import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, signal

import featcore as fc
from featcore._convolution import tiled_coding


def problem(seed, extent, size, channels, n_atoms=3, rate=0.01):
    """Smooth atoms of several norms, and a noisy signal of them. Both have their channels last."""
    rng = np.random.default_rng(seed)
    atoms = ndimage.gaussian_filter(rng.standard_normal((n_atoms, *size, channels)), [0, *[0.6] * len(size), 0])
    atoms *= (rng.uniform(0.5, 2, n_atoms) / np.linalg.norm(atoms.reshape(n_atoms, -1), axis=1)).reshape(
        -1, *[1] * (len(size) + 1)
    )
    shape = n_atoms, *np.subtract(extent, size) + 1
    clean = decoded(rng.standard_normal(shape) * (rng.random(shape) < rate), atoms)
    return clean + 0.03 * rng.standard_normal(clean.shape), atoms


def decoded(codes, atoms):
    return sum(signal.convolve(each[..., None], atom) for each, atom in zip(codes, atoms, strict=True))


def objective_and_violation(x, atoms, alpha, codes, positive=False):
    """The violation is that of the optimality conditions, as a share of alpha."""
    codes = codes.toarray().astype(np.float64)
    residual = x - decoded(codes, atoms)
    pulls = np.array([signal.correlate(residual, atom, "valid")[..., 0] for atom in atoms])
    off = np.where(codes != 0, np.abs(pulls - alpha * np.sign(codes)), (pulls if positive else np.abs(pulls)) - alpha)
    return np.square(residual).sum() / 2 + alpha * np.abs(codes).sum(), off.max() / alpha


SHAPES = [
    ((3000,), (17,), 1),
    ((2500,), (40,), 3),
    ((150, 170), (4, 5), 2),
    ((9, 600), (1, 9), 1),
    ((12, 40, 36), (2, 2, 3), 1),
]


@pytest.mark.parametrize(("seed", "shapes"), list(enumerate(SHAPES * 2)))
def test_codes_are_optimal_whole_and_across_seams(seed, shapes, monkeypatch):
    (x, atoms), alpha, positive = problem(seed, *shapes), 0.15, seed >= len(SHAPES)
    whole = fc.convolutional_encode(x, atoms, alpha, positive=positive)
    assert whole.shape == (3, *np.subtract(*shapes[:2]) + 1)
    best, violation = objective_and_violation(x, atoms, alpha, whole, positive)
    assert violation <= 1.001e-3
    assert (whole.data.min() > 0) == positive

    monkeypatch.setattr(tiled_coding, "TILE_POSITIONS", 64)
    tiled = fc.convolutional_encode(x, atoms, alpha, positive=positive, n_jobs=1)
    objective, violation = objective_and_violation(x, atoms, alpha, tiled, positive)
    assert objective != best
    assert objective == pytest.approx(best, rel=1e-5)
    assert violation < 0.01
    assert_array_equal(fc.convolutional_encode(x, atoms, alpha, positive=positive, n_jobs=3).toarray(), tiled.toarray())


def test_dense_codes_of_smooth_atoms_meet_at_seams(monkeypatch):
    x, atoms = problem(0, (4000,), (24,), 1, rate=0.05)
    atoms = ndimage.gaussian_filter1d(atoms, 1.5, axis=1)
    best = objective_and_violation(x, atoms, 0.05, fc.convolutional_encode(x, atoms, 0.05))[0]
    monkeypatch.setattr(tiled_coding, "TILE_POSITIONS", 64)
    assert objective_and_violation(x, atoms, 0.05, fc.convolutional_encode(x, atoms, 0.05))[0] == pytest.approx(
        best, rel=1e-5
    )


def test_an_atom_is_placed_where_it_begins():
    codes = fc.convolutional_encode([0, 0, 6.0, 8, 0], [[0.6, 0.8]], 1, tol=1e-9)
    assert_allclose(codes.toarray(), [[0, 0, 9, 0]], atol=1e-7)


def test_copies_and_blank_atoms_change_no_objective():
    x, atoms = problem(1, (800,), (12,), 1)
    more = np.concatenate([atoms, atoms[:2], 0 * atoms[:1]])
    found = [objective_and_violation(x, each, 0.1, fc.convolutional_encode(x, each, 0.1))[0] for each in (atoms, more)]
    assert found[1] == pytest.approx(found[0], rel=1e-5)


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**20])
def test_scaling_the_signal_and_alpha_scales_the_codes(scale):
    x, atoms = (each.astype(np.float32) for each in problem(2, (800,), (12,), 2))
    codes = fc.convolutional_encode(x * scale, atoms, 0.1 * scale)
    assert codes.dtype == np.float32
    assert_allclose(codes.toarray() / scale, fc.convolutional_encode(x, atoms, 0.1).toarray(), atol=1e-5)


def test_layout_and_type_do_not_matter(tmp_path):
    x, atoms = problem(3, (600,), (12,), 2)
    x = np.round(40 * x)
    wanted = fc.convolutional_encode(x, atoms, 4).toarray()
    for each in (x.astype(">i2"), np.asfortranarray(x), zarr.create_array(tmp_path, data=x, chunks=(50, 1))):
        assert_allclose(fc.convolutional_encode(each, atoms, 4).toarray(), wanted, atol=1e-9)
    assert_allclose(fc.convolutional_encode(x.T, atoms, 4, channel_axis=0).toarray(), wanted, atol=1e-9)


@pytest.mark.parametrize(
    ("x", "atoms", "alpha", "words"),
    [
        (np.ones(3), np.ones((1, 4)), 1, "an atom is"),
        (np.array([1, np.nan, 1, 1]), np.ones((1, 2)), 1, r"NaN at \[1\]"),
        (np.ones(9), np.ones(4), 1, "atoms must have the shape"),
        (np.ones(9), np.ones((1, 4)), 0, "alpha"),
        (np.ones(9), np.ones((1, 4, 4)), 1, "too few axes"),
    ],
)
def test_refusals(x, atoms, alpha, words):
    with pytest.raises(fc.InputError, match=words):
        fc.convolutional_encode(x, atoms, alpha)


def test_one_event_for_an_occurrence_between_two_samples():
    def bump(t):
        return np.exp(-np.square(t / 4)) * np.cos(t / 3)

    atom = bump(np.arange(31) - 15.0)
    x = 5 * bump(np.arange(400) - 100.4) - 3 * bump(np.arange(400) - 250.0)
    model = fc.ConvolutionalModel([atom / np.linalg.norm(atom)], 0.3)
    assert model.encode(x).nnz > 2
    found = model.events(x)
    assert_array_equal(found.positions, [[100], [250]])
    assert_allclose(found.amplitudes / np.linalg.norm(atom), [5, -3], rtol=0.02)
    assert_array_equal(model.events(x, min_amplitude=4 * np.linalg.norm(atom)).starts, [[85]])


@pytest.mark.parametrize("shapes", SHAPES[1:3])
def test_events_and_maps_do_not_depend_on_the_tiles(shapes, monkeypatch):
    x, atoms = problem(4, *shapes, rate=0.001)
    model = fc.ConvolutionalModel(atoms, 0.3, has_channels=True, baseline=[2 * side for side in shapes[1]])
    x += 7
    codes, events = model.encode(x), model.events(x)
    whole = model.decode(codes, like=x)
    assert np.abs(whole - x).mean() < 0.05
    monkeypatch.setattr(tiled_coding, "TILE_POSITIONS", 64)
    assert_array_equal(model.events(x).positions, events.positions)
    assert_allclose(fc.maps(x, model, "reconstruction"), whole, atol=2e-3)
    assert_allclose(fc.maps(x, model, "error"), np.square(x - whole).mean(axis=-1), atol=1e-3)
    centred = np.pad(codes.toarray(), [(0, 0), *((side // 2, (side - 1) // 2) for side in shapes[1])])
    assert_allclose(fc.maps(x, model, atoms=[2, 0]), np.moveaxis(centred[[2, 0]], 0, -1), atol=0.01)


def test_a_peak_that_is_wider_than_its_atom_is_one_event():
    x, atom = np.zeros(300), np.eye(64)[30]
    x[[100, 103, 120]] = 5, 4, 3
    assert_array_equal(fc.ConvolutionalModel([atom], 0.5).events(x).positions, [[100], [120]])
