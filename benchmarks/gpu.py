"""OMP and top-k training on a device, against its float32 product and a plain dense loop. It needs only PyTorch.

python -m benchmarks.gpu [--device cuda] [--rows ACTIVATIONS.npy]
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import featcore as fc

_WIDTH, _NONZEROS, _BATCH = 768, 32, 4_096
_CHECKED_ROWS = 1_024


def _made_up_rows(n_rows: int) -> np.ndarray:
    """Mix features of very unequal frequency and strength, which share a falling spectrum, as activations do."""
    random, n_parts = np.random.default_rng(0), 50_000
    parts = random.standard_normal((n_parts, _WIDTH), np.float32) * np.arange(1, _WIDTH + 1, dtype=np.float32) ** -0.3
    rows = np.zeros((n_rows, _WIDTH), np.float32)
    for rank in range(1, 25):
        picks = (n_parts ** random.random(n_rows)).astype(int) - 1
        rows += parts[picks] * random.exponential(1 / rank, (n_rows, 1)).astype(np.float32)
    return rows


def _seconds(work: Callable[[], Any], place: torch.device, turns: int = 3) -> tuple[float, Any]:
    """Return the least time of a few turns, and the result."""
    times = []
    for _ in range(turns):
        began, result = time.perf_counter(), work()
        torch.zeros(1, device=place).item()  # which waits for the device
        times.append(time.perf_counter() - began)
    return min(times), result


def coding(X: np.ndarray, n_atoms: int, device: str, place: torch.device) -> bool:
    learner = fc.DictionaryLearning(n_atoms, coder=fc.OMP(_NONZEROS, rounds=6), max_epochs=1, device=device)
    training, test = np.split(X, [len(X) * 3 // 4])
    seconds, atoms = _seconds(lambda: learner.fit(training).components_, place, 1)
    some, columns = torch.from_numpy(test[:_BATCH]).to(place), torch.from_numpy(atoms).to(place).T
    product = _seconds(lambda: some @ columns, place, 10)[0] / len(some)
    print(f"A product with {n_atoms:,} atoms takes {1e6 * product:.2f} µs a row.")
    print(f"Learning them, in one pass: {seconds / len(training) / product:.1f} products a row.")

    def error(codes: Any) -> float:
        return float(np.square(test[:_CHECKED_ROWS] - codes[:_CHECKED_ROWS] @ atoms).sum(dtype=np.float64))

    exact, costs = error(fc.encode(test[:_CHECKED_ROWS], atoms, fc.OMP(_NONZEROS), device=device)), []
    for rounds in (6, 8, 12, _NONZEROS):
        model = fc.Model(atoms, fc.OMP(_NONZEROS, rounds=rounds))
        seconds, codes = _seconds(lambda model=model: model.encode(test, device=device), place)  # type: ignore[misc]
        products, excess = seconds / len(test) / product, error(codes) / exact - 1
        print(f"OMP in {rounds} rounds, from the host and back: {products:.1f} products, error {excess:+.1%}.")
        costs += [products] * (excess <= 0.01)
    return min(costs, default=np.inf) <= 10


def _dense_loop(X: np.ndarray, n_units: int, place: torch.device) -> float:
    """Train as a few lines of PyTorch would, for one pass. Returns the last batch's squared error."""
    encoder, decoder = torch.nn.Linear(X.shape[1], n_units).to(place), torch.nn.Linear(n_units, X.shape[1]).to(place)
    decoder.weight.data = torch.nn.functional.normalize(encoder.weight.data.T, dim=0).contiguous()
    adam = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], 1e-3)
    for start in range(0, len(X), _BATCH):
        inputs = encoder(rows := torch.from_numpy(X[start : start + _BATCH]).to(place))
        values, units = inputs.topk(_NONZEROS, sorted=False)
        loss = (decoder(torch.zeros_like(inputs).scatter(1, units, values.relu())) - rows).square().sum(1).mean()
        adam.zero_grad()
        loss.backward()
        adam.step()
        decoder.weight.data = torch.nn.functional.normalize(decoder.weight.data, dim=0)
    return loss.item()


def training(X: np.ndarray, n_units: int, device: str, place: torch.device) -> bool:
    """Time both for a short and a long run, so that neither's start counts."""
    settings: dict[str, Any] = {"penalty": "topk", "k": _NONZEROS, "batch_size": _BATCH, "tol": 0, "device": device}

    def ours(passes: int) -> float:
        return (
            -fc.SparseAutoencoder(n_units, max_epochs=passes, validation_fraction=0, **settings)
            .fit(X)
            .score(X[:_BATCH])
        )

    speeds = []
    for name, train in (
        ("featcore", ours),
        ("a dense loop", lambda n: _dense_loop(np.tile(X, (n, 1)), n_units, place)),
    ):
        (short, _), (long, error) = (_seconds(lambda n=n, train=train: train(n), place, 2) for n in (1, 3))  # type: ignore[misc]
        speeds.append(2 * len(X) / (long - short))
        print(f"Top-k training by {name}: {speeds[-1]:,.0f} rows a second, to a squared error of {error:.1f}.")
    print(f"featcore is {speeds[0] / speeds[1]:.1f} times as fast.")
    return speeds[0] >= speeds[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rows", help="an .npy file of activations; by default, made-up rows")
    parser.add_argument("--count", type=int, default=2**18, help="the most rows to use")
    parser.add_argument("--atoms", type=int, default=24_576)
    given = parser.parse_args()
    try:
        fc.encode([[1.0]], [[1.0]], fc.OMP(1), device=given.device)
    except fc.InputError as error:
        sys.exit(str(error))
    place = torch.device(given.device.removeprefix("torch:"))
    print(
        torch.cuda.get_device_name(place) if place.type == "cuda" else given.device, "with PyTorch", torch.__version__
    )
    X = np.load(given.rows, "r")[: given.count].astype(np.float32) if given.rows else _made_up_rows(given.count)
    X = np.random.default_rng(0).permutation(X - X.mean(axis=0))
    with warnings.catch_warnings(action="ignore"):
        right = [part(X / X.std(), given.atoms, given.device, place) for part in (coding, training)]
    sys.exit(0 if all(right) else "A target was missed.")


if __name__ == "__main__":
    main()
