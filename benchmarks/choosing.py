"""Whether a sweep finds a planted model, what it costs, and how soon an explorer is written and opens.

python -m benchmarks.choosing planted
python -m benchmarks.choosing cost PHOTOS
python -m benchmarks.choosing writing EXPLORER
python -m benchmarks.choosing opening EXPLORER/index.html
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import product
from pathlib import Path

import numpy as np

import featcore as fc
import featpipe
from benchmarks.common import timed
from benchmarks.gpt2 import sequences
from benchmarks.wide import IN_ROUNDS, USUAL_ATOMS
from featpipe._cluster import cluster
from tests.oracles import planted

_GRID = {"learner.n_components": [15, 30, 60, 120], "coder.n_nonzero": [1, 3, 6, 12]}

_RUN_FILE = """source = {photos!r}
output = "{output}"
[patches]
remove_mean = true
[whitening]
method = "zca"
[learner]
n_components = {n_atoms}
max_epochs = 1
[coder]
method = "omp"
n_nonzero = {n_nonzero}
"""


def planted_models() -> None:
    """Count what is recommended for 30 atoms and 3 non-zeros, in ten draws of each kind."""
    with cluster() as workers:
        for n_rows, width, snr in [
            (1_500, 20, 20),
            (6_000, 20, 20),
            (6_000, 20, 10),
            (6_000, 20, None),
            (6_000, 64, 20),
        ]:
            chosen = Counter[tuple[int, ...]]()
            for seed in range(10):
                with tempfile.TemporaryDirectory() as folder:
                    np.save(rows := f"{folder}/rows.npy", planted(seed, n_rows, width, 30, 3, snr)[0])
                    settings = featpipe.Settings(source=rows, output=f"{folder}/out", coder={"method": "omp"})
                    found = featpipe.sweep(settings, _GRID, client=workers.client)
                    chosen[tuple((found["recommended"] or {}).get("settings", {}).values())] += 1
            print(
                f"{n_rows:,} × {width}, {f'{snr} dB' if snr else 'no noise'}: {dict(chosen.most_common())}", flush=True
            )


def cost(photos: str) -> None:
    """Time a sweep of four settings against four runs, each as a command under Prefect."""
    with tempfile.TemporaryDirectory() as folder:

        def seconds(output: str, n_atoms: int, n_nonzero: int, *command: str) -> float:
            text = _RUN_FILE.format(
                photos=str(Path(photos).absolute()), output=output, n_atoms=n_atoms, n_nonzero=n_nonzero
            )
            (file := Path(folder, "run.toml")).write_text(text)
            began = time.perf_counter()
            subprocess.run([sys.executable, "-m", "featflows", *command, file], check=True, capture_output=True)
            return time.perf_counter() - began

        seconds("warm-up", 16, 2, "sweep", "--set", "seed=0")
        runs = sum(seconds(f"{size}-{count}", size, count, "run") for size, count in product((128, 256), (4, 8)))
        sweep = seconds("all", 128, 4, "sweep", "--set", "learner.n_components=128,256", "--set", "coder.n_nonzero=4,8")
    print(f"four runs {runs:.1f} s, one sweep {sweep:.1f} s: {sweep / runs:.2f} of the time")


def writing(explorer: str) -> None:
    """Time the explorer of a wide model, whose atoms are data rows, over distilgpt2's tokens."""
    parts = list(sequences(None, 170_000))
    X, tokens = np.concatenate([rows for rows, _ in parts]), [token for _, each in parts for token in each]
    X -= X.mean(axis=0)
    atoms = np.random.default_rng(0).choice(X, USUAL_ATOMS, replace=False)
    model = fc.Model(atoms / np.linalg.norm(atoms, axis=1, keepdims=True), IN_ROUNDS)
    with tempfile.TemporaryDirectory() as folder, cluster() as workers:
        rows, codes = featpipe.write_rows((X, tokens), f"{folder}/rows"), f"{folder}/codes.zarr"
        featpipe.encode(model, rows, codes, workers.client)
        seconds = timed(lambda: featpipe.explore(model, explorer, workers.client, codes=codes, context=8))[0]
    size = sum(file.stat().st_size for file in Path(explorer).rglob("*") if file.is_file())
    print(f"{len(atoms):,} atoms over {len(X):,} tokens: {seconds:.0f} s, {size / 1e6:.0f} MB")


def opening(index: str) -> None:
    """Time the first page, a search and a sort, in a new Chromium each of five times."""
    from playwright.sync_api import sync_playwright

    found = []
    with sync_playwright() as driver:
        for _ in range(5):
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
            page, marks = browser.new_page(), [time.perf_counter()]
            page.goto(Path(index).absolute().as_uri())
            page.wait_for_selector("#atoms tbody tr")
            marks.append(time.perf_counter())
            page.fill("#search", "e")
            page.wait_for_selector("#found >> text=match")
            marks.append(time.perf_counter())
            page.select_option("#sort", "-density")
            page.wait_for_selector("th[aria-sort]")
            found.append(np.diff([*marks, time.perf_counter()]))
            browser.close()
    print("slowest of five: first page {:.2f} s, search {:.2f} s, sort {:.2f} s".format(*np.max(found, axis=0)))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["planted"]:
            planted_models()
        case ["cost", photos]:
            cost(photos)
        case ["writing", explorer]:
            writing(explorer)
        case ["opening", index]:
            opening(index)
        case _:
            sys.exit(__doc__)
