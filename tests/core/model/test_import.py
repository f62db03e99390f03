"""Models from ``.mat``, ``.npz`` and ``.npy`` files: featcore's own exports, and other programs' atoms."""

import dataclasses

import h5py
import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal
from scipy import sparse

import featcore as fc
from featcore._base import DamagedFileError, FormatVersionError
from featcore._model.contrast import ContrastNormalization
from featcore._model.loading import as_model
from featcore._model.preprocessing import Preprocessing
from oracles import planted

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")

ROWS = planted(0, 300, 9, 16, 2, snr=30)[0]
PLAIN = np.random.default_rng(0).normal(size=(16, 9))
UNIT = PLAIN / np.linalg.norm(PLAIN, axis=1, keepdims=True)


def whitened(method, learner):
    whitening = fc.Whitening(method).fit(ROWS)
    return as_model([whitening, learner.fit(whitening.transform(ROWS))])


MODELS = {
    "atoms": lambda: fc.Model(PLAIN, fc.Lasso(0.1)),
    "one atom": lambda: fc.Model(PLAIN[:1].astype(np.float32), fc.OMP(1)),
    "halves": lambda: fc.Model(PLAIN.astype(np.float16), fc.OMP(2)),
    "flags": lambda: fc.Model(PLAIN > 0, fc.OMP(2), extras={"row": PLAIN[:1], "count": np.array(3)}),
    "contrast": lambda: dataclasses.replace(
        fc.Model(PLAIN, fc.OMP(2)), preprocessing=Preprocessing(ContrastNormalization(True, 0.1))
    ),
    "pca": lambda: fc.PCA(4).fit(ROWS.astype(np.float32)).to_model(),
    "one component": lambda: fc.PCA(1).fit(ROWS).to_model(),
    "gaps": lambda: fc.PCA(1).fit(ROWS, mask=np.arange(ROWS.size).reshape(ROWS.shape) % 7 > 0).to_model(),
    "ica": lambda: fc.ICA(max_iter=3).fit(ROWS).to_model(),
    "scaled": lambda: whitened("scale", fc.PCA(3)),
    "stack": lambda: whitened("zca", fc.SparseAutoencoder((6, 3, 1), max_iter=20)),
}


def save_v73(path, variables):
    """As MATLAB's ``save -v7.3`` writes it."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            is_text = value.dtype.kind == "U"
            value = np.frombuffer(value.item().encode("utf-16-le"), "<u2") if is_text else value
            file[name] = np.atleast_2d(value).T
            file[name].attrs["MATLAB_class"] = np.bytes_("char" if is_text else "double")
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def variables_in(path):
    return {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("__")}


WRITERS = {
    "a.npz": lambda path, variables: np.savez(path, **variables),
    "a.mat": scipy.io.savemat,
    "zipped.MAT": lambda path, variables: scipy.io.savemat(path, variables, do_compression=True),
    "v73.mat": save_v73,
}


@pytest.mark.parametrize("suffix", [".mat", ".npz"])
@pytest.mark.parametrize("name", MODELS)
def test_an_export_comes_back_as_the_same_model(name, suffix, tmp_path):
    fc.export(model := MODELS[name](), path := tmp_path / f"model{suffix}")
    loaded = fc.load(path)
    assert loaded.id == model.id
    assert_array_equal(loaded.encode(ROWS).toarray(), model.encode(ROWS).toarray())


def test_an_export_that_was_saved_again_or_edited(tmp_path):
    fc.export(model := MODELS["pca"](), path := tmp_path / "model.mat")
    save_v73(tmp_path / "again.mat", variables := variables_in(path))
    assert fc.load(tmp_path / "again.mat").id == model.id

    scipy.io.savemat(path, variables | {"atoms": variables["atoms"][:3]})
    with pytest.raises(fc.InputError, match="without its description") as refusal:
        fc.load(path)
    assert not isinstance(refusal.value, DamagedFileError)

    later = variables["description"].item().replace('"format_version": 1', '"format_version": 99')
    scipy.io.savemat(path, variables | {"description": later})
    with pytest.raises(FormatVersionError):
        fc.load(path)


@pytest.mark.parametrize("file", WRITERS)
@pytest.mark.parametrize(
    ("variables", "atoms"),
    [
        ({"W": UNIT, "lambda": np.array(0.1), "d": np.array(9), "errors": np.ones(5)}, UNIT),
        ({"W": UNIT.T}, UNIT),
        ({"D": UNIT.T, "X": ROWS.T}, UNIT),
        ({"atoms": UNIT.T}, UNIT),
        ({"atoms": PLAIN, "D": ROWS, "description": np.array("mine")}, PLAIN),
        ({"D": (shrunk := UNIT * np.r_[0.3, 0, np.ones(14)][:, None]).T}, shrunk),
    ],
)
def test_bare_atoms_are_found_and_turned_into_rows(file, variables, atoms, tmp_path):
    WRITERS[file](tmp_path / file, variables)
    model = fc.load(tmp_path / file)
    assert_array_equal(model.atoms, atoms)
    assert model.id == fc.Model(atoms, fc.OMP()).id


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "i2", "i8"])
def test_an_npy_gives_the_model_of_its_array(dtype, tmp_path):
    np.save(tmp_path / "a.npy", atoms := (10 * PLAIN).astype(dtype))
    assert fc.load(tmp_path / "a.npy").id == fc.Model(atoms, fc.OMP()).id


def test_sparse_atoms_are_made_dense(tmp_path):
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(UNIT))
    scipy.io.savemat(tmp_path / "a.mat", {"D": sparse.csc_array(UNIT.T)})
    for name in ("a.npz", "a.mat"):
        assert_array_equal(fc.load(tmp_path / name).atoms, UNIT)


def test_a_matrix_that_is_stored_by_columns_is_not_taken_as_rows_in_silence(tmp_path):
    np.save(tmp_path / "a.npy", PLAIN.T)
    with pytest.warns(fc.FeatcoreWarning, match="stored by columns"):
        assert_array_equal(fc.load(tmp_path / "a.npy").atoms, PLAIN.T)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


@pytest.mark.parametrize(
    ("file", "write", "words"),
    [
        ("a.mat", lambda path: scipy.io.savemat(path, {"D": PLAIN}), "rows or the columns of D .16×9.*neither"),
        ("a.mat", lambda path: scipy.io.savemat(path, {"D": np.eye(4)[[1, 2, 3, 0]]}), "both have unit norm"),
        ("a.mat", lambda path: scipy.io.savemat(path, {"A": UNIT, "B": ROWS}), "A .16×9.*B .300×9.*any of them"),
        ("a.mat", lambda path: scipy.io.savemat(path, {"dict": {"D": UNIT}, "X": ROWS}), "dict .a struct"),
        ("a.mat", lambda path: scipy.io.savemat(path, {"D": UNIT * 1j}), "complex"),
        ("a.mat", lambda path: path.write_text("# Created by Octave 9\n# name: D\n"), "-v7"),
        ("a.npz", lambda path: np.savez(path, atoms=np.array([Trap()]), X=ROWS), "atoms .*pickle"),
        ("a.npz", np.savez, "holds nothing"),
        ("a.npy", lambda path: np.save(path, np.array([Trap()])), "a pickle"),
        ("a.npy", lambda path: np.save(path, UNIT.reshape(16, 3, 3)), "16×3×3.*a matrix"),
        ("a.npy", lambda path: np.save(path, UNIT * np.nan), "NaN in row 0"),
        ("a.onnx", lambda path: fc.export(fc.Model(UNIT, fc.SoftThreshold(0.1)), path), "only from .mat"),
    ],
)
def test_an_intact_file_without_clear_atoms_is_refused_but_not_as_damaged(file, write, words, tmp_path):
    write(tmp_path / file)
    with pytest.raises(fc.InputError, match=words) as refusal:
        fc.load(tmp_path / file)
    assert "damaged" not in str(refusal.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("file", [*WRITERS, "a.npy"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.9])
def test_a_cut_file_is_damaged(file, kept, tmp_path):
    WRITERS.get(file, lambda path, _: np.save(path, UNIT))(path := tmp_path / file, {"atoms": UNIT})
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(DamagedFileError):
        fc.load(path)


def test_a_model_file_loads_under_any_name(tmp_path):
    (model := MODELS["atoms"]()).save(tmp_path / "model.npz")
    assert fc.load(tmp_path / "model.npz").id == model.id


@pytest.mark.slow
def test_the_file_serves_wherever_a_model_does(tmp_path):
    scipy.io.savemat(path := tmp_path / "spams.mat", {"D": UNIT.T})
    image, model = np.random.default_rng(1).normal(size=(20, 20)), fc.Model(UNIT, fc.OMP())
    assert_array_equal(fc.denoise(image, 0.5, path), fc.denoise(image, 0.5, UNIT))
    learners = [fc.DictionaryLearning(init=init, max_epochs=1, random_state=0) for init in (str(path), UNIT)]
    assert_array_equal(*(learner.fit(ROWS).components_ for learner in learners))
    fc.export(path, f"memory://{tmp_path.name}/again.npz")
    assert fc.load(f"memory://{tmp_path.name}/again.npz").id == model.id
