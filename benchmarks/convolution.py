"""Convolutional coding and learning against SPORCO and alphacsc, on one thread, and a long recording's run.

pip install sporco alphacsc "numpy<2.3"    # alphacsc 0.4.1 fails with NumPy 2.4
python -m benchmarks.convolution coding
python -m benchmarks.convolution photos PHOTOS
python -m benchmarks.convolution ecg RECORDING.npz
python -m benchmarks.convolution beats RECORDING.npz BEATS.csv
python -m benchmarks.convolution planted
python -m benchmarks.convolution length FOLDER
"""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, LocalCluster
from PIL import Image
from pyarrow import csv
from threadpoolctl import threadpool_limits

import featcore as fc
import featpipe
from benchmarks.common import best_of, peak_mib, table, timed
from featpipe._commands.init.run_file import suggest
from tests.oracles import best_shifts, planted_waveforms

_EPOCHS = (0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100)


def _sporco() -> Any:
    import sporco.admm.cbpdn
    import sporco.dictlrn.cbpdndl
    import sporco.dictlrn.onlinecdl
    import sporco.fft
    import sporco.signal
    import sporco.util

    sporco.fft.pyfftw_threads = 1
    return sporco


def _objective(signal: np.ndarray, model: fc.ConvolutionalModel, codes: Any) -> float:
    return float(np.square(signal - model.decode(codes.astype(np.float64))).sum() / 2 + model.alpha * abs(codes).sum())


def _scored(signals: list[np.ndarray], model: fc.ConvolutionalModel) -> float:
    """Every learner's atoms are judged by one coder."""
    return sum(_objective(each, model, model.encode(each)) for each in signals)


def coding() -> None:
    """SPORCO's convolution is circular. featcore gets the photo with its edges wrapped, and so as many positions."""
    sporco = _sporco()
    photo = sporco.util.ExampleImages().image("barbara.png", scaled=True, gray=True)[160:416, 160:416]
    photo = sporco.signal.tikhonov_filter(photo, 10, 16)[1].astype(np.float32)
    filters = sporco.util.convdicts()["G:12x12x36"].astype(np.float32)
    wrapped = np.pad(photo, [(0, 11)] * 2, "wrap")
    columns = "alpha", "ConvBPDN (s)", "featcore (s)", "ratio", "at the default tol (s)", "ratio", "best objectives"
    row = table("Coding a photo to 0.1% of the best objective", *columns)

    def admm(alpha: float, count: int, **more: Any) -> Any:
        options = sporco.admm.cbpdn.ConvBPDN.Options({"MaxMainIter": count, "RelStopTol": 0, "AuxVarObj": True, **more})
        (solver := sporco.admm.cbpdn.ConvBPDN(filters, photo, alpha, options, dimK=0)).solve()
        return solver

    for alpha in (0.1, 0.03):
        curve = np.array(admm(alpha, 600).getitstat().ObjFun)
        needed = int(np.argmax(curve <= 1.001 * curve.min())) + 1
        model = fc.ConvolutionalModel(np.moveaxis(filters, 2, 0), alpha)
        ours = partial(model.encode, wrapped, n_jobs=1)
        best = _objective(wrapped, model, ours(tol=1e-4))
        tol = next(
            tol for tol in (0.1, 0.05, 0.03, 0.02, 0.01) if _objective(wrapped, model, ours(tol=tol)) <= 1.001 * best
        )
        works = {"peer": partial(admm, alpha, needed, FastSolve=True), "loose": partial(ours, tol=tol), "usual": ours}
        peer, loose, usual = (
            seconds for seconds, _ in best_of(3, {k: partial(timed, v) for k, v in works.items()}).values()
        )
        cells = f"{peer:.2f}", f"{loose:.3f} (tol {tol})", f"{peer / loose:.1f}", f"{usual:.3f}", f"{peer / usual:.1f}"
        row(alpha, *cells, f"{curve.min():.2f}, {best:.2f}")


def _race(
    title: str,
    signals: list[np.ndarray],
    learner: fc.ConvolutionalDictionary,
    peers: dict[str, Callable[[], np.ndarray]],
) -> None:
    """Time each peer, and then the fewest epochs with which featcore's atoms have no higher an objective."""
    row = table(title, "peer", "seconds", "objective", "featcore's seconds", "objective", "epochs", "ratio")
    model, ours = learner.set_params(max_epochs=0.25).fit(signals).to_model(), list[tuple[float, float, float]]()
    for name, peer in peers.items():
        seconds, atoms = timed(peer)
        goal = _scored(
            signals, fc.ConvolutionalModel(atoms, model.alpha, has_channels=model.has_channels, positive=model.positive)
        )
        while len(ours) < len(_EPOCHS) and not (ours and ours[-1][1] <= goal):
            taken = min(
                timed(partial(learner.set_params(max_epochs=_EPOCHS[len(ours)]).fit, signals))[0] for _ in range(2)
            )
            ours.append((taken, _scored(signals, learner.to_model()), learner.max_epochs))
        taken, reached, epochs = next((each for each in ours if each[1] <= goal), ours[-1])
        ratio = f"{seconds / taken:.1f}" if reached <= goal else "not reached"
        row(name, f"{seconds:.1f}", f"{goal:.2f}", f"{taken:.2f}", f"{reached:.2f}", epochs, ratio)
    taken = timed(partial(learner.set_params(max_epochs=100).fit, signals))[0]
    row("none: until it stops", "", "", f"{taken:.2f}", f"{_scored(signals, learner.to_model()):.2f}", "", "")


def photos(folder: str) -> None:
    sporco, alpha = _sporco(), 0.1
    grey = [np.asarray(Image.open(file).convert("L")) / 255 for file in sorted(Path(folder).glob("*.png"))[:10]]
    stack = sporco.signal.tikhonov_filter(np.stack(grey, axis=2), 5, 16)[1].astype(np.float32)
    start = np.random.default_rng(0).standard_normal((12, 12, 36)).astype(np.float32)

    def batch(count: int) -> np.ndarray:
        kind = sporco.dictlrn.cbpdndl.ConvBPDNDictLearn
        keys = {"MaxMainIter": count, "CBPDN": {"rho": 50 * alpha + 0.5}, "CCMOD": {"rho": 10.0}}
        return np.moveaxis(
            kind(start, stack, alpha, kind.Options(keys, dmethod="cns"), dmethod="cns").solve().squeeze(), 2, 0
        )

    def online(count: int) -> np.ndarray:
        kind = sporco.dictlrn.onlinecdl.OnlineConvBPDNDictLearn
        coder = {"rho": 5.0, "AutoRho": {"Enabled": True}, "RelaxParam": 1.8, "RelStopTol": 1e-4, "MaxMainIter": 50}
        keys = {"eta_a": 10.0, "eta_b": 20.0, "DataType": np.float32, "CBPDN": coder | {"DataType": np.float32}}
        solver = kind(start, alpha, kind.Options(keys))
        for step in range(count):
            solver.solve(stack[..., [step % 10]])
        return np.moveaxis(solver.getdict().squeeze(), 2, 0)

    peers = {f"consensus ADMM, {count} iterations": partial(batch, count) for count in (20, 100)}
    peers |= {f"online, {count} photos": partial(online, count) for count in (10, 30)}
    learner = fc.ConvolutionalDictionary(36, 12, alpha=alpha, baseline=0, random_state=0, n_jobs=1)
    _race("Learning 36 atoms of 12×12 from ten photos", list(np.moveaxis(stack, 2, 0)), learner, dict(peers))


def ecg(path: str) -> None:
    """Both get the recording without its baseline, in ten trials, and keep their codes positive."""
    import alphacsc

    signal, length = np.load(path)["signal"], 200
    first = fc.ConvolutionalDictionary(1, length, max_epochs=0.1, random_state=0).fit(signal).to_model()
    trials = np.split(signal - first.decode(0 * first.encode(signal), like=signal), 10)

    def peer(kind: Any, n_atoms: int, count: int) -> np.ndarray:
        keys = {
            "reg": first.alpha / np.std(trials),  # it divides the signal by this
            "D_init": "chunk",
            "lmbd_max": "fixed",
            "rank1": False,
            "n_iter": count,
            "random_state": 0,
            "verbose": 0,
        }
        return (
            kind(n_atoms, length, **keys).fit(np.stack(trials).swapaxes(1, 2).astype(np.float64)).D_hat_.swapaxes(1, 2)
        )

    peer(alphacsc.BatchCDL, 1, 1)  # which compiles its kernels
    for n_atoms in (1, 4):
        learner = fc.ConvolutionalDictionary(
            n_atoms, length, alpha=first.alpha, positive=True, baseline=0, random_state=0, n_jobs=1
        )
        peers = {f"BatchCDL, {count} iterations": partial(peer, alphacsc.BatchCDL, n_atoms, count) for count in (2, 10)}
        _race(f"Learning atoms of {length} samples from an ECG: {n_atoms}", trials, learner, dict(peers))


def beats(recording: str, annotations: str) -> None:
    """Score the events of `init`'s run file against the beats in a table's column "sample", at 360 Hz."""
    true, reach = csv.read_csv(annotations)["sample"].to_numpy(), 0.05 * 360
    row = table(f"Events against {len(true)} beats, within 50 ms", "seed", "events", "beats found", "F1")
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            (run_file := Path(folder, "run.toml")).write_text(f"seed = {seed}\n{suggest(recording, kind='recording')}")
            featpipe.run(run_file)
            featpipe.events(run_file, recording, f"{folder}/events.csv")
            events = csv.read_csv(f"{folder}/events.csv")["position"].to_numpy()
        found = (np.abs(true[:, None] - events).min(axis=1) <= reach).sum()  # no event is so near to two beats
        row(seed, len(events), found, f"{2 * found / (len(events) + len(true)):.3f}")


def planted() -> None:
    row = table(
        "Five waveforms of 64 samples at 10 dB", "occurrences in a window", "draws of 10 that find all", "least"
    )
    for rate in (0.001, 0.004):
        least = []
        for seed in range(10):
            signal, waveforms = planted_waveforms(seed, 60_000, rate=rate)
            least.append(
                best_shifts(
                    waveforms, fc.ConvolutionalDictionary(5, 64, random_state=seed).fit(signal).components_
                ).min()
            )
        row(f"{5 * 64 * rate:.2f}", sum(each >= 0.98 for each in least), f"{min(least):.3f}")


def length(folder: str) -> None:
    """Learn and code ever longer recordings on two workers of 1 GiB."""
    row = table(
        "A long recording",
        "samples",
        "learning (s)",
        "coding (s)",
        "in all (s)",
        "a worker's peak (MiB)",
        "least cosine",
    )
    for count in (50, 100, 200):
        values = np.lib.format.open_memmap(file := f"{folder}/long.npy", "w+", np.float32, (count * 10**6,))
        for part in range(count):
            values[part * 10**6 : (part + 1) * 10**6], waveforms = planted_waveforms(0, 10**6, draw=part)
        del values
        keys = {"method": "convolutional", "n_components": 5, "size": 64}
        cluster = LocalCluster(
            2, threads_per_worker=1, memory_limit="1GiB", host="127.0.0.1", dashboard_address="127.0.0.1:0"
        )
        with cluster, Client(cluster) as client:
            seconds = featpipe.run(featpipe.Settings(source=file, output=f"{folder}/long", learner=keys), client)[
                "seconds"
            ]
            peak = max(client.run(peak_mib).values())
        least = best_shifts(waveforms, fc.load(f"{folder}/long").atoms).min()
        row(
            f"{count} million",
            *(f"{seconds[name]:.0f}" for name in ("learning", "coding", "total")),
            f"{peak:.0f}",
            f"{least:.3f}",
        )
        shutil.rmtree(f"{folder}/long")
        Path(file).unlink()


if __name__ == "__main__":
    works: dict[str, Callable[..., None]] = {
        each.__name__: each for each in (coding, photos, ecg, beats, planted, length)
    }
    with threadpool_limits(1):
        works[sys.argv[1]](*sys.argv[2:])
