"""Covariances, dictionaries and autoencoders on a device come out as the native ones do."""

import pickle
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose

import featcore as fc
from devices import present
from featcore import _torch
from featcore._engine import sampling
from featcore._learners.autoencoder.objective import AutoencoderProblem
from featcore._learners.dictionary import estimator as dictionary_estimator
from featcore._torch import devices
from oracles import planted, planted_parts, problem

pytestmark = pytest.mark.filterwarnings("ignore:The autoencoder did not converge")

SIGNED = planted(0, 12_000, 16, 24, 3, snr=15)[0].astype(np.float32)
PARTS = (planted_parts(0, 12_000, 24, 32)[0] + np.random.default_rng(0).normal(0, 0.1, (12_000, 24))).astype("f4")


@pytest.fixture
def copies(monkeypatch):
    """The sizes of the arrays that come back from the device."""
    sizes, back = [], _torch.DeviceArray.__array__
    monkeypatch.setattr(
        _torch.DeviceArray, "__array__", lambda self, *a, **k: sizes.append(self.size) or back(self, *a, **k)
    )
    return sizes


@pytest.mark.parametrize("estimator", [fc.PCA, fc.Whitening])
def test_the_covariance_of_rows_with_a_large_offset(estimator, device, monkeypatch):
    monkeypatch.setattr(devices, "_MOST_BATCH_BYTES", 2**21)
    rows, calls = np.tile(SIGNED, (6, 1)) + 1e3, []
    monkeypatch.setattr(_torch, "moments", lambda rows, real=_torch.moments: calls.append(len(rows)) or real(rows))
    there, here = estimator(device=device).fit(rows), estimator().fit(rows)
    assert sum(calls) == len(rows) and 1 < len(calls) < 9
    assert_allclose(there.explained_variance_, here.explained_variance_, rtol=1e-9)
    assert there.to_model().settings == here.to_model().settings
    assert_allclose(estimator(device=device).partial_fit(rows).explained_variance_, here.explained_variance_, rtol=1e-9)


@pytest.mark.parametrize("in_blocks", [False, True])
@pytest.mark.parametrize(
    ("arguments", "is_wide"),
    [
        ({"coder": fc.OMP(3)}, False),
        ({"coder": fc.OMP(3, rounds=2)}, True),
        ({"coder": fc.Lasso(0.15), "positive_atoms": True}, True),
        ({"coder": fc.Lasso(0.15), "update": "ridge"}, False),
        ({"coder": fc.MP(3), "mask": True}, True),
    ],
    ids=str,
)
def test_a_dictionary_ends_within_a_hundredth_of_the_native_objective(
    arguments, is_wide, in_blocks, device, monkeypatch
):
    if is_wide:
        monkeypatch.setattr(dictionary_estimator, "MAX_QUADRATIC_ATOMS", 0)
    if in_blocks:
        monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    arguments = {"max_epochs": 3, "random_state": 0, **arguments}
    mask = np.random.default_rng(0).random(SIGNED.shape) > 0.1 if arguments.pop("mask", False) else None
    there, here = (
        fc.DictionaryLearning(24, device=each, **arguments).fit(SIGNED, mask=mask) for each in (device, "cpu")
    )
    assert there.history_["held_out_objective"][-1] == pytest.approx(here.history_["held_out_objective"][-1], rel=0.01)
    assert type(there.components_) is np.ndarray and there.to_model().settings == here.to_model().settings


AUTOENCODERS = [
    {"penalty": "topk", "k": 4},
    {"penalty": "topk", "k": 4, "n_components": 1_030, "max_epochs": 2},
    {"penalty": "topk", "k": 4, "nested": [8, 16]},
    {"penalty": "batchtopk", "k": 4},
    {"penalty": "jumprelu", "k": 4},
    {"penalty": "jumprelu", "alpha": 0.05},
    {"penalty": "topk", "k": 4, "init": fc.Model(PARTS[:32], fc.OMP()), "freeze_atoms": True},
    {"penalty": "l1", "tied": True, "weight_decay": 1e-3},
    {"penalty": "l1", "activation": "identity"},
    {"penalty": "kl"},
    {"n_components": (16, 8), "max_epochs": None, "max_iter": 15},
    {"penalty": "topk", "k": 4, "batch_size": 2**17, "max_epochs": 30},
]


@pytest.mark.parametrize("arguments", AUTOENCODERS, ids=str)
def test_an_autoencoder_ends_within_a_hundredth_of_the_native_objective(arguments, device, monkeypatch):
    if "batch_size" in arguments:
        monkeypatch.setattr(sampling, "SAMPLE_VALUES", 2**16)
    arguments = {"n_components": 32, "max_epochs": 6, "random_state": 0} | arguments
    there, here = (fc.SparseAutoencoder(device=each, **arguments).fit(PARTS) for each in (device, "cpu"))
    assert there.history_["objective"][-1] < 1.01 * here.history_["objective"][-1]
    assert there.history_["objective"][-1] == pytest.approx(here.history_["objective"][-1], rel=0.05)
    close = np.isclose(there.transform(PARTS[:500]), there.to_model().encode(PARTS[:500]).toarray(), atol=1e-4)
    assert close.all(axis=1).mean() > 0.99


@pytest.mark.parametrize(
    "estimator",
    [
        fc.DictionaryLearning(1_100, coder=fc.OMP(2), max_epochs=2, replace_atoms=False, random_state=0),
        fc.SparseAutoencoder(1_100, penalty="batchtopk", k=2, max_epochs=2, revive=False, random_state=0),
        fc.SparseAutoencoder(1_100, penalty="l1", max_epochs=2, revive=False, random_state=0),
    ],
    ids=["dictionary", "sparse steps", "dense steps"],
)
def test_weights_stay_on_the_device_until_the_end(estimator, device, copies):
    estimator.set_params(device=device).fit(PARTS)
    assert estimator.n_iter_ > 5 and 1 <= sum(size >= 1_100 * 24 for size in copies) <= 5  # and some are codes


@pytest.mark.parametrize(
    "make",
    [
        lambda **more: fc.DictionaryLearning(1_030, coder=fc.OMP(2), random_state=0, **more),
        lambda **more: fc.SparseAutoencoder(32, penalty="jumprelu", k=4, max_epochs=2, random_state=0, **more),
    ],
    ids=["dictionary", "autoencoder"],
)
def test_a_stream_goes_from_one_device_to_another_through_a_pickle(make, device):
    there, here = make(device=device), make()
    for number, rows in enumerate(np.split(PARTS, 6)):
        there = pickle.loads(pickle.dumps(there)) if number == 2 else there
        there.set_params(device="cpu" if number == 4 else device).partial_fit(rows)
        here.partial_fit(rows)
    assert b"torch._" not in pickle.dumps(there)
    assert there.score(PARTS) == pytest.approx(here.score(PARTS), rel=0.02)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("rules", [{}, {"positive": True}, {"tol": 3.0}, {"penalty": 0.3}], ids=str)
def test_rounds_take_the_native_steps(rules, masked, device, monkeypatch):
    monkeypatch.setattr(devices, "_ASSUMED_BYTES", 2**24)  # so that there are several batches
    X, atoms = problem(0, 300, 24, 200, np.float32)
    mask = np.random.default_rng(0).random(X.shape) > 0.2 if masked else None
    there, here = (
        fc.encode(X, atoms, fc.OMP(9, rounds=3, **rules), mask=mask, device=each) for each in (device, "cpu")
    )
    # A step that is not worth its penalty ends a native row. On a device, the row waits for the next list.
    assert np.isclose(there.toarray(), here.toarray(), atol=1e-3).all(axis=1).mean() > (
        0.85 if "penalty" in rules else 0.95
    )


def test_the_callers_inference_mode_and_autocast_change_nothing(device):
    torch = pytest.importorskip("torch")
    inside, plain = (
        fc.SparseAutoencoder(32, penalty="batchtopk", k=4, random_state=0, device=device) for _ in range(2)
    )
    with torch.inference_mode(), torch.autocast(device.removeprefix("torch:"), torch.bfloat16):
        inside.partial_fit(torch.tensor(PARTS[:300]))
    inside.partial_fit(PARTS[300:400]), plain.partial_fit(PARTS[:300]).partial_fit(PARTS[300:400])
    assert inside.score(PARTS) == pytest.approx(plain.score(PARTS), rel=1e-3)


@pytest.mark.slow
def test_on_the_cpu_a_fit_repeats_to_the_bit_on_any_threads():
    device = present("torch:cpu")
    for estimator in (fc.DictionaryLearning(1_030, coder=fc.OMP(2)), fc.SparseAutoencoder(32, penalty="jumprelu")):
        estimator.set_params(max_epochs=1, random_state=0, device=device)
        assert len({estimator.set_params(n_jobs=count).fit(PARTS).to_model().id for count in (1, 3)}) == 1


def test_copies_that_fill_a_list_do_not_cut_a_code_short(device):
    X, atoms = problem(0, 20, 12, 12)
    assert (np.diff(fc.encode(X, np.repeat(atoms, 100, axis=0), fc.OMP(6, rounds=1), device=device).indptr) == 6).all()


@pytest.mark.slow
def test_a_missing_device_is_one_line():
    torch = pytest.importorskip("torch")
    name = f"cuda:{torch.cuda.device_count()}"
    for work in (lambda: fc.PCA(device=name).fit(PARTS), lambda: fc.encode(PARTS, PARTS[:3], fc.OMP(), device=name)):
        with pytest.raises(fc.InputError, match=f"^there is no device '{name}': [^\n]*$"):
            work()
    fc.encode(PARTS[:2], PARTS[:3], fc.OMP(), device=torch.device("cpu"))


def test_a_name_that_is_no_device_is_refused():
    with pytest.raises(fc.InputError, match=r"device must be 'cpu', 'cuda'.* not 'gpu'"):
        fc.DictionaryLearning(device="gpu").fit(PARTS)


@pytest.mark.slow
def test_without_pytorch_only_devices_and_modules_are_refused():
    program = """if True:
        import sys, numpy as np, featcore as fc
        class Absent:
            def find_spec(name, *rest):
                if name == "torch":
                    raise ModuleNotFoundError(name)
        X = np.random.default_rng(0).normal(size=(300, 4))
        model = fc.DictionaryLearning(4, max_epochs=1).fit(X).to_model()
        fc.SparseAutoencoder(4, penalty="jumprelu", max_epochs=1).fit(X)
        print("torch" in sys.modules)
        sys.meta_path.insert(0, Absent)
        for work in (model.to_torch, lambda: model.encode(X, device="cuda")):
            try:
                work()
            except fc.InputError as error:
                print(error)"""
    lines = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.splitlines()
    assert lines == [
        "False",
        *(f"{what} needs PyTorch: pip install '.[torch]'" for what in ("to_torch", "device 'cuda'")),
    ]


def test_a_search_that_runs_out_of_memory_halves_its_batches(device, monkeypatch):
    import torch

    rows, atoms = problem(0, 101, 6, 10)
    most, solve = 20, _torch.OrthogonalPursuit._solve

    def cramped(self, batch):
        if len(batch) > most:
            raise torch.OutOfMemoryError
        solve(self, batch)

    monkeypatch.setattr(_torch.OrthogonalPursuit, "_solve", cramped)
    there = fc.encode(rows, atoms, fc.OMP(3), device=device)
    assert_allclose(there.toarray(), fc.encode(rows, atoms, fc.OMP(3)).toarray(), atol=1e-9)
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        fc.encode(rows, atoms, fc.OMP(3), device=device)


def test_units_are_judged_a_batch_at_a_time(device, monkeypatch):
    sizes, real = [], AutoencoderProblem._uses_and_residuals
    monkeypatch.setattr(_torch, "rows_that_fit", lambda row_bytes: 1_000)
    monkeypatch.setattr(
        AutoencoderProblem, "_uses_and_residuals", lambda self, x, rows: sizes.append(len(rows)) or real(self, x, rows)
    )
    fc.SparseAutoencoder(24, penalty="l1", max_epochs=5, random_state=0, device=device).fit(PARTS)
    assert max(sizes) == 1_000


@pytest.mark.slow
def test_threads_work_on_the_gpu_that_the_caller_has_made_current(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(devices, "torch_device", torch.device)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    with _torch.using_device("cuda"):
        assert _torch.current_device() == "cuda:1"
