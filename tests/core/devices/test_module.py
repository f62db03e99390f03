"""`Model.to_torch` computes what the model does, and has the gradients of that."""

import copy
import dataclasses
import io
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import featcore as fc
from featcore._model import ContrastNormalization, Preprocessing
from featcore._model.contrast import OffsetNormalization
from oracles import problem

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")

X, ATOMS = problem(0, 600, 6, 10)
X = X * np.arange(1, 7) + 100


@dataclasses.dataclass(frozen=True)
class Doubling(fc.Coder):
    def prepare(self, atoms):
        return lambda rows, mask=None: sparse.csr_array(2 * rows @ atoms.T)


def whitened(coder, contrast=None):
    affine = fc.Whitening().fit(contrast.apply(X) if contrast else X).to_model().preprocessing.affine
    return fc.Model(ATOMS, coder, preprocessing=Preprocessing(contrast, affine))


def fitted(estimator):
    with warnings.catch_warnings(action="ignore"):
        return (
            estimator.set_params(**{"random_state": 0} if "random_state" in estimator.get_params() else {})
            .fit(X)
            .to_model()
        )


MODELS = {
    "omp": lambda: whitened(fc.OMP(3)),
    "omp in rounds, positive": lambda: whitened(fc.OMP(3, rounds=2, positive=True)),
    "omp with contrast": lambda: whitened(fc.OMP(tol=0.5), ContrastNormalization(True, 0.1)),
    "a layer norm": lambda: whitened(fc.SoftThreshold(0.1), OffsetNormalization(True, 0.1, 0.3)),
    "mp": lambda: whitened(fc.MP(8)),
    "elastic net": lambda: whitened(fc.Lasso(0.5, l2=0.2)),
    "lp": lambda: whitened(fc.Lp(0.3)),
    "soft threshold": lambda: whitened(fc.SoftThreshold(0.5)),
    "pca": lambda: fitted(fc.PCA(3)),
    "ica": lambda: fitted(fc.ICA(max_iter=3)),
    "stack": lambda: fitted(fc.SparseAutoencoder((5, 3), max_iter=3)),
    "top-k": lambda: fitted(fc.SparseAutoencoder(9, penalty="topk", k=2, max_epochs=1)),
    "signed jumprelu": lambda: fitted(
        fc.SparseAutoencoder(9, penalty="jumprelu", k=2, activation="signed", max_epochs=1)
    ),
}


@pytest.fixture
def place(device):
    return device.removeprefix("torch:")


@pytest.mark.parametrize("name", [*MODELS, "another package's"])
def test_it_codes_and_decodes_as_the_model_does_on_any_leading_axes(name, place):
    model = MODELS.get(name, lambda: whitened(Doubling()))()
    module, x = model.to_torch().to(place), torch.tensor(X[:24], device=place).reshape(2, 3, 4, 6)
    codes = model.encode(X[:24]).toarray()
    assert_allclose(module.encode(x).cpu(), codes.reshape(2, 3, 4, -1), atol=1e-6)
    assert_allclose(module.decode(module.encode(x)).cpu().reshape(24, 6), model.decode(codes), atol=1e-6)
    assert_allclose(module(x).cpu().reshape(24, 6), model.decode(codes, like=X[:24]), atol=1e-6)
    assert_allclose(module(x[0, 0, 0]).cpu(), module(x)[0, 0, 0].cpu())
    assert module(x[:0]).shape == (0, 3, 4, 6) and not any(each.requires_grad for each in module.parameters())


@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_those_of_finite_differences(name, place):
    module = MODELS[name]().to_torch().to(place)
    x = torch.tensor(X[:3], device=place, requires_grad=True)
    assert torch.autograd.gradcheck(module, x, eps=1e-4, atol=1e-4, fast_mode=True, nondet_tol=1e-9)


@pytest.mark.parametrize("coder", [fc.OMP(3), fc.MP(4), fc.Lasso(0.5)], ids=repr)
def test_atoms_that_are_let_go_get_their_gradient(coder, place):
    module, x = fc.Model(ATOMS, coder).to_torch().to(place), torch.tensor(X[:3] - 100, device=place)
    atoms = torch.tensor(ATOMS, device=place, requires_grad=True)
    with_atoms = lambda atoms: torch.func.functional_call(module, {"coder.atoms": atoms}, x)  # noqa: E731
    assert torch.autograd.gradcheck(with_atoms, atoms, eps=1e-5, atol=1e-5, fast_mode=True, nondet_tol=1e-9)


def test_narrow_types_and_autocast_are_computed_in_float32(place):
    model = fc.Model(ATOMS.astype("f4"), fc.OMP(3))
    x = torch.tensor(X[:50] - 100, device=place).bfloat16()
    expected = torch.tensor(model.decode(model.encode(x))).bfloat16()
    with torch.autocast(place, torch.bfloat16), torch.inference_mode():
        torch.testing.assert_close(model.to_torch().to(place)(x).cpu(), expected)


def test_outliers_pass_through_with_their_gradient(place):
    model = fc.Model(ATOMS, fc.OMP(1), settings={"rows": {"norms": [1.0, 50.0]}})
    x = torch.tensor(np.array([X[0] - 100, X[1], 0 * X[2]]), device=place, requires_grad=True)
    (found := model.to_torch(pass_outliers=True).to(place)(x)).sum().backward()
    assert torch.equal(found[1:], x[1:]) and (x.grad[1:] == 1).all()
    assert torch.equal(found[0], model.to_torch().to(place)(x)[0]) and not torch.allclose(found[0], x[0])
    with pytest.raises(fc.InputError, match="norm_ratio"):
        fc.Model(ATOMS, fc.OMP(1)).to_torch(pass_outliers=True)


def test_it_is_a_copy_that_can_be_saved_and_edited(place):
    model, x = whitened(fc.OMP(3)), torch.tensor(X[:20], device=place)
    module, before = model.to_torch().to(place), model.atoms.copy()
    torch.save(module, file := io.BytesIO())
    file.seek(0)
    assert torch.equal(torch.load(file, weights_only=False)(x), copy.deepcopy(module)(x))
    used = module.encode(x).count_nonzero(0).argmax()
    module.coder.atoms[used] = 0
    assert not module.encode(x)[:, used].any() and (model.atoms == before).all()


def test_bad_input_is_refused(place):
    module = whitened(fc.OMP(3)).to_torch().to(place)
    with pytest.raises(fc.InputError, match=r"\(\.\.\., 6\), not \(6, 5\)"):
        module(torch.ones(6, 5, device=place))
    with pytest.raises(fc.InputError, match="takes a tensor"):
        module(X)
    with pytest.raises(fc.InputError, match="NaN"):
        module(torch.full((2, 6), torch.nan, device=place))
    with pytest.raises(fc.InputError, match="needs its alpha"):
        whitened(fc.Lasso()).to_torch()
